"""Where the pixels of a tile find their sources, tap by tap.

Pixels are numbered straight through rows and images, so a tile is full wherever it starts. Each
pixel of a tile has its own pointer, which turns to zero points while a tap is in the padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import scalar_value
from netweld.program.kernels import Gemm
from netweld.program.view import View


@dataclass(frozen=True)
class Tap:
    """For each pixel: its first channel, and the step to the next channel or block."""

    number: Int
    rows: list[Value]
    steps: list[Int]


class Taps:
    def __init__(self, f: Function, kernel: Gemm) -> None:
        self.f, self.kernel, self.axes = f, kernel, kernel.pixel_axes
        self.pixel_shape = [kernel.output.shape[axis] for axis in self.axes]
        self.padding = self._padding() if kernel.padded else None
        read = kernel.prologue.views() if kernel.prologue else [kernel.source]
        self.has_flat_results = self._are_flat([kernel.output, *kernel.formula.views()])
        self._is_flat = kernel.is_pointwise and self.has_flat_results and self._are_flat(read)

    def _are_flat(self, views: list[View]) -> bool:
        """Whether they go by a pixel's number, which spares the divisions for its coordinates."""
        return all(view.merged_stride(self.axes) is not None for view in views)

    def _padding(self) -> Value:
        f, zero = self.f, self.kernel.zero
        if zero is None:
            return f.zeros()
        place = f.stack(f.lanes)
        f.store(place, f.splat(scalar_value(f, zero.cast(self.kernel.source.dtype))))
        return place

    def moved(self, row: Value, elements: Int) -> Value:
        return self.f.advance(row, elements, self.kernel.source.dtype)

    def stride(self, axis: int) -> Int:
        """As in `Function.address`, nothing moves along an axis of size 1."""
        source = self.kernel.source
        return 0 if source.shape[axis] == 1 else self.f.size(source.strides[axis])

    def coordinates(self, pixel: Int, count: int = 1) -> list[list[Int]]:
        """Those of consecutive pixels. Only the first takes divisions, and flat views need none."""
        f, sizes = self.f, self.f.sizes(self.pixel_shape)
        if self._is_flat:
            return [[0] * len(sizes)] * count
        found = [unravel(pixel, sizes)]
        moving = [axis for axis, size in enumerate(sizes) if size != 1]
        for _ in range(count - 1):
            following = list(found[-1])
            carry: Int = 1
            for axis in reversed(moving):
                following[axis] += carry
                if axis != moving[0]:
                    inside = f.less(following[axis], sizes[axis])
                    following[axis] = f.choose(inside, following[axis], 0)
                    carry = f.choose(inside, 0, 1)
            found.append(following)
        return found

    def _reaches_padding(self, axis: int) -> bool:
        window, size = self.kernel.windows[axis], self.kernel.source.shape[self.axes[axis]]
        return window.before != 0 or window.size > 1 or self.pixel_shape[axis] != size

    def each(
        self,
        outer: Sequence[Int],
        pixel: Int,
        positions: list[list[Int]],
        carry: list[Value],
        by_rows: bool = False,
    ) -> Iterator[Tap]:
        """The loops over a window, or `by_rows` over the first tap of each of its rows."""
        f, source, windows = self.f, self.kernel.source, self.kernel.windows
        corners = [
            [at * w.stride - f.size(w.before) for at, w in zip(position, windows, strict=True)]
            for position in positions
        ]
        starts = []
        for i, corner in enumerate(corners):
            merged = (self.axes, pixel + i) if self.kernel.is_pointwise else None
            starts.append(f.address(source, Point([*outer, *corner], None, merged=merged)))
        strides = list(map(self.stride, self.axes))
        sizes = f.sizes([source.shape[axis] for axis in self.axes])
        channel_step = f.size(source.strides[-1])
        bounds = [(0, window.size) for window in windows]
        for taps in f.ranges([*bounds[:-1], (0, 1)] if by_rows else bounds, carry):
            number: Int = 0
            shift: Int = 0
            for tap, window, stride in zip(taps, windows, strides, strict=True):
                number, shift = number * window.size + tap, shift + tap * window.dilation * stride
            rows, steps = (
                [self.moved(start, shift) for start in starts],
                [channel_step] * len(starts),
            )
            for i, corner in enumerate(corners):
                if self.padding is None:
                    break
                inside = f.every(
                    f.within(at + tap * window.dilation, size)
                    for axis, (at, tap, window, size) in enumerate(
                        zip(corner, taps, windows, sizes, strict=True)
                    )
                    if self._reaches_padding(axis)
                )
                rows[i] = f.pick(inside, rows[i], self.padding)
                steps[i] = f.choose(inside, channel_step, 0)
            yield Tap(number, rows, steps)
