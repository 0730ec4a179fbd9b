"""Constant matrices that the compiler keeps narrow, and that no fold may therefore widen."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_tensor, input_at, is_op, is_sparse, operands

LARGE_MATRIX = 1 << 16
"""The elements from which a matrix is worth keeping narrow, whatever its form."""
SPARE_BITS = 0x1FFF
"""Those of a float32 that neither float16 nor bfloat16 has."""


class QuantizedMatrix(NamedTuple):
    """The result of `node`. Sums run along its `depth_axis`."""

    node: ir.Node
    depth_axis: int


def seems_narrow(tensor: ir.TensorProtocol) -> bool:
    """Whether a sample of a large float32 matrix has no more digits than 16-bit floats do."""
    if len(tensor.shape) != 2 or tensor.size < LARGE_MATRIX or tensor.dtype != ir.DataType.FLOAT:
        return False
    sample = tensor.numpy().flat[:: tensor.size // 61]
    return not (sample.view(np.uint32) & SPARE_BITS).any()


def _is_packable(node: ir.Node, depth_axis: int) -> bool:
    """Whether it dequantizes a constant matrix, with scales that hold for runs of the depth."""
    if not is_op(node, "DequantizeLinear"):
        return False
    tensors = [constant_tensor(value) for value in operands(node)]
    if not all(tensors) or any(map(is_sparse, node.inputs)):
        return False
    codes, scales, *_ = filter(None, tensors)
    if (
        len(codes.shape) != 2
        or not codes.size
        or not codes.dtype.is_integer()
        or codes.dtype.bitwidth > 8
    ):
        return False
    if scales.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return False
    shape, block = codes.shape.numpy(), attribute(node, "block_size", 0)
    is_along_depth = attribute(node, "axis", 1) in (depth_axis, depth_axis - 2)
    if block > 0:
        wanted = [-(-n // block) if axis == depth_axis else n for axis, n in enumerate(shape)]
        fits = is_along_depth and block % 8 == 0 and list(scales.shape.numpy()) == wanted
    else:
        is_by_column = not is_along_depth and scales.shape.numpy() == (shape[1 - depth_axis],)
        fits = codes.size >= LARGE_MATRIX and (scales.size == 1 or is_by_column)
    zeros = constant_tensor(input_at(node, 2))
    return fits and (zeros is None or (zeros.size, zeros.dtype) == (scales.size, codes.dtype))


def _is_transposition(node: ir.Node | None) -> bool:
    return (
        node is not None
        and is_op(node, "Transpose")
        and tuple(attribute(node, "perm", (1, 0))) == (1, 0)
    )


def quantized_matrix(value: ir.Value | None, depth_axis: int) -> QuantizedMatrix | None:
    node = value.producer() if value else None
    if node is not None and _is_transposition(node):
        return quantized_matrix(node.inputs[0], 1 - depth_axis)
    return QuantizedMatrix(node, depth_axis) if node and _is_packable(node, depth_axis) else None


def _depth_axis(reader: ir.Node, index: int) -> int | None:
    if index == 1 and is_op(reader, "MatMul", "Gemm"):
        return int(bool(attribute(reader, "transB")))
    is_lookup = index == 0 and is_op(reader, "Gather") and attribute(reader, "axis", 0) in (0, -2)
    return 1 if is_lookup and constant_tensor(reader.inputs[1]) is None else None


def stays_packed(value: ir.Value) -> bool:
    """Whether the value is such a matrix, and every reader takes it from its packed form."""
    if value.is_graph_output() or not any(quantized_matrix(value, axis) for axis in (0, 1)):
        return False
    return all(
        stays_packed(reader.outputs[0])
        if _is_transposition(reader)
        else (axis := _depth_axis(reader, index)) is not None and quantized_matrix(value, axis)
        for reader, index in value.uses()
    )
