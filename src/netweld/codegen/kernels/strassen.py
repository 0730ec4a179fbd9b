"""A convolution in Strassen's products: see `program/strassen.py`."""

import math
from collections.abc import Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.subroutines import call, variable
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.kernels.lanes import combination
from netweld.codegen.kernels.microkernel import Panel, fetching_next, odd_lines
from netweld.codegen.kernels.pairs import AT_ONCE, Rows, balancing, note_terms, undoing
from netweld.codegen.kernels.results import Results
from netweld.codegen.kernels.tiles import Sources, Sums, sum_tile
from netweld.codegen.kernels.windows import Computed, Windows
from netweld.dims import ceil_div
from netweld.program.kernels import Gemm
from netweld.program.strassen import PRODUCTS, RESULTS, SOURCES
from netweld.program.view import block_stride


class StrassenWindows(Windows):
    """A chunk's windows as each product's rows, and a panel's products, in scratch memory."""

    def __init__(
        self, f: Function, kernel: Gemm, results: Results, computed: Computed | None
    ) -> None:
        super().__init__(f, kernel, results, computed)
        self.half, cells = self.steps // 2, ceil_div(kernel.chunk, 2)
        self.stride, columns = odd_lines(self.half), kernel.tile.blocks[0] // 2 * f.lanes
        sizes = [block_stride(cells, length) for length in (self.stride, columns)]
        self._sources, self._products = (f.scratch(PRODUCTS * size) for size in sizes)
        self._sources_step, self._products_step = f.sizes(sizes)
        self._waiting = f.scratch(AT_ONCE * odd_lines(self.steps))
        # What balances each row, and what undoes that.
        self._scales, self._factors = (f.scratch(kernel.chunk + f.lanes) for _ in range(2))

    def stage(self, outer: Sequence[Int], first: Int, last: Int) -> None:
        f, length = self.f, (variable(self.f, self.steps), literal(1 / self.steps))

        def waiting(place: Int) -> Value:
            return f.advance(self._waiting, place * odd_lines(self.steps))

        for row, height in f.pieces(0, last - first, (AT_ONCE, 1)):
            # From a cell's first row to its second. The last rows come singly: an even one makes a
            # cell with itself, which the next one, if there is one, makes again.
            second = 1 if height > 1 else row % 2
            rows = Rows(f, row, [waiting(n if height > 1 else second) for n in range(height)])
            self.put(rows, outer, first + row)
            terms = [f.advance(each, row) for each in (self._scales, self._factors)]
            call(f, _note_factors, rows.starts, rows.squares, *length, terms)
            for n in range(0, height, 2):
                cell = (row + n) // 2
                starts = waiting(n), waiting(n + second)
                scales = [f.advance(self._scales, 2 * cell + each) for each in (0, second)]
                sizes = variable(f, self.half), variable(f, self._sources_step)
                call(f, _add_quarters, starts, scales, self._source(0, cell), *sizes)

    def _source(self, product: Int, cell: Int) -> Value:
        return self.f.advance(self._sources, product * self._sources_step + cell * self.stride)

    def _product(self, number: Int, place: Int) -> Value:
        return self.f.advance(self._products, number * self._products_step + place)

    def panel(self, first: Int, last: Int, block: Int, blocks: int) -> None:
        """One product after another. Each tile of the last one finishes its cells."""
        f, kernel, results, width = self.f, self.kernel, self.results, blocks // 2
        heights = list(dict.fromkeys(-(-rows // 2) for rows in kernel.tile.rows))
        cells, step = (last - first + 1) // 2, width * f.lanes
        start = f.address(kernel.weights, Point(results.outer, None))
        for product in f.range(0, PRODUCTS):
            earlier = (block // 2 * PRODUCTS + product * width) * (self.half * f.lanes)
            whole = Panel(f.advance(start, earlier), step, f.lanes)
            is_last = f.less(PRODUCTS - 2, product)
            for top in f.range(0, cells, heights[0]):
                end = f.minimum(top + heights[0], cells)
                with f.when(kernel.is_large and is_last):
                    for pixel in f.range(first + 2 * top, first + 2 * end):
                        results.fetch(pixel, [results.position(pixel)], block, blocks)
                for cell, height in f.pieces(top, end, heights):
                    panel = fetching_next(
                        f, whole, self.half, kernel.prefetch, heights[0], cell, height
                    )
                    sources = Sources(self._source(product, cell), self.stride, self.half)
                    sums = Sums(self._product(product, cell * step), step)
                    sum_tile(f, (height, width), sources, panel, sums)
                with f.when(is_last):
                    for j, cell in f.ranges([(0, width), (top, end)]):
                        halves = block + j, block + j + width
                        self._finish(first, last, cell, cell * step + j * f.lanes, halves)

    def _finish(self, first: Int, last: Int, cell: Int, place: Int, blocks: Sequence[Int]) -> None:
        f, results, terms = self.f, self.results, self.weight_terms(self.results.outer)
        products = [f.load(self._product(number, place)) for number in range(PRODUCTS)]
        columns = [f.load(terms.columns(block), fixed=True) for block in blocks]
        for row in (0, 1):
            pixel = first + 2 * cell + row
            with f.when(not row or f.less(pixel, last)):
                factor = f.load(f.advance(self._factors, 2 * cell + row), vector=False)
                sums = [
                    f.mul(f.mul(combination(f, signs, products), column), factor)
                    for signs, column in zip(RESULTS[2 * row :], columns, strict=False)
                ]
                at = results.position(pixel)
                points = [results.point(pixel, at, block, None) for block in blocks]
                results.epilogue.store_each(f, points, sums)


def _note_factors(
    f: VectorCode,
    starts: Sequence[Value],
    squares: Sequence[Value],
    steps: Int,
    inverse_length: Value,
    terms: Sequence[Value],
) -> None:
    """A row that is not finite is left out, so that it spoils only its own results."""
    scales, totals = balancing(f, starts, squares, steps, inverse_length)
    is_finite = f.compare("olt", totals, math.inf)
    factors = f.select(is_finite, scales, 0.0), f.select(is_finite, undoing(f, scales), math.nan)
    note_terms(f, terms, factors, len(starts))


def _add_quarters(
    f: VectorCode,
    rows: Sequence[Value],
    scales: Sequence[Value],
    to: Value,
    half: Int,
    between: Int,
) -> None:
    factors = [f.splat(f.load(scale, vector=False)) for scale in scales]
    for step in f.range(0, half, f.lanes):
        quarters = [
            f.select(f.compare("one", factor, 0.0), f.mul(f.load(f.advance(row, at)), factor), 0.0)
            for row, factor in zip(rows, factors, strict=True)
            for at in (step, step + half)
        ]
        for n, signs in enumerate(SOURCES):
            f.store(f.advance(to, n * between + step), combination(f, signs, quarters))
