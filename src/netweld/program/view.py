"""A tensor as kernels see it: a buffer, an offset and strides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from netweld.dims import Size, ceil_div, maximum, minimum

Shape = tuple[Size, ...]

ITEM_BYTES = {
    "float32": 4,
    "float64": 8,
    "int32": 4,
    "int64": 8,
    "int16": 2,
    "uint16": 2,
    "bool": 1,
    "uint8": 1,
    "int8": 1,
}


@dataclass(frozen=True)
class View:
    """Offset and strides count elements.

    Index `i` of the `blocked` axis lies at `i // block * stride + i % block`. Its last block is
    whole in memory; the filler lanes hold anything, so no kernel lets them reach a result.
    """

    buffer: int
    dtype: str
    shape: Shape
    strides: Shape
    offset: Size = 0
    blocked: int | None = None
    block: int = 1

    @property
    def rank(self) -> int:
        return len(self.shape)

    def permuted(self, order: Sequence[int]) -> "View":
        """Reorder the axes. Any axis left out stays at index 0."""
        return replace(
            self,
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
            blocked=order.index(self.blocked) if self.blocked in order else None,
        )

    def with_axis(self, axis: int, size: Size = 1, stride: Size = 0) -> "View":
        """Insert an axis."""
        shifted = self.blocked is not None and self.blocked >= axis
        return replace(
            self,
            shape=(*self.shape[:axis], size, *self.shape[axis:]),
            strides=(*self.strides[:axis], stride, *self.strides[axis:]),
            blocked=self.blocked + shifted if self.blocked is not None else None,
        )

    def sliced(self, axis: int, start: Size, count: Size, step: int = 1) -> "View":
        """On the blocked axis, `start` must begin a block and `step` must be 1."""
        stride = self.strides[axis]
        skipped = start // self.block if axis == self.blocked else start
        return replace(
            self,
            shape=replaced(self.shape, axis, count),
            strides=replaced(self.strides, axis, stride * step),
            offset=self.offset + skipped * stride,
        )

    def broadcast_to(self, shape: Shape) -> "View":
        """The blocked axis must be of size 1 or proved equal to its target."""
        view = self
        while view.rank < len(shape):
            view = view.with_axis(0)
        strides = tuple(
            stride if size == target else stride * minimum(maximum(size - 1, 0), 1)
            for size, stride, target in zip(view.shape, view.strides, shape, strict=True)
        )
        keeps_blocks = view.blocked is not None and view.shape[view.blocked] == shape[view.blocked]
        return replace(
            view, shape=shape, strides=strides, blocked=view.blocked if keeps_blocks else None
        )

    def is_contiguous_along(self, axis: int) -> bool:
        """Whether a vector along this axis is one plain load."""
        return axis == self.blocked or self.strides[axis] == 1

    def merged_stride(self, axes: Sequence[int]) -> Size | None:
        """The stride of these axes taken as one, where memory allows that."""
        moving = [axis for axis in axes if self.shape[axis] != 1]
        if self.blocked in moving:
            return None
        for outer, inner in pairwise(moving):
            if self.strides[outer] != self.strides[inner] * self.shape[inner]:
                return None
        return self.strides[moving[-1]] if moving else 0

    def extents(self, axis: int, lanes: int) -> Shape:
        """The shape with one axis counted in vectors."""
        return replaced(self.shape, axis, ceil_div(self.shape[axis], lanes))


def block_stride(pixels: Size, block: int) -> Size:
    """A block holds an odd number of pixels, to spread one pixel's blocks over the cache's sets."""
    return (pixels // 2 * 2 + 1) * block


def replaced(sizes: Shape, axis: int, size: Size) -> Shape:
    changed = list(sizes)
    changed[axis] = size
    return tuple(changed)
