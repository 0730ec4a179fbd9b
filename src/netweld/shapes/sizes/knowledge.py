"""What the nodes seen so far imply about sizes, and proofs that use it."""

from __future__ import annotations

import math
from collections import ChainMap

from netweld import dims
from netweld.dims import Constraint, Dim, Size
from netweld.dims.division import can_equal
from netweld.dims.polynomial import atoms_of, constant_term
from netweld.shapes.sizes.ledger import Domain, Ledger
from netweld.shapes.sizes.symbols import Symbols

_LARGEST_INT64 = 2**63 - 1
_MOST_CASE_SPLITS = 3
_MOST_ALIAS_STEPS = 8


class Knowledge:
    """Holds while one graph runs. A subgraph inherits it, and what it adds stays its own."""

    def __init__(self, symbols: Symbols, parent: Knowledge | None = None) -> None:
        self.symbols = symbols
        self.demanded = Ledger()
        self.assumed: list[Constraint] = []
        self._known: Ledger = Ledger(parent._known if parent else None)
        self._floors: ChainMap[Size, int] = parent._floors.new_child() if parent else ChainMap()
        self._aliases: ChainMap[Size, Size] = parent._aliases.new_child() if parent else ChainMap()
        self._resolved: dict[Size, Size] = {}
        self._proofs: dict[Size, bool] = {}

    def resolve(self, size: Size) -> Size:
        """The simplest size over the input dims that is known to equal this one."""
        if isinstance(size, int) or not self._aliases:
            return size
        if size not in self._resolved:
            current: Size = size
            for _ in range(_MOST_ALIAS_STEPS):
                previous, current = current, self._resolve_once(current)
                if current == previous:
                    break
            self._resolved[size] = current
        return self._resolved[size]

    def _resolve_once(self, size: Size) -> Size:
        if size in self._aliases:
            return self._aliases[size]
        bare = {name: dims.symbol(name) for name in dims.symbols(size)}
        aliased = {name: self._aliases[dim] for name, dim in bare.items() if dim in self._aliases}
        return dims.substitute(size, aliased)

    def at_least(self, left: Size, right: Size) -> bool:
        """Whether left >= right is proved."""
        gap = left - right
        if isinstance(gap, int):
            return gap >= 0
        if isinstance(left, int) and left >= _LARGEST_INT64:
            return True  # models write it for "no limit", and no size is larger
        if gap not in self._proofs:
            self._proofs[gap] = self._never_negative(gap) or self._never_negative(
                self.resolve(left) - self.resolve(right)
            )
        return self._proofs[gap]

    def equal(self, left: Size, right: Size) -> bool:
        """Whether left == right is proved."""
        if left == right or self.resolve(left) == self.resolve(right):
            return True
        return self.at_least(left, right) and self.at_least(right, left)

    def unequal(self, left: Size, right: Size) -> bool:
        """Whether left != right is proved."""
        return (
            not can_equal(left - right, 0)
            or self.at_least(left, right + 1)
            or self.at_least(right, left + 1)
        )

    def minimum(self, left: Size, right: Size) -> Size:
        if self.at_least(right, left):
            return left
        return right if self.at_least(left, right) else dims.minimum(left, right)

    def maximum(self, left: Size, right: Size) -> Size:
        if self.at_least(left, right):
            return left
        return right if self.at_least(right, left) else dims.maximum(left, right)

    def less(self, left: Size, right: Size) -> Size:
        """1 where left < right, else 0."""
        return self.minimum(1, self.maximum(0, right - left))

    def magnitude(self, size: Size) -> Size:
        return self.maximum(size, -size)

    def product(self, left: Size, right: Size) -> Size:
        """Remembers that a product of sizes is not negative, which its terms may not show."""
        result = left * right
        if dims.bounds(result)[0] < 0 and self.at_least(left, 0) and self.at_least(right, 0):
            self.note_size(result)
        return result

    def note_size(self, size: Size) -> None:
        """The formula counts something, so it is never negative."""
        if isinstance(size, Dim) and dims.bounds(size)[0] < 0:
            self._note_never_negative(size)
            self._proofs.pop(size, None)

    def demand(self, constraint: Constraint) -> bool:
        """Record what a node needs; False if it can never be so."""
        return self._learn(constraint) and self.demanded.add(constraint)

    def assume(self, constraint: Constraint) -> bool:
        """Go on as if the constraint held; False if it cannot."""
        if can_hold := self._learn(constraint):
            self.assumed.append(constraint)
        return can_hold

    def note_equal(self, left: Size, right: Size) -> None:
        """Let the more complex of two equal sizes resolve to the simpler."""
        simpler, other = sorted(map(self.resolve, (left, right)), key=self.symbols.complexity)
        # A size that depends on data stays itself: nothing checks it before it is produced.
        if isinstance(other, Dim) and other != simpler and self.symbols.are_inputs(other):
            self._aliases[other] = simpler
            self._resolved.clear()
            self._proofs.clear()

    def _learn(self, constraint: Constraint) -> bool:
        if not self._known.add(constraint):
            return False
        self._proofs.clear()
        left, right = constraint.left, constraint.right
        if constraint.relation in ("equal", "at_least"):
            self._note_never_negative(left - right)
        if constraint.relation == "equal":
            self._note_never_negative(right - left)
            self.note_equal(left, right)
        for name in constraint.symbols:
            domain = self._known.domains.get(name)
            if domain and domain.low == domain.high:
                self.note_equal(dims.symbol(name), domain.low)
        return True

    def _note_never_negative(self, size: Size) -> None:
        floor = -constant_term(size)
        self._floors[size + floor] = max(floor, self._floors.get(size + floor, floor))

    def _never_negative(self, size: Size) -> bool:
        low, high = dims.bounds(size)
        if low >= 0 or high < 0:
            return low >= 0
        constant = constant_term(size)
        if self._floors.get(size - constant, -math.inf) + constant >= 0:
            return True
        domains = self._known.domains
        shifts = {n: domains[n].from_zero(n) for n in dims.symbols(size) if n in domains}
        return _holds_in_every_case(dims.substitute(size, shifts), _MOST_CASE_SPLITS)


def _holds_in_every_case(size: Size, splits: int) -> bool:
    """Whether size >= 0, trying both sides of the point where a min or max switches."""
    low, high = dims.bounds(size)
    if low >= 0 or high < 0 or not splits:
        return low >= 0
    for part in atoms_of(size):
        if part.kind in ("min", "max", "broadcast"):
            other = 1 if part.kind == "broadcast" else part.args[1]
            cases = _either_side(part.args[0] - other)
            if cases:
                return all(
                    _holds_in_every_case(dims.substitute(size, case), splits - 1) for case in cases
                )
    return False


def _either_side(gap: Size) -> list[dict[str, Size]]:
    """For a gap that is linear in one symbol, that symbol below and above the gap's zero."""
    if not isinstance(gap, Dim) or len(gap.terms) > 2 or len(gap.symbols) > 1:
        return []
    monomial, slope = gap.terms[0]
    constant = constant_term(gap)
    if len(monomial) > 1 or monomial[0].kind != "symbol" or (len(gap.terms) > 1) != bool(constant):
        return []
    name, low, high = monomial[0].args
    last_below = -constant // slope
    if last_below < low or (high is not None and last_below >= high):
        return []
    sides = Domain(low, last_below), Domain(last_below + 1, high)
    return [{name: side.from_zero(name)} for side in sides]
