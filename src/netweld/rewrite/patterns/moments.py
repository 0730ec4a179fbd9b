"""The pieces that the spelled-out normalizations are made of."""

import onnx_ir as ir

from netweld.graph.query import (
    attribute,
    constant_array,
    constant_tensor,
    is_op,
    operands,
    sole_reader,
)
from netweld.rewrite.engine.context import Context
from netweld.rewrite.patterns.elementwise import float_scalar


def is_square(node: ir.Node) -> bool:
    if node.op_type == "Mul":
        return node.inputs[0] is node.inputs[1]
    exponent = constant_array(node.inputs[1])
    return exponent is not None and exponent.size == 1 and exponent.item() == 2


def quotients(node: ir.Node, context: Context) -> list[tuple[ir.Value, ir.Node]]:
    """The ways to read the node as a value divided by a square root, and the root's node."""
    left, right = operands(node)
    if node.op_type == "Div":
        pairs = [(left, _root(right, 0.5, context))]
    else:
        pairs = [(left, _inverse_root(right, context)), (right, _inverse_root(left, context))]
    return [(value, root) for value, root in pairs if root is not None]


def _root(value: ir.Value | None, exponent: float, context: Context) -> ir.Node | None:
    node = context.producer(value, "Sqrt", "Pow")
    found = 0.5 if node is None or node.op_type == "Sqrt" else float_scalar(node.inputs[1])
    return node if found == exponent else None


def _inverse_root(value: ir.Value, context: Context) -> ir.Node | None:
    node = context.producer(value, "Reciprocal", "Div")
    if node is None or (node.op_type == "Div" and float_scalar(node.inputs[0]) != 1):
        return _root(value, -0.5, context)
    return _root(node.inputs[-1], 0.5, context)


def variance_under(root: ir.Node, context: Context) -> tuple[ir.Node | None, float]:
    if (addition := context.producer(root.inputs[0], "Add")) is not None:
        for first, second in (addition.inputs, addition.inputs[::-1]):
            if (epsilon := float_scalar(second)) is not None:
                return context.producer(first, "ReduceMean"), epsilon
    return None, 0.0


def trailing_axes(mean: ir.Node, rank: int, context: Context) -> int | None:
    axes = context.int_list(mean, "axes", 1)
    if not axes or not rank or not attribute(mean, "keepdims", 1):
        return None
    is_trailing = sorted(axis % rank for axis in axes) == list(range(rank - len(axes), rank))
    return len(axes) if is_trailing else None


def affords_scale(node: ir.Node, elements: int, dtype: ir.DataType, context: Context) -> bool:
    """Whether a tensor of ones is small, or about to be replaced by the model's own scale."""
    if context.for_compiler or elements * dtype.itemsize <= context.fold_limit:
        return True
    reader = sole_reader(node.outputs[0])
    gains = map(constant_tensor, reader.inputs if reader and is_op(reader, "Mul") else ())
    return any(gain is not None and gain.size == elements for gain in gains)
