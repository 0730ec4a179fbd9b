"""Kernels for large constant matrices, which stay as narrow as they can be stored."""

import math
from dataclasses import dataclass

from netweld.dims import Size, ceil_div, product
from netweld.program.kernels import Kernel
from netweld.program.view import View

BITS = {"float32": 32, "float16": 16, "bfloat16": 16, "uint8": 8, "uint4": 4}
# Steps of the sum that are decoded at once: a 32-bit word of the narrowest element.
RUN = 8
# The bfloat16 numbers that a float32 is the sum of, and the steps of a matrix unit's instruction.
LIMBS, LIMB_STEPS = 3, 32
# That unit takes denormals for zero. Factors between this and its inverse stay clear of them.
LIMB_RANGE = 2.0**40
_DIGITS = BITS | {"float32": 24, "float16": 11, "bfloat16": 8}


@dataclass(frozen=True)
class Packing:
    """A matrix of `depth` steps, in panels of `columns`. Each panel is a series of groups.

    A group has `group` steps, padded with zeros at the end of the matrix. Floats lie step by step.
    Integers follow a row of scales and, unless all share one `zero`, a row of bytes with their
    zero points. Each column then has a 32-bit word per four steps of 8 bits, or per eight steps of
    4 bits, of which the first four are the low halves of its bytes.
    """

    element: str
    depth: int
    columns: int
    group: int = RUN
    scale: str | None = None
    zero: int | None = 0

    @property
    def groups(self) -> int:
        return math.ceil(self.depth / self.group)

    @property
    def limbs(self) -> int:
        """As many as hold a weight exactly."""
        digits = sum(_DIGITS[name] for name in (self.element, self.scale) if name)
        return min(math.ceil(digits / _DIGITS["bfloat16"]), LIMBS)

    @property
    def scale_bytes(self) -> int:
        return self.columns * BITS[self.scale] // 8 if self.scale else 0

    @property
    def header_bytes(self) -> int:
        return self.scale_bytes + (self.columns if self.zero is None else 0)

    @property
    def run_bytes(self) -> int:
        return self.columns * RUN * BITS[self.element] // 8

    @property
    def group_bytes(self) -> int:
        return self.header_bytes + self.group // RUN * self.run_bytes

    @property
    def panel_bytes(self) -> int:
        return self.groups * self.group_bytes


@dataclass(frozen=True)
class Streamed(Kernel):
    """(*rows, depth) times a matrix that is decoded in registers, as it arrives from memory.

    A task is a `chunk` of rows by some `panels`. Each of the `tiles` is a number of rows, and of
    panels that are read at once: memory delivers several streams faster than one. With `rounded`,
    each run of that many steps of a row is rounded to 8 bits, and multiplied as integers.
    """

    source: View
    weights: View
    packing: Packing
    tiles: tuple[tuple[int, int], ...]
    chunk: int
    panels: int
    rounded: int = 0


@dataclass(frozen=True)
class BySlabs(Kernel):
    """As `Streamed`, for many rows. A task goes through the sum a `slab` of steps at a time."""

    source: View
    weights: View
    packing: Packing
    chunk: Size
    panels: Size
    slab: int

    @property
    def rows(self) -> Size:
        return product(self.source.shape[:-1])

    @property
    def all_panels(self) -> Size:
        return ceil_div(self.output.shape[-1], self.packing.columns)


@dataclass(frozen=True)
class Decoded(BySlabs):
    """Narrow weights are decoded once, into scratch memory.

    `prefetch` is the number of cache lines of the next slab that one unrolled step asks for.
    """

    heights: tuple[int, ...]
    prefetch: int


@dataclass(frozen=True)
class Paired(Decoded):
    """Rows and weights are balanced: see `pairs.py`. The factors' second row is their inverses."""

    input_factors: View
    column_factors: View


@dataclass(frozen=True)
class Limbed(BySlabs):
    """Rows and weights are split into limbs, for the matrix unit."""


@dataclass(frozen=True)
class Lookup(Kernel):
    """Each of the `indices` picks one of the `count` columns of a matrix. A task is one index."""

    indices: View
    weights: View
    packing: Packing
    count: int
