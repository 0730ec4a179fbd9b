"""Ops whose result can be far larger than their inputs."""

import math
from importlib.util import find_spec
from typing import Any

import numpy as np

from netweld.evaluate.registry import (
    Kernel,
    Op,
    check_size,
    integers,
    normal_axis,
    prepares,
    replaces,
    require,
)
from netweld.graph.query import Array

_CONSTANT_TYPES = {"value_int": np.int64, "value_float": np.float32, "value_string": object}


@replaces("Constant")
def constant(op: Op) -> Array:
    ((name, value),) = op.attributes.items()
    return np.asarray(value, _CONSTANT_TYPES.get(name.removesuffix("s")))


@replaces("ConstantOfShape")
def constant_of_shape(op: Op, shape: Array) -> Array:
    value = op.get("value", np.zeros(1, np.float32))
    check_size(integers(shape), value.dtype)
    return np.full(integers(shape), value.reshape(()), value.dtype)


@replaces("Expand")
def expand(op: Op, x: Array, shape: Array) -> Array:
    check_size(integers(shape), x.dtype)
    target = np.broadcast_shapes(x.shape, tuple(integers(shape)))
    check_size(target, x.dtype)
    return x if target == x.shape else np.broadcast_to(x, target).copy()


@replaces("Tile")
def tile(op: Op, x: Array, repeats: Array) -> Array:
    counts = integers(repeats)
    require(len(counts) == x.ndim, f"{len(counts)} repeats do not fit rank {x.ndim}")
    check_size([size * count for size, count in zip(x.shape, counts, strict=True)], x.dtype)
    return np.tile(x, counts)


@replaces("Range", widens=True)
def range_(op: Op, start: Array, limit: Array, delta: Array) -> Array:
    first, step = start.item(), delta.item()
    require(step != 0, "the step is zero")
    if start.dtype.kind == "i":
        count = -((first - limit.item()) // step)
    else:
        count = math.ceil((limit.item() - first) / step)
    check_size([max(count, 0)], np.float64)
    return np.asarray(first + np.arange(max(count, 0)) * step)


@replaces("OneHot")
def one_hot(op: Op, indices: Array, depth: Array, values: Array) -> Any:
    size = int(depth.item())
    require(size > 0, "the depth is not positive")
    check_size([*indices.shape, size], values.dtype)
    whole = indices.astype(np.int64)
    hot = np.where(whole < 0, whole + size, whole)[..., None] == np.arange(size)
    off, on = values.ravel()
    return np.moveaxis(np.where(hot, on, off), -1, normal_axis(op["axis"], hot.ndim))


@replaces("Pad")
def pad(
    op: Op, x: Array, pads: Array | None = None, value: Any = None, axes: Array | None = None
) -> Any:
    amounts = integers(op["pads"] if pads is None else pads)
    padded = range(x.ndim) if axes is None else [normal_axis(a, x.ndim) for a in integers(axes)]
    require(len(amounts) == 2 * len(padded), f"{len(amounts)} pads do not fit {len(padded)} axes")
    shape = list(x.shape)
    for index, axis in enumerate(padded):
        shape[axis] += amounts[index] + amounts[index + len(padded)]
    check_size(shape, x.dtype)
    if not x.ndim or 0 in shape:
        return np.empty(shape, x.dtype) if x.ndim else x
    filler = None if value is None or not value.size else value.item()
    if min(amounts, default=0) >= 0:
        return op.reference(x, pads, filler, axes)
    # Before onnx 1.24 it cannot crop.
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(padded, amounts, amounts[len(padded) :], strict=False):
        kept[axis] = slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0))
        before = min(max(before, 0), shape[axis])
        widths[axis] = before, shape[axis] - before - len(range(x.shape[axis])[kept[axis]])
    if op["mode"] != "constant":
        return np.pad(x[tuple(kept)], widths, op["mode"])
    filler = op.get("value", "" if x.dtype.hasobject else 0) if filler is None else filler
    return np.pad(x[tuple(kept)], widths, constant_values=filler)


@prepares("ImageDecoder")
def image_decoder(op: Op) -> Kernel:
    require(find_spec("PIL"), "it needs the package pillow")
    return op.reference
