"""The products of a scheme whose weights are transformed across only when they are used.

On a small map, weights take longer to arrive than to multiply, and these are half as many.
A run of steps at a time is transformed into the first-level cache, and meets every tile there.
"""

from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.microkernel import Panel, multiply, per_line
from netweld.codegen.kernels.winograd.band import Band
from netweld.codegen.kernels.winograd.transforms import transform_weights
from netweld.program.dots import UNROLL


class LateProducts:
    """Those of one panel, for the first `count` transforms of the band."""

    def __init__(self, band: Band, count: Int, width: int) -> None:
        self.band, self.f, self.count, self.width = band, band.f, count, width
        self.across, self.run, self.step = band.across, band.across.late, width * band.f.lanes
        self.factors = self.f.stack(self.across.products * self.run * self.step)

    def emit(self, group: Int, block: Int) -> None:
        f, band, down, across = self.f, self.band, self.band.down, self.across
        per_block, taps = across.window * band.steps * f.lanes, band.layers[0]
        for y in f.range(0, down.points):
            for x, row in f.ranges([(0, across.points), (0, self.count)]):
                for place in band.tile_products(y * across.points + x, row, 1, self.width):
                    f.store(place, f.filled(0.0))
            earlier = (block * down.products + y * (down.phases * self.width)) * taps
            tall = band.phases_at(down, y)
            for tap, phase in f.ranges([(0, taps), (0, tall)]):
                layer = band.weights(
                    group, (earlier + (tap * tall + phase) * self.width) * per_block
                )
                for first in f.range(0, band.steps, self.run):
                    self.transform(f.advance(layer, first * self.step))
                    ahead = self.width * per_block + first * (across.window * self.step)
                    self.tiles(y, band.layer_start(tap, phase, 0) + first, f.advance(layer, ahead))

    def transform(self, weights: Value) -> None:
        f, across, size = self.f, self.across, self.run * self.step
        for at in f.range(0, size, f.lanes):
            places = (at + tap * self.band.steps * self.step for tap in range(across.window))
            window = [f.load(f.advance(weights, place)) for place in places]
            for n, factor in enumerate(transform_weights(f, across, window)):
                f.store(f.advance(self.factors, n * size + at), factor)

    def tiles(self, y: Int, first: Int, ahead: Value) -> None:
        """They share out the fetching of as many weights as they use, from `ahead` on."""
        f, band, across = self.f, self.band, self.across
        fetched, rows = across.window * self.step, band.kernel.longest_band
        users = across.points * rows
        for x in f.range(0, across.points):
            factors = f.advance(self.factors, x * (across.phases * self.run * self.step))
            for row, height in f.pieces(0, self.count, band.kernel.tile.rows):
                share = f.advance(ahead, (x * rows + row) * (self.run * fetched) // users)
                lines = -(-fetched * UNROLL * height // (users * per_line("float32")))
                panel = Panel(factors, self.step, f.lanes, share, lines)
                self.tile(y * across.points + x, x, row, height, first, panel)

    def tile(self, position: Int, x: Int, row: Int, height: int, first: Int, panel: Panel) -> None:
        f, band = self.f, self.band
        places = band.tile_products(position, row, height, self.width)
        sums = list(map(f.load, places))
        for phase in f.range(0, band.phases_at(self.across, x), carry=sums):
            rows = [
                band.inputs(position, row + n, first + phase * band.depth) for n in range(height)
            ]
            for start in rows:
                for step in range(0, self.run, per_line("float32")):
                    f.prefetch(f.advance(start, band.position_step + step), 1)
            multiply(f, sums, rows, 1, panel, phase * self.run, self.run)
        for place, total in zip(places, sums, strict=True):
            f.store(place, total)
