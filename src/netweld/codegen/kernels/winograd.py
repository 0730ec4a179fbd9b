"""Winograd convolution, a band of transforms at a time, so that the transformed data stays cached.

The input of a band is transformed once into scratch memory. For each panel of output channels,
one matrix product per position follows, and then the output transform with the epilogue.
"""

from collections.abc import Sequence

import numpy as np

from netweld.codegen.code import unravel
from netweld.codegen.formula import Epilogue
from netweld.codegen.function import Function, Point
from netweld.codegen.kernels.microkernel import LINE_FLOATS, UNROLL, Panel, multiply
from netweld.codegen.values import Int, Value
from netweld.dims import ceil_div, product
from netweld.program.kernels import Winograd
from netweld.program.winograd import Matrix, transforms

_CHANNELS = 5


def _combination(f: Function, factors: Sequence[float], vectors: Sequence[Value]) -> Value:
    terms = [(factor, v) for factor, v in zip(factors, vectors, strict=True) if factor]
    (factor, total), *rest = sorted(terms, key=lambda term: term[0] != 1)
    total = total if factor == 1 else f.mul(total, factor)
    for factor, vector in rest:
        if abs(factor) == 1:
            total = f.add(total, vector) if factor == 1 else f.sub(total, vector)
        else:
            total = f.fma(vector, factor, total)
    return total


def _transform_inputs(f: Function, matrix: Matrix, vectors: Sequence[Value]) -> list[Value]:
    """The rows of opposite points differ by the sign of their odd terms."""
    odd = np.arange(len(matrix)) % 2
    rows = [_combination(f, list(matrix[0]), vectors)]
    for row in matrix[1:-1:2]:
        scale = row[-3]
        evens = _combination(f, list(row * (1 - odd)), vectors)
        odds = _combination(f, list(row * odd / scale), vectors)
        rows += [_combination(f, (1, sign * scale), (evens, odds)) for sign in (1, -1)]
    return [*rows, _combination(f, list(matrix[-1]), vectors)]


def _transform_outputs(f: Function, matrix: Matrix, vectors: Sequence[Value]) -> list[Value]:
    """Even rows need only the sums of opposite points, and odd rows their differences."""
    pairs = list(zip(vectors[1:-1:2], vectors[2:-1:2], strict=True))
    parts = [[f.add(*pair) for pair in pairs], [f.sub(*pair) for pair in pairs]]
    return [
        _combination(f, (row[0], *row[1:-1:2], row[-1]), (vectors[0], *parts[n % 2], vectors[-1]))
        for n, row in enumerate(matrix)
    ]


