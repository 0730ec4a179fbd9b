"""Many rows times a packed matrix, on the float microkernel.

A slab of a task's panels stays in the second-level cache, and a tile's rows in the first while it
meets them.
"""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.matrices.rows import row_point, store_tile
from netweld.codegen.kernels.matrices.slabs import Slabs
from netweld.codegen.kernels.microkernel import Panel, multiply
from netweld.dims import ceil_div
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import UNROLL
from netweld.program.matrices import Decoded


class _Emitter:
    def __init__(self, f: Function, kernel: Decoded) -> None:
        self.f, self.kernel, self.packing = f, kernel, kernel.packing
        self.slabs = Slabs(f, kernel)
        self.width = self.slabs.weights.width
        self.is_narrow = self.packing.element != "float32"
        self.panel_floats = kernel.slab * self.packing.columns
        self.floats = f.scratch(kernel.panels * self.panel_floats * self.is_narrow)

    def emit(self) -> None:
        f, kernel, slabs = self.f, self.kernel, self.slabs
        rows, panels = kernel.rows, kernel.all_panels
        for part, chunk in f.tasks([ceil_div(panels, kernel.panels), ceil_div(rows, kernel.chunk)]):
            first, last = f.chunk(part, kernel.panels, panels)
            top, bottom = f.chunk(chunk, kernel.chunk, rows)
            for slab in f.range(0, slabs.count):
                if self.is_narrow:
                    with f.when(f.scratch_is_stale(part * slabs.count + slab)):
                        self.decode(first, last, slab)
                following = f.pick(
                    slabs.is_last(slab), slabs.start(last, 0), slabs.start(first, slab + 1)
                )
                for row, height in f.pieces(top, bottom, kernel.heights):
                    for n in f.range(0, last - first):
                        panel = self.panel(first, n, slab, following, row - top)
                        sums = slabs.added(self.tile(row, height, panel, slab), slab, row - top, n)
                        with f.when(slabs.is_last(slab)):
                            store_tile(f, kernel, sums, row, height, (first + n) * self.width)

    def decode(self, first: Int, last: Int, slab: Int) -> None:
        f, blocks, groups = self.f, list(range(self.width)), self.slabs.groups(slab)
        for panel in f.range(first, last):
            for step, rows in self.slabs.weights.runs(panel, blocks, groups):
                place = (panel - first) * self.panel_floats + step * self.packing.columns
                place -= slab * self.panel_floats
                for n, vector in enumerate(vector for row in rows for vector in row):
                    f.store(f.advance(self.floats, place + n * f.lanes), vector)

    def panel(self, first: Int, n: Int, slab: Int, following: Value, row: Int) -> Panel:
        """The tiles of a task's `n`th panel share out the fetching of the one in its place next."""
        f, kernel = self.f, self.kernel
        share = kernel.slab * kernel.prefetch * LINE_BYTES // UNROLL
        done = f.minimum(row // kernel.heights[0] * share, max(self.slabs.nbytes - share, 0))
        ahead = f.advance(following, n * self.packing.panel_bytes + done, "uint8")
        decoded = f.advance(self.floats, n * self.panel_floats)
        floats = decoded if self.is_narrow else self.slabs.start(first + n, slab)
        return Panel(floats, self.packing.columns, f.lanes, ahead, kernel.prefetch)

    def tile(self, row: Int, height: int, panel: Panel, slab: Int) -> list[Value]:
        f, source = self.f, self.kernel.source
        starts = [f.address(source, row_point(f, source, row + n, 0)) for n in range(height)]
        starts = [f.advance(start, slab * self.kernel.slab) for start in starts]
        sums = [f.filled(0.0)] * (height * self.width)
        depth = self.slabs.depth(slab)
        multiply(f, sums, starts, 1, panel, 0, depth)
        return sums


def emit_decoded(f: Function, kernel: Decoded) -> None:
    _Emitter(f, kernel).emit()
