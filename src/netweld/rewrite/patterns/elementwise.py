"""Elementwise ops with constant operands, seen as `scale * x + shift`."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, attribute, constant_tensor, is_sparse, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.patterns.linear import float_limits, is_finite, per_channel, safe_ratio

AFFINE_OPS = ("Add", "Sub", "Mul", "Div", "BatchNormalization")
FLOATS = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.FLOAT16, ir.DataType.BFLOAT16)
_EPSILON_SHARE = 2e-3
_MAX_CONSTANT_ELEMENTS = 1 << 22  # float64 copies of larger ones are not worth their memory


@dataclass(frozen=True)
class Affine:
    """`input * scale + shift`; both are float64, shaped to broadcast, and None if absent."""

    input: ir.Value
    scale: Array | None
    shift: Array | None
    dtype: ir.DataType

    def then(self, outer: "Affine") -> "Affine":
        scale, shift = self.scale, self.shift
        if outer.scale is not None:
            scale = outer.scale if scale is None else scale * outer.scale
            shift = None if shift is None else shift * outer.scale
        if outer.shift is not None:
            shift = outer.shift if shift is None else shift + outer.shift
        return Affine(self.input, scale, shift, outer.dtype)

    @property
    def constants(self) -> list[Array]:
        return [part for part in (self.scale, self.shift) if part is not None]

    def per_channel(
        self, rank: int, axis: int, channels: int
    ) -> tuple[Array | None, Array | None] | None:
        scale, shift = (
            None if part is None else per_channel(part, rank, axis, channels)
            for part in (self.scale, self.shift)
        )
        fits = (scale is None) == (self.scale is None) and (shift is None) == (self.shift is None)
        return (scale, shift) if fits else None

    def rounded(self, part: Array) -> Array | None:
        """A constant in the data's type, or None if it would overflow or underflow there."""
        limits, size = float_limits(self.dtype.numpy()), np.abs(part)
        in_range = (size <= limits.largest) & ((size >= limits.tiny) | (size == 0))
        return np.asarray(part).astype(self.dtype.numpy()) if np.all(in_range) else None

    def cancels_digits(self) -> bool:
        """Whether the shift is so large that regrouping it would show beyond rounding.

        `x - 1e6` is exact for x near 1e6, and `(x + 2**23) - 2**23` rounds on purpose.
        """
        if self.shift is None:
            return False
        scale = np.abs(1.0 if self.scale is None else self.scale)
        return bool(np.any((np.abs(self.shift) > self._safe_ratio * scale) & (scale > 0)))

    def dwarfs_result(self) -> bool:
        """Whether the shift is far above a result of about 1, which is what a layer is fed."""
        limit = max(self._safe_ratio / 3, 4.0)  # a layer sums the errors of many channels
        return self.shift is not None and bool(np.any(np.abs(self.shift) > limit))

    def swallows_shift_of(self, outer: "Affine") -> bool:
        """Whether the merged shift would be so large that the outer one drowns in it.

        `(1 - mask) * -1e9 + bias` is exactly `bias` where the mask is 1, and the 1e-10 in
        `Log(x + 1 + 1e-10)` matters where x is -1.
        """
        if self.shift is None or outer.shift is None:
            return False
        carried = np.abs(self.shift * (1.0 if outer.scale is None else outer.scale))
        own = np.abs(outer.shift)
        is_epsilon = 0 < own.max(initial=0) < _EPSILON_SHARE * carried.max(initial=0)
        return bool(is_epsilon or np.any(carried > self._safe_ratio * np.maximum(own, 1)))

    @property
    def _safe_ratio(self) -> float:
        return safe_ratio(self.dtype.numpy())


def float_constant(value: ir.Value | None) -> Array | None:
    tensor = constant_tensor(value)
    if tensor is None or tensor.dtype not in FLOATS or tensor.size > _MAX_CONSTANT_ELEMENTS:
        return None
    return None if is_sparse(value) else tensor.numpy().astype(np.float64)


def float_scalar(value: ir.Value | None) -> float | None:
    tensor = constant_tensor(value)
    if tensor is None or tensor.size != 1 or tensor.dtype not in FLOATS:
        return None
    return float(tensor.numpy().item())


def affine_of(node: ir.Node | None, context: Context, rank: int | None = None) -> Affine | None:
    """The node as a finite affine map. BatchNormalization needs its input's rank."""
    if node is None:
        return None
    with np.errstate(all="ignore"):
        if node.op_type == "BatchNormalization":
            affine = _batch_normalization(node, context, rank)
        else:
            affine = _arithmetic(node)
    return affine if affine is not None and all(map(is_finite, affine.constants)) else None


def affine_producer(value: ir.Value, context: Context, rank: int | None = None) -> Affine | None:
    return affine_of(context.producer(value, *AFFINE_OPS), context, rank)


def _arithmetic(node: ir.Node) -> Affine | None:
    left, right = operands(node)
    constant_first = constant_tensor(right) is None
    data, other = (right, left) if constant_first else (left, right)
    tensor, constant = constant_tensor(other), float_constant(other)
    if tensor is None or constant is None or constant_tensor(data) is not None:
        return None
    match node.op_type, constant_first:
        case "Add", _:
            return Affine(data, None, constant, tensor.dtype)
        case "Mul", _:
            return Affine(data, constant, None, tensor.dtype)
        case "Sub", False:
            return Affine(data, None, -constant, tensor.dtype)
        case "Sub", True:
            return Affine(data, np.array(-1.0), constant, tensor.dtype)
        case "Div", False:
            return Affine(data, 1 / constant, None, tensor.dtype)
    return None


def _batch_normalization(node: ir.Node, context: Context, rank: int | None) -> Affine | None:
    data, *parameters = operands(node)
    trains = attribute(node, "training_mode", 0) or any(v.name for v in node.outputs[1:])
    if trains or not attribute(node, "spatial", 1) or any(map(use_count, node.outputs[1:])):
        return None
    found = [array for array in map(float_constant, parameters) if array is not None]
    if len(found) != 4 or any(array.shape != (found[0].size,) for array in found):
        return None
    rank = rank or context.facts.rank(data)
    if rank is None or rank < 2:
        return None
    gain, offset, mean, variance = (array.reshape(-1, *[1] * (rank - 2)) for array in found)
    scale = gain / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
    dtype = context.facts.dtype(data) or context.facts.dtype(parameters[0])
    assert dtype is not None
    return Affine(data, scale, offset - mean * scale, dtype)
