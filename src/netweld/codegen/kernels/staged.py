"""Products of integers on a source that is staged in cells, in registers or on the matrix unit."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue
from netweld.codegen.formulas.quantized import PACKED_VECTORS
from netweld.codegen.kernels.cells import StagedCells
from netweld.codegen.kernels.microkernel import Panel, fetching_next, multiply
from netweld.codegen.matrix_unit import ROW_BYTES, MatrixUnit, matrix_unit
from netweld.dims import ceil_div, product
from netweld.program.arrays import LINE_BYTES
from netweld.program.cells import Staged
from netweld.program.dots import MATRIX_ROWS, UNROLL

# The matrix registers after the four of sums.
_SOURCES, _WEIGHTS = 4, 6


class _Emitter:
    def __init__(self, f: Function, kernel: Staged) -> None:
        self.f, self.kernel, self.epilogue = f, kernel, Epilogue(kernel)
        self.staged, self.dot = StagedCells(f, kernel), kernel.dot
        self.outer_shape = kernel.output.shape[: kernel.pixel_axes.start]
        self.blocks = ceil_div(kernel.output.shape[-1], f.lanes)
        self.height = kernel.tile.rows[0]
        self.sums = f.stack((self.height + PACKED_VECTORS) * kernel.tile.blocks[0] * f.lanes)
        self.table = f.stack(4 * len(kernel.cells.runs))
        self.outer: Sequence[Int] = ()
        self.first: Int = 0
        self.last: Int = 0
        self.note_runs()

    def note_runs(self) -> None:
        f, cells = self.f, self.kernel.cells
        for number, run in enumerate(cells.runs):
            start = f.size(cells.distance((*run.shifts, 0)) * cells.size + run.start)
            for word, content in enumerate((start, run.steps), 2 * number):
                f.store(f.advance(self.table, word, "int64"), f.value(content))

    def runs(self, carry: list[Value]) -> Iterator[tuple[Int, Int, Int]]:
        """The loop over them: the element at which one starts, its first step and its steps."""
        f, runs = self.f, self.kernel.cells.runs
        is_even = len({run.steps for run in runs}) == 1
        state = [f.value(0), *carry]
        for number in f.range(0, len(runs), carry=state):
            start, steps = (
                f.index(
                    f.load(f.advance(self.table, 2 * number + n, "int64"), "int64", vector=False)
                )
                for n in (0, 1)
            )
            first, carry[:] = f.index(state[0]), state[1:]
            yield (
                (start, number * runs[0].steps, runs[0].steps) if is_even else (start, first, steps)
            )
            state[:] = f.value(first + steps), *carry
        carry[:] = state[1:]

    def emit(self) -> None:
        f, kernel, width = self.f, self.kernel, self.kernel.tile.blocks[0]
        pixels = product(kernel.output.shape[axis] for axis in kernel.pixel_axes)
        chunks, panels = ceil_div(pixels, kernel.chunk), ceil_div(self.blocks, width)
        with self.unit() as unit:
            for outer, chunk, panel in f.tasks([product(self.outer_shape), chunks, panels]):
                self.enter(outer, *f.chunk(chunk, kernel.chunk, pixels))
                with f.when(f.scratch_is_stale(outer * f.size(chunks) + chunk)):
                    self.staged.stage(self.outer, self.first, self.last)
                self.panels(unit, *f.chunk(panel, width, self.blocks))

    def emit_band(self, outer: Int, first: Int, last: Int) -> None:
        self.enter(outer, first, last)
        self.staged.stage(self.outer, first, last)
        with self.unit() as unit:
            self.panels(unit, 0, self.f.size(self.blocks))

    def unit(self) -> AbstractContextManager[MatrixUnit | None]:
        return matrix_unit(self.f) if self.dot.steps_at_once > 1 else nullcontext()

    def enter(self, outer: Int, first: Int, last: Int) -> None:
        self.outer = unravel(outer, self.f.sizes(self.outer_shape))
        self.first, self.last = first, last

    def panels(self, unit: MatrixUnit | None, first_block: Int, last_block: Int) -> None:
        f, kernel, vector = self.f, self.kernel, self.f.lanes * self.dot.depth
        rows = self.staged.number(self.last - 1) + 1 - self.staged.number(self.first)
        weights = f.address(kernel.weights, Point(self.outer, None))
        for block, width in f.pieces(first_block, last_block, kernel.tile.blocks):
            start = f.advance(weights, block * kernel.cells.steps * vector, self.dot.weight)
            panel = Panel(start, width * vector, vector, dot=self.dot)
            if unit is None:
                self.in_registers(rows, block, width, panel)
            else:
                self.in_matrices(unit, rows, block, width, panel)

    def fetching(self, panel: Panel, row: Int) -> Panel:
        steps, lines, height = self.kernel.cells.steps, self.kernel.prefetch, self.height
        return fetching_next(self.f, panel, steps, lines, height, row, height)

    def in_registers(self, rows: Int, block: Int, width: int, panel: Panel) -> None:
        f, cell = self.f, self.kernel.cells.size
        for row in f.range(0, rows, self.height):
            sums = [f.filled(0, "int32")] * (self.height * width)
            for start, first, steps in self.runs(sums):
                top = self.staged.at(row, start)
                sources = [f.advance(top, i * cell, self.dot.source) for i in range(self.height)]
                multiply(f, sums, sources, self.dot.depth, self.fetching(panel, row), first, steps)
            for n, vector in enumerate(sums):
                f.store(f.advance(self.sums, n * f.lanes), vector)
            self.finish(row, rows, block, width)

    def in_matrices(
        self, unit: MatrixUnit, rows: Int, block: Int, width: int, panel: Panel
    ) -> None:
        """One tile is finished in vectors while the matrix unit works on the next."""
        f = self.f
        for row in f.range(0, rows + self.height, self.height):
            is_tall = f.less(MATRIX_ROWS, rows - row)
            is_short = f.every([f.negated(is_tall), f.less(row, rows)])
            for count, is_wanted in ((2, is_tall), (1, is_short)):
                with f.when(is_wanted):
                    self.multiply_matrices(unit, row, count, width, self.fetching(panel, row))
            with f.when(f.less(0, row)):
                self.finish(row - self.height, rows, block, width)
            with f.when(f.less(row, rows)):
                for i, j in itertools.product(range(2), range(width)):
                    place = f.advance(self.sums, (i * MATRIX_ROWS * width + j) * f.lanes)
                    unit.store(2 * i + j, place, width * ROW_BYTES)

    def multiply_matrices(
        self, unit: MatrixUnit, row: Int, count: int, width: int, panel: Panel
    ) -> None:
        f, cell, at_once = self.f, self.kernel.cells.size, self.dot.steps_at_once
        places = list(itertools.product(range(count), range(width)))
        for i, j in places:
            unit.clear(2 * i + j)
        for start, first, steps in self.runs([]):
            for step in f.range(0, steps, at_once):
                fetched = (first + step) * (panel.lines * LINE_BYTES // UNROLL)
                for line in range(panel.lines * at_once // UNROLL):
                    assert panel.ahead is not None
                    f.prefetch(f.advance(panel.ahead, fetched + line * LINE_BYTES, "uint8"))
                for i, j in places:
                    if j == 0:
                        at = row + i * MATRIX_ROWS, start + step * self.dot.depth
                        unit.load(_SOURCES + i, self.staged.at(*at), cell)
                    if i == 0:
                        weights = panel.moved(f, (first + step) * panel.step + j * ROW_BYTES)
                        unit.load(_WEIGHTS + j, weights, width * ROW_BYTES)
                    unit.multiply(2 * i + j, _SOURCES + i, _WEIGHTS + j)

    def finish(self, row: Int, rows: Int, block: Int, width: int) -> None:
        """A row without a pixel is computed as the first one, and not stored."""
        f, output, axes = self.f, self.kernel.output, self.kernel.pixel_axes
        together, count = max(PACKED_VECTORS // width, 1), f.minimum(rows - row, self.height)
        for start in f.range(0, count, together):
            points, sums, are_real = [], [], []
            for i in range(together):
                pixel, has_one = self.staged.pixel(self.first, row + start + i)
                are_real.append(f.every([has_one, i == 0 or f.less(start + i, count)]))
                pixel = f.choose(are_real[-1], pixel, self.first)
                for j in range(width):
                    lanes = f.lanes_left(output.shape[-1], block + j) if j == width - 1 else None
                    position = [*self.outer, *unravel(pixel, self.staged.shape), block + j]
                    points.append(Point(position, output.rank - 1, lanes, (axes, pixel)))
                    place = f.advance(self.sums, ((start + i) * width + j) * f.lanes)
                    sums.append(f.load(place, "int32"))
            values = list(zip(points, self.epilogue.at_each(f, points, sums), strict=True))
            for i, is_real in enumerate(are_real):
                with f.when(is_real):
                    for point, value in values[i * width : (i + 1) * width]:
                        f.write(output, point, value)


def emit_staged(f: Function, kernel: Staged) -> None:
    _Emitter(f, kernel).emit()


def emit_staged_band(f: Function, kernel: Staged, outer: Int, first: Int, last: Int) -> None:
    _Emitter(f, kernel).emit_band(outer, first, last)
