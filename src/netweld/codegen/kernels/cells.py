"""Copies a chunk's source into cells, and notes which cells have outputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Condition, Int, Value
from netweld.codegen.formulas.formula import Formula, scalar_value
from netweld.codegen.kernels.microkernel import per_line, vectors_per_line
from netweld.program.cells import Staged, phases
from netweld.program.expression import load


class StagedCells:
    """Rows count cells from that of the chunk's first pixel."""

    def __init__(self, f: Function, kernel: Staged) -> None:
        self.f, self.kernel, self.cells = f, kernel, kernel.cells
        self.axes, self.dtype = kernel.pixel_axes, kernel.source.dtype
        shape = tuple(kernel.output.shape[axis] for axis in self.axes)
        self.shape, self.grid = f.sizes(shape), f.sizes(self.cells.grid)
        # A last tile passes the end of the rows, and a last run that of its cell.
        rows = self.cells.spanned(kernel.chunk, shape) + kernel.tile.rows[0] + self.cells.halo + 4
        self.start = f.scratch(rows * self.cells.size + per_line(self.dtype), self.dtype)
        self.pixels = None if self.cells.grid == shape else f.scratch(rows, "int64")

    def number(self, pixel: Int) -> Int:
        """That of a pixel's cell."""
        return pixel if self.pixels is None else _numbered(unravel(pixel, self.shape), self.grid)

    def at(self, row: Int, element: Int = 0) -> Value:
        return self.f.advance(self.start, row * self.cells.size + element, self.dtype)

    def pixel(self, first: Int, row: Int) -> tuple[Int, Condition]:
        """That of a row, and whether it has one."""
        if self.pixels is None:
            return first + row, True
        pixel = self.f.index(self.f.load(self._noted(row), "int64", vector=False))
        return pixel, self.f.less(-1, pixel)

    def _noted(self, row: Int) -> Value:
        assert self.pixels is not None
        return self.f.advance(self.pixels, row, "int64")

    def stage(self, outer: Sequence[Int], first: Int, last: Int) -> None:
        f, width = self.f, self.grid[-1]
        if self.kernel.is_pointwise:
            self._copy(
                first,
                last,
                lambda pixel: self.at(pixel - first),
                lambda pixel: Point(
                    [*outer, *unravel(pixel, self.shape), 0], None, None, (self.axes, pixel)
                ),
            )
            return
        start, end = self.number(first), self.number(last - 1) + 1 + f.size(self.cells.halo)
        for line in f.range(start // width, (end - 1) // width + 1):
            origin, place = line * width - start, unravel(line, self.grid[:-1])
            columns = f.maximum(origin * -1, 0), f.minimum(end - start - origin, width)
            if self.pixels is not None:
                self._note_pixels(place, origin, *columns)
            for phase in f.ranges([(0, phases(window)) for window in self.cells.windows]):
                self._stage_line(outer, place, phase, origin, *columns)

    def _note_pixels(self, place: list[Int], origin: Int, left: Int, right: Int) -> None:
        f, (*others, width) = self.f, self.shape
        outputs = f.choose(f.every(map(f.less, place, others)), width, 0)
        for column in f.range(left, right):
            pixel = _numbered([*place, column], self.shape)
            f.store(
                self._noted(origin + column), f.value(f.choose(f.less(column, outputs), pixel, -1))
            )

    def _stage_line(
        self,
        outer: Sequence[Int],
        place: list[Int],
        phase: Sequence[Int],
        origin: Int,
        left: Int,
        right: Int,
    ) -> None:
        f, windows = self.f, self.cells.windows
        *sizes, width = f.sizes([self.kernel.source.shape[axis] for axis in self.axes])
        *above, shift = (
            at * window.stride + offset - f.size(window.before)
            for at, offset, window in zip([*place, 0], phase, windows, strict=True)
        )
        stride = windows[-1].stride
        low, high = (
            f.maximum(f.minimum((f.maximum(edge - shift, 0) + stride - 1) // stride, right), left)
            for edge in (0, width)
        )
        high = f.choose(f.every(map(f.within, above, sizes)), high, low)
        piece = _numbered(phase, list(map(phases, windows))) * self.cells.piece
        self._copy(
            low,
            high,
            lambda column: self.at(origin + column, piece),
            lambda column: Point([*outer, *above, column * stride + shift, 0], None),
        )
        if self.kernel.zero is None:
            return
        zero = scalar_value(f, self.kernel.zero.cast(self.dtype))
        for bounds in ((left, low), (high, right)):
            for column in f.range(*bounds):
                for element, count in f.pieces(0, self.cells.piece, self._runs_of_piece()):
                    f.store(self.at(origin + column, piece + element), f.splat(zero, count))

    def _runs_of_piece(self) -> list[int]:
        return _finishing(per_line(self.dtype), self.cells.piece)

    def _copy(
        self, first: Int, last: Int, target: Callable[[Int], Value], point: Callable[[Int], Point]
    ) -> None:
        """One piece of each of these cells."""
        f, kernel, source, dtype = self.f, self.kernel, self.kernel.source, self.dtype
        if source.blocked is None and kernel.prologue is None:
            for cell in f.range(first, last):
                for element, count in f.pieces(0, self.cells.piece, self._runs_of_piece()):
                    address = f.advance(f.address(source, point(cell)), element, dtype)
                    vector = f.load_wide(address, dtype, count)
                    f.store(f.advance(target(cell), element, dtype), vector)
            return
        formula, axis = Formula(kernel.prologue or load(source)), source.rank - 1
        together = _finishing(vectors_per_line(f, dtype), self.cells.piece // f.lanes)
        for start, count in f.pieces(0, self.cells.piece // f.lanes, together):
            for cell in f.range(first, last):
                for block in (start + n for n in range(count)):
                    lanes = f.lanes_left(source.shape[-1], block)
                    at = replace(point(cell), axis=axis, count=lanes).moved(axis, block)
                    vector = f.splat(formula.at(f, at))
                    f.store(f.advance(target(cell), block * f.lanes, dtype), vector)


def _finishing(size: int, total: int) -> list[int]:
    return [part for part in (size, total % size) if part]


def _numbered(coordinates: Sequence[Int], sizes: Sequence[Int]) -> Int:
    number: Int = 0
    for coordinate, size in zip(coordinates, sizes, strict=True):
        number = number * size + coordinate
    return number
