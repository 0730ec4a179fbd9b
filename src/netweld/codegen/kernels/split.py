"""Exact sums from x86's saturating byte multiply, for sources that are mostly small.

The loop adds four products in 16 bits before it widens them. Before it runs, each unit of a tile
(eight channels of four pixels) is checked against the largest weights that it will meet. One that
could overflow is split into two or four that cannot, and the extra ones are multiplied afterwards.
After a Relu that is a few units in a hundred.
"""

import math
from collections.abc import Sequence

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value, literal, type_name
from netweld.codegen.dots import accumulate, load_weights, pair_sums
from netweld.codegen.kernels.microkernel import Panel
from netweld.codegen.kernels.taps import Tap, Taps
from netweld.dims import ceil_div
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import PMADDWD, SPLIT_CHANNELS, SPLIT_ROWS
from netweld.program.kernels import Gemm

_UNIT_BYTES = SPLIT_ROWS * SPLIT_CHANNELS
# Of each pixel, the bytes that share no 16-bit sum: channels 0, 1, 4 and 5 make one of the two.
_APART = (0x0000000000FF00FF, 0x00000000FF00FF00, 0x00FF00FF00000000, 0xFF00FF0000000000)
_FETCH_AHEAD = 2 * LINE_BYTES


class SplitSources:
    """A chunk's sources in scratch memory: each tile's units in order, then the extra ones."""

    def __init__(self, f: Function, kernel: Gemm, taps: Taps) -> None:
        self.f, self.kernel, self.taps = f, kernel, taps
        channels = kernel.source.shape[-1]
        assert isinstance(channels, int) and kernel.limits is not None
        self.per_tap, self.limits = channels // SPLIT_CHANNELS, f.start(kernel.limits)
        self.units = self.per_tap * math.prod(window.size for window in kernel.windows)
        # Two short tiles may finish a chunk.
        tiles = ceil_div(kernel.chunk, SPLIT_ROWS) + 1
        most_extras = tiles * self.units * (len(_APART) - 1)
        # For each tile, where its extras start and end. For each extra, the unit that it is of.
        self.bounds = f.scratch(2 * tiles, "int64")
        self.firsts = f.scratch(tiles * self.units * _UNIT_BYTES, "uint8")
        self.numbers = f.scratch(most_extras, "int64")
        self.extras = f.scratch(most_extras * _UNIT_BYTES, "uint8")

    def _places(self, row: Int) -> tuple[Value, list[Value]]:
        """The first unit and the bounds of the tile that starts at this row of the chunk."""
        f, tile = self.f, (row + SPLIT_ROWS - 1) // SPLIT_ROWS
        bounds = [f.advance(self.bounds, 2 * tile + end, "int64") for end in (0, 1)]
        return f.advance(self.firsts, tile * self.units * _UNIT_BYTES, "uint8"), bounds

    def stage(self, outer: Sequence[Int], first: Int, last: Int) -> None:
        f = self.f
        extras = [f.value(0)]
        for pixel, height in f.pieces(first, last, self.kernel.tile.rows, extras):
            units, (start, end) = self._places(pixel - first)
            f.store(start, extras[0])
            for tap in self.taps.each(outer, pixel, self.taps.coordinates(pixel, height), extras):
                for unit in f.range(0, self.per_tap, carry=extras):
                    number = tap.number * self.per_tap + unit
                    safe = self._made_safe(self._gathered(tap, unit), number, extras)
                    f.store(f.advance(units, number * _UNIT_BYTES, "uint8"), safe)
            f.store(end, extras[0])

    def _gathered(self, tap: Tap, unit: Int) -> Value:
        f, per_block = self.f, self.f.lanes // SPLIT_CHANNELS
        is_blocked = self.kernel.source.blocked is not None
        vector = f.splat(literal(0, "int64"), SPLIT_ROWS)
        for i, (row, step) in enumerate(zip(tap.rows, tap.steps, strict=True)):
            offset = unit * SPLIT_CHANNELS
            if is_blocked:
                offset = unit // per_block * step + unit % per_block * SPLIT_CHANNELS
            address = f.advance(row, offset, "uint8")
            if is_blocked and i == 0:
                f.prefetch(f.advance(address, _FETCH_AHEAD, "uint8"))
            word = f.load(address, "int64", vector=False)
            vector = f.emit(f"insertelement {vector}, {word}, i32 {i}", "int64", SPLIT_ROWS)
        return f.reinterpreted(vector, "uint8")

    def _may_overflow(self, unit: Value, limits: Value) -> Value:
        f, pairs = self.f, pair_sums(self.f, unit, limits)
        others = f.shuffle(pairs, pairs, [lane ^ 2 for lane in range(pairs.lanes)])
        reached = f.compare("eq", f.intrinsic("sadd.sat", pairs, others), -(2**15))
        return f.emit(
            f.call_text("i1", f"llvm.vector.reduce.or.v{pairs.lanes}i1", [reached]), "bool"
        )

    def _made_safe(self, unit: Value, number: Int, extras: list[Value]) -> Value:
        """The part of the unit that stays in its place. `extras` counts the others."""
        f = self.f
        word = f.load(f.advance(self.limits, number, "int64"), "int64", vector=False)
        limits = f.reinterpreted(f.splat(word, SPLIT_ROWS), "int8")
        carry = [unit, *extras]

        def cut(first: Value, *others: Value) -> None:
            count = f.index(extras[0])
            for place, part in enumerate(others):
                f.store(f.advance(self.extras, (count + place) * _UNIT_BYTES, "uint8"), part)
                f.store(f.advance(self.numbers, count + place, "int64"), f.value(number))
            carry[:] = first, f.value(count + len(others))

        with f.when(self._may_overflow(unit, limits), carry):
            smaller = f.op("lshr", unit, 1)
            larger = f.sub(unit, smaller)
            cut(larger, smaller)
            with f.when(self._may_overflow(larger, limits), carry):
                words = f.reinterpreted(unit, "int64")
                cut(*(f.reinterpreted(f.op("and", words, mask), "uint8") for mask in _APART))
        extras[:] = carry[1:]
        return carry[0]

    def multiply(self, sums: list[Value], row: Int, height: int, panel: Panel) -> None:
        f, (units, bounds) = self.f, self._places(row)
        # The panel's lines are for four steps, which are two units.
        share = panel.lines * LINE_BYTES // 2
        carry = [*sums, units, panel.start, *([panel.ahead] if panel.ahead else [])]
        for _, count in f.pieces(0, self.units, (2, 1), carry):
            unit, weights, *ahead = pointers = carry[len(sums) :]
            for line in range(panel.lines if ahead else 0):
                f.prefetch(f.advance(ahead[0], line * LINE_BYTES, "uint8"))
            for n in range(count):
                at = (
                    f.advance(unit, n * _UNIT_BYTES, "uint8"),
                    f.advance(weights, 2 * n * panel.step, "uint8"),
                )
                carry[: len(sums)] = self._added(carry[: len(sums)], height, *at, panel)
            strides = zip(pointers, (_UNIT_BYTES, 2 * panel.step, share), strict=False)
            carry[len(sums) :] = (f.advance(p, count * stride, "uint8") for p, stride in strides)
        sums[:] = carry[: len(sums)]
        start, end = (f.index(f.load(bound, "int64", vector=False)) for bound in bounds)
        for extra in f.range(start, end, carry=sums):
            number = f.index(f.load(f.advance(self.numbers, extra, "int64"), "int64", vector=False))
            unit = f.advance(self.extras, extra * _UNIT_BYTES, "uint8")
            sums[:] = self._added(
                sums, height, unit, panel.moved(f, 2 * number * panel.step), panel
            )

    def _ones(self) -> Value:
        """From memory each time, since the tile has no register to spare."""
        f, kind = self.f, type_name("int16", 2 * self.f.lanes)
        f.declarations[f"@ones = internal constant {kind} splat (i16 1), align 64"] = None
        return f.emit(f"load volatile {kind}, ptr @ones", "int16", 2 * f.lanes)

    def _added(
        self, sums: list[Value], height: int, unit: Value, weights: Value, panel: Panel
    ) -> list[Value]:
        f, width, totals = self.f, len(sums) // height, iter(sums)
        columns = [
            [
                load_weights(
                    f, panel.dot, f.advance(weights, k * panel.step + j * panel.block_step, "int8")
                )
                for k in (0, 1)
            ]
            for j in range(width)
        ]
        added = []
        for i in range(height):
            places = (f.advance(unit, 2 * i + k, "int32") for k in (0, 1))
            words = [f.splat(f.load(place, "int32", vector=False)) for place in places]
            for column in columns:
                pairs = [pair_sums(f, *operands) for operands in zip(words, column, strict=True)]
                added.append(accumulate(f, PMADDWD, next(totals), f.add(*pairs), self._ones()))
        return added
