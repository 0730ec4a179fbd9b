"""Transpose."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.graph.query import (
    attribute,
    constant_tensor,
    has_reference_attribute,
    is_op,
    is_read_only_by,
    is_sparse,
    operands,
    use_count,
)
from netweld.rewrite.context import Context
from netweld.rewrite.registry import Outcome, Replacement, rule

_LAYOUT_BLIND = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "Mish"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Clip", "Cast", "Not"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Mean", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Concat"),
)
_MAX_REGION = 128
_MAX_READERS = 16


def permutation(transpose: ir.Node, context: Context) -> tuple[int, ...] | None:
    if (given := attribute(transpose, "perm")) is not None:
        return tuple(given) if sorted(given) == list(range(len(given))) else None
    rank = context.facts.rank(transpose.inputs[0])
    return None if rank is None else tuple(reversed(range(rank)))


def _inverse(order: Sequence[int]) -> tuple[int, ...]:
    return tuple(order.index(axis) for axis in range(len(order)))


@rule("Transpose")
def merge_transposes(node: ir.Node, context: Context) -> Outcome:
    """Transpose(Transpose(x))  ->  one Transpose, or x if no axis moves"""
    data, order = operands(node)[0], permutation(node, context)
    if order is None:
        return None
    inner = context.producer(data, "Transpose")
    first = None if inner is None else permutation(inner, context)
    if inner is not None and first is not None and len(first) == len(order):
        data, order = operands(inner)[0], tuple(first[axis] for axis in order)
    if list(order) == sorted(order):
        return Replacement.of(node, data)
    if data is node.inputs[0]:
        return None
    return Replacement.of(node, context.op("Transpose", data, perm=list(order)))


@rule("Gemm")
def fold_transpose_into_gemm(node: ir.Node, context: Context) -> Outcome:
    """Gemm(Transpose(a), b)  ->  Gemm(a, b, transA=1), and likewise for b"""
    for index, flag in enumerate(("transA", "transB")):
        transpose = context.producer(node.inputs[index], "Transpose")
        if transpose is not None and permutation(transpose, context) == (1, 0):
            inputs = [*node.inputs[:index], transpose.inputs[0], *node.inputs[index + 1 :]]
            flipped = {flag: int(not attribute(node, flag, 0))}
            return Replacement.of(node, context.like(node, *inputs, **flipped))
    return None


@rule("Transpose")
def cancel_transposes_around_elementwise(node: ir.Node, context: Context) -> Outcome:
    """Transpose(Relu(Transpose(x) + Transpose(y)))  ->  Relu(x + y)

    A connected region of elementwise ops and Concats changes layout as a whole, with its
    constants, if that leaves fewer Transposes on its border.
    """
    start, order = context.producer(node.inputs[0], *_LAYOUT_BLIND), permutation(node, context)
    if start is None or order is None or start.graph is not node.graph:
        return None
    region = _Region(start, order, context)
    return region.transposed() if region.saving() > 0 else None


class _Region:
    """Elementwise nodes, and what it takes to compute their results transposed by `order`."""

    def __init__(self, start: ir.Node, order: tuple[int, ...], context: Context) -> None:
        self._context, self._order, self._inverse = context, order, _inverse(order)
        found = [start]
        members = {start}
        for node in found:
            neighbours = [value.producer() for value in operands(node)]
            if use_count(node.outputs[0]) <= _MAX_READERS:
                neighbours += node.outputs[0].consumers()
            for other in filter(None, neighbours):
                if other not in members and len(found) < _MAX_REGION and self._fits(other, start):
                    members.add(other)
                    found.append(other)
        self._members = members
        self._nodes = sorted(found, key=context.positions.__getitem__)

    def _fits(self, node: ir.Node, start: ir.Node) -> bool:
        return (
            is_op(node, *_LAYOUT_BLIND)
            and node.graph is start.graph
            and not has_reference_attribute(node)
            and self._context.facts.rank(node.outputs[0]) == len(self._order)
        )

    def _is_transpose(self, node: ir.Node | None, order: tuple[int, ...]) -> bool:
        if node is None or not is_op(node, "Transpose") or has_reference_attribute(node):
            return False
        return permutation(node, self._context) == order

    def _is_scalar(self, value: ir.Value) -> bool:
        shape = self._context.facts.shape(value)
        return shape is not None and all(size == 1 for size in shape)

    def _exits(self, value: ir.Value) -> tuple[list[ir.Node], bool]:
        """The Transposes that the new layout replaces, and whether the old one is needed too."""
        outside = [reader for reader in value.consumers() if reader not in self._members]
        undone = [reader for reader in outside if self._is_transpose(reader, self._order)]
        return undone, len(undone) < len(outside) or value.is_graph_output()

    def saving(self) -> int:
        """How many Transposes fewer there would be; 0 if the region cannot be transposed."""
        context = self._context
        if len({context.positions[node] for node in self._nodes}) < len(self._nodes):
            return 0  # their order is settled in the next sweep
        saved = 0
        for value in {value for node in self._nodes for value in operands(node)}:
            tensor = constant_tensor(value)
            if value.producer() in self._members or self._is_scalar(value):
                continue
            if tensor is not None:
                copied = tensor.nbytes > context.fold_limit and use_count(value) > 1
                if copied or is_sparse(value):
                    return 0
            elif (source := value.producer()) and self._is_transpose(source, self._inverse):
                if operands(source)[0].producer() in self._members:
                    return 0  # the region reads its own result in both layouts
                saved += is_read_only_by(value, *self._nodes)
            elif context.facts.rank(value) == len(self._order):
                saved -= 1
            else:
                return 0
        for node in self._nodes:
            if use_count(node.outputs[0]) > _MAX_READERS:
                return 0
            undone, needed = self._exits(node.outputs[0])
            saved += len(undone) - needed
        return saved

    def transposed(self) -> Replacement:
        context = self._context
        moved: dict[ir.Value, ir.Value] = {}
        replaced: dict[ir.Value, ir.Value] = {}
        exits = {node: self._exits(node.outputs[0]) for node in self._nodes}
        for node in self._nodes:
            for value in operands(node):
                if value not in moved:
                    moved[value] = self._entering(value)
            changes = {}
            if node.op_type == "Concat":
                changes["axis"] = self._inverse[attribute(node, "axis")]
            old = node.outputs[0]
            moved[old] = context.like(node, *(v and moved[v] for v in node.inputs), **changes)
            undone, needed = exits[node]
            replaced.update((transpose.outputs[0], moved[old]) for transpose in undone)
            if needed:
                replaced[old] = context.op("Transpose", moved[old], perm=list(self._inverse))
            context.place_draft(before=node)
        return Replacement(replaced)

    def _entering(self, value: ir.Value) -> ir.Value:
        context, source = self._context, value.producer()
        if self._is_scalar(value):
            return value
        if (tensor := constant_tensor(value)) is not None:
            array = np.array(tensor.numpy(), copy=False, ndmin=len(self._order))
            return context.constant(context.storage.copy(array.transpose(self._order)), value.name)
        if source is not None and self._is_transpose(source, self._inverse):
            return operands(source)[0]
        return context.op("Transpose", value, perm=list(self._order))
