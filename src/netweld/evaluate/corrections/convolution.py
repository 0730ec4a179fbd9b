"""Convolutions as one matrix product per kernel position."""

import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections.windows import Axis, geometry, interior, padded, per_axis, taps
from netweld.evaluate.registry import Op, check_size, integers, replaces, require
from netweld.graph.query import Array

_LARGEST_UNFOLDED = 1 << 24


@replaces("Conv", widens=True)
def conv(op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    groups = op["group"]
    _check_kernel(op, x, w)
    require(
        x.shape[1] == w.shape[1] * groups and len(w) % groups == 0,
        f"weights of shape {w.shape} in {groups} groups do not fit {x.shape[1]} channels",
    )
    axes = geometry(op, x.shape[2:], w.shape[2:])
    sizes = [axis.windows for axis in axes]
    require(
        all(axis.reach() <= axis.before + axis.size + axis.after for axis in axes) or not x.size,
        f"the kernel {w.shape[2:]} is larger than the padded input {x.shape[2:]}",
    )
    check_size([len(x), len(w), *sizes], x.dtype)
    source = padded(x, axes, 0)
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    columns = (len(x), groups, w.shape[1], math.prod(sizes))
    if math.prod(columns) * math.prod(w.shape[2:]) <= _LARGEST_UNFOLDED:
        y = filters.reshape(*filters.shape[:2], math.prod(w.shape[1:])) @ _unfolded(
            source, axes, groups
        )
    else:
        y = np.zeros((len(x), *filters.shape[:2], columns[-1]), x.dtype)
        for tap, cut in taps(axes):
            y += np.ascontiguousarray(filters[tap]) @ source[cut].reshape(columns)
    return _with_bias(y.reshape(len(x), len(w), *sizes), bias)


def _unfolded(source: Array, axes: list[Axis], groups: int) -> Array:
    """[batch, group, channel and tap, window]"""
    steps = list(zip(axes, source.strides[2:], strict=True))
    view = np.lib.stride_tricks.as_strided(
        source,
        (*source.shape[:2], *(axis.kernel for axis in axes), *(axis.windows for axis in axes)),
        (
            *source.strides[:2],
            *(axis.dilation * step for axis, step in steps),
            *(axis.stride * step for axis, step in steps),
        ),
        writeable=False,
    )
    depth = source.shape[1] // groups * math.prod(axis.kernel for axis in axes)
    windows = math.prod(axis.windows for axis in axes)
    return np.ascontiguousarray(view).reshape(len(source), groups, depth, windows)


@replaces("ConvTranspose", widens=True)
def conv_transpose(op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    groups = op["group"]
    _check_kernel(op, x, w)
    require(
        x.shape[1] == len(w) and len(w) % groups == 0,
        f"weights of shape {w.shape} in {groups} groups do not fit {x.shape[1]} channels",
    )
    axes = _transposed_geometry(op, x.shape[2:], w.shape[2:])
    channels = w.shape[1] * groups
    shape = [len(x), channels, *(max(axis.reach(), axis.before + axis.size) for axis in axes)]
    check_size(shape, x.dtype)
    y = np.zeros(shape, x.dtype)
    columns = x.reshape(len(x), groups, len(w) // groups, math.prod(x.shape[2:]))
    filters = w.reshape(groups, len(w) // groups, *w.shape[1:])
    for tap, cut in taps(axes):
        product = np.ascontiguousarray(filters[tap]).swapaxes(1, 2) @ columns
        y[cut] += product.reshape(len(x), channels, *x.shape[2:])
    return _with_bias(y[interior(axes)], bias)


def _transposed_geometry(op: Op, sizes: tuple[int, ...], kernel: tuple[int, ...]) -> list[Axis]:
    """The windows of the convolution that this one is the transpose of."""
    rank = len(sizes)
    strides, dilations = per_axis(op, "strides", rank, 1), per_axis(op, "dilations", rank, 1)
    extra = per_axis(op, "output_padding", rank, 0)
    auto_pad = op["auto_pad"] or "NOTSET"
    pads = per_axis(op, "pads", 2 * rank, 0) if auto_pad == "NOTSET" else [0] * 2 * rank
    wanted = op.get("output_shape", [])[-rank:]
    axes = []
    for index, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        full = (size - 1) * stride + (kernel[index] - 1) * dilations[index] + 1 + extra[index]
        before, after = pads[index], pads[rank + index]
        result = full - before - after
        if wanted or auto_pad.startswith("SAME"):
            result = wanted[index] if wanted else min(size * stride, full)
            total = max(full - result, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        require(result > 0, f"its pads leave a size of {result}")
        axes.append(Axis(result, kernel[index], stride, dilations[index], before, after, size))
    return axes


@replaces("Col2Im", widens=True)
def col_to_image(op: Op, x: Array, image: Array, block: Array) -> Any:
    axes, area = geometry(op, integers(image), integers(block)), math.prod(integers(block))
    windows = [axis.windows for axis in axes]
    require(
        x.ndim == 3 and x.shape[1] % area == 0 and x.shape[2] == math.prod(windows),
        f"columns of shape {x.shape} do not fit {windows} blocks of {integers(block)}",
    )
    columns = x.reshape(len(x), x.shape[1] // area, area, *windows)
    shape = [*columns.shape[:2], *(max(axis.reach(), axis.before + axis.size) for axis in axes)]
    check_size(shape, x.dtype)
    y = np.zeros(shape, x.dtype)
    for index, (_, cut) in enumerate(taps(axes)):
        y[cut] += columns[:, :, index]
    return y[interior(axes)]


def _check_kernel(op: Op, x: Array, w: Array) -> None:
    require(x.ndim == w.ndim >= 3, f"weights of shape {w.shape} do not fit an input of {x.shape}")
    stated = tuple(op.get("kernel_shape") or w.shape[2:])
    require(stated == w.shape[2:], f"kernel_shape {stated} differs from the weights' {w.shape[2:]}")
    require(all(stated), "the kernel is empty")


def _with_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        require(
            bias.shape == y.shape[1:2], f"a bias of {bias.shape} does not fit {y.shape[1]} filters"
        )
        y += bias.reshape(-1, *[1] * (y.ndim - 2))
    return y
