"""Reads a few nodes of scalar arithmetic as a polynomial, so that a pattern has one spelling."""

import math
from collections import defaultdict

import onnx_ir as ir

from netweld.graph.query import constant_tensor, operands, use_count
from netweld.rewrite.context import Context
from netweld.rewrite.elementwise import float_scalar

Term = tuple[ir.Value, ...]
Polynomial = dict[Term, float]

_MAX_DEPTH = 4
_MAX_TERMS = 4


def term(*factors: ir.Value) -> Term:
    return tuple(sorted(factors, key=id))


def expand(value: ir.Value, context: Context, depth: int = 0) -> Polynomial:
    """The value in terms of the tensors that its arithmetic starts from.

    Only the top node may have several readers, so all that is looked through dies with it.
    """
    node = context.producer(value, "Add", "Sub", "Mul", "Div", "Pow", "Neg")
    if node is None or depth > _MAX_DEPTH or (depth and use_count(value) > 1):
        return {(value,): 1.0}
    if node.op_type == "Neg":
        return _multiply({(): -1.0}, expand(operands(node)[0], context, depth + 1))
    first, second = operands(node)
    left, right = _operand(first, second, context, depth), _operand(second, first, context, depth)
    number = right.get(()) if len(right) == 1 else None
    result = None
    if node.op_type in ("Add", "Sub"):
        sign = 1.0 if node.op_type == "Add" else -1.0
        result = {key: left.get(key, 0.0) + sign * right.get(key, 0.0) for key in left | right}
    elif node.op_type == "Mul":
        result = _multiply(left, right)
    elif node.op_type == "Div" and number:
        result = _multiply(left, {(): 1 / number})
    elif node.op_type == "Pow" and number in (2, 3):
        result = _multiply(left, left if number == 2 else _multiply(left, left))
    return result if result is not None and len(result) <= _MAX_TERMS else {(value,): 1.0}


def matches(found: Polynomial, expected: Polynomial, dtype: ir.DataType | None) -> bool:
    """Equal but for how the model rounded its constants."""
    tolerance = 1.5e-3 if dtype == ir.DataType.FLOAT16 else 2e-6
    return found.keys() == expected.keys() and all(
        math.isclose(found[key], expected[key], rel_tol=tolerance) for key in expected
    )


def _operand(value: ir.Value, other: ir.Value, context: Context, depth: int) -> Polynomial:
    tensor = constant_tensor(value)
    if tensor is None or tensor.size != 1:
        return expand(value, context, depth + 1)
    number = float(tensor.numpy().item()) if tensor.dtype.is_integer() else float_scalar(value)
    adds_axes = len(tensor.shape) > 0 and len(tensor.shape) > (context.facts.rank(other) or 0)
    return {(value,): 1.0} if number is None or adds_axes else {(): number}


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for first, a in left.items():
        for second, b in right.items():
            result[term(*first, *second)] += a * b
    return dict(result)
