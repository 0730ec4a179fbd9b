"""Unique: equal rows meet in a hash table, and only the distinct ones are sorted."""

from collections.abc import Iterator

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.formulas.formula import cast
from netweld.codegen.kernels.lists import Cells, Heap, sort_by_upper_half
from netweld.codegen.kernels.selection import LOWER_HALF, sort_key
from netweld.program.selection import Distinct
from netweld.program.view import View

_GOLDEN_RATIO = 0x9E3779B97F4A7C15 - 2**64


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


def _in_order(f: Function, rows: _Rows, heap: Heap, count: Int) -> Iterator[tuple[Int, Value]]:
    """A loop over the rows that the heap's cells list, from the lowest: (place, row)."""
    cells = heap.cells
    if rows.width != 1:
        heap.build(count)
        for place in f.range(0, count):
            yield place, heap.pop(count - place)
        return
    spare = Cells.scratch(f, rows.source.shape[0])
    for half in f.range(0, 1 + (rows.source.dtype == "int64")):
        for place in f.range(0, count):
            key = rows.key(row := f.op("and", cells[place], LOWER_HALF), 0)
            upper = f.op("shl", key, 32)
            if rows.source.dtype == "int64":
                # It is sorted by its lower half first, which has no sign.
                upper = f.pick(
                    f.less(half, 1), f.op("xor", upper, -(2**63)), f.op("and", key, ~LOWER_HALF)
                )
            cells[place] = f.op("or", upper, row)
        sort_by_upper_half(f, cells, spare, count)
    for place in f.range(0, count):
        yield place, f.op("and", cells[place], LOWER_HALF)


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
        as_found = ((group, heap.cells[group]) for group in f.range(0, total))
        for group, entry in _in_order(f, rows, heap, total) if kernel.ascending else as_found:
            first = f.index(entry)
            firsts[group], counts[group] = first, by_first[first]
            by_first[first] = group
        for row in f.range(0, size):
            groups[row] = by_first[groups.number(row)]
        f.write(kernel.output, Point([], None), found[0])
