"""Where a band's transformed inputs and its products lie in scratch memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.kernels.microkernel import odd_lines
from netweld.program.kernels import Winograd
from netweld.program.view import ITEM_BYTES
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Corners:
    """Each cell's first output: image, depth, row and column. Finding one takes divisions."""

    table: Value
    moving: tuple[bool, ...]

    def _place(self, f: VectorCode, number: Int, axis: int) -> Value:
        return f.advance(self.table, number * len(self.moving) + axis, "int64")

    def note(self, f: VectorCode, number: Int, corner: Sequence[Int]) -> None:
        for axis, coordinate in enumerate(corner):
            f.store(self._place(f, number, axis), f.value(coordinate))

    def at(self, f: VectorCode, number: Int) -> list[Int]:
        return [
            f.index(f.load(self._place(f, number, axis), "int64", vector=False)) if moves else 0
            for axis, moves in enumerate(self.moving)
        ]


class Band:
    def __init__(self, f: Function, kernel: Winograd) -> None:
        self.f, self.kernel = f, kernel
        self.down, self.across = kernel.schemes
        channels = kernel.source.shape[-1]
        assert isinstance(channels, int)
        self.blocks = -(-channels // f.lanes)
        # A vector of transformed inputs holds as many blocks as a step takes channels.
        self.dot, self.dtype, self.joined = kernel.dot, kernel.dot.source, kernel.dot.depth
        self.steps, self.vectors = -(-channels // self.joined), -(-self.blocks // self.joined)
        # What one product sums over, besides the channels: depth taps and phases.
        self.layers = (kernel.windows[0].size, self.down.phases, self.across.phases)
        positions = self.down.points * self.across.points
        rows, columns = kernel.longest_band, kernel.tile.blocks[0] * f.lanes
        per_sum = ITEM_BYTES[self.dot.total] // ITEM_BYTES[self.dtype]
        length = max(math.prod(self.layers) * self.depth, columns * per_sum * kernel.is_in_place)
        self.row_step = odd_lines(length, self.dtype)
        self.position_step = odd_lines(rows * self.row_step, self.dtype)
        self.transformed = self.products = f.scratch(positions * self.position_step, self.dtype)
        # From one position to the next, and from one cell to the next.
        self.product_steps = self.position_step // per_sum, self.row_step // per_sum
        if not kernel.is_in_place:
            self.product_steps = odd_lines(rows * columns), columns
            self.products = f.scratch(positions * self.product_steps[0])

    @property
    def depth(self) -> int:
        return self.vectors * self.joined * self.f.lanes

    def layer_start(self, tap: Int, row_phase: Int, column_phase: Int) -> Int:
        return ((tap * self.layers[1] + row_phase) * self.layers[2] + column_phase) * self.depth

    def phases_at(self, scheme: Scheme, point: Int) -> Int:
        if scheme.last_phases == scheme.phases:
            return scheme.phases
        is_finite = self.f.less(point, scheme.points - 1)
        return self.f.choose(is_finite, scheme.phases, scheme.last_phases)

    def weights(self, group: Int, elements: Int) -> Value:
        start = self.f.address(self.kernel.weights, Point([group], None))
        return self.f.advance(start, elements, self.dot.weight)

    def inputs(self, position: Int, row: Int, first: Int = 0) -> Value:
        place = position * self.position_step + row * self.row_step + first
        return self.f.advance(self.transformed, place, self.dtype)

    def product(self, position: Int, row: Int, block: Int = 0) -> Value:
        """`block` counts within the panel."""
        between, along = self.product_steps
        return self.f.advance(
            self.products, position * between + row * along + block * self.f.lanes
        )

    def tile_products(self, position: Int, row: Int, height: int, width: int) -> list[Value]:
        return [self.product(position, row + i, j) for i in range(height) for j in range(width)]
