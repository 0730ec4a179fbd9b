"""Elementwise ops through which models compute sizes: their values are followed too."""

import operator
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld import dims
from netweld.dims import Dim, Size
from netweld.shapes.facts import FLOAT_TYPES, INTEGER_RANGES, Element, Fact, Real, Shape, static
from netweld.shapes.nodes import elements
from netweld.shapes.nodes.demands import is_oversized
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site
from netweld.shapes.rules.elementwise import broadcast_operands, dtype_attribute


def _mod(site: Site, left: Size, right: Size) -> Size | None:
    if site.attribute("fmod", 0):
        quotient = elements.truncating_div(site.known, left, right)
        return None if quotient is None else left - quotient * right
    return None if right == 0 else left % right


def _pow(site: Site, base: Size, exponent: Size) -> Size | None:
    if not isinstance(exponent, int) or not 0 <= exponent <= (52 if isinstance(base, int) else 3):
        return None
    power = dims.product([base] * exponent)
    is_exact = isinstance(power, Dim) or abs(power) < 2**31  # runtimes raise it as a double
    return power if is_exact else None


def _equal(site: Site, left: Size, right: Size) -> Size:
    return 1 if site.known.equal(left, right) else elements.is_zero(site.known, left - right)


_ON_INTEGERS: dict[str, Callable[..., Size | None]] = {
    "Add": lambda site, a, b: a + b,
    "Sub": lambda site, a, b: a - b,
    "Mul": lambda site, a, b: site.known.product(a, b),
    "Div": lambda site, a, b: elements.truncating_div(site.known, a, b),
    "Mod": _mod,
    "Pow": _pow,
    "Min": lambda site, a, b: site.known.minimum(a, b),
    "Max": lambda site, a, b: site.known.maximum(a, b),
    "Neg": lambda site, a: -a,
    "Abs": lambda site, a: site.known.magnitude(a),
    "Relu": lambda site, a: site.known.maximum(a, 0),
    "Sign": lambda site, a: site.known.less(0, a) - site.known.less(a, 0),
    "Equal": _equal,
    "Less": lambda site, a, b: site.known.less(a, b),
    "Greater": lambda site, a, b: site.known.less(b, a),
    "LessOrEqual": lambda site, a, b: site.known.less(a, b + 1),
    "GreaterOrEqual": lambda site, a, b: site.known.less(b, a + 1),
    "Not": lambda site, a: 1 - a,
    "And": lambda site, a, b: site.known.minimum(a, b),
    "Or": lambda site, a, b: site.known.maximum(a, b),
    "Xor": lambda site, a, b: site.known.magnitude(a - b),
}
_ROUNDING_OPS = ("Add", "Sub", "Mul", "Div", "Sqrt", "Floor", "Ceil", "Round")
# Ops that never round, so that floats over a common denominator behave as integers do.
_EXACT_OPS: dict[str, Callable[..., float | bool]] = {
    "Neg": operator.neg,
    "Abs": abs,
    "Min": np.minimum,
    "Max": np.maximum,
    "Equal": operator.eq,
    "Less": operator.lt,
    "Greater": operator.gt,
    "LessOrEqual": operator.le,
    "GreaterOrEqual": operator.ge,
}
_DECIDING_OPERAND = {"And": 0, "Or": 1}


