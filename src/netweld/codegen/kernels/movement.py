"""Kernels bound by memory: the fused elementwise loop, transposes and channel shuffles."""

from collections.abc import Sequence

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue
from netweld.dims import ceil_div
from netweld.program.kernels import Map, Shuffle, Transpose


def emit_map(f: Function, kernel: Map) -> None:
    epilogue = Epilogue(kernel)
    for points in f.runs_of_points(kernel.output.shape, kernel.nest, epilogue.vectors_at_once):
        epilogue.store_each(f, points)


def emit_map_band(f: Function, kernel: Map, first: Int, last: Int) -> None:
    epilogue, (*pixels, channels) = Epilogue(kernel), kernel.output.shape
    for vector in f.range(0, f.size(ceil_div(channels, f.lanes))):
        count = f.lanes_left(channels, vector)
        for run in f.runs(first, last, epilogue.vectors_at_once):
            places = (unravel(pixel, f.sizes(pixels)) for pixel in run)
            epilogue.store_each(f, [Point([*at, vector], len(pixels), count) for at in places])


def _transposed(f: Function, rows: list[Value]) -> list[Value]:
    """A square of vectors, by interleaving its halves once per bit of the width."""
    half = f.lanes // 2
    low = [lane // 2 + lane % 2 * f.lanes for lane in range(f.lanes)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        pairs = zip(rows[:half], rows[half:], strict=True)
        rows = [f.shuffle(upper, lower, order) for upper, lower in pairs for order in (low, high)]
    return rows


def emit_transpose(f: Function, kernel: Transpose) -> None:
    *outer, height, width = kernel.output.shape
    down, across = len(outer), len(outer) + 1
    extents = (*outer, ceil_div(height, f.lanes), ceil_div(width, f.lanes))

    def square(
        others: list[Int], top: Int, rows: Int | None, left: Int, columns: Int | None
    ) -> None:
        loaded = []
        for lane in range(f.lanes):
            # Past the edge, the last column is read again.
            column = left * f.lanes + (lane if columns is None else f.minimum(lane, columns - 1))
            loaded.append(f.splat(f.read(kernel.source, Point([*others, top, column], down, rows))))
        for lane, vector in enumerate(_transposed(f, loaded)):
            with f.when(rows is None or f.less(lane, rows)):
                point = Point([*others, top * f.lanes + lane, left], across, columns)
                f.write(kernel.output, point, vector)

    for *others, tops, lefts in f.chunks(extents, kernel.nest):
        for position in f.ranges(others):
            for top, rows in f.vectors(*tops, height):
                for left, columns in f.vectors(*lefts, width):
                    square(list(position), top, rows, left, columns)


def _shuffle(f: Function, kernel: Shuffle, pixel: Sequence[Int]) -> None:
    axis = kernel.output.rank - 1
    for first in range(0, len(kernel.picks), f.lanes):
        picks = kernel.picks[first : first + f.lanes]
        sources: dict[tuple[int, int], dict[int, int]] = {}
        for lane, pick in enumerate(picks):
            if pick is not None:
                block, source_lane = divmod(pick[1], f.lanes)
                sources.setdefault((pick[0], block), {})[lane] = source_lane
        vector = f.filled(0, kernel.output.dtype)
        # Filler lanes may hold anything, which spares shuffles.
        spare = [None] * (f.lanes - len(picks))
        for (source, block), moves in sources.items():
            loaded = f.splat(f.read(kernel.sources[source], Point([*pixel, block], axis)))
            order = [f.lanes + moves[n] if n in moves else n for n in range(len(picks))]
            vector = f.shuffle(vector, loaded, [*order, *spare])
        f.write(kernel.output, Point([*pixel, first // f.lanes], axis), vector)


def emit_shuffle(f: Function, kernel: Shuffle) -> None:
    for bounds in f.chunks(kernel.output.shape[:-1], kernel.nest):
        for pixel in f.ranges(bounds):
            _shuffle(f, kernel, pixel)


def emit_shuffle_band(f: Function, kernel: Shuffle, first: Int, last: Int) -> None:
    for pixel in f.pixels(kernel.output.shape[:-1], first, last):
        _shuffle(f, kernel, pixel)
