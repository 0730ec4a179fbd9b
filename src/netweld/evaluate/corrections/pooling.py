"""Pools, a whole output at a time."""

import functools
import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections.windows import Axis, geometry, padded, taps
from netweld.evaluate.registry import Op, replaces
from netweld.graph.query import Array


def _reduce(x: Array, axes: list[Axis], combine: np.ufunc, fill: Any) -> Array:
    """One axis after another, which takes the kernel's sum of sides instead of their product."""
    result = padded(x, axes, fill)
    for index, axis in enumerate(axes, 2):
        moved = np.moveaxis(result, index, -1)
        combined = functools.reduce(combine, (moved[cut] for _, cut in taps([axis])))
        result = np.moveaxis(combined, -1, index)
    return result


@replaces("MaxPool", widens=True)
def max_pool(op: Op, x: Array) -> Any:
    axes = geometry(op, x.shape[2:], op["kernel_shape"])
    lowest = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
    y = _reduce(x, axes, np.maximum, lowest)
    if op.outputs == 1:
        return y
    plane = math.prod(x.shape[2:])
    within = np.arange(plane).reshape(x.shape[2:], order="F" if op["storage_order"] else "C")
    numbers = padded(within[None, None], axes, -1)
    source = padded(x, axes, lowest)
    indices = np.full(y.shape, -1)
    for _, cut in taps(axes):
        indices = np.where((indices < 0) & (source[cut] == y), numbers[cut], indices)
    planes = np.arange(len(x) * x.shape[1]).reshape(*x.shape[:2], *[1] * len(axes))
    return y, indices + planes * plane


@replaces("AveragePool", widens=True)
def average_pool(op: Op, x: Array) -> Any:
    axes = geometry(op, x.shape[2:], op["kernel_shape"])
    if op.get("count_include_pad") and not op.get("pads") and any(map(_disputed, axes)):
        raise NotImplementedError(
            "ONNX's tests and ONNX Runtime disagree on the divisor of a dilated window "
            "that overhangs an input with no pads"
        )
    counts = []
    for axis in axes:
        # What ceil_mode adds past the pads never counts.
        low, high = (-axis.before, axis.after) if op.get("count_include_pad") else (0, 0)
        positions = axis.positions()
        counts.append(((positions >= low) & (positions < axis.size + high)).sum(axis=1))
    divisor = np.maximum(functools.reduce(np.multiply.outer, counts), 1)
    return _reduce(x, axes, np.add, 0) / divisor.astype(x.dtype)


def _disputed(axis: Axis) -> bool:
    return axis.dilation > 1 and axis.reach() > axis.before + axis.size + axis.after


@replaces("LpPool", widens=True)
def lp_pool(op: Op, x: Array) -> Any:
    axes = geometry(op, x.shape[2:], op["kernel_shape"])
    return _reduce(np.abs(x) ** op["p"], axes, np.add, 0) ** (1 / op["p"])
