"""The kernels that pick elements by their values: the best few, and those that pass a test."""

from collections.abc import Iterator, Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Formula, cast
from netweld.codegen.kernels.lists import Cells, Heap, hits, sort_by_upper_half
from netweld.dims import minimum
from netweld.program.selection import Compact, Select
from netweld.program.view import View

# Where a row gives this many, and more than this share of it, sorting all is faster than a heap.
_FEWEST_SORTED, _SORTED_SHARE = 96, 12
LOWER_HALF = 2**32 - 1


def sort_key(f: Function, value: Value, descending: bool = False) -> Value:
    """An integer that grows in the order wanted. Both zeros get one key, and any NaN the last."""
    if value.dtype != "float32":
        key = value if value.dtype == "int64" else cast(f, value, "int32")
        return f.op("xor", key, -1) if descending else key
    bits = f.convert("bitcast", f.sub(0.0, value) if descending else f.add(value, 0.0), "int32")
    key = f.op("xor", bits, f.op("lshr", f.op("ashr", bits, 31), 1))
    return f.select(f.compare("uno", value, value), 2**31 - 1, key)


class Ranking:
    """A row's elements as entries of a heap: each index, under its key if there is room for it."""

    def __init__(self, f: Function, source: View, row: Sequence[Int], descending: bool) -> None:
        self.f, self.source, self.row, self.descending = f, source, row, descending
        self.is_packed = source.dtype != "int64"

    def value(self, index: Int) -> Value:
        return self.f.read(self.source, Point([*self.row, index], None))

    def entry(self, index: Int) -> Value:
        f = self.f
        if not self.is_packed:
            return f.value(index)
        key = cast(f, sort_key(f, self.value(index), self.descending), "int64")
        return f.op("or", f.op("shl", key, 32), f.value(index))

    def index(self, entry: Value) -> Int:
        return self.f.index(self.f.op("and", entry, LOWER_HALF) if self.is_packed else entry)

    def key(self, entry: Value) -> Value:
        if self.is_packed:
            return cast(self.f, self.f.op("ashr", entry, 32), "int32")
        return sort_key(self.f, self.value(self.index(entry)), self.descending)

    def precedes(self, first: Value, second: Value) -> Value:
        f, earlier = self.f, self.f.compare("slt", first, second)
        if self.is_packed:
            return earlier
        keys = self.key(first), self.key(second)
        return f.select(f.compare("eq", *keys), earlier, f.compare("slt", *keys))


def _by_heap(f: Function, kernel: Select, ranking: Ranking) -> Iterator[tuple[Int, Value]]:
    """The heap holds the best so far, with the worst of them on top, which few others beat."""
    size, wanted = kernel.source.shape[-1], kernel.output.shape[-1]
    heap, count = Heap(f, wanted, lambda a, b: ranking.precedes(b, a)), f.size(wanted)
    for index in f.range(0, count):
        heap.cells[index] = ranking.entry(index)
    heap.build(count)
    rest = kernel.source.sliced(len(ranking.row), wanted, size - wanted)

    def beats_worst(point: Point) -> Value:
        key = sort_key(f, f.read(rest, point), kernel.largest)
        return f.compare("slt", key, ranking.key(heap.cells[0]))

    for index in hits(f, ranking.row, size - wanted, beats_worst):
        entry = ranking.entry(count + index)
        with f.when(ranking.precedes(entry, heap.cells[0])):
            heap.sink(entry, 0, count)
    for done in f.range(0, count):
        yield count - 1 - done, heap.pop(count - done)


def _by_sorting(f: Function, kernel: Select, ranking: Ranking) -> Iterator[tuple[Int, Value]]:
    size, wanted = kernel.source.shape[-1], kernel.output.shape[-1]
    cells, spare = (Cells.scratch(f, minimum(size, wanted * _SORTED_SHARE)) for _ in range(2))
    for index in f.range(0, f.size(size)):
        cells[index] = ranking.entry(index)
    sort_by_upper_half(f, cells, spare, f.size(size))
    for place in f.range(0, f.size(wanted)):
        yield place, cells[place]


def _select(f: Function, kernel: Select, row: Sequence[Int]) -> None:
    size, wanted = f.sizes([kernel.source.shape[-1], kernel.output.shape[-1]])
    ranking = Ranking(f, kernel.source, row, kernel.largest)
    is_much = [f.less(_FEWEST_SORTED - 1, wanted), f.less(size, wanted * _SORTED_SHARE)]
    sorts = f.every([ranking.is_packed, *is_much])
    for condition, method in ((sorts, _by_sorting), (f.negated(sorts), _by_heap)):
        if condition is False:
            continue
        with f.when(condition):
            for place, entry in method(f, kernel, ranking):
                index, point = ranking.index(entry), Point([*row, place], None)
                f.write(kernel.output, point, ranking.value(index))
                f.write(kernel.indices, point, f.value(index))


def emit_select(f: Function, kernel: Select) -> None:
    *rows, wanted = kernel.output.shape
    for *bounds, _ in f.chunks((*rows, minimum(wanted, 1)), kernel.nest):
        for row in f.ranges(bounds):
            _select(f, kernel, row)


def emit_compact(f: Function, kernel: Compact) -> None:
    (*rows, size), condition = kernel.shape, Formula(kernel.formula)
    for _ in f.tasks([1]):
        count = [f.value(0)]
        for row in f.ranges([(0, length) for length in f.sizes(rows)], count):
            for index in hits(f, row, size, lambda point: condition.at(f, point), count):
                for view, entry in kernel.lists:
                    value = Formula(entry).at(f, Point([*row, index], None))
                    f.write(view, Point([f.index(count[0])], None), value)
                count[0] = f.op("add", count[0], 1)
        f.write(kernel.output, Point([], None), count[0])
