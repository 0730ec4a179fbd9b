"""Where the sums of a product's tiles go: through the epilogue, into the output."""

import itertools
from collections.abc import Sequence

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue
from netweld.codegen.kernels.microkernel import vectors_per_line
from netweld.codegen.kernels.taps import Taps
from netweld.program.kernels import Gemm


class Results:
    """`outer` has the coordinates of the product at hand. A pixel's `position` has its own."""

    def __init__(self, f: Function, kernel: Gemm, taps: Taps) -> None:
        self.f, self.kernel, self.taps, self.axes = f, kernel, taps, kernel.pixel_axes
        self.epilogue = Epilogue(kernel)
        self.outer: Sequence[Int] = ()

    def position(self, pixel: Int) -> list[Int]:
        taps = self.taps
        return [0] * len(self.axes) if taps.has_flat_results else taps.coordinates(pixel)[0]

    def point(self, pixel: Int, position: Sequence[Int], block: Int, count: Int | None) -> Point:
        return Point([*self.outer, *position, block], self.axes.stop, count, (self.axes, pixel))

    def _row(self, pixel: Int, position: Sequence[Int], block: Int, width: int) -> list[Point]:
        last = self.f.lanes_left(self.kernel.output.shape[-1], block + width - 1)
        counts = [*[None] * (width - 1), last]
        return [self.point(pixel, position, block + j, n) for j, n in enumerate(counts)]

    def fetch(self, pixel: Int, positions: list[list[Int]], block: Int, width: int) -> None:
        """What the epilogue will touch arrives during the sum."""
        f = self.f
        for view in self.epilogue.streams(f, self.axes):
            lines = list(enumerate(positions))[:: vectors_per_line(f, view.dtype)]
            for (i, at), j in itertools.product(lines, range(width)):
                address = f.address(view, self.point(pixel + i, at, block + j, None))
                f.prefetch(address, 1, view == self.kernel.output)

    def finish(self, sums: list[Value], pixel: Int, positions: list[list[Int]], block: Int) -> None:
        f, width = self.f, len(sums) // len(positions)
        if not self.epilogue.is_long:
            rows = (self._row(pixel + i, at, block, width) for i, at in enumerate(positions))
            self.epilogue.store_each(f, list(itertools.chain(*rows)), sums)
            return
        stack = f.stack(len(sums) * f.lanes)
        for n, vector in enumerate(sums):
            f.store(f.advance(stack, n * f.lanes), vector)
        for row in f.range(0, len(positions)):
            along = [*positions[0][:-1], positions[0][-1] + row] if self.kernel.by_rows else None
            self.finish_row(
                f.advance(stack, row * width * f.lanes), pixel + row, block, width, along
            )

    def finish_row(
        self, start: Value, pixel: Int, block: Int, width: int, position: list[Int] | None = None
    ) -> None:
        """Of sums that lie in memory."""
        f, points = self.f, self._row(pixel, position or self.position(pixel), block, width)
        sums = [f.load(f.advance(start, j * f.lanes), self.kernel.dot.total) for j in range(width)]
        self.epilogue.store_each(f, points, sums)
