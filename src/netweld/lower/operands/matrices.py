"""Constant matrices in their narrowest exact form, each held once however often a file has it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from netweld.graph.matrices import SPARE_BITS, QuantizedMatrix
from netweld.graph.query import Array, attribute, constant_array, constant_tensor, input_at
from netweld.lower.schedule.setting import Setting
from netweld.program.machine import Isa
from netweld.program.matrices import LIMB_RANGE, RUN
from netweld.program.pairs import Balance, balance_of

# Large arrays are handled in pieces that stay cached.
_PIECE = 1 << 17
# The steps that share a scale where the file has one for a whole column.
_LONGEST_GROUP = 256


@dataclass(frozen=True)
class Narrowed:
    """Floats that `element` holds exactly once they are multiplied by 2 ** `exponent`."""

    element: str
    exponent: int = 0

    def stored(self, array: Array) -> Array:
        if self.element == "float16":
            return (array * np.float32(2.0**self.exponent) if self.exponent else array).astype(
                np.float16
            )
        floats = np.asarray(array, np.float32)
        return (
            floats
            if self.element == "float32"
            else (floats.view(np.uint32) >> 16).astype(np.uint16)
        )


@dataclass(frozen=True, eq=False)
class Matrix:
    """`values` are (columns, depth): floats, or integers with `scales` and `zeros` per `group`.

    `floats` says how the values, or else the scales, are stored.
    """

    values: Array
    floats: Narrowed
    bits: int = 0
    is_signed: bool = False
    group: int = RUN
    scales: Array = field(default_factory=lambda: np.empty(0))
    zeros: Array = field(default_factory=lambda: np.empty(0))

    @cached_property
    def suits_limbs(self) -> bool:
        """Whether each column is zero, or has a largest weight far from both ends of the range."""
        floats = self.scales if self.bits else self.values
        # The largest bits, with and without a sign, are those of the extremes. NaN is among them.
        ends = [floats.view(f"{kind}{floats.itemsize}").max(1).view(floats.dtype) for kind in "iu"]
        peaks = np.abs(ends).max(0).astype(np.float32)
        return bool(((peaks == 0) | ((peaks > 1 / LIMB_RANGE) & (peaks < LIMB_RANGE))).all())

    @cached_property
    def balance(self) -> Balance:
        return balance_of(map(self._real, row_pieces(self.values)))

    def _real(self, rows: slice) -> Array:
        if not self.bits:
            return self.values[rows]
        codes, zeros = (self.unsigned(each[rows]) for each in (self.values, self.zeros))
        zeros, scales = (
            each.repeat(self.group, 1)[:, : codes.shape[1]] for each in (zeros, self.scales[rows])
        )
        real: Array = np.subtract(codes, zeros, dtype=np.float32) * scales
        return real

    def unsigned(self, integers: Array) -> Array:
        """Codes or zero points, moved up by half their range if they are signed."""
        codes: Array = integers.view(np.uint8) & np.uint8((1 << self.bits) - 1)
        return codes ^ np.uint8(self.is_signed << self.bits - 1)


def row_pieces(array: Array, unit: int = 1) -> Iterator[slice]:
    rows = max(_PIECE // max(array.shape[1], 1) // unit, 1) * unit
    return (slice(first, first + rows) for first in range(0, len(array), rows))


def narrowed(array: Array, isa: Isa) -> Narrowed:
    """Many float32 files hold weights that were trained in 16 bits."""
    has_halves = isa.has("f16c") or isa.has("aarch64")
    if array.dtype == np.float16:
        return Narrowed("float16" if has_halves else "float32")
    array = array.T if array.flags.f_contiguous else array
    bits = 0
    for rows in row_pieces(array):
        bits |= int(np.bitwise_or.reduce(array[rows].view(np.uint32), None))
        if bits & SPARE_BITS:
            return Narrowed("float32")
    if not bits & 0xFFFF:
        return Narrowed("bfloat16")
    # A power of two that was folded into the weights may have moved them out of float16's range.
    largest = max(float(array.max()), -float(array.min()))
    exponent = 16 - math.frexp(largest)[1]
    if has_halves and math.isfinite(largest) and abs(exponent) <= 32:
        for shift in (0, exponent)[largest > 65504 :]:
            units = (array[rows] * np.float32(2.0 ** (shift + 24)) for rows in row_pieces(array))
            if all(np.array_equal(piece, np.rint(piece)) for piece in units):
                return Narrowed("float16", shift)
    return Narrowed("float32")


def _same_values(first: Array, second: Array) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    first, second = (array.view(f"u{array.itemsize}") for array in (first, second))
    return not first.size or all(np.array_equal(first[r], second[r]) for r in row_pieces(first))


def _shared(setting: Setting, matrix: Matrix) -> Matrix:
    values = matrix.values
    sample = values[:: len(values) // 8 + 1, :: values.shape[1] // 8 + 1].tobytes()
    known: list[Matrix] = setting.memo.setdefault((Matrix, values.shape, matrix.group, sample), [])
    for other in known:
        pairs = (
            (getattr(each, name) for each in (matrix, other))
            for name in ("scales", "zeros", "values")
        )
        if all(_same_values(*pair) for pair in pairs):
            return other
    known.append(matrix)
    return matrix


def float_matrix(setting: Setting, values: Array) -> Matrix:
    return _shared(setting, Matrix(values, narrowed(values, setting.machine.isa)))


def integer_matrix(setting: Setting, found: QuantizedMatrix) -> Matrix:
    node, turn = found.node, 1 if found.depth_axis == 1 else -1
    codes, scales, zeros = (
        constant_tensor(node.inputs[0]),
        *map(constant_array, (node.inputs[1], input_at(node, 2))),
    )
    assert codes is not None and scales is not None
    values, group = codes.numpy().transpose((0, 1)[::turn]), attribute(node, "block_size", 0)
    zeros = np.zeros(scales.shape, values.dtype) if zeros is None else zeros.reshape(scales.shape)
    depth = values.shape[1]
    if group > 0:
        scales, zeros = (array.transpose((0, 1)[::turn]) for array in (scales, zeros))
        group = min(group, math.ceil(depth / 32) * 32)
    else:
        group = math.ceil(depth / math.ceil(depth / _LONGEST_GROUP) / 32) * 32
        shape = len(values), math.ceil(depth / group)
        scales, zeros = (np.broadcast_to(array.reshape(-1, 1), shape) for array in (scales, zeros))
    floats, dtype = narrowed(scales, setting.machine.isa), codes.dtype
    return _shared(
        setting, Matrix(values, floats, dtype.bitwidth, dtype.is_signed(), group, scales, zeros)
    )
