"""Reads a few nodes of scalar arithmetic as a polynomial, so that a pattern has one spelling."""

import math
from collections import defaultdict

import onnx_ir as ir

from netweld.graph.query import operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.patterns.elementwise import FLOATS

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
    return expand_op(node, context.kind(node), context, depth) or {(value,): 1.0}


def expand_op(node: ir.Node, kind: str, context: Context, depth: int = 0) -> Polynomial | None:
    """The same for that op on the node's inputs, of which one may stand for both."""
    first, second = operands(node)[0], operands(node)[-1]
    if kind == "Neg":
        return _multiply({(): -1.0}, expand(first, context, depth + 1))
    left, right = _operand(first, second, context, depth), _operand(second, first, context, depth)
    number = right.get(()) if len(right) == 1 else None
    result = None
    if kind in ("Add", "Sub"):
        sign = 1.0 if kind == "Add" else -1.0
        result = {key: left.get(key, 0.0) + sign * right.get(key, 0.0) for key in left | right}
    elif kind == "Mul":
        result = _multiply(left, right)
    elif kind == "Div" and number:
        result = _multiply(left, {(): 1 / number})
    elif kind == "Pow" and number in (2, 3):
        result = _multiply(left, left if number == 2 else _multiply(left, left))
    return result if result is not None and len(result) <= _MAX_TERMS else None


def matches(found: Polynomial, expected: Polynomial, dtype: ir.DataType | None) -> bool:
    """Equal but for how the model rounded its constants."""
    tolerance = 1.5e-3 if dtype == ir.DataType.FLOAT16 else 2e-6
    return found.keys() == expected.keys() and all(
        math.isclose(found[key], expected[key], rel_tol=tolerance) for key in expected
    )


def _operand(value: ir.Value, other: ir.Value, context: Context, depth: int) -> Polynomial:
    tensor = context.tensor(value)
    if tensor is None or tensor.size != 1:
        return expand(value, context, depth + 1)
    is_number = tensor.dtype.is_integer() or tensor.dtype in FLOATS
    adds_axes = len(tensor.shape) > 0 and len(tensor.shape) > (context.facts.rank(other) or 0)
    return {(): float(tensor.numpy().item())} if is_number and not adds_axes else {(value,): 1.0}


def _multiply(left: Polynomial, right: Polynomial) -> Polynomial:
    result: Polynomial = defaultdict(float)
    for first, a in left.items():
        for second, b in right.items():
            result[term(*first, *second)] += a * b
    return dict(result)
