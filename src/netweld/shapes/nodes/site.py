"""One node as its shape rule sees it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import onnx_ir as ir

from netweld import dims
from netweld.dims import Dim, Size
from netweld.graph.opsets import opset_of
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
from netweld.shapes.nodes.demands import LARGEST_SIZE, Demands, is_oversized
from netweld.shapes.nodes.scope import Scope
from netweld.shapes.nodes.scope import Unknown as Unknown
from netweld.shapes.nodes.signatures import Signature


class Site(Demands):
    """Reads a node's operands, records what it demands of them, and builds its results."""

    def __init__(self, node: ir.Node, scope: Scope, signature: Signature | None) -> None:
        super().__init__(node, scope)
        self.signature = signature
        self.opset = opset_of(node, scope.opsets.get("", 0))
        self.inputs = [
            None if value is None or value in scope.left_out else scope.read(value)
            for value in node.inputs
        ]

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
        if isinstance(size, int) and not 0 <= size <= LARGEST_SIZE:
            self.fail(f"its output would have a size of {size}")
        if isinstance(size, Dim):
            size = self.capped(size)
            self.require_at_least(size, 0, "the size of its output")
        return size
