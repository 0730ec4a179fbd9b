"""Many rows times a packed matrix, in paired sums.

A slab of a task's rows is balanced once, and stays in the second-level cache while each panel in
turn is balanced and meets all of it.
"""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.matrices.rows import padded_vector, row_point, store_tile
from netweld.codegen.kernels.matrices.slabs import Slabs
from netweld.codegen.kernels.microkernel import Panel, multiply, odd_lines
from netweld.codegen.kernels.pairs import BalancedRows
from netweld.dims import ceil_div
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import PAIRED, PAIRED_STEPS
from netweld.program.matrices import Paired
from netweld.program.view import View

_ROWS_AHEAD = 4


class _Emitter:
    def __init__(self, f: Function, kernel: Paired) -> None:
        self.f, self.kernel, self.packing = f, kernel, kernel.packing
        self.slabs = Slabs(f, kernel)
        self.width, self.stride = self.slabs.weights.width, odd_lines(kernel.slab)
        self.sources = f.scratch(kernel.chunk * self.stride)
        self.rows = BalancedRows(f, kernel.chunk)
        self.floats = f.scratch(kernel.slab * self.packing.columns)
        self.columns = f.stack(2 * self.packing.columns)

    def emit(self) -> None:
        f, kernel, slabs = self.f, self.kernel, self.slabs
        rows, panels = kernel.rows, kernel.all_panels
        for chunk, part in f.tasks([ceil_div(rows, kernel.chunk), ceil_div(panels, kernel.panels)]):
            first, last = f.chunk(part, kernel.panels, panels)
            top, bottom = f.chunk(chunk, kernel.chunk, rows)
            for slab in f.range(0, slabs.count):
                with f.when(f.scratch_is_stale(chunk * slabs.count + slab)):
                    self.balance_rows(top, bottom, slab)
                for panel in f.range(first, last):
                    self.balance_panel(panel, slab)
                    is_over = f.every([f.less(last - 2, panel), f.negated(slabs.is_last(slab))])
                    again = slabs.start(first, slab + 1)
                    beyond = slabs.start(panel + 1, f.choose(f.less(panel + 1, last), slab, 0))
                    following = f.pick(is_over, again, beyond)
                    for row, height in f.pieces(0, bottom - top, kernel.heights):
                        sums = self.tile(row, height, slab, following)
                        sums = slabs.added(sums, slab, row, panel - first)
                        with f.when(slabs.is_last(slab)):
                            store_tile(f, kernel, sums, top + row, height, panel * self.width)

    def factors(self, view: View, first: Int, *, inverted: bool = False) -> Value:
        return self.f.advance(self.f.start(view), self.f.size(view.strides[0]) * inverted + first)

    def balance_rows(self, top: Int, bottom: Int, slab: Int) -> None:
        f, kernel, steps = self.f, self.kernel, self.slabs.depth(slab)
        is_whole, source = self.packing.depth % f.lanes == 0, kernel.source
        for rows in self.rows.fill(self.sources, self.stride, 0, bottom - top, steps, kernel.slab):
            numbers = [top + rows.first + n for n in range(len(rows.starts))]
            for step in f.range(0, steps, f.lanes, rows.squares):
                vector = (slab * kernel.slab + step) // f.lanes
                for row in numbers:
                    f.prefetch(f.address(source, row_point(f, source, row + _ROWS_AHEAD, vector)))
                vectors = [padded_vector(f, source, n, vector, is_inside=is_whole) for n in numbers]
                rows.put(step, vectors, self.factors(kernel.input_factors, vector * f.lanes))

    def balance_panel(self, panel: Int, slab: Int) -> None:
        f, kernel, columns, blocks = self.f, self.kernel, self.packing.columns, range(self.width)
        firsts = [panel * columns + j * f.lanes for j in blocks]
        factors, inverses = (
            [f.load(self.factors(kernel.column_factors, at, inverted=inverted)) for at in firsts]
            for inverted in (False, True)
        )
        # The sums of the pairs, and the step before.
        carry = [f.filled(0.0)] * (2 * self.width)
        for step, rows in self.slabs.weights.runs(panel, blocks, self.slabs.groups(slab), carry):
            place = f.advance(self.floats, (step - slab * kernel.slab) * columns)
            phase = (step - slab * kernel.slab) % PAIRED_STEPS
            for k, row in enumerate(rows):
                inputs = self.factors(kernel.input_factors, step + k, inverted=True)
                inverse = f.load(inputs, vector=False)
                is_second = f.all_lanes_within(phase - (1 - k) % PAIRED_STEPS, 1)
                for j in blocks:
                    vector = f.mul(f.mul(row[j], inverses[j]), inverse)
                    f.store(f.advance(place, k * columns + j * f.lanes), vector)
                    total, before = carry[j :: self.width]
                    carry[j :: self.width] = (
                        f.select(is_second, f.fma(before, vector, total), total),
                        vector,
                    )
        pairs = carry[: self.width]
        for j, factor, total in zip(blocks, factors, pairs, strict=True):
            place = f.advance(self.columns, 2 * j * f.lanes)
            f.store(place, factor)
            f.store(f.advance(place, f.lanes), f.mul(f.mul(total, -1.0), factor))

    def tile(self, row: Int, height: int, slab: Int, following: Value) -> list[Value]:
        """A panel's tiles share out the fetching of the `following` one."""
        f, kernel = self.f, self.kernel
        share = kernel.slab * kernel.prefetch * LINE_BYTES // PAIRED_STEPS
        done = f.minimum(row // kernel.heights[0] * share, max(self.slabs.nbytes - share, 0))
        ahead = f.advance(following, done, "uint8")
        panel = Panel(
            self.floats, self.packing.columns, f.lanes, ahead, kernel.prefetch, dot=PAIRED
        )
        starts = [f.advance(self.sources, (row + n) * self.stride) for n in range(height)]
        sums = [f.filled(0.0)] * (height * self.width)
        multiply(f, sums, starts, 1, panel, 0, self.slabs.depth(slab))
        return self.rows.terms(row, self.columns).products(f, sums, self.width)


def emit_paired(f: Function, kernel: Paired) -> None:
    _Emitter(f, kernel).emit()
