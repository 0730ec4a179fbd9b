"""Transpose."""

from collections.abc import Mapping

import onnx_ir as ir

from netweld.graph.query import (
    attribute,
    constant_array,
    constant_tensor,
    has_reference_attribute,
    is_op,
    is_sparse,
    operands,
    use_count,
)
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Outcome, Replacement, rule
from netweld.rewrite.patterns.regions import Order, Region

_LAYOUT_BLIND = (
    *("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Reciprocal", "Sqrt", "Exp", "Log", "Erf"),
    *("Sin", "Cos", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Softsign", "Mish"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Celu", "Gelu", "Clip", "Cast", "Not"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Sum", "Mean", "Where", "And", "Or", "Xor"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Concat"),
)


def permutation(transpose: ir.Node, context: Context) -> tuple[int, ...] | None:
    if (given := attribute(transpose, "perm")) is not None:
        return tuple(given) if sorted(given) == list(range(len(given))) else None
    rank = context.facts.rank(transpose.inputs[0])
    return None if rank is None else tuple(reversed(range(rank)))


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


class _Region(Region):
    def is_blind(self, node: ir.Node) -> bool:
        return is_op(node, *_LAYOUT_BLIND) and not has_reference_attribute(node)

    def permutation(self, node: ir.Node) -> Order | None:
        if not is_op(node, "Transpose") or has_reference_attribute(node):
            return None
        return permutation(node, self.context)

    def is_movable(self, value: ir.Value) -> bool | None:
        if (tensor := constant_tensor(value)) is None:
            return None
        copied = tensor.nbytes > self.context.fold_limit and use_count(value) > 1
        return not copied and not is_sparse(value)

    def moved_constant(self, value: ir.Value) -> ir.Value:
        array, context = constant_array(value), self.context
        assert array is not None
        return context.constant(context.storage.copy(self.moved_array(array)), value.name)

    def moved_op(self, node: ir.Node, moved: Mapping[ir.Value, ir.Value]) -> ir.Value:
        changes = {"axis": self.inverse[attribute(node, "axis")]} if is_op(node, "Concat") else {}
        return self.context.like(node, *(v and moved[v] for v in node.inputs), **changes)

    def transpose(self, value: ir.Value, order: Order) -> ir.Value:
        return self.context.op("Transpose", value, perm=list(order))
