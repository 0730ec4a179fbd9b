"""Small tensors that depend only on sizes: computed at compile time, or else once per binding."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netweld.program.arrays import Array

_ONE, _HALF = np.float32(1), np.float32(0.5)
# A scale that only binding knows arrives as a size: an integer, in these parts of 1.
SCALE_PARTS = 2.0**40


def values(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def positions(count: int) -> Array:
    return np.arange(count)


def window_counts(
    count: int, taps: int, stride: int, dilation: int, start: int, low: int, high: int
) -> Array:
    """For each window from `start` on, how many of its taps are in [low, high)."""
    at = start + np.arange(count)[:, None] * stride + np.arange(taps) * dilation
    return np.asarray(((at >= low) & (at < high)).sum(axis=1))


def phase_offsets(count: int, start: int, stride: int, step: int, phase_step: int) -> Array:
    """Where each position from `start` on lies, if the phases of `stride` are stored apart."""
    whole, phase = np.divmod(np.arange(count) + start, stride)
    return np.asarray(whole * step + phase * phase_step)


def padded_positions(mode: str, size: int, before: int, count: int) -> Array:
    at = np.arange(count) - before
    if mode == "edge" or size <= 1:
        return np.clip(at, 0, max(size - 1, 0))
    if mode == "wrap":
        return at % size
    return np.asarray(size - 1 - np.abs(at % (2 * size - 2) - (size - 1)))


def _real(scale: float) -> float:
    return scale / SCALE_PARTS if isinstance(scale, int) else scale


def resize_coordinates(
    transform: str, size: int, count: int, scale: float, start: float, end: float
) -> Array:
    """Where each output lies in the input. In float32, which decides ties as other runtimes do."""
    at, last = np.arange(count, dtype=np.float32), np.float32(size - 1)
    if not count:
        return at
    scale = _real(scale)
    length = np.float32(scale) * np.float32(size) if scale else np.float32(count)
    ratio = np.float32(scale) if scale else np.float32(count) / np.float32(size)
    centred = (at + _HALF) / ratio - _HALF
    steps = np.float32(max(count - 1, 1))
    first, span = np.float32(start), np.float32(end) - np.float32(start)
    cropped = first * last + (at * span * last / steps if count > 1 else at + span * last * _HALF)
    transforms = {
        "asymmetric": at / ratio,
        "half_pixel": centred,
        "half_pixel_symmetric": np.float32(size / 2 * (1 - count / length)) + centred,
        "pytorch_half_pixel": centred if count > 1 else at,
        "tf_half_pixel_for_nn": (at + _HALF) / ratio,
        "align_corners": at * last / steps,
        "tf_crop_and_resize": cropped,
    }
    return np.asarray(transforms[transform])


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}


def resize_positions(rounding: str, shift: int, transform: str, size: int, *rest: Any) -> Array:
    at = resize_coordinates(transform, size, *rest).astype(np.float64)
    if rounding == "by_scale":
        rounding = "ceil" if _real(rest[1]) < 1 else "floor"
    return np.asarray(np.clip(_ROUNDINGS[rounding](at) + shift, 0, size - 1))


def resize_inside(transform: str, size: int, *rest: Any) -> Array:
    at = resize_coordinates(transform, size, *rest)
    return np.asarray((at >= 0) & (at <= size - 1))


def linear_weights(shift: int, *coordinates: Any) -> Array:
    at = resize_coordinates(*coordinates)
    return np.asarray(1 - np.abs(at - np.floor(at) - shift))


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.asarray(np.where(distance <= 1, near, far * (distance < 2)))


def cubic_weights(
    shift: int, a: float, exclude_outside: int, transform: str, size: int, *rest: Any
) -> Array:
    at = resize_coordinates(transform, size, *rest).astype(np.float64)
    taps = np.floor(at) + np.arange(-1, 3)[:, None]
    weights = _cubic(np.abs(taps - at), a)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < size)
        weights /= weights.sum(axis=0)
    return np.asarray(weights[shift + 1])


def _filter_taps(radius: int, *coordinates: Any) -> tuple[Array, Array]:
    at = resize_coordinates(*coordinates).astype(np.float64)[:, None]
    return at, np.floor(at) + np.arange(1 - radius, radius + 1)


def filter_positions(radius: int, transform: str, size: int, *rest: Any) -> Array:
    return np.asarray(np.clip(_filter_taps(radius, transform, size, *rest)[1], 0, size - 1))


def filter_weights(radius: int, mode: str, a: float, exclude_outside: int, *rest: Any) -> Array:
    """As (output, tap), for a filter that is as much wider as the axis shrinks."""
    (_, size, count, scale, *_), (at, taps) = rest, _filter_taps(radius, *rest)
    distance = np.abs(taps - at) * min(scale or count / max(size, 1), 1)
    weights = _cubic(distance, a) if mode == "cubic" else np.maximum(1 - distance, 0)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < size)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


TABLES: dict[str, Callable[..., Array]] = {
    function.__name__: function
    for function in (
        values,
        positions,
        window_counts,
        phase_offsets,
        padded_positions,
        resize_positions,
        resize_inside,
        linear_weights,
        cubic_weights,
        filter_positions,
        filter_weights,
    )
}
