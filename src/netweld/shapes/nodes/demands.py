"""What a node demands of sizes: recorded as constraints, or refused as contradictions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NoReturn

import onnx_ir as ir

from netweld import dims
from netweld.dims import Constraint, Dim, Size
from netweld.dims.constraints import Relation
from netweld.dims.polynomial import as_atom
from netweld.errors import ModelError
from netweld.graph.query import describe
from netweld.shapes.facts import (
    Element,
    Shape,
)
from netweld.shapes.nodes.scope import Scope
from netweld.shapes.sizes.symbols import MAX_FORMULA_WEIGHT

LARGEST_SIZE = 2**63 - 1


class Demands:
    """Arithmetic on sizes on behalf of one node, which errors and constraints name."""

    def __init__(self, node: ir.Node, scope: Scope) -> None:
        self.node = node
        self.scope = scope
        self.known = scope.knowledge

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"{describe(self.node)}: {problem}")

    def check(self, condition: object, problem: str) -> None:
        if not condition:
            self.fail(problem)

    def fresh(self, key: Hashable = None) -> Dim:
        return self.known.symbols.fresh(key)

    def unify(self, left: Size, right: Size, what: str) -> Size:
        """The node needs the two to be equal; returns the simpler."""
        if left == right:
            return left
        other, simpler = sorted((left, right), key=self.known.symbols.complexity, reverse=True)
        if not self.known.equal(left, right) and (
            self.known.unequal(left, right) or not self._demand("equal", other, simpler)
        ):
            self.fail(f"{what} must be equal, but are {self._both(left, right)}")
        if self.scope.for_compiler:
            self.known.note_equal(left, right)
        return simpler

    def require_at_least(self, size: Size, least: Size, what: str) -> None:
        if not self.known.at_least(size, least) and (
            self.known.at_least(least, size + 1) or not self._demand("at_least", size, least)
        ):
            self.fail(f"{what} must be at least {least}, but is {self._spelled(size)}")

    def divide(self, size: Size, divisor: Size, what: str) -> Size:
        """The quotient of a division that must leave no remainder."""
        quotient = size // divisor
        if self.known.equal(quotient * divisor, size):
            return quotient
        if len(dims.symbols(size)) == 1 and isinstance(divisor, int):
            possible = self._demand("equal", size, quotient * divisor)
        else:
            possible = bool(dims.symbols(size - quotient * divisor))
            possible = possible and self._demand("multiple", size, divisor)
        self.check(possible, f"{what} must be a multiple of {divisor}, but is {size}")
        return quotient

    def assume(self, relation: Relation, left: Size, right: Size) -> bool:
        """Take the relation as true, if the caller will check it before every run."""
        constraint = Constraint(relation, left, right, origin=describe(self.node))
        return (
            all(map(self.known.symbols.are_inputs, (left, right)))
            and self.scope.may_assume(constraint)
            and self.known.assume(constraint)
        )

    def broadcast(self, left: Size, right: Size) -> Size:
        if left == right or right == 1:
            return left
        if left == 1:
            return right
        known = self.known
        if known.equal(left, right):
            return self.unify(left, right, "the sizes")
        for one, other in ((left, right), (right, left)):
            if known.equal(one, 1):
                return other
        fixed = [size for size in (left, right) if known.unequal(size, 1)]
        if len(fixed) == 2:
            return self.unify(left, right, "sizes that broadcast, unless one is 1,")
        other, simpler = sorted((left, right), key=known.symbols.complexity, reverse=True)
        for small, large in ((left, right), (right, left)):
            # As with n and min(n, 512): neither can be 1 unless both are.
            if known.at_least(large, small) and known.at_least(small, known.minimum(large, 2)):
                return self.unify(left, right, "sizes that broadcast, unless one is 1,")
        if not known.unequal(left, right) and self.assume("equal", other, simpler):
            return simpler
        if fixed:
            self.stretch(right if fixed[0] == left else left, fixed[0])
            return fixed[0]
        if (merged := dims.broadcast(left, right)) in (left, right) and _is_broadcast(merged):
            return merged
        self._demand("broadcasts", simpler, other)
        if known.at_least(left, 1) and known.at_least(right, 1):
            return known.maximum(left, right)
        return dims.broadcast(left, right)

    def stretch(self, size: Size, target: Size) -> None:
        """The size must be 1 or the target."""
        known = self.known
        if size in (1, target) or known.equal(size, 1) or known.equal(size, target):
            return
        if known.unequal(size, 1):
            self.unify(size, target, "sizes that broadcast, unless the smaller is 1,")
        elif known.unequal(size, target):
            self.unify(size, 1, "sizes that broadcast")
        elif not self.assume("equal", size, target):
            self._demand("stretches", size, target)

    def broadcast_shapes(self, shapes: Iterable[Shape]) -> Shape:
        result: Shape = ()
        for shape in shapes:
            rank = max(len(result), len(shape))
            pairs = zip(*((1,) * (rank - len(one)) + one for one in (result, shape)), strict=True)
            result = tuple(self.capped(self.broadcast(*pair)) for pair in pairs)
        return result

    def capped(self, size: Size) -> Size:
        """The size, or a fresh symbol once its formula has grown too large."""
        return self.fresh(size) if is_oversized(size) else size

    def count(self, sizes: Iterable[Size]) -> Size:
        total: Size = 1
        for size in sizes:
            total = self.capped(self.known.product(total, size))
        return total

    def disputed(self, followed: Size, other: Size) -> Size:
        """A size on which ONNX Runtime and the specification may differ."""
        if self.scope.for_compiler or self.known.equal(followed, other):
            return followed
        return self.fresh(("disputed", followed, other))

    def _demand(self, relation: Relation, left: Size, right: Size) -> bool:
        return self.known.demand(Constraint(relation, left, right, origin=describe(self.node)))

    def _spelled(self, size: Size) -> str:
        resolved = self.known.resolve(size)
        return str(size) if resolved == size else f"{size} (which is {resolved})"

    def _both(self, left: Size, right: Size) -> str:
        return f"{self._spelled(left)} and {self._spelled(right)}"


def _is_broadcast(size: Size) -> bool:
    found = as_atom(size)
    return found is not None and found.kind == "broadcast"


def is_oversized(item: Element) -> bool:
    return isinstance(item, Dim) and (
        item.weight > MAX_FORMULA_WEIGHT
        or any(abs(factor) > LARGEST_SIZE for _, factor in item.terms)
    )
