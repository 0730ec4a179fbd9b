"""The one reduction kernel: sums, extremes, softmax and normalizations as passes over a row."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import FLOATS, UNSIGNED, Int, Value
from netweld.codegen.formulas.formula import OPERATIONS, Epilogue, Formula
from netweld.program.kernels import Pass, Reduce
from netweld.program.view import ITEM_BYTES

# Independent accumulators, to hide the latency of an addition.
_CHAINS = 4
# Terms per partial sum. Summing in levels keeps the rounding error of long rows small.
_RUN = 512


def neutral(op: str, dtype: str) -> float:
    if op in ("add", "mul"):
        return int(op == "mul")
    if dtype in FLOATS:
        return math.inf if op == "min" else -math.inf
    half_range = 1 << (8 * ITEM_BYTES[dtype] - 1)
    if dtype in UNSIGNED:
        return 2 * half_range - 1 if op == "min" else 0
    return half_range - 1 if op == "min" else -half_range


class _Sweep:
    """One pass over the row at `origin`."""

    def __init__(
        self, f: Function, kernel: Reduce, step: Pass, origin: Point, results: list[Value]
    ) -> None:
        self.f, self.kernel, self.step, self.results = f, kernel, step, results
        self.origin, self.term = origin, Formula(step.term)
        self.neutral = f.filled(neutral(step.op, step.term.dtype), step.term.dtype)

    def combine(self, left: Value, right: Value) -> Value:
        return OPERATIONS[self.step.op](self.f, left, right)

    def term_at(self, point: Point) -> Value:
        value = self.term.at(self.f, point, self.results)
        if self.step.spill:
            self.f.write(self.kernel.output, point, value)
        return value

    def total(self) -> Value:
        f, vector = self.f, self.over(self.kernel.kept, self.origin)
        if not self.kernel.across_lanes:
            return vector
        distance = f.lanes // 2
        while distance:
            swapped = f.shuffle(vector, vector, [lane ^ distance for lane in range(f.lanes)])
            vector, distance = self.combine(vector, swapped), distance // 2
        return f.first_lane(vector)

    def loop(self, count: Int, step: int, part: Callable[[Int], Value]) -> Value:
        total = [self.neutral]
        for position in self.f.range(0, count, step, total):
            total[0] = self.combine(total[0], part(position))
        return total[0]

    def over(self, axis: int, point: Point) -> Value:
        f, shape = self.f, self.kernel.output.shape
        size = shape[axis]
        if axis < len(shape) - 1:
            return self.loop(f.size(size), 1, lambda at: self.over(axis + 1, point.moved(axis, at)))
        count = f.size(size // f.lanes if self.kernel.across_lanes else size)
        if isinstance(count, int) and count <= _RUN:
            total = self.run(axis, point, 0, count)
        else:
            total = self.loop(
                count, _RUN, lambda at: self.run(axis, point, at, f.minimum(at + _RUN, count))
            )
        if not self.kernel.across_lanes or size % f.lanes == 0:
            return total
        left, totals = f.size(size % f.lanes), [total]
        for _ in f.range(0, f.minimum(left, 1), carry=totals):
            term = self.term_at(replace(point.moved(axis, count), count=left))
            totals[0] = self.combine(totals[0], f.select(f.first_lanes(left), term, self.neutral))
        return totals[0]

    def run(self, axis: int, point: Point, first: Int, last: Int) -> Value:
        chains = [self.neutral] * _CHAINS
        for start, count in self.f.pieces(first, last, (_CHAINS, 1), chains):
            for chain in range(count):
                term = self.term_at(point.moved(axis, start + chain))
                chains[chain] = self.combine(chains[chain], term)
        return self.combine(self.combine(*chains[:2]), self.combine(*chains[2:]))


def _rows(f: Function, kernel: Reduce) -> Iterator[Point]:
    shape = kernel.output.shape
    swept: list[Int] = [0] * (len(shape) - kernel.kept)
    if kernel.across_lanes:
        for bounds in f.chunks(shape[: kernel.kept], kernel.nest):
            for position in f.ranges(bounds):
                yield Point([*position, *swept], len(shape) - 1)
    else:
        for point in f.points(shape[: kernel.kept], kernel.nest):
            yield replace(point, coordinates=[*point.coordinates, *swept])


def _whole_row(f: Function, kernel: Reduce, origin: Point) -> Iterator[Point]:
    shape, kept = kernel.output.shape, origin.coordinates[: kernel.kept]
    sizes = shape[kernel.kept : -1 if kernel.across_lanes else None]
    for position in f.ranges([(0, size) for size in f.sizes(sizes)]):
        if kernel.across_lanes:
            vectors = f.size((shape[-1] + f.lanes - 1) // f.lanes)
            for vector, count in f.vectors(0, vectors, shape[-1]):
                yield Point([*kept, *position, vector], origin.axis, count)
        else:
            yield replace(origin, coordinates=[*kept, *position])


def _reduce(f: Function, kernel: Reduce, origin: Point) -> None:
    epilogue = Epilogue(kernel)
    results: list[Value] = []
    for step in kernel.passes:
        results.append(_Sweep(f, kernel, step, origin, results).total())
    if not kernel.collapses:
        for point in _whole_row(f, kernel, origin):
            epilogue.store(f, point, *results)
    elif kernel.across_lanes:
        epilogue.store(f, replace(origin, axis=None), *results)
    else:
        epilogue.store(f, origin, *results)


def emit_reduce(f: Function, kernel: Reduce) -> None:
    for origin in _rows(f, kernel):
        _reduce(f, kernel, origin)


def emit_reduce_band(f: Function, kernel: Reduce, first: Int, last: Int) -> None:
    """For sweeps of the last axis alone."""
    for pixel in f.pixels(kernel.output.shape[:-1], first, last):
        _reduce(f, kernel, Point([*pixel, 0], kernel.kept))
