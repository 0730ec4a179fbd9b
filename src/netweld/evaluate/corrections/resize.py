"""Resize and Upsample. Sizes and coordinates are computed in float32, as runtimes compute them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, check_size, integers, normal_axis, replaces, require
from netweld.graph.query import Array

_F = np.float32


@dataclass(frozen=True)
class _Stretch:
    """What happens to one axis."""

    old: int
    new: int
    scale: np.float32
    start: np.float32
    end: np.float32


def _half_pixel(x: Array, s: _Stretch) -> Any:
    return (x + _F(0.5)) / s.scale - _F(0.5)


def _crop(x: Array, s: _Stretch) -> Any:
    if s.new == 1:
        return x + _F(0.5) * (s.start + s.end) * _F(s.old - 1)
    return s.start * _F(s.old - 1) + x * (s.end - s.start) * _F(s.old - 1) / _F(s.new - 1)


_COORDINATES: dict[str, Callable[[Array, _Stretch], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda x, s: (
        _F(s.old / 2) * (1 - _F(s.new) / (s.scale * _F(s.old))) + (x + _F(0.5)) / s.scale - _F(0.5)
    ),
    "pytorch_half_pixel": lambda x, s: _half_pixel(x, s) if s.new > 1 else 0 * x,
    "align_corners": lambda x, s: x * _F(s.old - 1) / _F(max(s.new - 1, 1)),
    "asymmetric": lambda x, s: x / s.scale,
    "tf_half_pixel_for_nn": lambda x, s: (x + _F(0.5)) / s.scale,
    "tf_crop_and_resize": _crop,
}
# ONNX Runtime takes a coordinate that is this near to a tie for one.
_TIE = 2.0**-20
_ROUNDINGS: dict[str, Callable[[Array], Any]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5 - _TIE),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}


@replaces("Resize", "Upsample", widens=True)
def resize(op: Op, x: Array, *inputs: Any) -> Array:
    if op.op_type == "Upsample" or op.opset < 11:
        inputs = (None, inputs[0] if inputs else np.array(op["scales"], _F))
    roi, scales, sizes = (
        a if a is not None and a.size else None for a in (*inputs, None, None, None)[:3]
    )
    stretches = _stretches(op, x.shape, roi, scales, sizes)
    shape = [stretches[axis].new if axis in stretches else n for axis, n in enumerate(x.shape)]
    check_size(shape, x.dtype)
    transform = op.get("coordinate_transformation_mode", "asymmetric")
    require(transform in _COORDINATES, f"{transform!r} is no coordinate mode")
    require(op["mode"] in ("nearest", "linear", "cubic"), f"{op['mode']!r} is no mode")
    crops = transform == "tf_crop_and_resize"
    if not math.prod(shape):
        return np.empty(shape, x.dtype)
    if tuple(shape) == x.shape and not crops:
        return x
    y, outside = x, np.zeros((), bool)
    # Integers are rounded after each antialiased axis, from the last one on.
    stepwise = x.dtype.kind in "iu" and op.get("antialias")
    for axis in sorted(stretches, key=lambda axis: -axis if stepwise else stretches[axis].scale):
        stretch = stretches[axis]
        if stretch.scale == 1 and stretch.new == stretch.old and not crops:
            continue
        at = _COORDINATES[transform](np.arange(stretch.new, dtype=_F), stretch).astype(np.float64)
        sample = _nearest if op["mode"] == "nearest" else _interpolate
        y = sample(op, y, axis, at, stretch)
        if stepwise:
            y = np.clip(np.floor(y + 0.5), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
        if crops:
            beyond = (at < 0) | (at > stretch.old - 1)
            outside = outside | beyond.reshape(-1, *[1] * (x.ndim - 1 - axis))
    if crops:
        y = np.where(outside, op["extrapolation_value"], y)
    if x.dtype.kind in "iu" and y.dtype.kind == "f":
        rounded = np.rint(y) if op["mode"] == "cubic" else y
        return np.clip(rounded, np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y


def _stretches(
    op: Op, shape: tuple[int, ...], roi: Array | None, scales: Array | None, sizes: Array | None
) -> dict[int, _Stretch]:
    axes = [normal_axis(axis, len(shape)) for axis in op.get("axes") or range(len(shape))]
    require((scales is None) != (sizes is None), "it needs either scales or sizes")
    old = np.array([shape[axis] for axis in axes], _F)
    if sizes is None:
        assert scales is not None
        require(scales.shape == old.shape and (scales > 0).all(), f"bad scales {scales.tolist()}")
        factors = scales.astype(_F)
        new = [int(size) for size in factors * old]
    else:
        new = integers(sizes)
        require(len(new) == len(axes), f"{len(new)} sizes do not fit {len(axes)} axes")
        factors = np.array(new, _F) / old
        if (policy := op.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            new = [int(size + 0.5) for size in factors * old]
    bounds = np.repeat(np.array([[0], [1]], _F), len(axes), axis=1)
    if roi is not None and op["coordinate_transformation_mode"] == "tf_crop_and_resize":
        bounds = roi.astype(_F).reshape(bounds.shape)
    return {
        axis: _Stretch(shape[axis], new[index], factors[index], *bounds[:, index])
        for index, axis in enumerate(axes)
    }


def _nearest(op: Op, x: Array, axis: int, at: Array, stretch: _Stretch) -> Array:
    before_opset_11 = "ceil" if stretch.scale < 1 else "floor"
    picked = _ROUNDINGS[op.get("nearest_mode", before_opset_11)](at)
    return np.asarray(np.take(x, picked.astype(np.intp), axis, mode="clip"))


def _interpolate(op: Op, x: Array, axis: int, at: Array, stretch: _Stretch) -> Array:
    cubic = op["mode"] == "cubic"
    narrowing = min(float(stretch.scale), 1.0) if op.get("antialias") else 1.0
    radius = math.ceil((2 if cubic else 1) / narrowing)
    positions = np.floor(at).astype(np.intp)[:, None] + np.arange(1 - radius, radius + 1)
    distances = np.abs(positions - at[:, None]) * narrowing
    weights = (
        cubic_weights(distances, op["cubic_coeff_a"]) if cubic else np.maximum(1 - distances, 0)
    )
    if op.get("exclude_outside"):
        weights = np.where((positions >= 0) & (positions < stretch.old), weights, 0)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.result_type(x, _F))
    trailing = [1] * (x.ndim - 1 - axis)
    return np.asarray(
        sum(
            np.take(x, position, axis, mode="clip") * weight.reshape(-1, *trailing)
            for position, weight in zip(positions.T, weights.T, strict=True)
        )
    )


def cubic_weights(distances: Array, a: float) -> Array:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distances - (a + 3)) * distances * distances + 1
    far = a * (((distances - 5) * distances + 8) * distances - 4)
    return np.where(distances <= 1, near, np.where(distances < 2, far, 0))
