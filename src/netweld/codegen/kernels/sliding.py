"""Windows that stay within a block of channels: depthwise and narrow convolutions, and pools.

A run of outputs along the row sits in registers. Each input vector is loaded once per row of the
window and goes into every output that sees it. Rows in the padding are skipped.
"""

from collections.abc import Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.dots import accumulate, load_weights
from netweld.codegen.formulas.formula import Epilogue, scalar_value
from netweld.codegen.kernels.microkernel import per_line
from netweld.codegen.kernels.reduce import neutral
from netweld.dims import ceil_div
from netweld.program.dots import FMA
from netweld.program.kernels import UNROLLED_TAPS, Sliding
from netweld.program.quantized import NO_ZERO

# With more runs than this at the edges, they share one copy of the code.
_DISTINCT_EDGES = 4


class _Emitter:
    def __init__(self, f: Function, kernel: Sliding) -> None:
        self.f, self.kernel, self.epilogue = f, kernel, Epilogue(kernel)
        self.window, self.axis = kernel.windows[-1], kernel.output.rank - 1
        self.width = f.size(kernel.output.shape[-2])
        self.source_width = f.size(kernel.source.shape[-2])
        self.dtype = kernel.source.dtype
        total = self.dtype if kernel.op == "max" else kernel.dot.total
        self.neutral = f.filled(neutral("max" if kernel.op == "max" else "add", total), total)

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        *rows, _, channels = kernel.output.shape
        for *others, blocks in f.chunks((*rows, ceil_div(channels, f.lanes)), kernel.nest):
            for block, *position in f.ranges([blocks, *others]):
                self.row(position, block)

    def is_interior(self, first: Int, count: int) -> bool | Value:
        f, window = self.f, self.window
        start = first * window.stride - f.size(window.before)
        end = start + (count - 1) * window.stride + window.span
        inside = [f.less(-1, start), f.less(end - 1, self.source_width)]
        return f.every([*inside, f.less(first + count - 1, self.width)])

    def row(self, position: Sequence[Int], block: Int) -> None:
        f, width, columns = self.f, self.width, self.kernel.columns
        sizes = (self.source_width, self.window.before)
        if isinstance(width, int) and all(isinstance(size, int) for size in sizes):
            # Interior runs are contiguous, so only the two ends of a row need a look.
            runs, few = range(0, width, columns), _DISTINCT_EDGES + 1
            firsts = sorted({*runs[:few], *runs[-few:]})
            interior = [first for first in firsts if self.is_interior(first, columns)]
            if len(firsts) - len(interior) <= _DISTINCT_EDGES:
                for start in firsts:
                    if start not in interior:
                        self.run(position, block, start, min(columns, width - start), edge=True)
                    elif start == interior[0]:
                        for first in f.range(start, interior[-1] + 1, columns):
                            self.run(position, block, first, columns, edge=False)
                return
        for first in f.range(0, width, columns):
            inside = self.is_interior(first, columns)
            with f.when(inside):
                self.run(position, block, first, columns, edge=False)
            with f.when(f.negated(inside)):
                self.run(position, block, first, columns, edge=True)

    def rows_inside(self, position: Sequence[Int]) -> tuple[list[Int], list[tuple[Int, Int]]]:
        """Along each outer axis: where the window starts, and its taps that are inside."""
        f, origins = self.f, []
        bounds: list[tuple[Int, Int]] = []
        for axis, at in enumerate(position):
            window, size = self.kernel.windows[axis], self.kernel.source.shape[axis]
            origin = at * window.stride - f.size(window.before)
            origins.append(origin)
            if window.size == 1 and window.before == 0 and size == self.kernel.output.shape[axis]:
                bounds.append((0, 1))
                continue
            first, last = (
                (f.maximum(limit - origin, 0) + window.dilation - 1) // window.dilation
                for limit in (0, f.size(size))
            )
            bounds.append((first, f.minimum(last, window.size)))
        return origins, bounds

    def run(self, position: Sequence[Int], block: Int, first: Int, count: int, edge: bool) -> None:
        f, kernel = self.f, self.kernel
        origins, bounds = self.rows_inside(position)
        # One more sum is that of a window of zero points.
        sums = [self.neutral] * (count + (kernel.zero is not None))
        add_row = self.add_row if kernel.dot == FMA else self.add_steps
        if len(origins) > 1:
            self.fetch_below(origins, block, first, count)
        for taps in f.ranges(bounds, sums):
            number, coordinates = block, []
            for tap, origin, outer in zip(taps, origins, kernel.windows, strict=False):
                number = number * outer.size + tap
                coordinates.append(origin + tap * outer.dilation)
            row = f.address(kernel.source, Point([*coordinates, 0, block], self.axis))
            add_row(
                sums, row, number, first * self.window.stride - f.size(self.window.before), edge
            )
        if kernel.zero is not None:
            sums = [f.sub(total, sums[-1]) for total in sums[:-1]]
        channels = f.lanes_left(kernel.output.shape[-1], block)
        points = [Point([*position, first + n, block], self.axis, channels) for n in range(count)]
        if not edge or f.less(first + count - 1, self.width) is True:
            self.epilogue.store_each(f, points, sums)
            return
        for n, (point, vector) in enumerate(zip(points, sums, strict=True)):
            with f.when(f.less(first + n, self.width)):
                self.epilogue.store(f, point, vector)

    def add_row(self, sums: list[Value], row: Value, number: Int, first: Int, edge: bool) -> None:
        window, mix = self.window, self.kernel.mix
        unrolled = window.size if window.size <= UNROLLED_TAPS else 1
        for mixed in range(mix):
            for tap in self.f.range(0, window.size, unrolled, sums):
                weights = self.weights((number * mix + mixed) * window.size + tap, unrolled)
                self.accumulate(sums, row, first + tap * window.dilation, weights, mixed, edge)

    def add_steps(self, sums: list[Value], row: Value, number: Int, first: Int, edge: bool) -> None:
        f, kernel, window, dot = self.f, self.kernel, self.window, self.kernel.dot
        assert kernel.weights is not None
        offsets, count = window.offsets(dot.depth), len(sums) - (kernel.zero is not None)
        start = f.advance(f.start(kernel.weights), number * len(offsets) * f.lanes)
        weights = {
            offset: load_weights(f, dot, f.advance(start, n * f.lanes))
            for n, offset in enumerate(offsets)
        }
        zero = scalar_value(f, (kernel.zero or NO_ZERO).cast(self.dtype))
        zeros = f.reinterpreted(f.splat(zero, f.lanes * dot.depth), "int32")
        for offset in range(0, window.span if kernel.zero else 0, dot.depth):
            sums[-1] = accumulate(f, dot, sums[-1], zeros, weights[offset])
        columns = (count - 1) * window.stride + window.span
        for column in range(0, columns, dot.depth):
            step = self.step_at(row, first + column, columns - column, zeros, edge)
            for n in range(count):
                if (weight := weights.get(column - n * window.stride)) is not None:
                    sums[n] = accumulate(f, dot, sums[n], step, weight)

    def step_at(self, row: Value, first: Int, wanted: int, zeros: Value, edge: bool) -> Value:
        """Four columns, with those of a channel side by side. Only the `wanted` may be read."""
        f, words = self.f, self.f.lanes // 4
        place, inside = f.advance(row, first * f.lanes, self.dtype), None
        if edge or wanted < 4:
            low, high = (f.maximum(first * -1, 0), f.minimum(self.source_width - first, wanted))
            low, high = (low, f.maximum(high, 0)) if edge else (0, wanted)
            inside = f.first_lanes(high * words)
            inside = f.op("and", inside, f.op("xor", f.first_lanes(low * words), True))
        vector = f.load(place, "int32", mask=inside)
        vector = vector if inside is None else f.select(inside, vector, zeros)
        # Words cross the register, and then bytes move within each 16: two cheap shuffles.
        vector = f.shuffle(vector, vector, [n % 4 * words + n // 4 for n in range(f.lanes)])
        codes = f.reinterpreted(vector, self.dtype)
        order = [n - n % 16 + n % 4 * 4 + n % 16 // 4 for n in range(codes.lanes)]
        return f.shuffle(codes, codes, order)

    def fetch_below(self, origins: Sequence[Int], block: Int, first: Int, count: int) -> None:
        """What is new to the run two rows down. Rows are too short for the hardware to follow."""
        f, source, windows = self.f, self.kernel.source, self.kernel.windows
        *outer, bottom = (at + w.span - 1 for at, w in zip(origins, windows, strict=False))
        down, across = windows[-2].stride, self.window.stride
        for row in range(min(down, windows[-2].size)):
            corner = [*outer, bottom + 2 * down - row, first * across, block]
            start = f.address(source, Point(corner, self.axis))
            for column in range(0, count * min(across, 2) * f.lanes, per_line(self.dtype)):
                f.prefetch(f.advance(start, column, self.dtype))

    def weights(self, first: Int, count: int) -> list[Value | None]:
        f, weights = self.f, self.kernel.weights
        if weights is None:
            return [None] * count
        return [f.load(f.advance(f.start(weights), (first + n) * f.lanes)) for n in range(count)]

    def accumulate(
        self,
        sums: list[Value],
        row: Value,
        first: Int,
        weights: list[Value | None],
        mixed: int,
        edge: bool,
    ) -> None:
        f, window, mix = self.f, self.window, self.kernel.mix
        readers: dict[int, list[tuple[int, Value | None]]] = {}
        for n in range(len(sums)):
            for tap, weight in enumerate(weights):
                readers.setdefault(n * window.stride + tap * window.dilation, []).append(
                    (n, weight)
                )
        step = f.size(self.kernel.source.strides[-2])
        for distance in sorted(readers):
            column = first + distance
            inside = not edge or f.all_lanes_within(column, self.source_width)
            if inside is False:
                continue
            if inside is not True:
                column = f.choose(f.within(column, self.source_width), column, 0)
            vector = f.load(f.advance(row, column * step, self.dtype), self.dtype)
            if vector.dtype != self.neutral.dtype:
                vector = f.widened(vector, self.neutral.dtype)
            vector = f.select(inside, vector, self.neutral)
            if mix > 1:
                order = [lane - lane % mix + mixed for lane in range(f.lanes)]
                vector = f.shuffle(vector, vector, order)
            for n, weight in readers[distance]:
                if weight is not None:
                    sums[n] = f.fma(vector, weight, sums[n])
                elif self.kernel.op == "max":
                    sums[n] = f.at_least(sums[n], vector)
                else:
                    sums[n] = f.add(sums[n], vector)


def emit_sliding(f: Function, kernel: Sliding) -> None:
    _Emitter(f, kernel).emit()


def emit_sliding_band(f: Function, kernel: Sliding, first: Int, last: Int) -> None:
    """For a band of whole rows."""
    emitter, (*rows, _, channels) = _Emitter(f, kernel), kernel.output.shape
    for block in f.range(0, f.size(ceil_div(channels, f.lanes))):
        for position in f.pixels(tuple(rows), first // emitter.width, last // emitter.width):
            emitter.row(position, block)
