"""Ops whose result has a size that depends on the data."""

import math
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, normal_axis, replaces
from netweld.graph.query import Array


@replaces("Compress")
def compress(op: Op, x: Array, condition: Array) -> Array:
    data = x.ravel() if op.get("axis") is None else x
    axis = normal_axis(op.get("axis", 0), data.ndim)
    return data.take(np.flatnonzero(condition.ravel()[: data.shape[axis]]), axis)


@replaces("NonZero")
def non_zero(op: Op, x: Array) -> Array:
    """Like ONNX Runtime, it takes a scalar as a vector."""
    return np.array(np.nonzero(np.atleast_1d(x)))


@replaces("Unique")
def unique(op: Op, x: Array) -> tuple[Any, ...]:
    data = x.ravel() if op.get("axis") is None else x
    axis = normal_axis(op.get("axis", 0), data.ndim)
    keys = data
    if data.ndim > 1:  # NumPy compares no slices of strings, so each element becomes its rank
        slices = np.moveaxis(data, axis, 0)
        keys = np.unique(slices.ravel(), return_inverse=True)[1]
        keys = keys.reshape(len(slices), math.prod(slices.shape[1:]))
    _, firsts, places, counts = np.unique(keys, True, True, True, axis=0 if keys.ndim > 1 else None)
    order = np.arange(len(firsts)) if op["sorted"] else np.argsort(firsts)
    firsts = firsts[order]
    return data.take(firsts, axis), firsts, np.argsort(order)[places.ravel()], counts[order]
