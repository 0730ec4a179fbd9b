"""Sizes as integer formulas over named symbols, and constraints on them.

A `Size` is an `int` or a `Dim`. Formulas are canonical and interned, so `==` means "proved
equal" and `!=` only "not proved equal".
"""

from netweld.dims.constraints import Constraint
from netweld.dims.dim import Dim, Size, product, symbol
from netweld.dims.division import ceil_div
from netweld.dims.evaluation import Evaluator, evaluate
from netweld.dims.extrema import broadcast, maximum, minimum
from netweld.dims.floats import FloatFormula, truncate_float32
from netweld.dims.polynomial import is_opaque, symbol_name, symbols, weight
from netweld.dims.ranges import bounds
from netweld.dims.serial import from_json, to_json
from netweld.dims.substitution import substitute

__all__ = [
    "Constraint",
    "Dim",
    "Evaluator",
    "FloatFormula",
    "Size",
    "bounds",
    "broadcast",
    "ceil_div",
    "evaluate",
    "from_json",
    "is_opaque",
    "maximum",
    "minimum",
    "product",
    "substitute",
    "symbol",
    "symbol_name",
    "symbols",
    "to_json",
    "truncate_float32",
    "weight",
]
