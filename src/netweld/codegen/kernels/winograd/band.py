"""Where a band's transformed inputs and its products lie in scratch memory."""

import itertools
import math

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.microkernel import odd_lines
from netweld.program.kernels import Winograd
from netweld.program.winograd import Scheme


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
        self.row_step = odd_lines(math.prod(self.layers) * self.depth, self.dtype)
        self.position_step = odd_lines(kernel.longest_band * self.row_step, self.dtype)
        self.product_step = (positions | 1) * f.lanes
        self.transformed = f.scratch(positions * self.position_step, self.dtype)
        self.products = f.scratch(kernel.longest_band * kernel.tile.blocks[0] * self.product_step)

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

    def tile_inputs(self, position: Int, row: Int, height: int, first: Int) -> list[Value]:
        f, place = self.f, position * self.position_step + row * self.row_step + first
        start = f.advance(self.transformed, place, self.dtype)
        return [f.advance(start, n * self.row_step, self.dtype) for n in range(height)]

    def tile_products(self, position: Int, row: Int, height: int, width: int) -> list[Value]:
        f, rows = self.f, self.kernel.longest_band
        start = f.advance(self.products, position * f.lanes + row * self.product_step)
        return [
            f.advance(start, (j * rows + i) * self.product_step)
            for i, j in itertools.product(range(height), range(width))
        ]
