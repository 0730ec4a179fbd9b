"""Shapes and small values as rules see them, inferred when first asked for."""

from collections.abc import Callable
from typing import Protocol

import onnx_ir as ir

from netweld import shapes
from netweld.dims import Size
from netweld.graph.query import constant_tensor
from netweld.shapes.facts import Items

Sizes = tuple[Size, ...]


class Inference(Protocol):
    """`shapes.Shapes`, or its counterpart for another format's ops."""

    def of(self, value: ir.Value) -> shapes.Fact: ...
    def update(self, node: ir.Node) -> None: ...


Infer = Callable[[], Inference | None]


class Facts:
    """`infer` returns None where nothing can be proved; constants are still known there."""

    def __init__(self, infer: Infer) -> None:
        self._infer = infer
        self._shapes: Inference | None = None
        self._inferred = False
        self.outdated = False
        """Set by a rule whose result may let inference prove more downstream."""

    def forget_if_outdated(self) -> None:
        if self.outdated:
            self._shapes, self._inferred, self.outdated = None, False, False

    def infer_afresh(self) -> None:
        self._shapes, self._inferred, self.outdated = self._infer(), True, False

    def update(self, node: ir.Node) -> None:
        if self._shapes is not None:
            self._shapes.update(node)

    def _of(self, value: ir.Value | None) -> shapes.Fact | None:
        if not self._inferred:
            self.infer_afresh()
        return None if self._shapes is None or value is None else self._shapes.of(value)

    def _simplest(self, size: Size) -> Size:
        if isinstance(size, int) or not isinstance(self._shapes, shapes.Shapes):
            return size
        return self._shapes.resolve(size)

    def is_positive(self, size: Size) -> bool:
        """Whether that holds on every input on which the model runs."""
        if isinstance(self._shapes, shapes.Shapes):
            return self._shapes.at_least(size, 1)
        return isinstance(size, int) and size > 0

    def dtype(self, value: ir.Value | None) -> ir.DataType | None:
        if (tensor := constant_tensor(value)) is not None:
            return tensor.dtype
        fact = self._of(value)
        return None if fact is None else fact.dtype

    def shape(self, value: ir.Value | None) -> Sizes | None:
        if (tensor := constant_tensor(value)) is not None:
            return tuple(tensor.shape.numpy())
        fact = self._of(value)
        return (
            None if fact is None or fact.shape is None else tuple(map(self._simplest, fact.shape))
        )

    def items(self, value: ir.Value | None) -> Items:
        """What is known of the tensors of a sequence."""
        fact = self._of(value)
        return (fact and fact.items) or Items()

    def rank(self, value: ir.Value | None) -> int | None:
        shape = self.shape(value)
        return None if shape is None else len(shape)

    def static_shape(self, value: ir.Value | None) -> tuple[int, ...] | None:
        return as_ints(self.shape(value))

    def same_shape(self, first: ir.Value | None, second: ir.Value | None) -> bool:
        shape = self.shape(first)
        return shape is not None and shape == self.shape(second)

    def partial_elements(self, value: ir.Value | None) -> tuple[Size | None, ...] | None:
        fact = self._of(value)
        if fact is None or fact.values is None:
            return None
        return tuple(None if size is None else self._simplest(size) for size in fact.values)

    def elements(self, value: ir.Value | None) -> Sizes | None:
        """The elements of a small tensor, if there is a formula for each."""
        found = self.partial_elements(value)
        known = tuple(element for element in found or () if element is not None)
        return known if found is not None and len(known) == len(found) else None

    def ints(self, value: ir.Value | None) -> tuple[int, ...] | None:
        """The elements of a list of axes, bounds or sizes, if all are known numbers."""
        if (tensor := constant_tensor(value)) is not None:
            return tuple(int(element) for element in tensor.numpy().flat)
        return as_ints(self.elements(value))


def as_ints(sizes: Sizes | None) -> tuple[int, ...] | None:
    known = tuple(size for size in sizes or () if isinstance(size, int))
    return known if sizes is not None and len(known) == len(sizes) else None
