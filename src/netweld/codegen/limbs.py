"""Products of float32 on a matrix unit that only multiplies bfloat16.

A float32 is exactly the sum of three bfloat16 limbs. Of the nine products of two numbers' limbs,
the three that are left out come to less than the product's own rounding.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netweld.codegen.builder.values import Condition, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.matrix_unit import ROW_BYTES, MatrixUnit
from netweld.program.matrices import LIMBS

_UPPER_HALF = -1 << 16
# The limbs of the left and right operand that meet. Neighbours share one, which stays loaded.
_PRODUCTS = ((0, 2), (0, 1), (1, 1), (1, 0), (0, 0), (2, 0))
_LEFT, _RIGHT = 4, 6


def split(f: VectorCode, vector: Value, count: int = LIMBS) -> list[Value]:
    """Finite numbers as limbs, each in the upper half of a word."""
    limbs = []
    for _ in range(count):
        limbs.append(f.op("and", f.convert("bitcast", vector, "int32"), _UPPER_HALF))
        vector = f.sub(vector, f.convert("bitcast", limbs[-1], "float32"))
    return limbs


def split_any(f: VectorCode, vector: Value) -> list[Value]:
    """An infinity goes into the last limb, which meets only first ones and so no stray zero."""
    is_finite = f.compare("olt", f.intrinsic("fabs", vector), math.inf)
    *upper, last = split(f, f.select(is_finite, vector, 0.0))
    # The sum makes a NaN quiet, so that its upper half is still one.
    return [*upper, f.select(is_finite, last, *split(f, f.add(vector, vector), 1))]


def store_in_pairs(f: VectorCode, place: Value, even: list[Value], odd: list[Value]) -> None:
    """A row of a right operand has two steps of the sum in each lane."""
    for n, (low, high) in enumerate(zip(even, odd, strict=True)):
        f.store(f.advance(place, n * f.lanes), f.op("or", f.op("lshr", low, 16), high))


def store_in_order(f: VectorCode, place: Value, first: list[Value], second: list[Value]) -> None:
    """A row of a left operand has the steps of two vectors."""
    for n, limbs in enumerate(zip(first, second, strict=True)):
        low, high = (f.reinterpreted(limb, "uint16") for limb in limbs)
        f.store(f.advance(place, n * f.lanes), f.shuffle(low, high, range(1, 4 * f.lanes, 2)))


@dataclass(frozen=True)
class Operand:
    """Two matrices, which begin at `starts`. A row's limbs lie side by side."""

    starts: Sequence[Value]
    stride: int
    limbs: int = LIMBS


def products(limbs: int) -> list[tuple[int, int]]:
    return [pair for pair in _PRODUCTS if pair[1] < limbs]


def multiply_limbs(
    unit: MatrixUnit, left: Operand, right: Operand, is_tall: Condition = True
) -> Iterator[int]:
    """Adds to the first four registers, row by row, or only to two unless `is_tall`.

    It is a loop over the pairs of limbs, whose body runs while the unit is busy with one.
    """
    f, held = unit.f, dict[int, int]()

    def loaded(register: int, operand: Operand, limb: int) -> int:
        if held.get(register) != limb:
            start = f.advance(operand.starts[register % 2], limb * ROW_BYTES, "uint8")
            unit.load(register, start, operand.stride)
            held[register] = limb
        return register

    for turn, (a, b) in enumerate(products(right.limbs)):
        for i in range(2):
            with f.when(i == 0 or is_tall):
                for j in range(2):
                    factors = loaded(_LEFT + i, left, a), loaded(_RIGHT + j, right, b)
                    unit.multiply_halves(2 * i + j, *factors)
        yield turn
