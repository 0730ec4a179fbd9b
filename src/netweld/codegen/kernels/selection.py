"""The kernels that pick elements by their values: the best few, the true, and the distinct."""

from collections.abc import Iterator, Sequence

from netweld.codegen.formula import Formula, cast
from netweld.codegen.function import Function, Point
from netweld.codegen.kernels.lists import Cells, Heap, hits, sort_by_upper_half
from netweld.codegen.values import Int, Value, literal
from netweld.dims import minimum
from netweld.program.selection import Compact, Distinct, Select
from netweld.program.view import View

# Where a row gives this many, and more than this share of it, sorting all is faster than a heap.
_FEWEST_SORTED, _SORTED_SHARE = 96, 12
_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64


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
        return self.f.index(self.f.op("and", entry, 2**32 - 1) if self.is_packed else entry)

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


class _Rows:
    """A matrix's rows, by number, as things to hash and to compare."""

    def __init__(self, f: Function, source: View) -> None:
        self.f, self.source, self.width = f, source, f.size(source.shape[1])

    def key(self, row: Value, column: Int) -> Value:
        value = self.f.read(self.source, Point([self.f.index(row), column], None))
        return cast(self.f, sort_key(self.f, value), "int64")

    def hash(self, row: Value) -> Value:
        """Of 32 bits."""
        f, total = self.f, [literal(0, "int64")]
        for column in f.range(0, self.width, carry=total):
            total[0] = f.op("xor", total[0], self.key(row, column))
            for _ in range(2):
                total[0] = f.op("xor", total[0], f.op("lshr", total[0], 32))
                total[0] = f.op("mul", total[0], _GOLDEN_RATIO)
        return f.op("lshr", total[0], 32)

    def compare(self, predicate: str, first: Value, second: Value) -> Value:
        """By the first column in which they differ."""
        f = self.f
        if self.width == 1:
            return f.compare(predicate, self.key(first, 0), self.key(second, 0))
        state = [f.value(0)] * 3
        with f.repeat(state) as leave:
            column = f.index(state[0])
            leave(f.negated(f.less(column, self.width)))
            f.fence()
            state[:] = f.value(column + 1), self.key(first, column), self.key(second, column)
            leave(f.compare("ne", *state[1:]))
        return f.compare(predicate, *state[1:])


def _first_equal(f: Function, rows: _Rows, table: Cells, slots: Int, row: Value) -> Int:
    """The first row that equals this one, from a hash table that it may be added to."""
    state = [f.op("lshr", f.op("mul", rows.hash(row), f.value(slots)), 32), row]
    with f.repeat(state) as leave:
        slot = f.index(state[0])
        state[1] = table[slot]
        with f.when(f.compare("slt", state[1], 0), state):
            table[slot] = state[1] = row
        leave(rows.compare("eq", state[1], row))
        state[0] = f.value(f.choose(f.less(slot + 1, slots), slot + 1, 0))
    return f.index(state[1])


def emit_distinct(f: Function, kernel: Distinct) -> None:
    """Until the groups have their numbers, each goes by its first row."""
    length, rows = kernel.source.shape[0], _Rows(f, kernel.source)
    firsts, counts, groups = (Cells.of(f, v) for v in (kernel.firsts, kernel.counts, kernel.groups))
    table, by_first = Cells.scratch(f, 2 * length), Cells.scratch(f, length)
    heap = Heap(f, length, lambda a, b: rows.compare("slt", a, b))
    for _ in f.tasks([1]):
        size, found = f.size(length), [f.value(0)]
        for slot in f.range(0, size * 2):
            table[slot] = -1
        for row in f.range(0, size, carry=found):
            f.fence()
            by_first[row] = 0
            groups[row] = first = _first_equal(f, rows, table, size * 2, f.value(row))
            by_first[first] = by_first.number(first) + 1
            with f.when(f.negated(f.differs(first, row)), found):
                heap.cells[f.index(found[0])] = row
                found[0] = f.op("add", found[0], 1)
        total = f.index(found[0])
        if kernel.ascending:
            heap.build(total)
        for group in f.range(0, total):
            first = f.index(heap.pop(total - group) if kernel.ascending else heap.cells[group])
            firsts[group], counts[group] = first, by_first[first]
            by_first[first] = group
        for row in f.range(0, size):
            groups[row] = by_first[groups.number(row)]
        f.write(kernel.output, Point([], None), found[0])
