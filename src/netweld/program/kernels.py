"""Descriptions of kernels: everything that code generation needs, with every choice made.

A kernel's work is a grid of tasks. Tasks write disjoint parts of the output and each sum is made
within one task, so no result depends on which thread ran what. Channels are the last axis.
What a kernel reads and writes follows from the roles of its fields: see `roles.py`.
"""

import math
from dataclasses import dataclass
from typing import Annotated

from netweld.dims import Size
from netweld.program.dots import FMA, Dot
from netweld.program.expression import Expr
from netweld.program.roles import Role
from netweld.program.view import View
from netweld.program.winograd import Scheme

# A sliding window that is wider takes its taps in a loop.
UNROLLED_TAPS = 11
# No axis is longer, so with this chunk one task takes all of it, in order.
WHOLE_AXIS = 2**40


@dataclass(frozen=True)
class Nest:
    """A loop nest whose last axis is counted in vectors. A task covers one chunk of each axis."""

    chunks: tuple[int, ...]
    vectors_outermost: bool = False


@dataclass(frozen=True)
class Window:
    """How an output position finds its inputs along one axis. Outside the input lies padding."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: Size = 0

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def offsets(self, depth: int) -> range:
        """Where in a window a step can start, if steps lie end to end from the first window on."""
        grain = math.gcd(depth, self.stride)
        return range(grain - depth, self.span, grain)


@dataclass(frozen=True)
class Tile:
    """Accumulators held in registers: rows (pixels) by blocks of output channels.

    Each tuple lists the full size, then the smaller ones that finish a range.
    """

    rows: tuple[int, ...]
    blocks: tuple[int, ...]


@dataclass(frozen=True)
class Kernel:
    output: Annotated[View, Role.WRITTEN | Role.LOCAL]
    formula: Annotated[Expr, Role.LOCAL]


@dataclass(frozen=True)
class Map(Kernel):
    """Evaluate the formula at every position."""

    nest: Nest


@dataclass(frozen=True)
class Transpose(Kernel):
    """Copy a source that is contiguous along the last axis but one. Both count in vectors."""

    source: View
    nest: Nest


@dataclass(frozen=True)
class Shuffle(Kernel):
    """Channel `c` is channel `picks[c][1]` of `sources[picks[c][0]]`, or zero for None."""

    sources: Annotated[tuple[View, ...], Role.LOCAL]
    picks: tuple[tuple[int, int] | None, ...]
    nest: Nest


@dataclass(frozen=True)
class Pass:
    """One sweep of a reduction. `spill` leaves each term in the output, for the formula."""

    op: str
    term: Annotated[Expr, Role.LOCAL]
    spill: bool = False


@dataclass(frozen=True)
class Reduce(Kernel):
    """Sweep the axes from `kept` on, once per pass; pass `i` gives `result(i)` to what follows.

    Vectors run along the last axis if `across_lanes`, and otherwise along the last kept one.
    With `collapses`, the formula is stored once per sweep instead of at every position.
    """

    kept: int
    passes: tuple[Pass, ...]
    across_lanes: bool
    collapses: bool
    nest: Nest


def _source_role(gemm: "Gemm") -> Role:
    return Role.UNTOUCHED if gemm.prologue else Role.LOCAL if gemm.is_pointwise else Role.READ


@dataclass(frozen=True)
class Gemm(Kernel):
    """Convolution or matrix product over axes (*outer, *pixels, channels), a window per pixel axis.

    Packed weights have the axes (*outer, rest), with rest in reading order: panel, tap, input
    channel, block, lane. Otherwise they are (*outer, tap, input channel, output channel), blocked.
    Balanced weights are laid out as `packing.py` says.
    A task is `chunk` pixels of one panel; `by_rows`, it is whole rows and no tile spans two.
    A `prologue` computes the source into scratch memory.
    `prefetch` is how many cache lines of the next panel an unrolled step asks for, on average.
    If the output `is_large`, too much so for the core's cache, it is prefetched as well.
    A last block that is at most half full takes `fold` input channels at once, in its spare lanes.
    A weight is the `dot.depth` that one lane takes in a step. Padding reads the scalar `zero`.
    With `limits`, minus the largest magnitude among each source's weights, sources are split.
    """

    source: Annotated[View, _source_role]
    weights: View
    packed: bool
    windows: tuple[Window, ...]
    padded: bool
    tile: Tile
    chunk: Size
    panels_outermost: bool
    by_rows: bool
    is_large: bool
    prefetch: float = 0
    prologue: Annotated[Expr | None, Role.LOCAL] = None
    fold: int = 1
    dot: Dot = FMA
    zero: Expr | None = None
    limits: View | None = None

    @property
    def pixel_axes(self) -> range:
        return range(self.output.rank - 1 - len(self.windows), self.output.rank - 1)

    @property
    def is_pointwise(self) -> bool:
        return not self.padded and all(window == Window() for window in self.windows)


@dataclass(frozen=True)
class Winograd(Kernel):
    """Convolution over axes (group, batch, depth, height, width, channels).

    `schemes` transform the height and the width. Weights are (group, rest), with rest in reading
    order: panel, position, depth tap, phases, input channel, block, lane. A task is one panel of
    a band of `band` transforms. `is_large` and `prefetch` are as in `Gemm`.
    `pooled`, over (batch, height, width, channels), gets the maximum of each 2x2 outputs.
    Integer sources are widened, less the scalar `zero`, and their sums are exact.
    """

    source: View
    weights: View
    windows: tuple[Window, ...]
    schemes: tuple[Scheme, Scheme]
    tile: Tile
    band: Size
    longest_band: int
    is_large: bool
    prefetch: float = 0
    pooled: Annotated[View | None, Role.WRITTEN] = None
    keeps_output: bool = True
    dot: Dot = FMA
    zero: Expr | None = None

    @property
    def is_in_place(self) -> bool:
        """With one panel, a tile's sums overwrite its inputs, whose lines are still cached."""
        panel = self.tile.blocks[0] * self.output.block
        is_single = isinstance(self.output.shape[-1], int) and self.output.shape[-1] <= panel
        return is_single and not self.schemes[1].late


