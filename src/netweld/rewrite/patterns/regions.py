"""Moves a connected set of elementwise ops to another layout, in any format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, is_read_only_by, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Replacement

Order = tuple[int, ...]

_MAX_REGION = 128
_MAX_READERS = 16


def inverse_of(order: Sequence[int]) -> Order:
    return tuple(order.index(axis) for axis in range(len(order)))


class Region(ABC):
    """Elementwise nodes, and what it takes to compute their results transposed by `order`."""

    def __init__(self, start: ir.Node, order: Order, context: Context) -> None:
        self.context, self.order, self.inverse = context, order, inverse_of(order)
        found = [start]
        members = {start}
        for node in found:
            neighbours = [value.producer() for value in self.data(node)]
            if use_count(node.outputs[0]) <= _MAX_READERS:
                neighbours += node.outputs[0].consumers()
            for other in filter(None, neighbours):
                if other not in members and len(found) < _MAX_REGION and self._fits(other, start):
                    members.add(other)
                    found.append(other)
        self._members = members
        self.nodes = sorted(found, key=context.positions.__getitem__)

    @abstractmethod
    def is_blind(self, node: ir.Node) -> bool:
        """Whether the op can work in any layout."""

    @abstractmethod
    def permutation(self, node: ir.Node) -> Order | None:
        """None unless the node is a plain transposition."""

    @abstractmethod
    def is_movable(self, value: ir.Value) -> bool | None:
        """Whether a constant may be stored transposed; None for any other value."""

    @abstractmethod
    def moved_constant(self, value: ir.Value) -> ir.Value: ...

    @abstractmethod
    def moved_op(self, node: ir.Node, moved: Mapping[ir.Value, ir.Value]) -> ir.Value: ...

    @abstractmethod
    def transpose(self, value: ir.Value, order: Order) -> ir.Value: ...

    def data(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that have the layout."""
        return operands(node)

    def moved_array(self, array: Array) -> Array:
        return np.expand_dims(array, tuple(range(len(self.order) - array.ndim))).transpose(
            self.order
        )

    def _fits(self, node: ir.Node, start: ir.Node) -> bool:
        return (
            self.is_blind(node)
            and node.graph is start.graph
            and self.context.facts.rank(node.outputs[0]) == len(self.order)
        )

    def _is_transpose(self, node: ir.Node | None, order: Order) -> bool:
        return node is not None and self.permutation(node) == order

    def _is_scalar(self, value: ir.Value) -> bool:
        shape = self.context.facts.shape(value)
        return shape is not None and all(size == 1 for size in shape)

    def exits(self, value: ir.Value) -> tuple[list[ir.Node], bool]:
        """The Transposes that the new layout replaces, and whether the old one is needed too."""
        outside = [reader for reader in value.consumers() if reader not in self._members]
        undone = [reader for reader in outside if self._is_transpose(reader, self.order)]
        return undone, len(undone) < len(outside) or value.is_graph_output()

    def saving(self) -> int:
        """How many Transposes fewer there would be; 0 if the region cannot be transposed."""
        context = self.context
        if len({context.positions[node] for node in self.nodes}) < len(self.nodes):
            return 0  # their order is settled in the next sweep
        saved = 0
        for value in {value for node in self.nodes for value in self.data(node)}:
            if value.producer() in self._members or self._is_scalar(value):
                continue
            if (is_movable := self.is_movable(value)) is not None:
                if not is_movable:
                    return 0
            elif (source := value.producer()) and self._is_transpose(source, self.inverse):
                if operands(source)[0].producer() in self._members:
                    return 0  # the region reads its own result in both layouts
                saved += is_read_only_by(value, *self.nodes)
            elif context.facts.rank(value) == len(self.order):
                saved -= 1
            else:
                return 0
        for node in self.nodes:
            if use_count(node.outputs[0]) > _MAX_READERS:
                return 0
            undone, needed = self.exits(node.outputs[0])
            saved += len(undone) - needed
        return saved

    def transposed(self) -> Replacement:
        context = self.context
        moved: dict[ir.Value, ir.Value] = {}
        replaced: dict[ir.Value, ir.Value] = {}
        exits = {node: self.exits(node.outputs[0]) for node in self.nodes}
        for node in self.nodes:
            for value in self.data(node):
                if value not in moved:
                    moved[value] = self._entering(value)
            old = node.outputs[0]
            moved[old] = self.moved_op(node, moved)
            undone, needed = exits[node]
            replaced.update((transpose.outputs[0], moved[old]) for transpose in undone)
            if needed:
                replaced[old] = self.transpose(moved[old], self.inverse)
            context.place_draft(before=node)
        return Replacement(replaced)

    def _entering(self, value: ir.Value) -> ir.Value:
        source = value.producer()
        if self._is_scalar(value):
            return value
        if self.is_movable(value):
            return self.moved_constant(value)
        if source is not None and self._is_transpose(source, self.inverse):
            return operands(source)[0]
        return self.transpose(value, self.order)
