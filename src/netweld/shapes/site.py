"""One node as its shape rule sees it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import onnx_ir as ir

from netweld import dims
from netweld.dims import Constraint, Dim, Size
from netweld.dims.constraints import Relation
from netweld.dims.polynomial import as_atom
from netweld.errors import ModelError
from netweld.graph.query import describe
from netweld.limits import MAX_NODE_OUTPUTS, MAX_RANK
from netweld.shapes.facts import (
    INTEGER_RANGES,
    Element,
    Fact,
    PartialShape,
    Shape,
    can_track,
    static,
)
from netweld.shapes.signatures import Signature
from netweld.shapes.symbols import MAX_FORMULA_WEIGHT

if TYPE_CHECKING:
    from netweld.shapes.scope import Scope

_LARGEST_SIZE = 2**63 - 1


class Unknown(Exception):
    """A rule lacks what it needs. Its outputs get this rank, if any, and fresh dims."""

    def __init__(self, rank: int | None = None) -> None:
        self.rank = rank


class Site:
    """Reads a node's operands, records what it demands of them, and builds its results."""

    def __init__(self, node: ir.Node, scope: Scope, signature: Signature | None) -> None:
        self.node = node
        self.scope = scope
        self.signature = signature
        self.known = scope.knowledge
        self.opset = scope.opsets.get("", 0)
        self.inputs = [
            None if value is None or value in scope.left_out else scope.read(value)
            for value in node.inputs
        ]

    def fail(self, problem: str) -> NoReturn:
        raise ModelError(f"{describe(self.node)}: {problem}")

    def check(self, condition: object, problem: str) -> None:
        if not condition:
            self.fail(problem)

    # Operands

    def optional(self, index: int) -> Fact | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def fact(self, index: int = 0) -> Fact:
        return self.optional(index) or self.fail(f"its input {index} is missing")

    def facts(self) -> list[Fact]:
        return [self.fact(index) for index in range(len(self.inputs))]

    def shape(self, index: int = 0, *, rank: int | None = None, min_rank: int = 0) -> Shape:
        shape = self.fact(index).shape
        if shape is None:
            if rank is None:
                raise Unknown
            return tuple(self.fresh() for _ in range(rank))
        if len(shape) < min_rank or rank not in (None, len(shape)):
            wanted = f"{min_rank} or more" if rank is None else rank
            self.fail(f"its input {index} has rank {len(shape)}, but needs rank {wanted}")
        return shape

    def attribute(self, name: str, default: Any = None) -> Any:
        found = self.scope.attribute(self.node, name)
        return default if found is None or found.value is None else found.value

    def sizes(self, index: int, name: str = "", *, rank: int | None = None) -> PartialShape | None:
        """A list given as an input or, in older opsets, as an attribute; None if left out.

        If not even its length is known, the outputs are unknown and of the given rank.
        """
        fact = self.optional(index)
        if fact is None:
            listed = self.attribute(name)
            return None if listed is None else tuple(listed)
        if fact.dtype is not None and fact.dtype not in INTEGER_RANGES:
            self.fail(f"its input {index} must hold integers, not {fact.dtype.name}")
        if fact.values is not None:
            return fact.values
        length = None if fact.shape is None else dims.product(fact.shape)
        if not isinstance(length, int) or length > MAX_NODE_OUTPUTS:
            raise Unknown(rank)
        if fact.constant is not None:
            return tuple(fact.constant.numpy().ravel().tolist())
        if length > 2 * MAX_RANK:
            raise Unknown(rank)
        return (None,) * length

    def axes(
        self, index: int, input_rank: int, *, rank: int | None = None
    ) -> tuple[int, ...] | None:
        """The distinct, non-negative axes in that input or the attribute; None if left out."""
        listed = self.sizes(index, "axes", rank=rank)
        if listed is None:
            return None
        numbers = static(listed)
        if numbers is None:
            raise Unknown(rank)
        axes = tuple(self.axis(axis, input_rank) for axis in numbers)
        self.check(len(set(axes)) == len(axes), f"its axes {list(numbers)} repeat")
        return axes

    def axis(self, axis: int, rank: int) -> int:
        if not -rank <= axis < rank:
            self.fail(f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    # Demands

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
        return (
            self.scope.may_assume
            and all(map(self.known.symbols.are_inputs, (left, right)))
            and self.known.assume(Constraint(relation, left, right, origin=describe(self.node)))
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
        if (merged := dims.broadcast(left, right)) in (left, right) and is_broadcast(merged):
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

    def _demand(self, relation: Relation, left: Size, right: Size) -> bool:
        return self.known.demand(Constraint(relation, left, right, origin=describe(self.node)))

    def _spelled(self, size: Size) -> str:
        resolved = self.known.resolve(size)
        return str(size) if resolved == size else f"{size} (which is {resolved})"

    def _both(self, left: Size, right: Size) -> str:
        return f"{self._spelled(left)} and {self._spelled(right)}"

    # Results

    def capped(self, size: Size) -> Size:
        """The size, or a fresh symbol once its formula has grown too large."""
        return self.fresh(size) if is_oversized(size) else size

    def count(self, sizes: Iterable[Size]) -> Size:
        total: Size = 1
        for size in sizes:
            total = self.capped(total * size)
        return total

    def disputed(self, followed: Size, other: Size) -> Size:
        """A size on which ONNX Runtime and the specification may differ."""
        if self.scope.for_compiler or self.known.equal(followed, other):
            return followed
        return self.fresh(("disputed", followed, other))

    def output_dtype(self, output: int = 0) -> ir.DataType | None:
        if self.signature is None:
            return self.inputs[0].dtype if self.inputs and self.inputs[0] else None
        source = self.signature.output_types[min(output, len(self.signature.output_types) - 1)]
        if isinstance(source, ir.DataType):
            return source
        return next(
            (fact.dtype for fact in map(self.optional, source) if fact and fact.dtype), None
        )

    def tensor(
        self,
        shape: Iterable[Size | None] | None,
        elements: Iterable[Element] | None = None,
        *,
        dtype: ir.DataType | None = None,
        output: int = 0,
    ) -> Fact:
        """An output. None dims become fresh symbols; `elements` is read only if it is small."""
        dtype = dtype or self.output_dtype(output)
        if shape is None:
            return Fact(dtype)
        sizes = tuple(map(self._dim, shape))
        if len(sizes) > MAX_RANK:
            return Fact(dtype)
        if elements is None or not can_track(dtype, sizes):
            return Fact(dtype, sizes)
        kept = tuple(None if is_oversized(item) else item for item in elements)
        is_informative = not kept or any(item is not None for item in kept)
        return Fact(dtype, sizes, kept if is_informative else None)

    def tracks(self, shape: Sequence[Size | None], *operands: Fact) -> bool:
        """Whether the first output's elements can be computed from the operands' elements."""
        return all(fact.has_elements for fact in operands) and can_track(self.output_dtype(), shape)

    def _dim(self, size: Size | None) -> Size:
        if size is None:
            return self.fresh()
        if isinstance(size, int) and not 0 <= size <= _LARGEST_SIZE:
            self.fail(f"its output would have a size of {size}")
        if isinstance(size, Dim):
            size = self.capped(size)
            self.require_at_least(size, 0, "the size of its output")
        return size


def is_broadcast(size: Size) -> bool:
    found = as_atom(size)
    return found is not None and found.kind == "broadcast"


def is_oversized(item: Element) -> bool:
    return isinstance(item, Dim) and (
        item.weight > MAX_FORMULA_WEIGHT
        or any(abs(factor) > _LARGEST_SIZE for _, factor in item.terms)
    )