@dataclass(frozen=True)
class Sliding(Kernel):
    """A window per channel over axes (*pixels, channels): `conv`, `max` or `sum`.

    A convolution mixes each run of `mix` lanes (1 is depthwise). Its weights are in reading order:
    block, outer taps, mixed lane, last tap, lane. The nest leaves out the last pixel axis, which
    is computed `columns` at a time. Sums are made in float32, whatever the source, unless a `dot`
    takes neighbouring columns of bytes. Then they are less the scalar `zero`, and in place of the
    last taps the weights have a step for each of the window's `offsets`.
    """

    op: str
    source: View
    windows: tuple[Window, ...]
    columns: int
    nest: Nest
    weights: View | None = None
    mix: int = 1
    dot: Dot = FMA
    zero: Expr | None = None


@dataclass(frozen=True)
class Gates:
    """`result(n)` is the source times the weights of gate `n`, packed as one panel per block.

    The `stores` are made in order, and each one's value is the next result.
    """

    source: View
    weights: View
    count: int
    stores: Annotated[tuple[tuple[View, Expr], ...], Role.WRITTEN | Role.LOCAL]


@dataclass(frozen=True)
class Recurrence(Kernel):
    """Steps in order, over axes (direction, batch, step, channels), `rows` sequences at once."""

    gates: tuple[Gates, ...]
    rows: tuple[int, ...]


@dataclass(frozen=True)
class Chain(Kernel):
    """Kernels run one after another on a `band` of pixels, which stays in one core's cache.

    All but the last axis of each part's output count as `outer` runs of `pixels`, and a task is
    a band of one run. The `private` buffers hold only that band, in scratch memory: each comes
    with its bytes per pixel step and in all.
    """

    output: Annotated[View, Role.UNTOUCHED]
    formula: Annotated[Expr, Role.UNTOUCHED]
    parts: tuple[Kernel, ...]
    outer: Size
    pixels: Size
    band: Size
    private: tuple[tuple[int, Size, Size], ...]
