"""One kernel as a function: its arguments, its tasks and the addresses of its tensors.

Every kernel has the signature (arguments, frame, first task, last task, scratch).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.dims import Size, ceil_div, product
from netweld.program.kernels import Nest
from netweld.program.machine import Isa
from netweld.program.program import SCRATCH_HEADER_BYTES
from netweld.program.script import Slot
from netweld.program.view import ITEM_BYTES, Shape, View


@dataclass(frozen=True)
class Address:
    buffer: int
    offset: Size


@dataclass(frozen=True)
class Point:
    """Where a vector lies. Its coordinate along `axis` counts vectors; None makes it a scalar.

    `count` is the number of lanes inside the tensor, if that may be fewer than all. `merged` gives
    the position within several axes taken as one, for the views that allow it.
    """

    coordinates: Sequence[Int]
    axis: int | None
    count: Int | None = None
    merged: tuple[range, Int] | None = None

    def moved(self, axis: int, coordinate: Int) -> "Point":
        coordinates = list(self.coordinates)
        coordinates[axis] = coordinate
        return replace(self, coordinates=coordinates)


class Function(VectorCode):
    def __init__(self, isa: Isa) -> None:
        super().__init__(isa)
        self.arguments: list[Size | Address] = []
        self.task_count: Size = 0
        self.scratch_bytes: Size = 0
        self._words = 0
        self._sizes: dict[Size, Int] = {}
        self._pointers: dict[Address, Value] = {}
        # Buffers that lie in scratch memory instead.
        self.relocated: dict[int, Value] = {}
        self._written: set[int] = set()

    def _word(self) -> Value:
        address = self.advance(Value("%arguments", "pointer"), self._words, "int64")
        self._words += 1
        return self.emit(f"load i64, {address}", "int64", depth=0)

    def _base(self, number: Int) -> Value:
        address = self.advance(Value("%frame", "pointer"), number, "int64")
        return self.pure(f"load ptr, {address}", "pointer", 0, [address])

    def size(self, size: Size) -> Int:
        """A constant if static, and otherwise an argument."""
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            self.arguments.append(size)
            self._sizes[size] = self.index(self._word())
        return self._sizes[size]

    def sizes(self, shape: Sequence[Size]) -> list[Int]:
        return [self.size(size) for size in shape]

    def start(self, view: View) -> Value:
        """The address of the view's first element."""
        if view.buffer in self.relocated:
            return self.advance(self.relocated[view.buffer], self.size(view.offset), view.dtype)
        address = Address(view.buffer, view.offset * ITEM_BYTES[view.dtype])
        if address not in self._pointers:
            self.arguments.append(address)
            base = self._base(self.index(self._word()))
            self._pointers[address] = self.advance(base, self.index(self._word()), "uint8")
        return self._pointers[address]

    def address(self, view: View, point: Point) -> Value:
        distance = self.distance(view, point)
        return self.advance(self.start(view), distance, view.dtype)

    def distance(self, view: View, point: Point) -> Int:
        """In elements, from the view's first."""
        offset: Int = 0
        merged: Sequence[int] = ()
        if point.merged and (stride := view.merged_stride(point.merged[0])) is not None:
            merged, offset = point.merged[0], point.merged[1] * self.size(stride)
        for axis, coordinate in enumerate(point.coordinates):
            if axis in merged or coordinate == 0 or view.shape[axis] == 1:
                continue
            step = self.size(view.strides[axis])
            if axis == point.axis:
                offset += coordinate * step * (1 if axis == view.blocked else self.lanes)
            elif axis == view.blocked:
                offset += coordinate // self.lanes * step + coordinate % self.lanes
            else:
                offset += coordinate * step
        return offset

    def _access(
        self, view: View, point: Point, shift: Value | None = None
    ) -> tuple[Value, bool, Value | None]:
        """The pointer, whether lanes differ, and the mask."""
        pointer, axis = self.address(view, point), point.axis
        if shift is not None and not shift.lanes:
            pointer, shift = self.advance(pointer, self.index(shift), view.dtype), None
        if axis is None:
            return pointer, False, None
        stride = 1 if axis == view.blocked else self.size(view.strides[axis])
        if view.shape[axis] == 1 and axis != view.blocked:
            stride = 0
        if shift is None and (stride == 0 or axis == view.blocked):
            return pointer, stride != 0, None
        if shift is not None or stride != 1:
            offsets = self.op("mul", self.lane_numbers("int64"), self.value(stride))
            offsets = offsets if shift is None else self.op("add", offsets, shift)
            pointer = self.spread(pointer, offsets, view.dtype)
        return pointer, True, None if point.count is None else self.first_lanes(point.count)

    def read(self, view: View, point: Point, shift: Value | None = None) -> Value:
        """A scalar where all lanes are the same. `shift` is an offset in elements."""
        fixed = view.buffer not in self._written  # or the load could rise above its store
        axis, is_whole = point.axis, shift is None and point.count is None
        if (
            is_whole
            and axis is not None
            and axis != view.blocked
            and view.shape[axis] != 1
            and view.strides[axis] == 2
        ):
            return self._every_other(self.address(view, point), view.dtype, fixed)
        pointer, vector, mask = self._access(view, point, shift)
        return self.load(pointer, view.dtype, vector=vector, mask=mask, fixed=fixed)

    def _every_other(self, start: Value, dtype: str, fixed: bool) -> Value:
        """Faster than a gather. The loads overlap, so that none passes the last element."""
        places = start, self.advance(start, self.lanes - 1, dtype)
        first, second = (self.load(place, dtype, fixed=fixed) for place in places)
        return self.shuffle(
            first, second, [n + (n >= self.lanes) for n in range(0, 2 * self.lanes, 2)]
        )

    def will_write(self, view: View) -> None:
        """From here on, each read of this buffer is made anew."""
        self._written.add(view.buffer)

    def write(self, view: View, point: Point, value: Value, shift: Value | None = None) -> None:
        self.will_write(view)
        pointer, vector, mask = self._access(view, point, shift)
        if vector:
            self.store(pointer, self.splat(value), mask)
        else:
            self.store(pointer, self.first_lane(value) if value.lanes else value)

    def lanes_left(self, size: Size, vector: Int) -> Int | None:
        """A point's `count`, at this vector of an axis of this size."""
        return None if size % self.lanes == 0 else self.size(size) - vector * self.lanes

    def fail(self) -> None:
        """The run stops after this step, for an index that is out of range."""
        self.store(self.advance(Value("%frame", "pointer"), Slot.FAILED, "int64"), self.value(1))

    def scratch(self, count: Size, dtype: str = "float32") -> Value:
        """Memory of this thread's own, kept between the tasks of one step."""
        start = self.scratch_bytes or SCRATCH_HEADER_BYTES
        self.scratch_bytes = start + ceil_div(count * ITEM_BYTES[dtype], 64) * 64
        return self.advance(Value("%scratch", "pointer"), self.size(start), "uint8")

    def scratch_is_stale(self, content: Int) -> Value:
        """Whether scratch memory holds something else than `content`, which it must from now on."""
        header = Value("%scratch", "pointer")
        stale = self.compare("ne", self.load(header, "int64", vector=False), self.value(content))
        self.store(header, self.value(content))
        return stale

    def tasks(self, grid: Sequence[Size]) -> Iterator[list[Int]]:
        """The loop over this call's tasks, as coordinates in the grid of all tasks."""
        self.task_count = product(grid)
        first, last = (self.index(Value(name, "int64")) for name in ("%first", "%last"))
        for task in self.range(first, last):
            yield unravel(task, self.sizes(grid))

    def chunks(self, extents: Shape, nest: Nest) -> Iterator[list[tuple[Int, Int]]]:
        """The loop over tasks, as a range per axis."""
        grid = [ceil_div(size, chunk) for size, chunk in zip(extents, nest.chunks, strict=True)]
        for task in self.tasks(grid):
            yield [
                self.chunk(position, chunk, extent)
                for position, chunk, extent in zip(task, nest.chunks, extents, strict=True)
            ]

    def chunk(self, position: Int, chunk: Size, extent: Size) -> tuple[Int, Int]:
        first, last = position * self.size(chunk), (position + 1) * self.size(chunk)
        is_whole = isinstance(chunk, int) and extent % chunk == 0
        return first, last if is_whole else self.minimum(last, self.size(extent))

    def pixels(self, shape: Shape, first: Int, last: Int) -> Iterator[list[Int]]:
        """The loop over a range of positions, numbered straight through these axes."""
        for number in self.range(first, last):
            yield unravel(number, self.sizes(shape))

    def points(self, shape: Shape, nest: Nest) -> Iterator[Point]:
        """The loops over tasks and over every vector in them. Vectors run along the last axis."""
        for (point,) in self.runs_of_points(shape, nest, 1):
            yield point

    def runs_of_points(self, shape: Shape, nest: Nest, length: int) -> Iterator[list[Point]]:
        """As `points`, with so many at once where the innermost loop has them."""
        axis, size = len(shape) - 1, shape[-1]
        for *others, vectors in self.chunks((*shape[:-1], ceil_div(size, self.lanes)), nest):
            if nest.vectors_outermost:
                for vector, *rest in self.ranges([vectors, *others[:-1]]):
                    count = self.lanes_left(size, vector)
                    for run in self.runs(*others[-1], length):
                        yield [Point([*rest, at, vector], axis, count) for at in run]
                continue
            for outer in self.ranges(others):
                first, last = vectors
                if length > 1:
                    whole = self.maximum(self.minimum(last, self.size(size // self.lanes)), first)
                    for start, _ in self.pieces(first, whole, [length]):
                        yield [Point([*outer, start + n], axis) for n in range(length)]
                    first += (whole - first) // length * length
                for vector, count in self.vectors(first, last, size):
                    yield [Point([*outer, vector], axis, count)]

    def runs(self, first: Int, last: Int, length: int) -> Iterator[list[Int]]:
        """A loop over so many numbers at once, and one over the rest."""
        for start, count in self.pieces(first, last, sorted({length, 1}, reverse=True)):
            yield [start + n for n in range(count)]

    def vectors(
        self, first: Int, last: Int, size: Size, carry: list[Value] | None = None
    ) -> Iterator[tuple[Int, Int | None]]:
        """A loop over whole vectors, then the partial one that ends the axis: (vector, count)."""
        if size % self.lanes == 0:
            for vector in self.range(first, last, carry=carry):
                yield vector, None
            return
        whole = self.size(size // self.lanes)
        for vector in self.range(first, self.minimum(last, whole), carry=carry):
            yield vector, None
        with self.when(self.less(whole, last), carry):
            yield whole, self.size(size % self.lanes)