class _Emitter:
    def __init__(self, f: Function, kernel: Winograd) -> None:
        self.f, self.kernel, self.epilogue = f, kernel, Epilogue(kernel)
        self.inputs, _, self.outputs = transforms(kernel.size)
        self.side = kernel.size + 2
        _, batch, depth, height, width, _ = kernel.output.shape
        # A dilated convolution is a plain one on each of `dilation` interleaved grids.
        self.grid = [batch, depth] + [
            ceil_div(size, kernel.size * window.dilation) * window.dilation
            for size, window in zip((height, width), kernel.windows[1:], strict=True)
        ]
        channels = kernel.source.shape[-1]
        assert isinstance(channels, int)
        self.channels, self.depth_taps = channels, kernel.windows[0].size
        self.blocks = -(-channels // f.lanes)
        # Odd numbers of cache lines keep rows and positions in different cache sets.
        self.row_step = _odd_lines(self.depth_taps * self.blocks * f.lanes)
        self.position_step = _odd_lines(kernel.band * self.row_step)
        self.product_step = (self.side**2 + 1) * f.lanes
        self.transformed = f.scratch(self.side**2 * self.position_step)
        self.products = f.scratch(kernel.band * kernel.tile.blocks[0] * self.product_step)

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        count, blocks = product(self.grid), ceil_div(kernel.output.shape[-1], f.lanes)
        bands, panels = ceil_div(count, kernel.band), ceil_div(blocks, kernel.tile.blocks[0])
        for group, band, panel in f.tasks([kernel.output.shape[0], bands, panels]):
            first, last = f.chunk(band, kernel.band, count)
            with f.when(f.scratch_is_stale(group * f.size(bands) + band)):
                loops = [(0, self.depth_taps), (0, self.blocks), (first, last)]
                for tap, block, number in f.ranges(loops):
                    place = (number - first) * self.row_step + (tap * self.blocks + block) * f.lanes
                    self.transform_input(group, number, tap, block, place)
            first_block, last_block = f.chunk(panel, kernel.tile.blocks[0], blocks)
            for block, width in f.pieces(first_block, last_block, kernel.tile.blocks):
                for position in f.range(0, self.side**2):
                    for row, height in f.pieces(0, last - first, kernel.tile.rows):
                        self.multiply(group, position, row, height, block, width)
            for block, number in f.ranges([(first_block, last_block), (first, last)]):
                place = ((block - first_block) * kernel.band + number - first) * self.product_step
                self.transform_output(group, number, block, place)

    def corner(self, number: Int) -> list[Int]:
        """The first output of a transform: image, depth, row and column."""
        image, depth, *cells = unravel(number, self.f.sizes(self.grid))
        return [image, depth] + [
            cell // w.dilation * (w.dilation * self.kernel.size) + cell % w.dilation
            for cell, w in zip(cells, self.kernel.windows[1:], strict=True)
        ]

    def transform_input(self, group: Int, number: Int, tap: Int, block: Int, place: Int) -> None:
        f, source, windows = self.f, self.kernel.source, self.kernel.windows
        image, *corner = self.corner(number)
        axes = []
        for at, window, size, steps in zip(
            corner,
            windows,
            f.sizes(source.shape[2:-1]),
            ([tap], range(self.side), range(self.side)),
            strict=True,
        ):
            origin = at * window.stride - f.size(window.before)
            wanted = [origin + step * window.dilation for step in steps]
            axes.append(
                [(f.choose(f.within(n, size), n, 0), f.all_lanes_within(n, size)) for n in wanted]
            )
        ((depth, depth_inside),), rows, columns = axes
        across = []
        for row, row_inside in rows:
            start = f.address(source, Point([group, image, depth, row, 0, block], _CHANNELS))
            vectors = [
                f.select(inside, f.load(f.advance(start, column * f.size(source.strides[4]))), 0.0)
                for column, inside in columns
            ]
            inside = f.every([depth_inside, row_inside])
            across.append(
                [f.select(inside, v, 0.0) for v in _transform_inputs(f, self.inputs, vectors)]
            )
        for x, column_vectors in enumerate(zip(*across, strict=True)):
            for y, vector in enumerate(_transform_inputs(f, self.inputs, column_vectors)):
                position = y * self.side + x
                f.store(f.advance(self.transformed, place + position * self.position_step), vector)

    def multiply(
        self, group: Int, position: Int, row: Int, height: int, block: Int, width: int
    ) -> None:
        f, kernel = self.f, self.kernel
        steps = self.depth_taps * self.channels
        size = steps * width * f.lanes
        start = f.address(kernel.weights, Point([group], None))
        start = f.advance(start, block * (self.side**2 * steps * f.lanes) + position * size)
        done = row // kernel.tile.rows[0] * (steps * kernel.prefetch * LINE_FLOATS // UNROLL)
        ahead = f.advance(start, size + f.minimum(done, size)) if kernel.prefetch else None
        panel = Panel(start, width * f.lanes, f.lanes, ahead, kernel.prefetch)
        sums = [f.filled(0.0)] * (height * width)
        first = f.advance(self.transformed, position * self.position_step + row * self.row_step)
        for tap in f.range(0, self.depth_taps, carry=sums):
            skipped = tap * self.blocks * f.lanes
            rows = [f.advance(first, skipped + i * self.row_step) for i in range(height)]
            multiply(f, sums, rows, 1, panel, tap * self.channels, self.channels)
        for n, vector in enumerate(sums):
            i, j = divmod(n, width)
            place = (j * kernel.band + row + i) * self.product_step + position * f.lanes
            f.store(f.advance(self.products, place), vector)

    def transform_output(self, group: Int, number: Int, block: Int, place: Int) -> None:
        f, kernel, side = self.f, self.kernel, self.side
        image, depth, top, left = self.corner(number)
        start = f.advance(self.products, place)
        columns = [
            [f.load(f.advance(start, (y * side + x) * f.lanes)) for y in range(side)]
            for x in range(side)
        ]
        down = [_transform_outputs(f, self.outputs, column) for column in columns]
        count = f.lanes_left(kernel.output.shape[-1], block)
        for y, vectors in enumerate(zip(*down, strict=True)):
            row = top + y * kernel.windows[1].dilation
            with f.when(self.is_inside(3, row, y)):
                for x, vector in enumerate(_transform_outputs(f, self.outputs, vectors)):
                    column = left + x * kernel.windows[2].dilation
                    with f.when(self.is_inside(4, column, x)):
                        point = Point([group, image, depth, row, column, block], _CHANNELS, count)
                        self.epilogue.store(f, point, vector)

    def is_inside(self, axis: int, coordinate: Int, step: int) -> bool | Value:
        size, dilation = self.kernel.output.shape[axis], self.kernel.windows[axis - 2].dilation
        rest = size % (self.kernel.size * dilation)
        always = rest == 0 or (isinstance(rest, int) and (step + 1) * dilation <= rest)
        return always or self.f.less(coordinate, self.f.size(size))


def _odd_lines(floats: int) -> int:
    return (-(-floats // LINE_FLOATS) | 1) * LINE_FLOATS


def emit_winograd(f: Function, kernel: Winograd) -> None:
    _Emitter(f, kernel).emit()
