"""Computes in NumPy a formula that needs nothing from a run."""

from collections.abc import Callable, Sequence

import numpy as np

from netweld.dims import Dim
from netweld.program.arrays import Array
from netweld.program.expression import Expr
from netweld.program.view import View


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b)


_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "rounded_mul": np.multiply,
    "div": _divide,
    "remainder": np.fmod,
    "neg": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "at_least": np.maximum,
    "at_most": np.minimum,
    "floor": np.floor,
    "ceil": np.ceil,
    "sin": np.sin,
    "cos": np.cos,
    "equal": np.equal,
    "unequal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "where": np.where,
    "cast": np.asarray,
}


def _positions(view: View) -> Array | None:
    numbers = [n for n in (view.offset, *view.strides, *view.shape) if isinstance(n, int)]
    if len(numbers) <= 2 * view.rank:
        return None
    axes = np.indices(numbers[view.rank + 1 :], sparse=True)
    return np.asarray(sum(map(np.multiply, axes, numbers[1 : view.rank + 1]), numbers[0]))


def computed(formula: Expr, shape: Sequence[int]) -> Array | None:
    """None if it reads memory, has a symbolic size, or uses a function that only kernels have."""
    values: dict[Expr, Array] = {}
    for term in formula.terms():
        value = None
        with np.errstate(all="ignore"):
            if term.op == "position" and term.view:
                value = _positions(term.view)
            elif term.op == "constant" and not isinstance(term.number, Dim):
                value = np.asarray(term.number)
            elif term.op in _OPERATIONS:
                value = _OPERATIONS[term.op](*(values[arg] for arg in term.args))
            if value is None:
                return None
            values[term] = np.asarray(value).astype(term.dtype)
    return np.broadcast_to(values[formula], shape)
