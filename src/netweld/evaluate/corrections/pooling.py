"""Pools, a whole output at a time."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections.windows import Axis, geometry, padded, taps
from netweld.evaluate.registry import Op, check_size, replaces, require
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
    y = _reduce(x, axes, np.fmax, lowest)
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


@replaces("MaxRoiPool", widens=True)
def max_roi_pool(op: Op, x: Array, rois: Array) -> Array:
    require(x.ndim == 4 and rois.shape[1:] == (5,), "it needs images, and five numbers per region")
    require(((rois[:, 0] >= 0) & (rois[:, 0] < len(x))).all(), "a batch index is out of range")
    bins = op["pooled_shape"]
    check_size([len(rois), x.shape[1], *bins], x.dtype)
    scaled = rois[:, 1:] * op["spatial_scale"]
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64).tolist()
    y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for out, item, (left, top, right, bottom) in zip(y, rois[:, 0], corners, strict=True):
        rows, columns = _bins(top, bottom, bins[0]), _bins(left, right, bins[1])
        for row, column in np.ndindex(*bins):
            if (cell := x[int(item), :, rows[row], columns[column]]).size:
                out[:, row, column] = cell.max(axis=(1, 2))
    return y


def _bins(first: int, last: int, count: int) -> list[slice]:
    step = np.float32(max(last - first + 1, 1)) / np.float32(count)
    edges = np.arange(count + 1, dtype=np.float32) * step
    return [
        slice(max(first + math.floor(start), 0), max(first + math.ceil(end), 0))
        for start, end in itertools.pairwise(edges)
    ]