def _on_floats(site: Site, op_type: str, dtype: ir.DataType, *items: Element) -> Element:
    if op_type in _ROUNDING_OPS:
        return elements.float_operation(op_type.lower(), dtype, *items)
    if op_type == "Reciprocal":
        return elements.float_operation("div", dtype, 1.0, *items)
    if op_type not in _EXACT_OPS:
        return None
    is_test = site.output_dtype() == ir.DataType.BOOL
    if all(isinstance(item, float) for item in items):
        return (int if is_test else float)(_EXACT_OPS[op_type](*items))
    ratios = [ratio for ratio in map(elements.exact_ratio, items) if ratio]
    if len(ratios) < len(items):
        return elements.float_operation("sub", dtype, 0.0, *items) if op_type == "Neg" else None
    denominator = reduce(dims.maximum, (below for _, below in ratios))
    result = _ON_INTEGERS[op_type](site, *(top * (denominator // below) for top, below in ratios))
    if is_test or result is None or is_oversized(result):
        return result if is_test else None
    formula = ("div", result, denominator) if dtype == ir.DataType.FLOAT else None
    return Real(formula, (result, denominator))


def compute(site: Site, op_type: str, *items: Element) -> Element:
    """The op on one element of each operand, in the type of the node's first input."""
    dtype = site.fact().dtype
    if dtype is not None and dtype in FLOAT_TYPES:
        return _on_floats(site, op_type, dtype, *items)
    if op_type in _DECIDING_OPERAND and _DECIDING_OPERAND[op_type] in items:
        return _DECIDING_OPERAND[op_type]
    if op_type not in _ON_INTEGERS or not all(isinstance(item, int | Dim) for item in items):
        return None
    return elements.fit(site.known, _ON_INTEGERS[op_type](site, *items), site.output_dtype())


def _aligned(facts: list[Fact], shape: Shape) -> Iterator[tuple[Element, ...]]:
    """For each element of the result, the elements of the operands that meet there."""
    sizes = static(shape) or ()
    columns = [
        np.broadcast_to(fact.array() if fact.has_elements else np.array(None), sizes).ravel()
        for fact in facts
    ]
    yield from zip(*columns, strict=True)


@rule(*_ON_INTEGERS, *_ROUNDING_OPS, "Reciprocal")
def arithmetic(site: Site) -> Fact:
    op_type, facts = site.node.op_type, site.facts()
    shape = broadcast_operands(site)
    needed = [] if op_type in _DECIDING_OPERAND else facts
    if not site.tracks(shape, *needed) or site.attribute("broadcast"):
        return site.tensor(shape)
    rows = _aligned(facts, shape)
    if op_type in ("Min", "Max"):
        return site.tensor(
            shape, (reduce(lambda *two: compute(site, op_type, *two), row) for row in rows)
        )
    return site.tensor(shape, (compute(site, op_type, *row) for row in rows))


@rule("Where")
def where(site: Site) -> Fact:
    shape = broadcast_operands(site)
    if not site.tracks(shape, site.fact()):
        return site.tensor(shape)
    return site.tensor(shape, (select(*row) for row in _aligned(site.facts(), shape)))


def select(condition: Element, chosen: Element, other: Element) -> Element:
    if isinstance(condition, int):
        return chosen if condition else other
    if isinstance(chosen, int | Dim) and isinstance(other, int | Dim):
        if isinstance(condition, Dim):
            return other + condition * (chosen - other)
        return chosen if chosen == other else None
    return None


@rule("Clip")
def clip(site: Site) -> Fact:
    data = site.fact()
    limits = {"Max": site.optional(1), "Min": site.optional(2)}
    if site.opset < 11 or not data.has_elements:
        return site.tensor(data.shape)
    items = list(data.elements or ())
    for op_type, limit in limits.items():
        if limit is not None:
            bound = limit.elements[0] if limit.elements else None
            items = [compute(site, op_type, item, bound) for item in items]
    return site.tensor(data.shape, items)


@rule("Cast", "CastLike")
def cast(site: Site) -> Fact:
    data = site.fact()
    dtype = site.fact(1).dtype if site.node.op_type == "CastLike" else dtype_attribute(site, "to")
    if dtype is None:
        return Fact(None, data.shape)
    if dtype == data.dtype:
        return data
    if not data.has_elements or not (dtype in INTEGER_RANGES or dtype in FLOAT_TYPES):
        return site.tensor(data.shape, dtype=dtype)
    items = (elements.cast(site.known, item, dtype) for item in data.elements or ())
    return site.tensor(data.shape, items, dtype=dtype)
