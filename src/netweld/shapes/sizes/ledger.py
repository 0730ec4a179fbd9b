"""A set of constraints, solved where they concern a single symbol.

Three skip connections ask that h // 4 == 2 * (h // 8), h // 2 == 2 * (h // 4) and
h == 2 * (h // 2). The ledger keeps one line: h must be a multiple of 8.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field

from netweld.dims import Constraint, Dim, Size, bounds, evaluate, substitute, symbol
from netweld.dims.dim import from_terms
from netweld.dims.polynomial import Atom, terms_of

_LONGEST_PERIOD = 1024
_LARGEST_SIZE = 2**63


@dataclass(frozen=True)
class Domain:
    """The values left to a symbol: low to high, with certain remainders."""

    low: int = 0
    high: int | None = None
    modulus: int = 1
    remainders: tuple[int, ...] = (0,)
    origins: tuple[str, str] = field(default=("", ""), compare=False)  # of bounds, of remainders

    def narrowed(self, other: Domain, origin: str) -> Domain | None:
        """The values in both, or None if there are none."""
        modulus = math.lcm(self.modulus, other.modulus)
        mine, theirs = set(self.remainders), set(other.remainders)
        remainders = tuple(
            n for n in range(modulus) if n % self.modulus in mine and n % other.modulus in theirs
        )
        if not remainders:
            return None
        low = max(self.low, other.low)
        low += min((remainder - low) % modulus for remainder in remainders)
        high = min((n for n in (self.high, other.high) if n is not None), default=None)
        if high is not None:
            high -= min((high - remainder) % modulus for remainder in remainders)
            if high < low:
                return None
        origins = (origin, self.origins[1]) if other.modulus == 1 else (self.origins[0], origin)
        return Domain(low, high, *_shortest_period(modulus, remainders), origins)

    def from_zero(self, name: str) -> Size:
        """A formula that runs through the domain as its symbol counts up from 0."""
        if self.low == self.high:
            return self.low
        step = self.modulus if len(self.remainders) == 1 else 1
        last = None if self.high is None else (self.high - self.low) // step
        return symbol(name, 0, last) * step + self.low

    def constraints(self, name: str) -> Iterator[Constraint]:
        size, origin = symbol(name), self.origins[0] or self.origins[1]
        if self.low == self.high:
            yield Constraint("equal", size, self.low, origin=origin)
            return
        if self.modulus > 1:
            yield Constraint("multiple", size, self.modulus, self.remainders, self.origins[1])
        if self.low > self.remainders[0]:
            yield Constraint("at_least", size, self.low, origin=origin)
        if self.high is not None:
            yield Constraint("at_most", size, self.high, origin=origin)


class Ledger:
    """Constraints of one graph. A subgraph's ledger sees its parent's and never changes it."""

    def __init__(self, parent: Ledger | None = None) -> None:
        self.domains: ChainMap[str, Domain] = parent.domains.new_child() if parent else ChainMap()
        self._unsolved: dict[Constraint, None] = {}

    def add(self, constraint: Constraint) -> bool:
        """Record the constraint, or return False if no sizes can satisfy it."""
        if len(constraint.symbols) == 1:
            (name,) = constraint.symbols
            before = self.domains.get(name, Domain())
            asked = _solve(constraint, name, before)
            if asked is not None:
                after = before.narrowed(asked, constraint.origin)
                if after is not None and after != before:
                    self.domains[name] = after
                return after is not None
        self._unsolved[constraint] = None
        return True

    def constraints(self) -> list[Constraint]:
        solved = [line for name, left in self.domains.items() for line in left.constraints(name)]
        return [*solved, *self._unsolved]


_EMPTY = Domain(low=1, high=0)


def _solve(constraint: Constraint, name: str, before: Domain) -> Domain | None:
    """The constraint as a domain, or None if it has no such form."""
    if constraint.relation not in ("equal", "at_least"):
        return None
    gap = constraint.left - constraint.right
    is_equality = constraint.relation == "equal"
    if _rises(gap):
        low = _first_reaching(gap, name, 0)
        beyond = _first_reaching(gap, name, 1) if is_equality else None
        return _EMPTY if low is None else Domain(low, None if beyond is None else beyond - 1)
    if _rises(-gap):
        low = _first_reaching(-gap, name, 0) if is_equality else 0
        beyond = _first_reaching(-gap, name, 1)
        return _EMPTY if low is None else Domain(low, None if beyond is None else beyond - 1)
    period = _period(gap)
    if math.lcm(period, before.modulus) > _LONGEST_PERIOD:
        return None
    if substitute(gap, {name: symbol(name) + period}) != gap:
        return None
    gaps = (evaluate(gap, {name: n}) for n in range(period))
    good = tuple(n for n, gap in enumerate(gaps) if (gap == 0 if is_equality else gap >= 0))
    return Domain(modulus=period, remainders=good)


def _rises(size: Size, cases_left: int = 2) -> bool:
    """Whether the size never falls as its symbol grows."""
    for monomial, factor in terms_of(size) if cases_left else ():
        if factor < 0 and len(monomial) == 1 and monomial[0].kind in ("min", "max"):
            others = size - from_terms({monomial: factor})
            cases = (others + operand * factor for operand in monomial[0].args)
            return all(_rises(case, cases_left - 1) for case in cases)
    return all(
        factor > 0
        and all(map(_atom_rises, monomial))
        and (len(monomial) == 1 or all(map(_never_negative, monomial)))
        for monomial, factor in terms_of(size)
        if monomial
    )


def _atom_rises(part: Atom) -> bool:
    if part.kind == "floor":
        return isinstance(part.args[1], int) and _rises(part.args[0])
    return part.kind == "symbol" or (part.kind in ("min", "max") and all(map(_rises, part.args)))


def _never_negative(part: Atom) -> bool:
    return part.kind == "symbol" or all(bounds(operand)[0] >= 0 for operand in part.args)


def _first_reaching(rising: Size, name: str, target: int) -> int | None:
    below, reached = -1, 0
    while evaluate(rising, {name: reached}) < target:
        below, reached = reached, 4 * reached + 1
        if below > _LARGEST_SIZE:
            return None
    while reached - below > 1:
        middle = (below + reached) // 2
        if evaluate(rising, {name: middle}) < target:
            below = middle
        else:
            reached = middle
    return reached


def _period(size: Size) -> int:
    """A step of the symbol that moves every floor by a whole number."""
    return math.lcm(
        *(
            _period(part.args[0]) * part.args[1]
            for monomial, _ in terms_of(size)
            for part in monomial
            if part.kind == "floor" and not isinstance(part.args[1], Dim)
        )
    )


def _shortest_period(modulus: int, remainders: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
    for period in range(1, modulus):
        if modulus % period == 0:
            folded = {remainder % period for remainder in remainders}
            if len(folded) * (modulus // period) == len(remainders):
                return period, tuple(sorted(folded))
    return modulus, remainders
