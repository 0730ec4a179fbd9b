"""Many rows times a packed matrix, on the float microkernel.

A task's panels stay in the second-level cache, and a tile's rows in the first while it meets them.
"""

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.matrices.rows import row_point, store_tile
from netweld.codegen.kernels.matrices.weights import Weights
from netweld.codegen.kernels.microkernel import UNROLL, Panel, multiply_in_runs
from netweld.dims import ceil_div, product
from netweld.program.arrays import LINE_BYTES
from netweld.program.matrices import Decoded


class _Emitter:
    def __init__(self, f: Function, kernel: Decoded) -> None:
        self.f, self.kernel, self.packing = f, kernel, kernel.packing
        self.weights = Weights(f, kernel.weights, kernel.packing)
        self.panel_floats = self.packing.groups * self.packing.group * self.packing.columns

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        rows = product(kernel.source.shape[:-1])
        panels = ceil_div(kernel.output.shape[-1], self.packing.columns)
        is_narrow = self.packing.element != "float32"
        scratch = f.scratch(kernel.panels * self.panel_floats * is_narrow)
        for part, chunk in f.tasks([ceil_div(panels, kernel.panels), ceil_div(rows, kernel.chunk)]):
            first, last = f.chunk(part, kernel.panels, panels)
            if is_narrow:
                with f.when(f.scratch_is_stale(part)):
                    self.decode(first, last, scratch)
            floats = scratch if is_narrow else self.weights.group(first)
            top, bottom = f.chunk(chunk, kernel.chunk, rows)
            for row, height in f.pieces(top, bottom, kernel.heights):
                earlier = (row - top) // kernel.heights[0] * (last - first)
                for n in f.range(0, last - first):
                    panel = self.panel(f.advance(floats, n * self.panel_floats), last, earlier + n)
                    self.tile(row, height, panel, first + n)

    def decode(self, first: Int, last: Int, floats: Value) -> None:
        f = self.f
        for panel in f.range(first, last):
            for step, vectors in self.weights.steps(panel, list(range(self.weights.width))):
                place = (panel - first) * self.panel_floats + step * self.packing.columns
                for block, vector in enumerate(vectors):
                    f.store(f.advance(floats, place + block * f.lanes), vector)

    def panel(self, floats: Value, following: Int, tile: Int) -> Panel:
        """The tiles of a task share out the fetching of the panels that follow it."""
        f, kernel = self.f, self.kernel
        share = self.packing.depth * kernel.prefetch * LINE_BYTES // UNROLL
        done = f.minimum(tile * share, max(kernel.panels * self.packing.panel_bytes - share, 0))
        ahead = f.advance(self.weights.group(following), done, "uint8")
        return Panel(floats, self.packing.columns, f.lanes, ahead, kernel.prefetch)

    def tile(self, row: Int, height: int, panel: Panel, number: Int) -> None:
        f, source, width = self.f, self.kernel.source, self.weights.width
        starts = [f.address(source, row_point(f, source, row + n, 0)) for n in range(height)]
        sums = [f.filled(0.0)] * (height * width)
        multiply_in_runs(f, sums, starts, 1, panel, 0, self.packing.depth)
        store_tile(f, self.kernel, sums, row, height, number * width)


def emit_decoded(f: Function, kernel: Decoded) -> None:
    _Emitter(f, kernel).emit()
