"""Each pixel's window as one balanced row, for paired sums and for Strassen's products."""

import math
from collections.abc import Callable, Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.microkernel import odd_lines
from netweld.codegen.kernels.pairs import BalancedRows, Rows, Terms, WeightTerms
from netweld.codegen.kernels.results import Results
from netweld.codegen.kernels.tiles import Sources
from netweld.dims import ceil_div
from netweld.program.kernels import Gemm

_PIXELS_AHEAD = 8

# A prologue: from a pixel, a block and the lanes that it has, to the source's vector.
Computed = Callable[[Int, Int, Int | None], Value]


class Windows:
    def __init__(
        self, f: Function, kernel: Gemm, results: Results, computed: Computed | None
    ) -> None:
        self.f, self.kernel, self.computed = f, kernel, computed
        self.results, self.taps = results, results.taps
        channels = kernel.source.shape[-1]
        assert isinstance(channels, int)
        self.channels = channels
        self.steps = self.channels * math.prod(window.size for window in kernel.windows)

    def weight_terms(self, outer: Sequence[Int]) -> WeightTerms:
        f, dot = self.f, self.kernel.dot
        blocks = f.size(ceil_div(self.kernel.output.shape[-1], f.lanes))
        start = f.address(self.kernel.weights, Point(outer, None))
        end = f.advance(start, blocks * int(self.steps * f.lanes * dot.growth))
        return WeightTerms(f, end, blocks, terms=1 + dot.is_paired)

    def put(self, rows: Rows, outer: Sequence[Int], pixel: Int) -> None:
        factors = self.weight_terms(outer).inputs
        f, height, source = self.f, len(rows.starts), self.kernel.source
        ahead = _PIXELS_AHEAD * self.kernel.windows[-1].stride * f.lanes
        for tap in self.taps.each(outer, pixel, self.taps.coordinates(pixel, height), rows.squares):
            for block, count in f.vectors(
                0, -(-self.channels // f.lanes), self.channels, rows.squares
            ):
                mask, vectors = None if count is None else f.first_lanes(count), []
                for n, (row, step) in enumerate(zip(tap.rows, tap.steps, strict=True)):
                    if self.computed:
                        vector = f.splat(self.computed(pixel + n, block, count))
                        vectors.append(f.select(mask or True, vector, 0.0))
                    elif source.blocked is None:
                        vectors.append(f.load(f.advance(row, block * step * f.lanes), mask=mask))
                    else:
                        f.prefetch(f.advance(row, block * step + ahead))
                        vectors.append(f.load(f.advance(row, block * step), mask=mask))
                place = block * f.lanes
                rows.put(tap.number * self.channels + place, vectors, f.advance(factors, place))


class PairedWindows(Windows):
    def __init__(
        self, f: Function, kernel: Gemm, results: Results, computed: Computed | None
    ) -> None:
        super().__init__(f, kernel, results, computed)
        # A tap's last vector may pass the end of the row.
        self.stride = odd_lines(self.steps + (f.lanes if self.channels % f.lanes else 0))
        self.start = f.scratch(kernel.chunk * self.stride)
        self.rows = BalancedRows(f, kernel.chunk)

    def stage(self, outer: Sequence[Int], first: Int, last: Int) -> None:
        f, steps = self.f, self.steps
        for rows in self.rows.fill(self.start, self.stride, 0, last - first, steps, steps):
            for start in rows.starts if steps % f.lanes and steps > self.channels else ():
                f.store(f.advance(start, steps // f.lanes * f.lanes), f.filled(0.0))
            self.put(rows, outer, first + rows.first)

    def sources(self, outer: Sequence[Int], row: Int, block: Int) -> tuple[Sources, Terms]:
        """Of the tile that starts at this row of the chunk."""
        rows = Sources(self.f.advance(self.start, row * self.stride), self.stride, self.steps)
        return rows, self.rows.terms(row, self.weight_terms(outer).columns(block))
