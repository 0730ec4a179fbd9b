"""Fourier transforms and their windows. A last axis of 2 holds real and imaginary parts."""

from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, check_size, normal_axis, replaces, require
from netweld.graph.query import Array


def _numbers(signal: Array) -> Array:
    """The samples without the axis of parts, which a real [batch, sample] signal may lack."""
    if signal.ndim == 2:
        return signal
    require(signal.ndim > 2 and signal.shape[-1] in (1, 2), f"{signal.shape} is no signal's shape")
    return signal[..., 0] if signal.shape[-1] == 1 else signal[..., 0] + 1j * signal[..., 1]


def _spectrum(samples: Array, length: int, axis: int, one_sided: bool) -> Array:
    if one_sided and samples.dtype.kind == "f":
        return np.fft.rfft(samples, length, axis)
    whole = np.fft.fft(samples, length, axis)
    return whole.take(range(length // 2 + 1), axis) if one_sided else whole


def _parts(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], axis=-1)


@replaces("DFT", widens=True)
def dft(op: Op, x: Array, length: Array | None = None, given_axis: Array | None = None) -> Any:
    axis = normal_axis(op.get("axis", -2) if given_axis is None else given_axis.item(), x.ndim)
    require(axis < x.ndim - 1, "its axis is the one that holds real and imaginary parts")
    samples = _numbers(x[None])[0]
    to_real = op["inverse"] and op["onesided"]
    size = 2 * (x.shape[axis] - 1) if to_real else x.shape[axis]
    size = size if length is None else length.item()
    check_size([*x.shape[:axis], size, *x.shape[axis + 1 :]], np.complex128)
    if not size:
        return np.empty((*samples.shape, 2), x.dtype).take([], axis)
    if to_real:
        return np.fft.irfft(samples, size, axis)[..., None]
    if op["inverse"]:
        return _parts(np.fft.ifft(samples, size, axis))
    return _parts(_spectrum(samples, size, axis, op["onesided"]))


@replaces("STFT", widens=True)
def stft(
    op: Op, x: Array, step: Array, window: Array | None = None, length: Array | None = None
) -> Array:
    samples = _numbers(x)
    size = samples.shape[1] if length is None else length.item()
    if window is not None:
        require(length is None or len(window) == size, "its window and frame_length differ")
        size = len(window)
    require(step.item() > 0, "its frame_step is not positive")
    require(0 < size <= samples.shape[1], f"a frame of {size} does not fit {x.shape[1]} samples")
    frames = np.lib.stride_tricks.sliding_window_view(samples, size, axis=1)[:, :: step.item()]
    check_size(frames.shape, np.complex128)
    return _parts(_spectrum(frames if window is None else frames * window, size, 2, op["onesided"]))


@replaces("HannWindow", "HammingWindow", "BlackmanWindow")
def window(op: Op, size: Array) -> Any:
    check_size([size.item()], np.float64)
    return op.reference(size.reshape(()))


@replaces("MelWeightMatrix")
def mel_weight_matrix(op: Op, *inputs: Array) -> Any:
    check_size([inputs[0].item(), inputs[1].item() // 2 + 1], np.float64)
    return op.reference(*(x.reshape(()) for x in inputs))
