"""Direct convolution and matrix products, a register tile at a time."""

import math
from collections.abc import Sequence
from dataclasses import replace

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Formula
from netweld.codegen.kernels.microkernel import (
    Panel,
    fetching_next,
    multiply,
    multiply_in_runs,
    unfolded,
    vectors_per_line,
)
from netweld.codegen.kernels.pairs import Terms
from netweld.codegen.kernels.results import Results
from netweld.codegen.kernels.split import SplitSources
from netweld.codegen.kernels.strassen import StrassenWindows
from netweld.codegen.kernels.taps import Taps
from netweld.codegen.kernels.tiles import Sources, Sums, sum_tile
from netweld.codegen.kernels.windows import PairedWindows
from netweld.dims import ceil_div, product
from netweld.program.dots import PAIRED, STRASSEN
from netweld.program.kernels import Gemm
from netweld.program.view import block_stride


class _Emitter:
    def __init__(self, f: Function, kernel: Gemm) -> None:
        self.f, self.kernel = f, kernel
        self.channel_axis = kernel.output.rank - 1
        self.axes = kernel.pixel_axes
        self.taps = Taps(f, kernel)
        self.results = Results(f, kernel, self.taps)
        self.dot, self.dtype = kernel.dot, kernel.source.dtype
        self.depth = f.size(self.dot.steps(kernel.source.shape[-1]))
        self.steps = self.depth * math.prod(window.size for window in kernel.windows)
        self.blocks = ceil_div(kernel.output.shape[-1], f.lanes)
        self.staged_step = block_stride(kernel.chunk, f.lanes)
        staged_size = ceil_div(kernel.source.shape[-1], f.lanes) * self.staged_step
        self.prologue = Formula(kernel.prologue) if kernel.prologue else None
        computed = self.computed if kernel.prologue else None
        layer = f, kernel, self.results, computed
        self.paired = PairedWindows(*layer) if self.dot == PAIRED else None
        self.strassen = StrassenWindows(*layer) if self.dot == STRASSEN else None
        self.staged = (
            f.scratch(staged_size, self.dtype) if computed and not self.dot.is_balanced else None
        )
        self.first: Int = 0
        self.pixel: Int = 0
        self.split = SplitSources(f, kernel, self.taps) if kernel.limits else None

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        pixels = product(self.taps.pixel_shape)
        chunks = ceil_div(pixels, kernel.chunk)
        panels = ceil_div(self.blocks, kernel.tile.blocks[0])
        outer_shape = kernel.output.shape[: self.axes.start]
        order = -1 if kernel.panels_outermost else 1
        for task in f.tasks([*outer_shape, *[chunks, panels][::order]]):
            self.results.outer, (chunk, panel) = task[:-2], task[-2:][::order]
            self.first, last = f.chunk(chunk, kernel.chunk, pixels)
            if self.prologue or self.split or self.dot.is_balanced:
                content = self.first
                for coordinate, size in zip(self.results.outer, outer_shape, strict=True):
                    content = content * f.size(size) + coordinate
                with f.when(f.scratch_is_stale(content)):
                    self.stage(last)
            self.panels(*f.chunk(panel, kernel.tile.blocks[0], self.blocks), last)

    def emit_band(self, outer: Int, first: Int, last: Int) -> None:
        f, kernel = self.f, self.kernel
        self.results.outer = unravel(outer, f.sizes(kernel.output.shape[: self.axes.start]))
        self.first = first
        self.stage(last)
        self.panels(0, f.size(self.blocks), last)

    def panels(self, first_block: Int, last_block: Int, last: Int) -> None:
        f, widths, blocks = self.f, self.kernel.tile.blocks, self.f.size(self.blocks)
        if self.kernel.fold == 1:
            for block, width in f.pieces(first_block, last_block, widths):
                self.tiles(block, width, last, 1)
            return
        folded = blocks - widths[-1]
        for block in f.range(first_block, f.minimum(last_block, folded), widths[0]):
            self.tiles(block, widths[0], last, 1)
        with f.when(f.less(folded, last_block)):
            self.tiles(folded, widths[-1], last, self.kernel.fold)

    def tiles(self, block: Int, width: int, last: Int, fold: int) -> None:
        f, heights = self.f, self.kernel.tile.rows
        *rows, columns = f.sizes(self.taps.pixel_shape)
        if self.strassen:
            self.strassen.panel(self.first, last, block, width)
            return
        if self.kernel.by_rows:
            for row in f.range(self.first // columns, last // columns):
                for column, height in f.pieces(0, columns, heights):
                    positions = [[*unravel(row, rows), column + i] for i in range(height)]
                    self.tile(row * columns + column, positions, block, width, fold)
            return
        inline = heights[: self.inline_count]
        for pixel, height in f.pieces(self.first, last, inline):
            self.tile(pixel, self.taps.coordinates(pixel, height), block, width, fold)
        if called := heights[len(inline) :]:
            first = last - (last - self.first) % inline[0] if inline else self.first
            self.called_tiles(first, last, called, block, width, fold)

    @property
    def inline_count(self) -> int:
        """Of the tile heights. The way through the stack would slow a shallow sum."""
        kernel, source = self.kernel, self.kernel.source
        if self.paired:
            return 0
        is_blocked = source.blocked == self.channel_axis and isinstance(source.shape[-1], int)
        is_plain = kernel.packed and kernel.is_pointwise and not (self.prologue or self.split)
        if is_blocked and is_plain and source.merged_stride(self.axes) == self.f.lanes:
            # One pixel of each image seldom fills a tile.
            is_pooled = set(self.taps.pixel_shape[1:]) == {1}
            return 0 if self.results.epilogue.is_long or is_pooled else 1
        return len(kernel.tile.rows)

    def sources(self, pixel: Int, block: Int) -> tuple[Sources, Terms | None]:
        if self.paired:
            return self.paired.sources(self.results.outer, pixel - self.first, block)
        f, source = self.f, self.kernel.source
        start = f.address(source, self.results.point(pixel, [0] * len(self.axes), 0, None))
        return Sources(start, f.lanes, self.depth, f.size(source.strides[-1])), None

    def called_tiles(
        self, first: Int, last: Int, heights: Sequence[int], block: Int, width: int, fold: int
    ) -> None:
        """Subroutines leave their sums on the stack, where one loop finishes any number of rows."""
        f, tallest, row_step = self.f, self.kernel.tile.rows[0], width * self.f.lanes
        stack = f.stack(tallest * row_step)
        for top in f.range(first, last, tallest):
            count = f.minimum(last - top, tallest)
            for row in f.range(0, count) if self.kernel.is_large else ():
                self.results.fetch(top + row, [self.results.position(top + row)], block, width)
            if self.paired:
                self.fetch_next_chunk(top, tallest, block, width)
            for row, height in f.pieces(0, count, heights):
                sources, terms = self.sources(top + row, block)
                panel = replace(self.panel(top + row, height, block, width), fold=fold)
                sums = Sums(f.advance(stack, row * row_step), row_step)
                sum_tile(f, (height, width), sources, panel, sums, terms)
            for row in f.range(0, count):
                self.results.finish_row(f.advance(stack, row * row_step), top + row, block, width)

    def stage(self, last: Int) -> None:
        """Bring this chunk's source into scratch memory, if it is read from there."""
        f, channels = self.f, self.kernel.source.shape[-1]
        if copy := self.split or self.paired or self.strassen:
            copy.stage(self.results.outer, self.first, last)
        if self.staged is None:
            return
        for block, pixel in f.ranges(
            [(0, f.size(ceil_div(channels, f.lanes))), (self.first, last)]
        ):
            value = self.computed(pixel, block, f.lanes_left(channels, block))
            f.store(self.staged_at(pixel, block), f.splat(value))

    def computed(self, pixel: Int, block: Int, count: Int | None) -> Value:
        assert self.prologue is not None
        point = self.results.point(pixel, self.taps.coordinates(pixel)[0], block, count)
        return self.prologue.at(self.f, point)

    def staged_at(self, pixel: Int, block: Int = 0) -> Value:
        assert self.staged is not None
        place = block * self.f.size(self.staged_step) + (pixel - self.first) * self.f.lanes
        return self.taps.moved(self.staged, place)

    def panel(self, pixel: Int, height: int, block: Int, width: int) -> Panel:
        f, kernel, weights = self.f, self.kernel, self.kernel.weights
        start = f.address(weights, Point(self.results.outer, None))
        if not kernel.packed:
            block_step = f.size(weights.strides[-1])
            return Panel(
                f.advance(start, block * block_step), f.size(weights.strides[-2]), block_step
            )
        vector = f.lanes * self.dot.depth
        start = f.advance(start, block * self.steps * vector, weights.dtype)
        panel, row = Panel(start, width * vector, vector, dot=self.dot), pixel - self.first
        return fetching_next(
            f, panel, self.steps, kernel.prefetch, kernel.tile.rows[0], row, height
        )

    def tile(
        self, pixel: Int, positions: list[list[Int]], block: Int, width: int, fold: int
    ) -> None:
        f, height, self.pixel = self.f, len(positions), pixel
        sums = [f.filled(0, self.dot.total)] * (height * width)
        panel = replace(self.panel(pixel, height, block, width), fold=fold)
        if self.kernel.is_large:
            self.results.fetch(pixel, positions, block, width)
        if self.split:
            self.split.multiply(sums, pixel - self.first, height, panel)
        elif self.staged is not None:
            rows = [self.staged_at(pixel + i) for i in range(height)]
            self.blocked_sum(sums, rows, [f.size(self.staged_step)] * height, panel, 0)
        else:
            self.all_taps(sums, pixel, positions, panel)
        sums[width - 1 :: width] = (unfolded(f, last, fold) for last in sums[width - 1 :: width])
        self.results.finish(sums, pixel, positions, block)

    def fetch_next_chunk(self, pixel: Int, height: int, block: Int, width: int) -> None:
        """What a prologue will read. Balancing is too brief to hide the wait for it."""
        f, kernel = self.f, self.kernel
        if not (self.prologue and kernel.is_large):
            return
        inputs, outputs = f.size(ceil_div(kernel.source.shape[-1], f.lanes)), f.size(self.blocks)
        for part in f.range(block * inputs // outputs, (block + width) * inputs // outputs):
            for address in self.next_chunk(pixel, height, part):
                f.prefetch(address)

    def next_chunk(self, pixel: Int, height: int, block: Int) -> list[Value]:
        """The lines that the prologue reads for this tile's place in the next chunk."""
        assert self.prologue is not None
        f, later = self.f, pixel + self.f.size(self.kernel.chunk)
        return [
            f.address(view, self.results.point(later + i, [0] * len(self.axes), block, None))
            for view in self.prologue.streams(f, self.axes)
            if view.merged_stride(self.axes) is not None
            for i in range(0, height, vectors_per_line(f, view.dtype))
        ]

    def all_taps(
        self, sums: list[Value], pixel: Int, positions: list[list[Int]], panel: Panel
    ) -> None:
        f, source, last = self.f, self.kernel.source, self.kernel.windows[-1]
        is_blocked, channel_step = source.blocked == self.channel_axis, f.size(source.strides[-1])
        # In planes, the taps of a row lie side by side, so they make the inner loop.
        by_planes = not is_blocked and channel_step != 1 and last.size > 1
        for tap in self.taps.each(self.results.outer, pixel, positions, sums, by_planes):
            first = tap.number * self.depth
            if is_blocked:
                self.blocked_sum(sums, tap.rows, tap.steps, panel, first)
            elif not by_planes:
                step = channel_step * self.dot.depth
                multiply_in_runs(f, sums, tap.rows, step, panel, first, self.depth)
            else:
                step = self.taps.stride(self.axes[-1]) * last.dilation
                # Neighbours' taps overlap. LLVM would keep what they share, and spill the sums.
                step = f.opaque(step) if len(sums) > len(positions) else step
                for channel in f.range(0, self.depth, carry=sums):
                    start = panel.moved(f, (first + channel) * panel.step)
                    along = Panel(start, panel.step * self.depth, panel.block_step)
                    planes = [f.advance(row, channel * channel_step) for row in tap.rows]
                    multiply(f, sums, planes, step, along, 0, last.size)

    def blocked_sum(
        self, sums: list[Value], rows: list[Value], steps: list[Int], panel: Panel, first: Int
    ) -> None:
        """Filler lanes never reach a sum: floats are not read, and integers meet zero weights."""
        f, channels = self.f, self.kernel.source.shape[-1]
        whole, depth = f.size(channels // f.lanes), self.dot.depth
        each = f.lanes // depth

        def rows_of(block: Int) -> list[Value]:
            return [
                self.taps.moved(row, block * step) for row, step in zip(rows, steps, strict=True)
            ]

        def upcoming(block: Int) -> list[Value]:
            """The next tile's source, or what the prologue will need for the next chunk."""
            if self.prologue is None:
                ahead = len(rows) * self.kernel.windows[-1].stride * f.lanes
                return [self.taps.moved(row, ahead) for row in rows_of(block)][
                    :: vectors_per_line(f, self.dtype)
                ]
            return self.next_chunk(self.pixel, len(rows), block)

        for block in f.range(0, whole, carry=sums):
            # A stream per block is more than the hardware follows.
            for address in upcoming(block):
                f.prefetch(address)
            multiply(f, sums, rows_of(block), depth, panel, first + block * each, each)
        rest = f.size(self.dot.steps(channels % f.lanes))
        multiply(f, sums, rows_of(whole), depth, panel, first + whole * each, rest)


def emit_gemm(f: Function, kernel: Gemm) -> None:
    _Emitter(f, kernel).emit()


def emit_gemm_band(f: Function, kernel: Gemm, outer: Int, first: Int, last: Int) -> None:
    _Emitter(f, kernel).emit_band(outer, first, last)
