"""Non-maximum suppression. Only boxes that pass the threshold are ranked, and only as needed."""

from collections.abc import Sequence
from typing import NamedTuple

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.formulas.formula import Formula
from netweld.codegen.kernels.lists import Cells, Heap, hits, lane_bits
from netweld.codegen.kernels.selection import Ranking
from netweld.program.selection import Suppress

_SCALAR = Point([], None)


class _Box(NamedTuple):
    top: Value
    left: Value
    bottom: Value
    right: Value
    area: Value


def _box(f: Function, kernel: Suppress, image: Int, index: Int) -> _Box:
    a, b, c, d = (f.read(kernel.boxes, Point([image, index, n], None)) for n in range(4))
    if kernel.centred:
        halves = [(a, f.mul(c, 0.5)), (b, f.mul(d, 0.5))]
        top, left, bottom, right = (edge(*half) for edge in (f.sub, f.add) for half in halves)
        return _Box(top, left, bottom, right, f.mul(c, d))
    top, left, bottom, right = f.at_most(a, c), f.at_most(b, d), f.at_least(a, c), f.at_least(b, d)
    return _Box(top, left, bottom, right, f.mul(f.sub(bottom, top), f.sub(right, left)))


def _overlap(f: Function, a: _Box, b: _Box) -> Value:
    """Intersection over union."""
    height = f.sub(f.at_most(a.bottom, b.bottom), f.at_least(a.top, b.top))
    width = f.sub(f.at_most(a.right, b.right), f.at_least(a.left, b.left))
    shared = f.mul(f.at_least(height, 0.0), f.at_least(width, 0.0))
    return f.div(shared, f.sub(f.add(a.area, b.area), shared))


def _is_clear(f: Function, box: _Box, kept: Sequence[Cells], count: Int, limit: Value) -> Value:
    """Whether no kept box suppresses this one."""
    state = [f.value(0)]
    with f.repeat(state) as leave:
        first = f.index(state[0])
        leave(f.negated(f.less(first, count)))
        others = _Box(*(f.load(cells.address(first)) for cells in kept))
        too_close = f.compare("ogt", _overlap(f, others, box), limit)
        leave(f.compare("ne", lane_bits(f, too_close), 0))
        state[0] = f.value(first + f.lanes)
    return f.compare("sge", state[0], f.value(count))


def _suppress(f: Function, kernel: Suppress, row: list[Int]) -> Value:
    size, slots = kernel.scores.shape[2], kernel.output.shape[2]
    ranking = Ranking(f, kernel.scores, row, descending=True)
    heap = Heap(f, size, ranking.precedes)
    kept = [Cells.scratch(f, slots + f.lanes, "float32") for _ in _Box._fields]

    def passes(point: Point) -> Value:
        if kernel.least_score is None:
            return literal(True, "bool")
        least = Formula(kernel.least_score).at(f, _SCALAR)
        return f.compare("ogt", f.read(kernel.scores, point), least)

    state = [f.value(0)]
    for index in hits(f, row, size, passes, state):
        heap.cells[f.index(state[0])] = ranking.entry(index)
        state[0] = f.op("add", state[0], 1)
    heap.build(f.index(state[0]))
    most = f.minimum(f.index(Formula(kernel.most).at(f, _SCALAR)), f.size(slots))
    state.append(f.value(0))
    with f.repeat(state) as leave:
        waiting, count = map(f.index, state)
        leave(f.negated(f.every([f.less(0, waiting), f.less(count, most)])))
        index = ranking.index(heap.pop(waiting))
        state[0], box = f.value(waiting - 1), _box(f, kernel, row[0], index)
        with f.when(_is_clear(f, box, kept, count, Formula(kernel.formula).at(f, _SCALAR)), state):
            # Copies fill the rest of a vector, so that no lane needs a mask.
            for cells, part in zip(kept, box, strict=True):
                f.store(cells.address(count), f.splat(part))
            f.write(kernel.output, Point([*row, count], None), f.value(index))
            state[1] = f.value(count + 1)
    return state[1]


def emit_suppress(f: Function, kernel: Suppress) -> None:
    for row in f.tasks(kernel.counts.shape):
        f.write(kernel.counts, Point(row, None), _suppress(f, kernel, row))
