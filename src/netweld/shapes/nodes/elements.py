"""Arithmetic on single elements, exactly as a runtime does it, or None where that is unknown."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import dims
from netweld.dims import Dim, FloatFormula, Size
from netweld.dims.polynomial import terms_of
from netweld.shapes.facts import FLOAT_TYPES, INTEGER_RANGES, Element, Real
from netweld.shapes.nodes.demands import is_oversized
from netweld.shapes.sizes.knowledge import Knowledge
from netweld.shapes.sizes.symbols import MAX_FORMULA_WEIGHT

Ratio = tuple[Size, Size]

# Float32 holds integers exactly below 2^24. Larger multipliers would pass that at usual sizes.
_LARGEST_EXACT_FACTOR = 256
_LARGEST_EXACT_OFFSET = 2**20
_FLOAT_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
}
_RATIO_OPERATIONS: dict[str, Callable[..., Ratio]] = {
    "add": lambda a, b: (a[0] * b[1] + b[0] * a[1], a[1] * b[1]),
    "sub": lambda a, b: (a[0] * b[1] - b[0] * a[1], a[1] * b[1]),
    "mul": lambda a, b: (a[0] * b[0], a[1] * b[1]),
    "div": lambda a, b: (a[0] * b[1], a[1] * b[0]),
}


def fit(known: Knowledge, size: Size | None, dtype: ir.DataType | None) -> Size | None:
    """The integer as the type stores it: constants wrap, and a formula must fit."""
    if size is None or dtype is None or dtype not in INTEGER_RANGES or is_oversized(size):
        return None
    low, high = INTEGER_RANGES[dtype]
    if isinstance(size, int):
        return (size - low) % (high - low + 1) + low
    if high < 2**31 - 1:
        return size if known.at_least(size, low) and known.at_least(high, size) else None
    # Sizes are taken to fit 32 bits, but not after adding or multiplying by a number this large.
    if any(
        factor * factor > high if part else abs(factor) > high // 2 for part, factor in size.terms
    ):
        return None
    return size if low < 0 or known.at_least(size, 0) else None


def truncating_div(known: Knowledge, numerator: Size, divisor: Size) -> Size | None:
    if divisor == 0:
        return None
    if not known.at_least(divisor, 0):
        if not known.at_least(0, divisor):
            return None
        numerator, divisor = -numerator, -divisor
    return known.maximum(numerator, 0) // divisor - known.maximum(-numerator, 0) // divisor


def is_zero(known: Knowledge, size: Size) -> Size:
    """1 where the size is 0, else 0."""
    return 0 if known.unequal(size, 0) else 1 - known.minimum(1, known.magnitude(size))


def cast(known: Knowledge, item: Element, dtype: ir.DataType) -> Element:
    if item is None:
        return None
    if dtype in FLOAT_TYPES:
        return _to_float(item, dtype)
    if dtype == ir.DataType.BOOL:
        if isinstance(item, Dim):
            return 1 - is_zero(known, item)
        return None if isinstance(item, Real) else int(item != 0)
    if isinstance(item, Real):
        return fit(known, truncate(known, item), dtype)
    if isinstance(item, float):
        low, high = INTEGER_RANGES.get(dtype, (0, -1))
        return int(item) if low <= item <= high else None
    return fit(known, item, dtype)


def truncate(known: Knowledge, item: Real) -> Size | None:
    quotient = None if item.ratio is None else truncating_div(known, *item.ratio)
    if quotient is None and item.formula is not None:
        return dims.truncate_float32(item.formula)
    return quotient


def _to_float(item: Size | float | Real, dtype: ir.DataType) -> Element:
    if isinstance(item, int | float):
        with np.errstate(all="ignore"):
            return float(np.array(item).astype(FLOAT_TYPES[dtype]))
    if dtype == ir.DataType.FLOAT16:
        return None
    is_single = dtype == ir.DataType.FLOAT
    if isinstance(item, Dim):
        return Real(item if is_single else None, (item, 1))
    if (item.formula is not None) == is_single:
        return item
    ratio = exact_ratio(item)
    return ratio and _real(("div", *ratio) if is_single else None, ratio)


def exact_ratio(item: Element) -> Ratio | None:
    """The float as a quotient of integers, if no rounding went into it."""
    if isinstance(item, float):
        return item.as_integer_ratio() if math.isfinite(item) else None
    if isinstance(item, Real) and item.ratio:
        denominator = item.ratio[1]
        if isinstance(denominator, int) and denominator > 0 and denominator.bit_count() == 1:
            return item.ratio
    return None


def float_operation(name: str, dtype: ir.DataType, *operands: Element) -> Element:
    """One of add, sub, mul, div, sqrt, floor, ceil and round on floats."""
    numbers = [item for item in operands if isinstance(item, float)]
    if len(numbers) == len(operands):
        with np.errstate(all="ignore"):
            return float(_FLOAT_OPERATIONS[name](*map(FLOAT_TYPES[dtype], numbers)))
    if None in operands or dtype == ir.DataType.FLOAT16 or not all(map(math.isfinite, numbers)):
        return None
    formulas = [item.formula if isinstance(item, Real) else item for item in operands]
    formula = None if None in formulas else (name, *formulas)
    ratios = [exact_ratio(item) for item in operands]
    first = operands[0]
    if name in ("floor", "ceil") and isinstance(first, Real) and first.ratio:
        # Rounding a quotient of integers below 2^24 never carries it across an integer.
        whole = (operator.floordiv if name == "floor" else dims.ceil_div)(*first.ratio)
        return _real(formula and whole, (whole, 1))
    if name in _RATIO_OPERATIONS and None not in ratios:
        return _real(formula, _RATIO_OPERATIONS[name](*ratios))
    return _real(formula, None)


def _real(formula: FloatFormula | None, ratio: Ratio | None) -> Real | None:
    if formula is not None and _length(formula) > MAX_FORMULA_WEIGHT:
        formula = None
    ratio = ratio and _lowest_terms(*ratio)
    return None if formula is None and ratio is None else Real(formula, ratio)


def _length(formula: FloatFormula) -> int:
    if isinstance(formula, tuple):
        return 1 + sum(map(_length, formula[1:]))
    return 1 if isinstance(formula, float) else dims.weight(formula)


def _lowest_terms(numerator: Size, denominator: Size) -> Ratio | None:
    """The reduced quotient, if float32 holds both of its parts exactly."""
    if denominator == 0 or is_oversized(numerator) or is_oversized(denominator):
        return None
    common = math.gcd(*(factor for _, factor in (*terms_of(numerator), *terms_of(denominator))))
    if isinstance(denominator, int) and denominator < 0:
        common = -common
    numerator, denominator = numerator // common, denominator // common
    fits = all(
        abs(factor) <= (_LARGEST_EXACT_FACTOR if monomial else _LARGEST_EXACT_OFFSET)
        for monomial, factor in (*terms_of(numerator), *terms_of(denominator))
    )
    return (numerator, denominator) if fits else None
