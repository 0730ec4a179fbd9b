"""RoiAlign. A sample's place and weights are found once for several vectors of channels."""

import itertools
import math
from collections.abc import Iterator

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
    """One axis of one region."""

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
    for region, row in f.tasks([regions, height]):
        image = f.index(Formula(kernel.images).at(f, Point([region], None)))
        corners = [f.read(kernel.boxes, Point([region, n], None)) for n in range(4)]
        sides = [
            _Side(f, kernel.bins, ends, *f.sizes([count, kernel.source.shape[axis]]))
            for ends, count, axis in ((corners[1::2], height, 1), (corners[::2], width, 2))
        ]
        for first, count in f.pieces(0, f.size(ceil_div(channels, f.lanes)), kernel.blocks):
            for column in f.range(0, f.size(width)):
                points = [
                    Point([region, row, column, first + n], 3, f.lanes_left(channels, first + n))
                    for n in range(count)
                ]
                for point, value in zip(points, _bin(f, kernel, sides, image, points), strict=True):
                    epilogue.store(f, point, value)
