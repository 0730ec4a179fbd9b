"""Rows times a matrix that is decoded in registers."""

from itertools import pairwise

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.matrices.rounded import RoundedRows
from netweld.codegen.kernels.matrices.rows import padded_vector, store_tile
from netweld.codegen.kernels.matrices.weights import Weights
from netweld.dims import ceil_div, product
from netweld.program.matrices import RUN, Streamed


class _FloatRows:
    """A chunk of the source in scratch memory, padded like the weights."""

    def __init__(self, f: Function, kernel: Streamed, weights: Weights) -> None:
        self.f, self.source, self.weights, self.packing = f, kernel.source, weights, kernel.packing
        self.vectors = -(-self.packing.groups * self.packing.group // f.lanes)
        self.start = f.scratch(kernel.chunk * self.vectors * f.lanes)

    def stage(self, row: Int, place: Int) -> None:
        f, whole = self.f, self.packing.depth // self.f.lanes
        for bounds, is_inside in (((0, whole), True), ((whole, self.vectors), False)):
            for vector in f.range(*bounds):
                value = padded_vector(f, self.source, row, vector, is_inside=is_inside)
                f.store(f.advance(self.start, (place * self.vectors + vector) * f.lanes), value)

    def add_group(self, totals: list[Value], groups: list[Value], place: Int, number: Int) -> None:
        """The totals are by panel, row and block."""
        f, weights, width = self.f, self.weights, self.weights.width
        height = len(totals) // (len(groups) * width)
        sums = [f.filled(0.0)] * len(totals) if self.packing.scale else totals
        zeros = [[weights.zero(group, j) for j in range(width)] for group in groups]
        for run in f.range(0, self.packing.group // RUN, carry=sums):
            first = place * self.vectors * f.lanes + number * self.packing.group + run * RUN
            for group in groups:
                weights.fetch_after(weights.run(group, run))
            for step in range(RUN):
                places = (first + i * self.vectors * f.lanes + step for i in range(height))
                scalars = [f.load(f.advance(self.start, at), vector=False) for at in places]
                for s, group in enumerate(groups):
                    for j in range(width):
                        vector = weights.unscaled(weights.run(group, run), j, step, zeros[s][j])
                        for i, scalar in enumerate(scalars):
                            n = (s * height + i) * width + j
                            sums[n] = f.fma(scalar, vector, sums[n])
        for n, total in enumerate(totals if self.packing.scale else ()):
            scale = weights.scale(groups[n // (height * width)], n % width)
            totals[n] = f.fma(sums[n], scale, total)


def emit_streamed(f: Function, kernel: Streamed) -> None:
    packing, rows = kernel.packing, product(kernel.source.shape[:-1])
    weights = Weights(f, kernel.weights, packing)
    staged = (RoundedRows if kernel.rounded else _FloatRows)(f, kernel, weights)
    panels = ceil_div(kernel.output.shape[-1], packing.columns)
    streams = dict(kernel.tiles)

    def tile(row: Int, place: Int, height: int, left: Int, numbers: list[Int]) -> None:
        size = height * weights.width
        totals = [f.filled(0.0)] * (len(numbers) * size)
        for group in f.range(0, packing.groups, carry=totals):
            staged.add_group(totals, [weights.group(n, group) for n in numbers], place, group)
        for s, panel in enumerate(numbers):
            sums, block = totals[s * size :][:size], panel * weights.width
            store_tile(f, kernel, sums, row, height, block, left)

    def sweep(row: Int, place: Int, height: int, left: Int, first: Int, last: Int) -> None:
        """The streams lie far apart, so that each runs on from one panel into the next."""
        count = streams[height]
        length = (last - first) // count
        for panel in f.range(first, first + length):
            tile(row, place, height, left, [panel + s * length for s in range(count)])
        for panel in f.range(first + count * length, last) if count > 1 else ():
            tile(row, place, height, left, [panel])

    heights = list(streams)
    for chunk, part in f.tasks([ceil_div(rows, kernel.chunk), ceil_div(panels, kernel.panels)]):
        top, bottom = f.chunk(chunk, kernel.chunk, rows)
        # The last rows take one tile that is too tall, which spares a pass over the weights.
        rest = (bottom - top) % heights[0]
        spare: Int = 0
        for lower, height in pairwise([0, *heights[::-1]]):
            spare = f.choose(f.less(lower, rest), height - rest, spare)
        with f.when(f.scratch_is_stale(chunk)):
            for row in f.range(top, bottom + spare):
                staged.stage(f.minimum(row, bottom - 1), row - top)
        for row, height in f.pieces(top, bottom + spare, heights):
            left = bottom - row if height > 1 else height
            sweep(row, row - top, height, left, *f.chunk(part, kernel.panels, panels))
