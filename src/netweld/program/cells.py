"""A product whose source is first copied into cells, so that every tap is a fixed distance away.

A cell holds all channels of the pixels that one stride covers: one piece for each phase. Cells
are numbered straight through a grid that includes the padding. The output at a cell then reads
the same runs of memory, counted from that cell, as any other. Some cells have no output.
"""

from dataclasses import dataclass

from netweld.dims import Size, maximum
from netweld.program.kernels import Gemm, Window
from netweld.program.view import Shape


@dataclass(frozen=True)
class Run:
    """`steps` of a sum, from `start` elements into the line of cells that is `shifts` away."""

    shifts: tuple[int, ...]
    start: int
    steps: int


@dataclass(frozen=True)
class Cells:
    """`piece` and `size` count elements. `grid` has a size for each of the `windows`."""

    windows: tuple[Window, ...]
    grid: Shape
    piece: int
    size: int
    runs: tuple[Run, ...]

    @property
    def steps(self) -> int:
        return sum(run.steps for run in self.runs)

    def distance(self, shifts: tuple[int, ...]) -> Size:
        """In cells, for a shift along each axis."""
        total: Size = 0
        for shift, size in zip(shifts, self.grid, strict=True):
            total = total * size + shift
        return total

    @property
    def halo(self) -> Size:
        """How many cells past its own an output reads."""
        return self.distance(tuple(map(reach, self.windows)))

    def spanned(self, pixels: Size, shape: Shape) -> Size:
        """The most cells that lie from the first to the last of so many neighbouring outputs."""
        total = pixels
        outputs: Size = 1
        cells: Size = 1
        for size, extent in zip(shape[:0:-1], self.grid[:0:-1], strict=True):
            outputs = outputs * maximum(size, 1)
            total, cells = total + (pixels // outputs + 1) * (extent - size) * cells, cells * extent
        return total


def phases(window: Window) -> int:
    return min(window.size, window.stride)


def reach(window: Window) -> int:
    return (window.span - 1) // window.stride


@dataclass(frozen=True, kw_only=True)
class Staged(Gemm):
    """Its weights follow the runs of its `cells`, and its tile has rows of cells."""

    cells: Cells
