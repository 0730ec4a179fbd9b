"""Normalizations, and the Softmax family."""

import math
from typing import Any

import numpy as np

from netweld.evaluate.corrections import reductions
from netweld.evaluate.registry import Op, normal_axis, replaces, require
from netweld.graph.query import Array


@replaces("BatchNormalization", widens=True)
def batch_normalization(op: Op, x: Array, *parameters: Array) -> Any:
    data = x.reshape(-1, 1) if x.ndim == 1 else x
    per_channel = op.get("spatial", 1)
    shape = data.shape[1:2] if per_channel else data.shape[1:]
    require(all(p.shape == shape for p in parameters), f"its parameters must have shape {shape}")
    ones = (1,) * (data.ndim - 1 - len(shape))
    scale, offset, mean, variance = (p.reshape(shape + ones) for p in parameters)
    running: tuple[Array, ...] = ()
    if op.get("training_mode") or op.outputs > 1:
        axes = (0, *range(1 + len(shape), data.ndim))
        mean = reductions.mean(data, axes)
        variance = reductions.mean(np.square(data - mean), axes)
        running = tuple(
            old * op["momentum"] + new.reshape(shape) * (1 - op["momentum"])
            for old, new in zip(parameters[2:], (mean, variance), strict=True)
        )
        # Before opset 14 it also gives the batch's own mean and inverse deviation.
        running += mean.reshape(shape), 1 / np.sqrt(variance + op["epsilon"]).reshape(shape)
    y = (data - mean) * (scale / np.sqrt(variance + op["epsilon"])) + offset
    return (y.reshape(x.shape), *running)


@replaces("LayerNormalization", widens=True)
def layer_normalization(op: Op, x: Array, scale: Array, offset: Array | None = None) -> Any:
    axes = tuple(range(normal_axis(op["axis"], x.ndim), x.ndim))
    y, mean, inverse_deviation = _standardize(x, axes, op["epsilon"])
    y = y * scale if offset is None else y * scale + offset
    require(y.shape == x.shape, "the scale or the bias is larger than the input")
    return y, mean.astype(np.float32), inverse_deviation.astype(np.float32)


@replaces("RMSNormalization", widens=True)
def rms_normalization(op: Op, x: Array, scale: Array) -> Any:
    axes = tuple(range(normal_axis(op["axis"], x.ndim), x.ndim))
    return x / np.sqrt(reductions.mean(x * x, axes) + op["epsilon"]) * scale


@replaces("InstanceNormalization", widens=True)
def instance_normalization(op: Op, x: Array, scale: Array, offset: Array) -> Any:
    require(scale.shape == offset.shape == x.shape[1:2], "it needs one scale and bias per channel")
    scale, offset = (p.reshape(len(p), *[1] * (x.ndim - 2)) for p in (scale, offset))
    return _standardize(x, tuple(range(2, x.ndim)), op["epsilon"])[0] * scale + offset


@replaces("MeanVarianceNormalization", widens=True)
def mean_variance_normalization(op: Op, x: Array) -> Any:
    axes = tuple({normal_axis(axis, x.ndim) for axis in op["axes"]})
    centred = x - reductions.mean(x, axes)
    return centred / (np.sqrt(reductions.mean(centred * centred, axes)) + op.get("epsilon", 1e-9))


@replaces("GroupNormalization", widens=True)
def group_normalization(op: Op, x: Array, scale: Array, offset: Array) -> Any:
    groups, channels = op["num_groups"], x.shape[1]
    require(channels % groups == 0, f"{channels} channels do not form {groups} groups")
    grouped = x.reshape(len(x), groups, channels // groups, math.prod(x.shape[2:]))
    # Before opset 21 there is one scale per group, and from then on one per channel.
    scale, offset = (p.reshape(groups, -1, 1) for p in (scale, offset))
    return (_standardize(grouped, (2, 3), op["epsilon"])[0] * scale + offset).reshape(x.shape)


def _standardize(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    mean = reductions.mean(x, axes)
    centred = x - mean
    inverse_deviation = 1 / np.sqrt(reductions.mean(centred * centred, axes) + epsilon)
    return centred * inverse_deviation, mean, inverse_deviation


@replaces("Softmax", "LogSoftmax", "Hardmax", widens=True)
def softmax(op: Op, x: Array) -> Array:
    axis = normal_axis(op["axis"], x.ndim)
    if not x.size:
        return x
    # Before opset 13 these flatten everything from the axis on.
    rows = x.reshape(*x.shape[:axis], -1) if op.opset < 13 else x
    if op.op_type == "Hardmax":
        y = np.zeros_like(rows)
        np.put_along_axis(y, rows.argmax(axis, keepdims=True), 1, axis)
        return y.reshape(x.shape)
    shifted = rows - rows.max(axis, keepdims=True)
    powers = np.exp(shifted)
    if op.op_type == "Softmax":
        return np.reshape(powers / powers.sum(axis, keepdims=True), x.shape)
    # Leaving the largest term, which is 1, to log1p keeps the digits of a near-zero result.
    np.put_along_axis(powers, rows.argmax(axis, keepdims=True), 0, axis)
    return np.reshape(shifted - np.log1p(powers.sum(axis, keepdims=True)), x.shape)
