"""Ops that read an image at computed positions, which onnx.reference does a pixel at a time."""

import itertools
import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections.resize import cubic_weights
from netweld.evaluate.corrections.windows import geometry
from netweld.evaluate.registry import Op, check_size, integers, replaces, require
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
    return _sampled(x, per_axis).reshape(*x.shape[:2], *grid.shape[1:-1])


def _sampled(x: Array, per_axis: list[Taps]) -> Array:
    """[item, channel, point] from taps of [item, point]. The index -1 is outside, and reads 0."""
    pixels, items = np.moveaxis(x, 1, -1), np.arange(len(x))[:, None]
    y = np.zeros((*per_axis[0][0][0].shape, x.shape[1]), np.result_type(x, np.float32))
    for corner in itertools.product(*per_axis):
        indices, weights = zip(*corner, strict=True)
        term = pixels[(items, *indices)] * np.asarray(math.prod(weights), y.dtype)[..., None]
        np.add(y, term, out=y, where=(np.min(indices, axis=0) >= 0)[..., None])
    return y.swapaxes(1, 2)


def _inside(index: Array, size: int) -> Array:
    return np.where((index >= 0) & (index < size), index, -1).astype(np.intp)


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
        if padding == "reflection" and high > low:
            index = high - np.abs((index - low) % (2 * (high - low)) - (high - low))
        index = index if padding == "zeros" else np.clip(index, 0, size - 1)
        taps.append((_inside(index, size), weight))
    return taps


@replaces("AffineGrid", widens=True)
def affine_grid(op: Op, theta: Array, size: Array) -> Any:
    sizes = integers(size)[2:]
    require(theta.shape[1:] == (len(sizes), len(sizes) + 1), "the matrices do not fit the size")
    check_size([len(theta), *sizes, len(sizes) + 1], np.float64)
    # From the far end, where ONNX Runtime puts a lone point.
    steps = [np.linspace(1, -1, n)[::-1] * (1 if op["align_corners"] else 1 - 1 / n) for n in sizes]
    points = np.stack([*np.meshgrid(*steps, indexing="ij")[::-1], np.ones(sizes)], axis=-1)
    flat = points.reshape(-1, len(sizes) + 1) @ theta.swapaxes(1, 2)
    return flat.reshape(len(theta), *sizes, len(sizes))


@replaces("DeformConv", widens=True)
def deform_conv(
    op: Op, x: Array, w: Array, offsets: Array, bias: Array | None = None, mask: Array | None = None
) -> Any:
    axes, groups = geometry(op, x.shape[2:], w.shape[2:]), op["group"]
    require(x.shape[1] == w.shape[1] * groups, f"weights of shape {w.shape} do not fit {x.shape}")
    windows, area = [axis.windows for axis in axes], math.prod(w.shape[2:])
    count, maps = math.prod(windows), len(x) * op["offset_group"]
    wanted = (len(x), op["offset_group"] * area * len(axes), *windows)
    require(offsets.shape == wanted, f"the offsets have shape {offsets.shape}, not {wanted}")
    shifts = offsets.reshape(maps, area, len(axes), count)
    images = x.reshape(maps, x.shape[1] // op["offset_group"], *x.shape[2:])
    filters = w.reshape(groups, len(w) // groups, w.shape[1], area)
    y = np.zeros((len(x), *filters.shape[:2], count), x.dtype)
    for number, tap in enumerate(np.ndindex(w.shape[2:])):
        steps = (axis.positions()[:, at] for axis, at in zip(axes, tap, strict=True))
        at = np.reshape(np.meshgrid(*steps, indexing="ij"), (len(axes), count)) + shifts[:, number]
        per_axis = [
            [(_inside(low, axis.size), 1 - fraction), (_inside(low + 1, axis.size), fraction)]
            for axis, low, fraction in zip(axes, *np.divmod(at.swapaxes(0, 1), 1), strict=True)
        ]
        samples = _sampled(images, per_axis)
        if mask is not None:
            samples *= mask.reshape(maps, area, 1, count)[:, number]
        y += filters[..., number] @ samples.reshape(len(x), groups, w.shape[1], count)
    result = y.reshape(len(x), len(w), *windows)
    return result if bias is None else result + bias.reshape(len(w), *[1] * len(axes))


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
