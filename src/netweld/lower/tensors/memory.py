"""The buffers of a program under construction, and the constants among them."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from netweld.dims import Size
from netweld.graph.query import Array
from netweld.lower.tensors.budget import Widening
from netweld.lower.tensors.layouts import is_dense, lay_out
from netweld.program.packing import Layout
from netweld.program.view import ITEM_BYTES, Shape, View


@dataclass
class Region:
    """`fill` writes a constant into its zeroed place; it runs only if that is still used.

    A region lies `start` bytes into its `parent`. One with a `target` instead takes that buffer's
    memory over, from `start` on. A constant that has its `filters` could be packed later.
    """

    size: Size
    external: bool = False
    fill: Callable[[Array], None] | None = None
    parent: int | None = None
    target: int | None = None
    start: Size = 0
    joined: bool = False
    block_step: Size = 0
    filters: tuple[Array, Layout] | None = None


class Memory:
    def __init__(self, lanes: int) -> None:
        self.lanes, self.widening = lanes, Widening()
        self.regions: list[Region] = []
        self._constants: dict[Hashable, View] = {}
        self._arrays: dict[int, Array] = {}
        self.generator = self.add(Region(0, external=True))

    def add(self, region: Region) -> int:
        self.regions.append(region)
        return len(self.regions) - 1

    def allocate(
        self,
        dtype: str,
        shape: Shape,
        order: Sequence[int] | None = None,
        blocked: int | None = None,
        *,
        external: bool = False,
        fill: Callable[[Array], None] | None = None,
    ) -> View:
        """An `external` buffer gets its memory from outside the graph, or from a subgraph."""
        view, elements = lay_out(dtype, shape, order, blocked, self.lanes)
        step = 0 if blocked is None else view.strides[blocked]
        region = Region(elements * ITEM_BYTES[dtype], external, fill, block_step=step)
        return replace(view, buffer=self.add(region))

    def dense_view(self, buffer: int, dtype: str, shape: Shape) -> View:
        """Says what an external buffer holds."""
        view, elements = lay_out(dtype, shape)
        self.regions[buffer].size = elements * ITEM_BYTES[dtype]
        return replace(view, buffer=buffer)

    def packed(
        self,
        key: Hashable,
        shape: tuple[int, ...],
        fill: Callable[[Array], None],
        dtype: str = "float32",
    ) -> View:
        """A constant that `fill` writes in this shape; one per key."""
        if key not in self._constants:
            self._constants[key] = self.allocate(
                dtype, shape, fill=lambda place: fill(place.view(dtype).reshape(shape))
            )
        return self._constants[key]

    def laid_out(self, key: Hashable, filters: Array, layout: Layout, shape: Shape) -> View:
        """One constant per key and layout."""
        if (key, layout) not in self._constants:
            view = self.allocate(layout.dtype, shape, fill=partial(layout.fill, filters))
            self.regions[view.buffer].filters = filters, layout
            self._constants[key, layout] = view
        return self._constants[key, layout]

    def constant(self, array: Array, dtype: str, key: Hashable = None) -> View:
        """Without a key, constants are shared by content."""
        key = (array.shape, dtype, array.tobytes()) if key is None else key
        if key not in self._constants:

            def fill(place: Array) -> None:
                place.view(dtype).reshape(array.shape)[...] = array

            self._constants[key] = self.allocate(dtype, array.shape, fill=fill)
            self._arrays[self._constants[key].buffer] = array
        return self._constants[key]

    def is_constant(self, view: View) -> bool:
        return self.regions[view.buffer].fill is not None

    def blocked_constant(self, view: View, axis: int) -> View | None:
        """A blocked copy made now, if the view is all of a constant."""
        array = self._arrays.get(view.buffer)
        sizes = [size for size in view.shape if isinstance(size, int)]
        if array is None or view.offset != 0 or len(sizes) < view.rank:
            return None
        if [n for n in view.shape if n != 1] != [n for n in array.shape if n != 1]:
            return None
        if not is_dense(view):
            return None

        def fill(place: Array) -> None:
            rows = np.moveaxis(array.reshape(sizes), axis, 0).reshape(sizes[axis], -1)
            blocks = place.view(view.dtype).reshape(-(-len(rows) // self.lanes), -1, self.lanes)
            for lane in range(self.lanes):
                part = rows[lane :: self.lanes]
                blocks[: len(part), : rows.shape[1], lane] = part

        return self.allocate(view.dtype, view.shape, blocked=axis, fill=fill)

    def root(self, buffer: int) -> tuple[int, Size]:
        """The outermost buffer that this one is part of, and where in it, in bytes."""
        start: Size = 0
        while (parent := self.regions[buffer].parent) is not None:
            buffer, start = parent, start + self.regions[buffer].start
        return buffer, start

    def is_movable(self, view: View) -> bool:
        region = self.regions[view.buffer]
        return not region.external and region.fill is None and region.target is None

    def join(self, first: View, size: Size, second: View) -> bool:
        """Make `second` follow the `size` elements of `first` in memory, if it can be done."""
        item = ITEM_BYTES[first.dtype]
        (head, start), (tail, following) = self.root(first.buffer), self.root(second.buffer)
        end, following = start + (first.offset + size) * item, following + second.offset * item
        leading, trailing = self.regions[head], self.regions[tail]
        if head == tail:
            return end == following
        if end != leading.size or following != 0:
            return False
        trailing.parent, trailing.start = head, end
        leading.size += trailing.size
        leading.joined = trailing.joined = True
        return True
