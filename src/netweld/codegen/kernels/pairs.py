"""The rows of paired sums, balanced in scratch memory: see `program/pairs.py`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netweld.codegen.builder.function import Function
from netweld.codegen.builder.subroutines import call, variable
from netweld.codegen.builder.values import Int, Value, literal
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.kernels.lanes import in_all_lanes, sums_of_rows
from netweld.dims import Size
from netweld.program.dots import PAIRED_STEPS

# Rows that are balanced together, which hides the latency of their sums.
AT_ONCE = 4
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


@dataclass(frozen=True)
class Terms:
    """What turns a tile's sums into the true products.

    Each row has the sum of its `pairs`, and one of the `factors`. Each block of `columns` has a
    vector of their factors, and then one of their pairs' sums, times minus the factors.
    """

    pairs: Value
    factors: Value
    columns: Value

    def fetch(self, f: VectorCode, width: int) -> None:
        for vector in range(2 * width):
            f.prefetch(f.advance(self.columns, vector * f.lanes), 1)

    def products(self, f: VectorCode, sums: list[Value], width: int) -> list[Value]:
        vectors = [f.load(f.advance(self.columns, n * f.lanes)) for n in range(2 * width)]
        found = []
        for i in range(len(sums) // width):
            pairs, factor = (
                f.load(f.advance(each, i), vector=False) for each in (self.pairs, self.factors)
            )
            for j, total in enumerate(sums[i * width :][:width]):
                found.append(f.mul(f.fma(f.sub(total, pairs), *vectors[2 * j :][:2]), factor))
        return found


class BalancedRows:
    """Keeps two terms for each of `count` rows: the sum of its pairs, and its factor."""

    def __init__(self, f: Function, count: Size) -> None:
        self.f = f
        self._terms = [f.scratch(count + f.lanes) for _ in range(2)]

    def fill(
        self, start: Value, stride: int, first: Int, count: Int, steps: Int, length: int
    ) -> Iterator[Rows]:
        """The loop that puts rows from `start` on, whose terms are kept from `first` on.

        Rows have so many `steps`, of about `length`, and must end with zeros up to a whole vector.
        """
        f = self.f
        for row, height in f.pieces(0, count, (AT_ONCE, 1)):
            rows = Rows(f, row, [f.advance(start, (row + n) * stride) for n in range(height)])
            yield rows
            terms = [f.advance(each, first + row) for each in self._terms]
            sizes = variable(f, steps), literal(1 / length)
            call(f, _balance, rows.starts, rows.squares, *sizes, terms)

    def terms(self, first: Int, columns: Value) -> Terms:
        """For the rows from `first` on."""
        pairs, factors = (self.f.advance(each, first) for each in self._terms)
        return Terms(pairs, factors, columns)


def _lane(f: VectorCode, vector: Value, lane: int) -> Value:
    return f.shuffle(vector, vector, [lane] * f.lanes)


def _totals(f: VectorCode, vectors: Sequence[Value]) -> Value:
    return sums_of_rows(f, [*vectors] * (AT_ONCE // len(vectors)))


def _balance(
    f: VectorCode,
    starts: Sequence[Value],
    squares: Sequence[Value],
    steps: Int,
    inverse_length: Value,
    terms: Sequence[Value],
) -> None:
    factors, _ = balancing(f, starts, squares, steps, inverse_length)
    count, numbers = len(starts), ", ".join(f"i32 {n % PAIRED_STEPS}" for n in range(f.lanes))
    # Each row's sum of pairs, each row's vector before, and each lane's step within its three.
    carry = [*[f.filled(0.0)] * (2 * count), Value(f"<{numbers}>", "int32", f.lanes)]
    for step in f.range(0, steps, f.lanes, carry):
        places = [f.advance(start, step) for start in starts]
        vectors = [f.mul(f.load(place), _lane(f, factors, n)) for n, place in enumerate(places)]
        for place, vector in zip(places, vectors, strict=True):
            f.store(place, vector)
        *befores, phases = carry[count:]
        is_second = f.compare("eq", phases, 1)
        for n, (before, vector) in enumerate(zip(befores, vectors, strict=True)):
            partners = f.shuffle(before, vector, range(f.lanes - 1, 2 * f.lanes - 1))
            carry[n] = f.select(is_second, f.fma(vector, partners, carry[n]), carry[n])
        following = [(n + f.lanes) % PAIRED_STEPS for n in range(f.lanes)]
        carry[count:] = *vectors, f.shuffle(phases, phases, following)
    note_terms(f, terms, (_totals(f, carry[:count]), undoing(f, factors)), count)


def undoing(f: VectorCode, factors: Value) -> Value:
    """A row of zeros gives exact zeros."""
    return f.select(f.compare("oeq", factors, 0.0), 0.0, f.div(1.0, factors))


def note_terms(f: VectorCode, places: Sequence[Value], terms: Sequence[Value], rows: int) -> None:
    for place, vector in zip(places, terms, strict=True):
        f.store(place, f.shuffle(vector, vector, range(rows)))


def balancing(
    f: VectorCode,
    starts: Sequence[Value],
    squares: Sequence[Value],
    steps: Int,
    inverse_length: Value,
) -> tuple[Value, Value]:
    """By lane, the power of two that brings a row's mean square near 1, and a sum of squares."""
    carry = [totals := _totals(f, squares)]
    lifts = f.select(f.compare("olt", totals, 1 / _RANGE), _RANGE, 1.0)
    lifts = f.select(f.compare("ogt", totals, _RANGE), 1 / _RANGE, lifts)
    with f.when(f.negated(in_all_lanes(f, f.compare("oeq", lifts, 1.0))), carry):
        lifted = [f.filled(0.0)] * len(starts)
        for step in f.range(0, steps, f.lanes, lifted):
            for n, start in enumerate(starts):
                vector = f.mul(f.load(f.advance(start, step)), _lane(f, lifts, n))
                lifted[n] = f.fma(vector, vector, lifted[n])
        carry[0] = _totals(f, lifted)
    half_exponent = f.op("lshr", f.reinterpreted(f.mul(carry[0], inverse_length), "int32"), 24)
    power = f.reinterpreted(f.op("shl", f.sub(190, half_exponent), 23), "float32")
    factors = f.at_least(f.at_most(f.mul(power, lifts), _LARGEST_FACTOR), 1 / _LARGEST_FACTOR)
    return f.select(f.compare("oeq", carry[0], 0.0), 0.0, factors), carry[0]


class WeightTerms:
    """The parts that follow a group's panels: see `Layout`."""

    def __init__(
        self, f: Function, end: Value, blocks: Int, positions: int = 1, terms: int = 2
    ) -> None:
        self.f, self._end, self._blocks, self._step = f, end, blocks, terms * f.lanes
        self.inputs = self.columns(0, positions)

    def columns(self, block: Int, position: Int = 0) -> Value:
        return self.f.advance(self._end, (position * self._blocks + block) * self._step)
