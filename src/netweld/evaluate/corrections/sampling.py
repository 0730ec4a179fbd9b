"""Ops that read an image at computed positions, which onnx.reference does a pixel at a time."""

import itertools
import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections.resize import cubic_weights
from netweld.evaluate.registry import Op, check_size, replaces, require
from netweld.graph.query import Array

Taps = list[tuple[Array, Array]]  # indices along one axis, each with its weight


@replaces("GridSample", widens=True)
def grid_sample(op: Op, x: Array, grid: Array) -> Any:
    rank = x.ndim - 2
    require(
        grid.ndim == x.ndim and grid.shape[-1] == rank and len(grid) == len(x), "bad grid shape"
    )
    points = grid.reshape(len(x), math.prod(grid.shape[1:-1]), rank)
    per_axis = [_grid_taps(op, points[..., rank - 1 - a], x.shape[2 + a]) for a in range(rank)]
    pixels = np.moveaxis(x, 1, -1)
    items = np.arange(len(x))[:, None]
    y = np.zeros((*points.shape[:2], x.shape[1]), np.result_type(x, np.float32))
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        y += pixels[(items, *indices)] * np.asarray(math.prod(weights), y.dtype)[..., None]
    return y.swapaxes(1, 2).reshape(*x.shape[:2], *grid.shape[1:-1])


def _grid_taps(op: Op, normalized: Array, size: int) -> Taps:
    mode, padding = op["mode"].removeprefix("bi"), op["padding_mode"]
    if op["align_corners"]:
        at, low, high = (normalized + 1) / 2 * (size - 1), 0.0, size - 1.0
    else:
        at, low, high = ((normalized + 1) * size - 1) / 2, -0.5, size - 0.5
    at = np.nan_to_num(at)
    offsets = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    taps = []
    for offset in offsets:
        index = np.rint(at) if mode == "nearest" else np.floor(at) + offset
        distance = np.abs(index - at)
        weight = cubic_weights(distance, -0.75) if mode == "cubic" else 1 - distance
        if mode == "nearest":
            weight = np.ones_like(at)
        if padding == "zeros":
            weight = np.where((index >= 0) & (index < size), weight, 0)
        elif padding == "reflection" and high > low:
            index = high - np.abs((index - low) % (2 * (high - low)) - (high - low))
        taps.append((np.clip(index, 0, size - 1).astype(np.intp), weight))
    return taps


@replaces("RoiAlign", widens=True)
def roi_align(op: Op, x: Array, rois: Array, items: Array) -> Array:
    require(((items >= 0) & (items < len(x))).all(), "a batch index is out of range")
    bins = op["output_height"], op["output_width"]
    check_size([len(rois), x.shape[1], *bins], x.dtype)
    half_pixel = op.get("coordinate_transformation_mode") == "half_pixel"
    corners = rois * x.dtype.type(op["spatial_scale"]) - (0.5 if half_pixel else 0)
    y = np.zeros((len(rois), x.shape[1], *bins), x.dtype)
    for out, item, (left, top, right, bottom) in zip(y, items, corners, strict=True):
        spans = [span if half_pixel else max(span, 1) for span in (bottom - top, right - left)]
        rows = _bin_taps(op, top, spans[0], bins[0], x.shape[2])
        columns = _bin_taps(op, left, spans[1], bins[1], x.shape[3])
        terms = [
            x[item][:, row[:, :, None, None], column] * np.multiply.outer(row_weight, weight)
            for (row, row_weight), (column, weight) in itertools.product(rows, columns)
        ]
        if terms[0].size and op["mode"] == "max":
            out[...] = np.max(terms, axis=(0, 3, 5))
        elif terms[0].size:
            out[...] = np.sum(terms, axis=0).mean(axis=(2, 4))
    return y


def _bin_taps(op: Op, start: Any, span: Any, bins: int, size: int) -> Taps:
    """Indices and weights as [bin, sample]."""
    samples = op["sampling_ratio"] or max(math.ceil(span / bins), 0)
    check_size([bins, samples, samples], np.float64)
    at = start + (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / samples) * (span / bins)
    inside = (at >= -1) & (at <= size)
    at = np.clip(at, 0, size - 1)
    low = at.astype(np.intp)
    return [(low, (1 - (at - low)) * inside), (np.minimum(low + 1, size - 1), (at - low) * inside)]
