"""RoiAlign and MaxRoiPool. Places and weights are found once for several vectors of channels."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.formulas.formula import OPERATIONS, Epilogue, Formula, cast
from netweld.dims import ceil_div
from netweld.program.sampling import Bins, Regions

_MAX_SAMPLES = 2.0**30


def _real(f: Function, number: Int) -> Value:
    return cast(f, f.value(number), "float32")


def _between(f: Function, number: Value, highest: Value | float) -> Value:
    """From 0 to `highest`. NaN fails the comparison, and so becomes 0."""
    return f.at_most(f.select(f.compare("ogt", number, 0.0), number, 0.0), highest)


def _whole(f: Function, number: Value) -> Int:
    return f.index(cast(f, number, "int64"))


class _Side:
    """One axis of one region. `samples` is how many each bin has."""

    def __init__(self, f: Function, bins: Bins, ends: list[Value], count: Int, size: Int) -> None:
        self.f, self.size = f, size
        shift = 0.5 if bins.half_pixel else 0.0
        self.start, end = (f.sub(f.mul(corner, bins.scale), shift) for corner in ends)
        length = f.sub(end, self.start)
        self.bin = f.div(length if bins.half_pixel else f.at_least(length, 1.0), _real(f, count))
        self.samples = literal(bins.samples)
        self.taken: Int = bins.samples
        if not bins.samples:
            self.samples = _between(f, f.intrinsic("ceil", self.bin), _MAX_SAMPLES)
            # They are over half a pixel apart, so however large the box, no more lie inside.
            self.taken = f.minimum(_whole(f, self.samples), size * 2 + 8)

    def taps(self, number: Int, carry: list[Value]) -> Iterator[list[tuple[Int, Value]]]:
        """A loop over a bin's samples, each as two pixels with their weights."""
        f, size = self.f, _real(self.f, self.size)
        start, first = f.add(self.start, f.mul(_real(f, number), self.bin)), literal(0)
        if not isinstance(self.taken, int):
            outside = f.div(f.mul(f.sub(-2.0, start), self.samples), self.bin)
            spare = f.sub(self.samples, _real(f, self.taken))
            first = _between(f, f.intrinsic("floor", outside), spare)
        for sample in f.range(0, self.taken, carry=carry):
            middle = f.add(f.add(first, _real(f, sample)), 0.5)
            at = f.add(start, f.div(f.mul(middle, self.bin), self.samples))
            is_inside = f.op("and", f.compare("oge", at, -1.0), f.compare("ole", at, size))
            at = _between(f, at, f.sub(size, 1.0))
            low = f.minimum(_whole(f, at), self.size - 1)
            share = f.sub(at, _real(f, low))
            yield [
                (low, f.select(is_inside, f.sub(1.0, share), 0.0)),
                (f.minimum(low + 1, self.size - 1), f.select(is_inside, share, 0.0)),
            ]


class _Pixels:
    """One axis of a region of whole pixels."""

    def __init__(self, f: Function, bins: Bins, ends: list[Value], count: Int, size: Int) -> None:
        self.f, self.size = f, size
        scaled = (f.mul(corner, bins.scale) for corner in ends)
        self.start, end = (f.intrinsic("round", corner) for corner in scaled)
        self.bin = f.div(f.at_least(f.add(f.sub(end, self.start), 1.0), 1.0), _real(f, count))

    def span(self, number: Int) -> list[Int]:
        f, size = self.f, _real(self.f, self.size)
        edges = (
            f.add(self.start, f.intrinsic(rounding, f.mul(_real(f, edge), self.bin)))
            for rounding, edge in (("floor", number), ("ceil", number + 1))
        )
        return [f.minimum(_whole(f, _between(f, edge, size)), self.size) for edge in edges]


def _largest_pixels(
    f: Function, kernel: Regions, sides: list[_Pixels], image: Int, points: list[Point]
) -> list[Value]:
    rows, columns = map(_Pixels.span, sides, points[0].coordinates[1:3])
    totals = [f.filled(-math.inf)] * len(points)
    for y in f.range(rows[0], rows[1], carry=totals):
        for x in f.range(columns[0], columns[1], carry=totals):
            for n, point in enumerate(points):
                pixel = f.read(kernel.source, point.moved(0, image).moved(1, y).moved(2, x))
                totals[n] = f.at_least(totals[n], pixel)
    is_filled = f.every([f.less(*rows), f.less(*columns)])
    return [f.select(is_filled, total, 0.0) for total in totals]


def _bin(
    f: Function, kernel: Regions, sides: list[_Side], image: Int, points: list[Point]
) -> list[Value]:
    (down, across), largest = sides, kernel.bins.largest
    _, row, column, _ = points[0].coordinates
    totals = [f.filled(-math.inf if largest else 0.0)] * len(points)
    for rows in down.taps(row, totals):
        for columns in across.taps(column, totals):
            for (y, upright), (x, sideways) in itertools.product(rows, columns):
                weight = f.mul(upright, sideways)
                for n, point in enumerate(points):
                    pixel = f.read(kernel.source, point.moved(0, image).moved(1, y).moved(2, x))
                    if largest:
                        totals[n] = OPERATIONS["max"](f, totals[n], f.mul(pixel, weight))
                    else:
                        totals[n] = f.fma(pixel, weight, totals[n])
    count = f.mul(down.samples, across.samples)
    share = 1.0 if largest else f.div(1.0, count)
    return [f.select(f.compare("ogt", count, 0.0), f.mul(total, share), 0.0) for total in totals]


def emit_regions(f: Function, kernel: Regions) -> None:
    (regions, height, width, channels), epilogue = kernel.output.shape, Epilogue(kernel)
    side: Any = _Pixels if kernel.bins.whole_pixels else _Side
    pooled = _largest_pixels if kernel.bins.whole_pixels else _bin
    for region, row in f.tasks([regions, height]):
        image = f.index(Formula(kernel.images).at(f, Point([region], None)))
        corners = [f.read(kernel.boxes, Point([region, n], None)) for n in range(4)]
        sides = [
            side(f, kernel.bins, ends, *f.sizes([count, kernel.source.shape[axis]]))
            for ends, count, axis in ((corners[1::2], height, 1), (corners[::2], width, 2))
        ]
        for first, count in f.pieces(0, f.size(ceil_div(channels, f.lanes)), kernel.blocks):
            for column in f.range(0, f.size(width)):
                points = [
                    Point([region, row, column, first + n], 3, f.lanes_left(channels, first + n))
                    for n in range(count)
                ]
                for point, value in zip(
                    points, pooled(f, kernel, sides, image, points), strict=True
                ):
                    epilogue.store(f, point, value)
