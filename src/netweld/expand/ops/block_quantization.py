"""Weights of a few bits with a scale for each block, as blocked DequantizeLinear.

Constant weights stay packed: their bytes are only given another type.
"""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.registry import expansion
from netweld.graph.marks import INTEGER_ACTIVATIONS

_TYPE = ir.DataType
# The values of bitsandbytes' sixteen codes: FP4, which has a sign bit, and NF4.
_FP4 = np.array([0, 1 / 16, 8, 12, 4, 6, 2, 3]) / 12
_NF4_BELOW = [-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4_ABOVE = [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]
_CODES = [np.concatenate([_FP4, -_FP4]), np.array(_NF4_BELOW + _NF4_ABOVE)]


def _unsigned(bits: int) -> ir.DataType:
    return _TYPE.__members__[f"UINT{bits}"]


def _fields(b: Body, packed: Value, bits: int, shifts: Sequence[int]) -> Value:
    """Each byte's fields, as int32 along a new last axis."""
    column = b.Unsqueeze(b.Cast(packed, to=_TYPE.INT32), [-1])
    return b.BitwiseAnd(
        b.Div(column, np.array([1 << n for n in shifts], np.int32)), np.int32(2**bits - 1)
    )


def _unpacked(b: Body, packed: Value, bits: int, shape: Sequence[int], stays_packed: bool) -> Value:
    """Rows of bytes, lowest bits first, as a tensor of `shape`. A row may end in filler."""
    rows, tensor = list(shape[:-1]), b.tensor(packed)
    if bits == 8:
        whole = b.Reshape(packed, [*rows, -1])
    elif stays_packed and tensor is not None:
        length = tensor.size * 8 // bits // math.prod(rows)
        dtype = _unsigned(bits)
        whole = b.constant(
            ir.PackedTensor(tensor.numpy().reshape(-1), dtype, shape=[*rows, length])
        )
        if length == shape[-1]:
            return whole
    else:
        fields = _fields(b, packed, bits, range(0, 8, bits))
        whole = b.Reshape(b.Cast(fields, to=_TYPE.UINT8), [*rows, -1])
    return b.Slice(whole, [0], [shape[-1]], [-1])


def _steps_and_zeros(
    b: Body, data: Value, zeros: Optional, bits: int, shape: Sequence[int], blocks: Sequence[int]
) -> tuple[Value, Value]:
    """Both in one type. The default zero point is the middle of the range."""
    b.refuse_if(bits not in (2, 4, 8), f"a width of {bits} bits")
    stays_packed = all(b.tensor(value) is not None for value in (data, zeros) if value)
    stays_packed = stays_packed and f"UINT{bits}" in _TYPE.__members__
    if bits == 2:
        b.opset = 25
    steps = _unpacked(b, data, bits, shape, stays_packed)
    if zeros is not None:
        return steps, _unpacked(b, zeros, bits, blocks, stays_packed)
    dtype = _unsigned(bits if stays_packed else 8)
    return steps, b.constant(np.broadcast_to(np.array(2 ** (bits - 1), dtype.numpy()), blocks))


@expansion("MatMulNBits")
def matmul(
    b: Body,
    x: Value,
    data: Value,
    scales: Value,
    zeros: Optional,
    groups: Optional,
    bias: Optional,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`groups` gives each input's block, where they are not in order."""
    b.refuse_if(weight_prepacked, "a weight that is packed for a GPU")
    if 0 in b.shape(data):
        return b.plus(b.Expand(0.0, b.Concat(b.Shape(x, end=-1), [N], axis=0)), bias)
    blocks = [N, -(-K // block_size)]
    fractions = zeros if zeros is not None and b.dtype(zeros) != _TYPE.UINT8 else None
    steps, offsets = _steps_and_zeros(b, data, None if fractions else zeros, bits, [N, K], blocks)
    scales = b.Reshape(scales, blocks)
    if fractions is None and groups is None:
        weights = b.DequantizeLinear(steps, scales, offsets, axis=1, block_size=block_size)
        if accuracy_level == 4:
            b.nodes[-1].metadata_props[INTEGER_ACTIVATIONS] = "1"
    else:
        block_of = b.Slice(groups, [0], [K]) if groups else np.arange(K) // block_size
        offsets = b.Reshape(fractions, blocks) if fractions else b.Cast(offsets, to=b.float_type)
        centred = b.Sub(b.Cast(steps, to=b.float_type), b.Gather(offsets, block_of, axis=1))
        weights = b.Mul(centred, b.Gather(scales, block_of, axis=1))
    return b.plus(b.MatMul(x, b.Transpose(weights, perm=[1, 0])), bias)


@expansion("MatMulBnb4")
def matmul_by_codes(
    b: Body,
    x: Value,
    data: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """Blocks run on from one row into the next, and a byte has its first code in its high bits."""
    b.refuse_if(not transB, "transB=0")
    codes = b.Reshape(_fields(b, data, 4, [4, 0]), [-1])
    filler = -(N * K) % block_size - N * K % 2
    units = b.Gather(b.constant(_CODES[quant_type], b.float_type), b.Pad(codes, [0, filler]))
    flat = b.Reshape(b.Mul(b.Reshape(units, [-1, block_size]), b.Reshape(scales, [-1, 1])), [-1])
    return b.MatMul(x, b.Transpose(b.Reshape(b.Slice(flat, [0], [N * K]), [N, K]), perm=[1, 0]))


@expansion("GatherBlockQuantized")
def gather(
    b: Body,
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Optional,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """An index that is out of range gives zeros."""
    rank = b.rank(data)
    shape, axis = [b.size(data, n) for n in range(rank)], quantize_axis % rank
    is_bytes = b.dtype(data) == _TYPE.UINT8
    shape[-1] *= 8 // bits if is_bytes else 1
    block_size = block_size or shape[axis]
    blocks = [-(-size // block_size) if n == axis else size for n, size in enumerate(shape)]
    if is_bytes:
        data, zeros = _steps_and_zeros(b, data, zeros, bits, shape, blocks)
    table = b.DequantizeLinear(
        data, b.Expand(scales, blocks), zeros, axis=axis, block_size=block_size
    )
    count, dtype = shape[gather_axis], b.dtype(indices)
    inside = b.Clip(indices, b.constant(-count, dtype), b.constant(count - 1, dtype))
    is_valid = b.Equal(inside, indices)
    if trailing := rank - 1 - gather_axis % rank:
        is_valid = b.Unsqueeze(is_valid, list(range(-trailing, 0)))
    return b.Where(is_valid, b.Gather(table, inside, axis=gather_axis), 0.0)
