"""Quantizing and dequantizing as formulas. A code is the integer that stands for a real number.

They add four ops to `Expr`, whose zero points are int32:
- `nearest(x, low, high)`: the int32 nearest to x within the bounds, ties to even; NaN gives `low`;
- `coded(n, zero)`: `n + zero`, which fits the narrower type;
- `centred(code, zero)`: `code - zero`, which fits the type;
- `lookup(code)`: of the 256 bytes that start at `view`, the one that the code's bits number.
"""

from dataclasses import replace

import numpy as np

from netweld.program.expression import Expr, constant
from netweld.program.view import View

NO_ZERO = constant(0, "int32")


def known(term: Expr) -> float | None:
    """The value of a constant."""
    return term.number if term.op == "constant" and isinstance(term.number, int | float) else None


def quantized(steps: Expr, zero: Expr, dtype: str) -> Expr:
    limits, fixed = np.iinfo(dtype), known(zero)
    low, high = (
        constant(end) - zero.cast("float32") if fixed is None else constant(end - fixed)
        for end in (limits.min, limits.max)
    )
    return steps.apply("nearest", low, high, dtype="int32").apply("coded", zero, dtype=dtype)


def as_bytes(formula: Expr) -> tuple[Expr, float, float, float] | None:
    """If it ends by quantizing to 8 bits with constants: the steps, their bounds and the zero."""
    if formula.op != "coded" or formula.dtype not in ("uint8", "int8"):
        return None
    number, zero = formula.args
    if number.op != "nearest":
        return None
    low, high, added = map(known, (*number.args[1:], zero))
    if low is None or high is None or added is None:
        return None
    return number.args[0], round(low), high, added


def looked_up(table: View, codes: Expr) -> Expr:
    return Expr("lookup", table.dtype, (codes,), table)


def centred(codes: Expr, zero: Expr, dtype: str = "float32") -> Expr:
    return simplified(codes.apply("centred", zero, dtype=dtype))


def _shortcut(term: Expr) -> Expr:
    if term.op == "nearest":
        x, low, high = term.args
        bound = known(x.args[1]) if x.op in ("at_least", "at_most") else None
        least, most = known(low), known(high)
        if bound is None or least is None or most is None or not least <= bound <= most:
            return term
        ends = (x.args[1], high) if x.op == "at_least" else (low, x.args[1])
        return _shortcut(replace(term, args=(x.args[0], *ends)))
    if term.op != "centred":
        return term
    codes, zero = term.args
    if codes.op == "coded":
        number, added = codes.args
        first, second = known(added), known(zero)
        if added.form() == zero.form():
            first = second = 0
        if first is not None and second is not None:
            if term.dtype != "float32":
                return number.apply("coded", first - second, dtype=term.dtype)
            return (number if first == second else number + (first - second)).cast("float32")
    return codes if known(zero) == 0 and codes.dtype == term.dtype else term


def simplified(formula: Expr) -> Expr:
    """Without the codes that are made only to be read again. No result changes."""
    return formula.rewritten(_shortcut)
