"""Reductions and running sums."""

import math
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, integers, normal_axis, replaces
from netweld.graph.query import Array


def mean(x: Array, axes: tuple[int, ...]) -> Any:
    """With the axes kept. The mean of nothing is 0, as in ONNX Runtime."""
    return x.sum(axes, keepdims=True) / max(math.prod(x.shape[axis] for axis in axes), 1)


def _extreme(x: Array, axes: tuple[int, ...], *, largest: bool) -> Any:
    low, high = (False, True) if x.dtype.kind == "b" else (-np.inf, np.inf)
    if x.dtype.kind in "iu":
        low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    combine = np.maximum if largest else np.minimum
    return combine.reduce(x, axes, keepdims=True, initial=low if largest else high)


def _log_sum_exp(x: Array, axes: tuple[int, ...]) -> Any:
    shift = np.nan_to_num(_extreme(x, axes, largest=True), posinf=0, neginf=0)
    return np.log(np.exp(x - shift).sum(axes, keepdims=True)) + shift


_EXACT = {
    "ReduceL1": lambda x, axes: np.abs(x).sum(axes, keepdims=True),
    "ReduceMax": lambda x, axes: _extreme(x, axes, largest=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, largest=False),
    "ReduceProd": lambda x, axes: x.prod(axes, keepdims=True),
    "ReduceSum": lambda x, axes: x.sum(axes, keepdims=True),
    "ReduceSumSquare": lambda x, axes: np.square(x).sum(axes, keepdims=True),
}
# On integers these work in float64, and the result is truncated.
_FRACTIONAL = {
    "ReduceL2": lambda x, axes: np.sqrt(np.square(x).sum(axes, keepdims=True)),
    "ReduceLogSum": lambda x, axes: np.log(x.sum(axes, keepdims=True)),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMean": mean,
}


@replaces(*_EXACT, *_FRACTIONAL, widens=True)
def reduce(op: Op, x: Array, given: Array | None = None) -> Any:
    listed = integers(op.get("axes", ()) if given is None else given)
    if not listed and not op.get("noop_with_empty_axes"):
        listed = list(range(x.ndim))
    axes = tuple({normal_axis(axis, x.ndim) for axis in listed})
    if op.op_type in _EXACT:
        y = _EXACT[op.op_type](x, axes)
    else:
        y = _FRACTIONAL[op.op_type](x if x.dtype.kind == "f" else x.astype(np.float64), axes)
    return y if op["keepdims"] else np.squeeze(y, axes)


@replaces("GlobalAveragePool", widens=True)
def global_average_pool(op: Op, x: Array) -> Any:
    return mean(x, tuple(range(2, x.ndim)))


@replaces("CumSum", "CumProd", widens=True)
def accumulate(op: Op, x: Array, axis: Array) -> Any:
    return op.reference(x, axis.reshape(()))
