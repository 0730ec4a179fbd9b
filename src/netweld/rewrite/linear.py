"""The arithmetic of folding `scale * x + shift` into a linear layer, in any file format."""

from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from netweld.graph.query import Array
from netweld.rewrite.registry import Declined
from netweld.rewrite.storage import Storage


@dataclass(frozen=True)
class Linear:
    """A layer's constants, and which weight axes enumerate its output and input channels.

    A grouped layer reshapes its weight so that the group is an axis, listed in both tuples.
    """

    weight: Array
    bias: Array | None
    """Its last axis is the output channel. It is rounded to `weight.dtype` by every fold."""
    output_axes: tuple[int, ...]
    input_axes: tuple[int, ...] = ()

    @property
    def output_channels(self) -> int:
        return int(np.prod([self.weight.shape[axis] for axis in self.output_axes]))

    @property
    def input_channels(self) -> int:
        return int(np.prod([self.weight.shape[axis] for axis in self.input_axes]))

    def followed_by(
        self, scale: Array | None, shift: Array | None, storage: Storage
    ) -> "Linear | Declined":
        """The layer that computes `self(x) * scale + shift`, from per-channel vectors."""
        bias = None if self.bias is None else self.bias.astype(np.float64)
        with np.errstate(all="ignore"):
            if bias is not None and scale is not None:
                bias = bias * scale
            if shift is not None:
                bias = shift if bias is None else bias + shift
        return self._with(scale, self.output_axes, bias, storage)

    def preceded_by(
        self, scale: Array | None, shift: Array | None, storage: Storage
    ) -> "Linear | Declined":
        """The layer that computes `self(x * scale + shift)`, if it reads no padding."""
        bias = None if self.bias is None else self.bias.astype(np.float64)
        if shift is not None:
            axes = list(range(self.weight.ndim))
            with np.errstate(all="ignore"):
                response = np.einsum(
                    self.weight, axes, self._along(shift, self.input_axes), axes, self.output_axes
                ).ravel()
                bias = response if bias is None else bias + response
        return self._with(scale, self.input_axes, bias, storage)

    def _along(self, vector: Array, axes: tuple[int, ...]) -> Array:
        shape = [size if axis in axes else 1 for axis, size in enumerate(self.weight.shape)]
        return vector.astype(np.float64).reshape(shape)

    def _with(
        self, scale: Array | None, axes: tuple[int, ...], bias: Array | None, storage: Storage
    ) -> "Linear | Declined":
        weight, dtype = self.weight, self.weight.dtype
        with np.errstate(all="ignore"):
            bias = None if bias is None else bias.astype(dtype)
            if bias is not None and not is_finite(bias):
                return Declined(f"the folded bias would not be finite in {dtype.name}")
            if scale is not None:
                # Computed in float64 a block at a time, and rounded once.
                factor, weight = self._along(scale, axes), storage.empty(weight.shape, dtype)
                np.multiply(self.weight, factor, out=weight, dtype=np.float64, casting="unsafe")
                if not is_finite(weight):
                    return Declined(f"the folded weights would overflow {dtype.name}")
                if self._underflows(factor, axes):
                    return Declined(f"the folded weights would underflow {dtype.name}")
        return replace(self, weight=weight, bias=bias)

    def _underflows(self, factor: Array, axes: tuple[int, ...]) -> bool:
        """Whether scaling leaves a whole channel subnormal, where it loses its digits."""
        tiny = float(ml_dtypes.finfo(self.weight.dtype).tiny)
        if not np.any((factor != 0) & (np.abs(factor) < tiny * 2**24)):
            return False
        others = tuple(axis for axis in range(self.weight.ndim) if axis not in axes)
        largest = np.abs(self.weight).max(axis=others, keepdims=True).astype(np.float64)
        scaled = largest * np.abs(factor)
        return bool(np.any((largest >= tiny) & (scaled > 0) & (scaled < tiny)))


def is_finite(array: Array) -> bool:
    """Allocates nothing, unlike `np.isfinite(array).all()`."""
    return array.size == 0 or bool(np.isfinite(array.max()) and np.isfinite(array.min()))


def per_channel(constant: Array, rank: int, axis: int, channels: int) -> Array | None:
    """One float64 per channel, if that is how the constant broadcasts against a tensor of `rank`.

    None if it varies along another axis, or would add axes or channels.
    """
    if constant.ndim > rank:
        return None
    shape = (1,) * (rank - constant.ndim) + constant.shape
    if shape[axis] not in (1, channels) or constant.size != shape[axis]:
        return None
    return np.broadcast_to(constant.astype(np.float64).ravel(), (channels,))
