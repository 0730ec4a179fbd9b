"""Attention for many queries, with a softmax that is brought up to date block by block.

Everything in scratch memory is transposed: a row has one number for each query of a tile. Then the
softmax needs no sums across lanes, and keys and values are the microkernel's scalars.
"""

import math

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Condition, Int, Value
from netweld.codegen.formulas.formula import Epilogue, Formula
from netweld.codegen.kernels.attention.scores import LOWEST, Visible, capped, normalizer, weight
from netweld.codegen.kernels.lanes import across_lanes, in_all_lanes, transposed
from netweld.codegen.kernels.microkernel import Panel, multiply
from netweld.dims import ceil_div
from netweld.program.attention import AttendMany

# A mask this low leaves a key no weight, once the query has met a score above a tenth of it.
_HIDING = -1e30


def _finishing(size: int, total: Int) -> list[int]:
    return [part for part in (size, total % size if isinstance(total, int) else 1) if part]


class _Emitter:
    def __init__(self, f: Function, kernel: AttendMany) -> None:
        self.f, self.kernel, self.heads = f, kernel, kernel.heads
        self.tile = kernel.width * f.lanes
        self.columns = range(kernel.width)
        depths = [
            ceil_div(v.shape[3], f.lanes) * f.lanes for v in (self.heads.query, kernel.output)
        ]
        # The rows of a tile: its largest scores, total weights, queries and sums of values.
        self.sums_row, self.state_rows = f.size(2 + depths[0]), f.size(2 + sum(depths))
        self.states = f.scratch((2 + sum(depths)) * kernel.band)
        self.scores = f.scratch(kernel.block * self.tile)
        self.mask = f.scratch(kernel.block * self.tile)
        self.state = self.states
        self.sample: Int = 0
        self.head: Int = 0

    def at(self, rows: Value, row: Int, column: Int = 0) -> Value:
        return self.f.advance(rows, row * self.tile + column * self.f.lanes)

    def load(self, rows: Value, row: Int) -> list[Value]:
        return [self.f.load(self.at(rows, row, column)) for column in self.columns]

    def store(self, rows: Value, row: Int, vectors: list[Value]) -> None:
        for column, vector in enumerate(vectors):
            self.f.store(self.at(rows, row, column), vector)

    def emit(self) -> None:
        f, kernel = self.f, self.kernel
        batch, heads, queries, _ = kernel.output.shape
        for self.sample, self.head, band in f.tasks([batch, heads, ceil_div(queries, kernel.band)]):
            f.fence()
            first, last = f.chunk(band, kernel.band, queries)
            visible = Visible(f, self.heads, self.sample)
            for query in f.range(first, last, self.tile):
                self.begin(*self.enter(query, first, last))
            start = visible.first(first) // f.lanes * f.lanes
            for block in f.range(start, visible.stop(last - 1), kernel.block):
                for query in f.range(first, last, self.tile):
                    self.meet(visible, block, *self.enter(query, first, last))
            for query in f.range(first, last, self.tile):
                self.finish(*self.enter(query, first, last))

    def enter(self, query: Int, first: Int, last: Int) -> tuple[Int, Int]:
        """Turn to a tile, and give its first and last query. Spare lanes repeat the last."""
        self.state = self.f.advance(self.states, (query - first) * self.state_rows)
        return query, self.f.minimum(query + self.tile, last) - 1

    def begin(self, first: Int, last: Int) -> None:
        f, source = self.f, self.heads.query
        for n, number in enumerate((LOWEST, 0.0)):
            self.store(self.state, n, [f.filled(number)] * len(self.columns))
        for row in f.range(self.sums_row, self.state_rows):
            self.store(self.state, row, [f.filled(0.0)] * len(self.columns))
        parts = f.size(ceil_div(source.shape[3], f.lanes))
        for column, part in f.ranges([(0, len(self.columns)), (0, parts)]):
            count = f.lanes_left(source.shape[3], part)
            queries = (f.minimum(first + column * f.lanes + n, last) for n in range(f.lanes))
            points = (Point([self.sample, self.head, query, part], 3, count) for query in queries)
            square = [f.mul(f.splat(f.read(source, point)), self.heads.scale) for point in points]
            for n, vector in enumerate(transposed(f, square)):
                f.store(self.at(self.state, 2 + part * f.lanes + n, column), vector)

    def meet(self, visible: Visible, block: Int, first: Int, last: Int) -> None:
        """Take in what a tile sees of a block of keys."""
        f = self.f
        start = f.maximum(block, visible.first(first) // f.lanes * f.lanes)
        stop = f.minimum(block + self.kernel.block, visible.stop(last))
        with f.when(f.less(start, stop)):
            is_hidden, is_clear = self.evaluate_mask(start, stop, first, last)
            with f.when(f.negated(is_hidden)):
                self.multiply_keys(start, stop)
                if self.heads.softcap:
                    for row in f.range(0, stop - start):
                        scores = self.load(self.scores, row)
                        self.store(self.scores, row, [capped(f, self.heads, s) for s in scores])
                if self.heads.mask is not None:
                    with f.when(f.negated(is_clear)):
                        self.add_mask(stop - start)
                self.hide_out_of_reach(visible, start, stop, first, last)
                self.multiply_values(start, stop, self.softmax(stop - start))

    def evaluate_mask(
        self, start: Int, stop: Int, first: Int, last: Int
    ) -> tuple[Condition, Condition]:
        """Into a row per query. Gives whether it hides everything, and whether it is all zeros."""
        f, heads, block = self.f, self.heads, self.kernel.block
        if heads.mask is None:
            return False, True
        tops = self.load(self.state, 0)
        least = tops[0]
        for top in tops[1:]:
            least = f.at_most(least, top)
        has_met = f.compare("ogt", across_lanes(f, least, f.at_most), _HIDING / 10)
        limit = f.select(has_met, _HIDING, -math.inf)
        found = [f.filled(0, "int32")] * 2
        for vector in f.range(start // f.lanes, (stop + f.lanes - 1) // f.lanes, carry=found):
            count = stop - vector * f.lanes
            inside = f.convert("sext", f.first_lanes(count), "int32")
            for row in f.range(0, self.tile if heads.mask_varies_by_query else 1, carry=found):
                point = Point(
                    [self.sample, self.head, f.minimum(first + row, last), vector], 3, count
                )
                mask = f.splat(Formula(heads.mask).at(f, point))
                f.store(f.advance(self.mask, row * block + vector * f.lanes - start), mask)
                shown = f.convert("sext", f.compare("ugt", mask, limit), "int32")
                for n, bits in enumerate((shown, f.convert("bitcast", mask, "int32"))):
                    found[n] = f.op("or", found[n], f.op("and", bits, inside))
        none_shown, no_bits = (in_all_lanes(f, f.compare("eq", bits, 0)) for bits in found)
        return none_shown, no_bits

    def multiply_keys(self, start: Int, stop: Int) -> None:
        """Past the last key, that one is read again."""
        f, key, height = self.f, self.heads.key, self.kernel.rows
        head, queries = self.head // f.size(self.heads.group), self.at(self.state, 2)
        for first in f.range(start, stop, height):
            keys = (f.minimum(first + n, stop - 1) if n else first for n in range(height))
            rows = [f.address(key, Point([self.sample, head, at], None)) for at in keys]
            sums = [f.filled(0.0)] * (height * len(self.columns))
            panel = Panel(queries, self.tile, f.lanes)
            depth, step = f.size(key.shape[3]), f.size(key.strides[3])
            if key.blocked is None:
                multiply(f, sums, rows, step, panel, 0, depth)
            else:
                for part, count in f.pieces(0, depth, _finishing(f.lanes, depth), sums):
                    moved = [
                        f.advance(row, part // f.lanes * step + part % f.lanes) for row in rows
                    ]
                    multiply(f, sums, moved, 1, panel, part, count)
            self.store(self.scores, first - start, sums)

    def add_mask(self, count: Int) -> None:
        f, block = self.f, self.kernel.block
        if not self.heads.mask_varies_by_query:
            for row in f.range(0, count):
                mask = f.load(f.advance(self.mask, row), vector=False)
                self.store(self.scores, row, [f.add(s, mask) for s in self.load(self.scores, row)])
            return
        for row in f.range(0, count, f.lanes):
            for column in f.range(0, len(self.columns)):
                places = ((column * f.lanes + n) * block + row for n in range(f.lanes))
                square = [f.load(f.advance(self.mask, place)) for place in places]
                for n, mask in enumerate(transposed(f, square)):
                    score = self.at(self.scores, row + n, column)
                    f.store(score, f.add(f.load(score), mask))

    def hide_out_of_reach(
        self, visible: Visible, start: Int, stop: Int, first: Int, last: Int
    ) -> None:
        """Only keys that some queries of the tile see, and others do not, need this."""
        f, left, right = self.f, self.heads.reach.left, self.heads.reach.right
        spans = []
        if left is not None:
            spans.append((start, f.minimum(visible.first(last), stop), "sgt", left))
        if right is not None:
            spans.append((f.maximum(visible.stop(first), start), stop, "slt", -right))
        for begin, end, outside, bound in spans:
            for key in f.range(begin, end):
                edge = f.maximum(f.minimum(key + bound - visible.offset - first, self.tile), -1)
                lane = f.convert("trunc", f.value(edge), "int32")
                for column, score in enumerate(self.load(self.scores, key - start)):
                    lanes = f.op("add", f.lane_numbers("int32"), column * f.lanes)
                    hidden = f.select(f.compare(outside, lanes, lane), -math.inf, score)
                    f.store(self.at(self.scores, key - start, column), hidden)

    def softmax(self, count: Int) -> list[Value]:
        """Leaves weights in place of the scores, and gives the factors for the earlier sums."""
        f, earlier = self.f, self.load(self.state, 0)
        tops = list(earlier)
        for row, height in f.pieces(0, count, (4, 1), tops):
            rows = [self.load(self.scores, row + n) for n in range(height)]
            for column, (top, *others) in enumerate(zip(*rows, tops, strict=True)):
                for other in others:
                    top = f.at_least(other, top)
                tops[column] = top
        totals = [f.filled(0.0)] * len(tops)
        for row in f.range(0, count, carry=totals):
            scores = zip(self.load(self.scores, row), tops, strict=True)
            shares = [weight(f, score, top) for score, top in scores]
            self.store(self.scores, row, shares)
            totals[:] = map(f.add, totals, shares)
        factors = [weight(f, old, new) for old, new in zip(earlier, tops, strict=True)]
        self.store(self.state, 0, tops)
        self.store(self.state, 1, list(map(f.fma, self.load(self.state, 1), factors, totals)))
        return factors

    def multiply_values(self, start: Int, stop: Int, factors: list[Value]) -> None:
        f, value, width = self.f, self.heads.value, len(self.columns)
        head, depth = self.head // f.size(self.heads.group), f.size(value.shape[3])
        spilled = f.stack(self.tile)
        self.store(spilled, 0, factors)
        for channel, height in f.pieces(0, depth, _finishing(self.kernel.rows, depth)):
            points = (Point([self.sample, head, start, channel + n], None) for n in range(height))
            rows = [f.address(value, point) for point in points]
            sums, panel = [f.filled(0.0)] * (height * width), Panel(self.scores, self.tile, f.lanes)
            multiply(f, sums, rows, f.size(value.strides[2]), panel, 0, stop - start)
            factors = self.load(spilled, 0)
            for n, vector in enumerate(sums):
                place = self.at(self.state, self.sums_row + channel, n)
                f.store(place, f.fma(f.load(place), factors[n % width], vector))

    def finish(self, first: Int, last: Int) -> None:
        f, depth, epilogue = self.f, self.kernel.output.shape[3], Epilogue(self.kernel)
        spilled = f.stack(f.lanes * f.lanes)
        for column in f.range(0, (last - first) // f.lanes + 1):
            factor = normalizer(f, self.heads, f.load(self.at(self.state, 1, column)))
            query = first + column * f.lanes
            for part in f.range(0, f.size(ceil_div(depth, f.lanes))):
                rows = (self.sums_row + part * f.lanes + n for n in range(f.lanes))
                square = [f.mul(f.load(self.at(self.state, row, column)), factor) for row in rows]
                for n, vector in enumerate(transposed(f, square)):
                    f.store(f.advance(spilled, n * f.lanes), vector)
                for row in f.range(0, f.minimum(last + 1 - query, f.lanes)):
                    point = Point(
                        [self.sample, self.head, query + row, part], 3, f.lanes_left(depth, part)
                    )
                    epilogue.store(f, point, f.load(f.advance(spilled, row * f.lanes)))


def emit_attend_many(f: Function, kernel: AttendMany) -> None:
    _Emitter(f, kernel).emit()
