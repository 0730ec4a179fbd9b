"""Opaque sizes: float32 arithmetic whose rounding no integer formula follows."""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, TypeAlias

from netweld.dims.dim import Dim, Size, atom

# A size, a float, or (operation, *operands) with an operation from the table below.
FloatFormula: TypeAlias = Size | float | tuple[Any, ...]

_OPERATIONS: dict[str, Callable[..., float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "sqrt": math.sqrt,
    "floor": math.floor,
    "ceil": math.ceil,
    "round": round,
}


def truncate_float32(formula: FloatFormula) -> Size:
    """The formula computed in float32 and cut to an integer; 0 where it has no finite value."""
    if _has_symbols(formula):
        return atom("float32", formula)
    try:
        return int(_compute(formula))
    except (ArithmeticError, ValueError):
        return 0


def map_sizes(formula: FloatFormula, change: Callable[[Dim], Size]) -> FloatFormula:
    if isinstance(formula, tuple):
        return (formula[0], *(map_sizes(operand, change) for operand in formula[1:]))
    return change(formula) if isinstance(formula, Dim) else formula


def _has_symbols(formula: FloatFormula) -> bool:
    if isinstance(formula, tuple):
        return any(map(_has_symbols, formula[1:]))
    return isinstance(formula, Dim)


def _compute(formula: FloatFormula) -> float:
    if isinstance(formula, tuple):
        formula = _OPERATIONS[formula[0]](*map(_compute, formula[1:]))
    rounded: float = struct.unpack("<f", struct.pack("<f", formula))[0]
    return rounded
