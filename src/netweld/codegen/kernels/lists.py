"""What the kernels that follow their data are built from: arrays, scans, a heap and a sort."""

from collections.abc import Callable, Iterator, Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.dims import Size
from netweld.program.view import View


class Cells:
    """An array of scalars that the kernel both reads and writes."""

    def __init__(self, f: Function, start: Value, dtype: str) -> None:
        self.f, self.start, self.dtype = f, start, dtype

    @classmethod
    def scratch(cls, f: Function, count: Size, dtype: str = "int64") -> "Cells":
        return cls(f, f.scratch(count, dtype), dtype)

    @classmethod
    def of(cls, f: Function, vector: View) -> "Cells":
        return cls(f, f.start(vector), vector.dtype)

    def address(self, index: Int) -> Value:
        return self.f.advance(self.start, index, self.dtype)

    def __getitem__(self, index: Int) -> Value:
        return self.f.load(self.address(index), self.dtype, vector=False)

    def __setitem__(self, index: Int, value: Value | Int) -> None:
        stored = value if isinstance(value, Value) else self.f.value(value)
        self.f.store(self.address(index), stored)

    def number(self, index: Int) -> Int:
        return self.f.index(self[index])


def lane_bits(f: Function, mask: Value) -> Value:
    """A mask as an integer, with a bit per lane."""
    packed = f.emit(f"bitcast {f.splat(mask)} to i{f.lanes}", "int64")
    return f.emit(f"zext i{f.lanes} {packed.ref} to i64", "int64")


def hits(
    f: Function,
    row: Sequence[Int],
    size: Size,
    test: Callable[[Point], Value],
    carry: list[Value] | None = None,
) -> Iterator[Int]:
    """A loop over the indices along the last axis where the test holds, tried a vector at once."""
    carry = [] if carry is None else carry
    for vector in f.range(0, f.size(size // f.lanes), carry=carry):
        f.fence()
        bits = lane_bits(f, test(Point([*row, vector], len(row))))
        with f.when(f.compare("ne", bits, 0), carry):
            carry.append(bits)
            with f.repeat(carry) as leave:
                bits = carry[-1]
                lane = f.emit(f"call i64 @llvm.cttz.i64({bits}, i1 true)", "int64")
                f.declarations["declare i64 @llvm.cttz.i64(i64, i1)"] = None
                yield vector * f.lanes + f.index(lane)
                carry[-1] = f.op("and", bits, f.op("sub", bits, 1))
                leave(f.compare("eq", carry[-1], 0))
            carry.pop()
    for index in f.range(f.size(size - size % f.lanes), f.size(size), carry=carry):
        f.fence()
        with f.when(test(Point([*row, index], None)), carry):
            yield index


class Heap:
    """Integers in scratch memory. On top is the one that is `above` all others."""

    def __init__(self, f: Function, room: Size, above: Callable[[Value, Value], Value]) -> None:
        self.f, self.cells, self.above = f, Cells.scratch(f, room), above

    def sink(self, entry: Value, start: Int, count: Int) -> None:
        """Put the entry in place of the one at `start`, and let it down to where it belongs."""
        f, cells = self.f, self.cells
        hole = [f.value(start)]
        with f.repeat(hole) as leave:
            left = f.index(hole[0]) * 2 + 1
            leave(f.negated(f.less(left, count)))
            # By arithmetic, since no predictor can guess which child it is.
            takes_right = self.above(cells[f.minimum(left + 1, count - 1)], cells[left])
            child = left + f.index(f.convert("zext", takes_right, "int64"))
            risen = cells[child]
            leave(f.negated(self.above(risen, entry)))
            cells[f.index(hole[0])] = risen
            hole[0] = f.value(child)
        cells[f.index(hole[0])] = entry

    def build(self, count: Int) -> None:
        for done in self.f.range(0, count // 2):
            parent = count // 2 - 1 - done
            self.sink(self.cells[parent], parent, count)

    def pop(self, count: Int) -> Value:
        top = self.cells[0]
        self.sink(self.cells[count - 1], 0, count - 1)
        return top


def sort_by_upper_half(f: Function, cells: Cells, spare: Cells, count: Int) -> None:
    """A stable radix sort of signed integers, a byte at a time."""
    starts = Cells.scratch(f, 4 * 256)

    def bucket(entry: Value, byte: int) -> Int:
        unsigned = f.op("xor", entry, -(2**63))
        return f.index(f.op("and", f.op("lshr", unsigned, 32 + 8 * byte), 255)) + 256 * byte

    for place in f.range(0, 4 * 256):
        starts[place] = 0
    for index in f.range(0, count):
        entry = cells[index]
        for byte in range(4):
            starts[bucket(entry, byte)] = starts.number(bucket(entry, byte)) + 1
    totals = [f.value(0)] * 4
    for digit in f.range(0, 256, carry=totals):
        for byte in range(4):
            size, starts[digit + 256 * byte] = starts[digit + 256 * byte], totals[byte]
            totals[byte] = f.add(totals[byte], size)
    for byte in range(4):
        for index in f.range(0, count):
            entry = cells[index]
            start = starts.number(bucket(entry, byte))
            spare[start], starts[bucket(entry, byte)] = entry, start + 1
        cells, spare = spare, cells
