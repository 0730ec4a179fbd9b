"""Winograd convolution, a band of transforms at a time, so that the transformed data stays cached.

The input of a band is transformed once into scratch memory. For each panel of output channels,
one matrix product per position follows, and then the output transform with the epilogue.
"""

import itertools
from functools import reduce

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.subroutines import call, variable
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue, scalar_value
from netweld.codegen.kernels.microkernel import (
    Panel,
    fetching_next,
    vectors_per_line,
)
from netweld.codegen.kernels.pairs import BalancedRows, WeightTerms
from netweld.codegen.kernels.reduce import neutral
from netweld.codegen.kernels.tiles import Sources, Sums, sum_tile
from netweld.codegen.kernels.winograd.band import Band, Corners
from netweld.codegen.kernels.winograd.inputs import Axis, Patches, Transformed, transform_cells
from netweld.codegen.kernels.winograd.late import LateProducts
from netweld.codegen.kernels.winograd.transforms import (
    exact_quotient,
    transform_outputs,
)
from netweld.dims import ceil_div, product
from netweld.program.dots import PAIRED
from netweld.program.kernels import Window, Winograd
from netweld.program.view import View

_CHANNELS = 5
_FETCHES = 8


class _Emitter(Band):
    def __init__(self, f: Function, kernel: Winograd) -> None:
        super().__init__(f, kernel)
        self.epilogue = Epilogue(kernel)
        _, batch, depth, *plane, _ = kernel.output.shape
        self.grid = [batch, depth] + [
            scheme.cells(size, window.dilation)
            for size, scheme, window in zip(plane, kernel.schemes, kernel.windows[1:], strict=True)
        ]
        table = f.scratch(kernel.longest_band * len(self.grid), "int64")
        self.corners = Corners(table, tuple(size != 1 for size in self.grid))
        self.positions = self.down.points * self.across.points
        count = self.positions * kernel.longest_band
        self.balanced = BalancedRows(f, count) if self.dot == PAIRED else None

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        count, blocks = product(self.grid), ceil_div(kernel.output.shape[-1], f.lanes)
        bands, panels = ceil_div(count, kernel.band), ceil_div(blocks, kernel.tile.blocks[0])
        for group, band, panel in f.tasks([kernel.output.shape[0], bands, panels]):
            first, last = f.chunk(band, kernel.band, count)
            is_stale = f.scratch_is_stale(group * f.size(bands) + band)
            with f.when(is_stale):
                for number in f.range(first, last):
                    self.corners.note(f, number - first, self.corner(number))
                for tap, vector in f.ranges([(0, self.layers[0]), (0, self.vectors)]):
                    self.transform_inputs(group, last - first, tap, vector * self.joined)
            first_block, last_block = f.chunk(panel, kernel.tile.blocks[0], blocks)
            for block, width in f.pieces(first_block, last_block, kernel.tile.blocks):
                if self.across.late:
                    LateProducts(self, last - first, width).emit(group, block)
                    continue
                for y, x in f.ranges([(0, self.down.points), (0, self.across.points)]):
                    position = y * self.across.points + x
                    if self.balanced:
                        with f.when(is_stale):
                            self.balance(self.balanced, group, position, last - first)
                    if kernel.is_large:
                        self.fetch_band(group, last, position, block, width)
                    for row, height in f.pieces(0, last - first, kernel.tile.rows):
                        self.multiply(group, y, x, row, height, block, width)
            for block, number in f.ranges([(first_block, last_block), (first, last)]):
                self.transform_output(group, number - first, block, block - first_block)

    def weight_terms(self, group: Int) -> WeightTerms:
        f, per_block = self.f, self.positions * self.layers[0] * self.steps * self.f.lanes
        blocks = f.size(ceil_div(self.kernel.output.shape[-1], f.lanes))
        return WeightTerms(f, self.weights(group, blocks * per_block), blocks, self.positions)

    def balance(self, balanced: BalancedRows, group: Int, position: Int, count: Int) -> None:
        """Just before a position's first products, which then find the rows cached."""
        f, factors, taps = self.f, self.weight_terms(group).inputs, self.layers[0]
        start, steps = self.inputs(position, 0), taps * self.steps
        first = position * self.kernel.longest_band
        for rows in balanced.fill(start, self.row_step, first, count, steps, steps):
            for tap, block in f.ranges([(0, taps), (0, self.blocks)], rows.squares):
                step = tap * self.steps + block * f.lanes
                vectors = [f.load(f.advance(row, step)) for row in rows.starts]
                rows.put(step, vectors, f.advance(factors, block * f.lanes))

    def corner(self, number: Int) -> list[Int]:
        """The first output of a transform: image, depth, row and column."""
        image, depth, *cells = unravel(number, self.f.sizes(self.grid))
        return [image, depth] + [
            cell // w.dilation * (w.dilation * scheme.size) + cell % w.dilation
            for cell, scheme, w in zip(
                cells, self.kernel.schemes, self.kernel.windows[1:], strict=True
            )
        ]

    def fetch_band(self, group: Int, number: Int, position: Int, block: Int, width: int) -> None:
        """Each position's share of the pixels that follow a band, as they lie in memory."""
        f, kernel, down, across = self.f, self.kernel, self.down, self.across
        image, depth, top, left = self.corner(number)
        pixels = -(-kernel.longest_band * down.size * across.size // (down.points * across.points))
        done = left * down.size + position * pixels

        def fetch(view: View, place: list[Int], scale: int) -> None:
            start = f.address(view, Point([group, image, *place], _CHANNELS))
            step = f.size(view.strides[4])
            for first, count in f.pieces(
                0, pixels * scale, (_FETCHES, pixels * scale % _FETCHES or 1)
            ):
                for n in range(0, count, vectors_per_line(f, view.dtype)):
                    f.prefetch(f.advance(start, (done * scale + first + n) * step, view.dtype))

        streams = self.epilogue.streams(f, range(1, _CHANNELS))
        for view in streams if kernel.keeps_output else streams[1:]:
            for j in f.range(0, width):
                fetch(view, [depth, top + down.size, 0, block + j], 1)
        with f.when(f.negated(f.differs(block, 0))):
            for j in f.range(0, self.blocks):
                row = (top + down.size + 1) * down.stride
                layer = depth * kernel.windows[0].stride + kernel.windows[0].size // 2
                fetch(kernel.source, [layer, row, 0, j], down.stride * across.stride)

    def transform_inputs(self, group: Int, count: Int, tap: Int, block: Int) -> None:
        f, kernel, source = self.f, self.kernel, self.kernel.source
        blocks = [block + n for n in range(self.joined)]
        if self.blocks % self.joined:
            blocks = [f.minimum(n, self.blocks - 1) for n in blocks]

        def step(axis: int) -> Int:
            stride = 0 if source.shape[axis] == 1 else f.size(source.strides[axis])
            return stride if stride in (0, f.lanes) else variable(f, stride)

        def along(axis: int, window: Window, shift: Int) -> Axis:
            size, origin = f.size(source.shape[axis]), shift - f.size(window.before)
            size = size if size == 1 else variable(f, size)
            return Axis(size, step(axis), origin, window.stride, window.dilation)

        shifts = tap * kernel.windows[0].dilation, 0, 0
        patches = Patches(
            [f.address(source, Point([group, 0, 0, 0, 0, n], _CHANNELS)) for n in blocks],
            source.dtype,
            scalar_value(f, kernel.zero) if kernel.zero else None,
            step(1),
            list(map(along, range(2, _CHANNELS), kernel.windows, shifts)),
            kernel.schemes,
        )
        place = self.layer_start(tap, 0, 0) + block * f.lanes
        steps = [variable(f, n) for n in (self.row_step, self.depth, self.position_step)]
        to = Transformed(f.advance(self.transformed, place, self.dtype), self.dtype, *steps)
        call(f, transform_cells, patches, self.corners, variable(f, count), to)

    def multiply(
        self, group: Int, y: Int, x: Int, row: Int, height: int, block: Int, width: int
    ) -> None:
        f, kernel, down, across = self.f, self.kernel, self.down, self.across
        position = y * across.points + x
        taps, tall, wide = self.layers[0], self.phases_at(down, y), self.phases_at(across, x)
        vector = f.lanes * self.dot.depth
        per_product = taps * self.steps * vector
        earlier = y * (down.phases * across.products) + tall * (x * across.phases)
        start = self.weights(
            group, (block * (down.products * across.products) + earlier * width) * per_product
        )
        steps = tall * wide * (taps * self.steps)
        panel = Panel(start, width * vector, vector, dot=self.dot)
        panel = fetching_next(f, panel, steps, kernel.prefetch, kernel.tile.rows[0], row, height)
        rows, terms = self.inputs(position, row), None
        if self.balanced:
            sources = Sources(rows, self.row_step, taps * self.steps)
            columns = self.weight_terms(group).columns(block, position)
            terms = self.balanced.terms(position * kernel.longest_band + row, columns)
        else:
            distances = self.layer_start(1, 0, 0), self.layer_start(0, 1, 0), self.depth
            layers = tuple(zip((taps, tall, wide), distances, strict=True))
            sources = Sources(rows, self.row_step, self.steps, layers=layers)
        sums = Sums(self.product(position, row), self.product_steps[1])
        sum_tile(f, (height, width), sources, panel, sums, terms)

    def transform_output(self, group: Int, number: Int, block: Int, in_panel: Int) -> None:
        f, kernel, down, across = self.f, self.kernel, self.down, self.across
        image, depth, top, left = self.corners.at(f, number)
        count = f.lanes_left(kernel.output.shape[-1], block)

        # A column past the edge goes where the first one does, which is written after it.
        xs = [left + x * kernel.windows[2].dilation for x in range(across.size)]
        xs = [f.choose(x == 0 or self.is_inside(4, at, x), at, left) for x, at in enumerate(xs)]

        def slot(y: Int, x: Int) -> Value:
            return self.product(y * across.points + x, number, in_panel)

        def total(y: Int, x: Int) -> Value:
            return f.load(slot(y, x), self.dot.total)

        def store_row(y: Int, vectors: list[Value]) -> None:
            row = top + y * kernel.windows[1].dilation
            inside = self.is_inside(3, row, y if isinstance(y, int) else down.size - 1)
            with f.when(f.every([inside, self.is_inside(4, left, 0)])):
                points = [Point([group, image, depth, row, x, block], _CHANNELS, count) for x in xs]
                sums = [
                    exact_quotient(f, vector, down.multiple * across.multiple)
                    for vector in transform_outputs(f, across, vectors)
                ]
                values = list(self.epilogue.at_each(f, points, sums))
                for x in reversed(range(across.size)):
                    if kernel.keeps_output:
                        f.write(kernel.output, points[x], values[x])
                    if kernel.pooled:
                        f.store(slot(y, x), f.splat(values[x]))

        columns = [
            transform_outputs(f, down, [total(y, x) for y in range(down.points)])
            for x in range(across.points)
        ]
        if not self.epilogue.is_long:
            for y, vectors in enumerate(zip(*columns, strict=True)):
                store_row(y, list(vectors))
        else:
            for x, column in enumerate(columns):
                for y, vector in enumerate(column):
                    f.store(slot(y, x), vector)
            for looped in f.range(0, down.size):
                store_row(looped, [total(looped, x) for x in range(across.points)])
        if kernel.pooled is None:
            return
        dtype = kernel.pooled.dtype
        lowest = f.filled(neutral("max", dtype), dtype)
        for y, x in itertools.product(range(0, down.size, 2), range(0, across.size, 2)):
            ends = [self.is_inside(3, top + y + 1, y + 1), self.is_inside(4, left + x + 1, x + 1)]
            with f.when(f.every(ends)):
                window = [f.load(slot(y + i, x + j), dtype) for i in (0, 1) for j in (0, 1)]
                point = Point([image, top // 2 + y // 2, left // 2 + x // 2, block], 3, count)
                f.write(kernel.pooled, point, reduce(f.at_least, window, lowest))

    def is_inside(self, axis: int, coordinate: Int, step: int) -> bool | Value:
        size, dilation = self.kernel.output.shape[axis], self.kernel.windows[axis - 2].dilation
        rest = size % (self.kernel.schemes[axis - 3].size * dilation)
        always = rest == 0 or (isinstance(rest, int) and (step + 1) * dilation <= rest)
        return always or self.f.less(coordinate, self.f.size(size))


def emit_winograd(f: Function, kernel: Winograd) -> None:
    _Emitter(f, kernel).emit()
