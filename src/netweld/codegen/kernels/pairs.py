"""The rows of paired sums, balanced in scratch memory: see `program/pairs.py`."""

from collections.abc import Iterator, Sequence

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.kernels.lanes import in_all_lanes, sums_of_rows
from netweld.dims import Size
from netweld.program.dots import PAIRED_STEPS

# Rows that are balanced together, which hides the latency of their sums.
_AT_ONCE = 4
# Beyond this and its inverse, a row is moved by it before it is squared.
_RANGE = 2.0**80
_LARGEST_FACTOR = 2.0**126


class Rows:
    """A few rows on their way into scratch memory. `squares` is for loops to carry."""

    def __init__(self, f: Function, first: Int, starts: list[Value]) -> None:
        self.f, self.first, self.starts = f, first, starts
        self.squares = [f.filled(0.0)] * len(starts)

    def put(self, step: Int, vectors: Sequence[Value], factors: Value) -> None:
        """A vector of each row, and the address of those inputs' factors."""
        f, factor = self.f, self.f.load(factors)
        for n, vector in enumerate(vectors):
            scaled = f.mul(vector, factor)
            f.store(f.advance(self.starts[n], step), scaled)
            self.squares[n] = f.fma(scaled, scaled, self.squares[n])


class BalancedRows:
    """Keeps two terms for each of `count` rows: the sum of its pairs, and its factor."""

    def __init__(self, f: Function, count: Size) -> None:
        self.f = f
        self._pairs, self._factors = (f.scratch(count + f.lanes) for _ in range(2))

    def fill(
        self, start: Value, stride: int, first: Int, count: Int, steps: Int, length: int
    ) -> Iterator[Rows]:
        """The loop that puts rows from `start` on, whose terms are kept from `first` on.

        Rows have so many `steps`, of about `length`, and must end with zeros up to a whole vector.
        """
        f = self.f
        for row, height in f.pieces(0, count, (_AT_ONCE, 1)):
            rows = Rows(f, row, [f.advance(start, (row + n) * stride) for n in range(height)])
            yield rows
            factors = self._balancing(rows, steps, length)
            pairs = [f.filled(0.0)] * height
            for step in f.range(0, steps, f.lanes, pairs):
                for n, place in enumerate(f.advance(each, step) for each in rows.starts):
                    vector = f.mul(f.load(place), self._lane(factors, n))
                    f.store(place, vector)
                    partners = f.shuffle(vector, vector, [lane ^ 1 for lane in range(f.lanes)])
                    pairs[n] = f.fma(vector, partners, pairs[n])
            is_first = f.compare("eq", f.op("and", f.lane_numbers("int32"), PAIRED_STEPS - 1), 0)
            totals = self._totals([f.select(is_first, each, 0.0) for each in pairs])
            # A row of zeros gives exact zeros.
            back = f.select(f.compare("oeq", factors, 0.0), 0.0, f.div(1.0, factors))
            for terms, vector in ((self._pairs, totals), (self._factors, back)):
                f.store(f.advance(terms, first + row), f.shuffle(vector, vector, range(height)))

    def _lane(self, vector: Value, lane: int) -> Value:
        return self.f.shuffle(vector, vector, [lane] * self.f.lanes)

    def _totals(self, vectors: list[Value]) -> Value:
        return sums_of_rows(self.f, vectors * (_AT_ONCE // len(vectors)))

    def _balancing(self, rows: Rows, steps: Int, length: int) -> Value:
        """By lane, the power of two that brings a row's mean square near 1."""
        f, carry = self.f, [self._totals(rows.squares)]
        lifts = f.select(f.compare("olt", carry[0], 1 / _RANGE), _RANGE, 1.0)
        lifts = f.select(f.compare("ogt", carry[0], _RANGE), 1 / _RANGE, lifts)
        with f.when(f.negated(in_all_lanes(f, f.compare("oeq", lifts, 1.0))), carry):
            squares = [f.filled(0.0)] * len(rows.starts)
            for step in f.range(0, steps, f.lanes, squares):
                for n, start in enumerate(rows.starts):
                    vector = f.mul(f.load(f.advance(start, step)), self._lane(lifts, n))
                    squares[n] = f.fma(vector, vector, squares[n])
            carry[0] = self._totals(squares)
        half_exponent = f.op("lshr", f.reinterpreted(f.mul(carry[0], 1 / length), "int32"), 24)
        power = f.reinterpreted(f.op("shl", f.sub(190, half_exponent), 23), "float32")
        factors = f.at_least(f.at_most(f.mul(power, lifts), _LARGEST_FACTOR), 1 / _LARGEST_FACTOR)
        return f.select(f.compare("oeq", carry[0], 0.0), 0.0, factors)

    def products(self, sums: list[Value], first: Int, columns: Sequence[Value]) -> list[Value]:
        """The true ones, from a tile's sums, for the rows from `first` on.

        Each block's address holds a vector of its columns' factors, and then one of their pairs'
        sums, times minus the factors.
        """
        f, found = self.f, []
        terms = [(f.load(place), f.load(f.advance(place, f.lanes))) for place in columns]
        for i in range(len(sums) // len(columns)):
            pairs, factor = (
                f.load(f.advance(each, first + i), vector=False)
                for each in (self._pairs, self._factors)
            )
            for total, column in zip(sums[i * len(columns) :], terms, strict=False):
                found.append(f.mul(f.fma(f.sub(total, pairs), *column), factor))
        return found


class PairedWeights:
    """The parts that follow a group's panels: see `Layout`."""

    def __init__(self, f: Function, end: Value, blocks: Int, positions: int = 1) -> None:
        self.f, self._end, self._blocks = f, end, blocks
        self.inputs = f.advance(end, blocks * (positions * 2 * f.lanes))

    def columns(self, block: Int, width: int, position: Int = 0) -> list[Value]:
        """They are fetched now, and wanted when the sums are done."""
        f, first = self.f, position * self._blocks + block
        places = [f.advance(self._end, (first + j) * (2 * f.lanes)) for j in range(width)]
        for place in places:
            f.prefetch(place, 1)
            f.prefetch(f.advance(place, f.lanes), 1)
        return places
