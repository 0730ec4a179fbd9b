"""The arithmetic of folding `scale * x + shift` into a linear layer, in any file format."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from netweld.graph.memory import release_pages
from netweld.graph.query import Array
from netweld.rewrite.engine.registry import Declined
from netweld.rewrite.engine.storage import Storage

CANCELS = Declined("the shift is large enough to cancel significant digits")
_SLAB_BYTES = 32 << 20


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
            if scale is None and cancels_bias(bias, shift, self.weight.dtype):
                return CANCELS
            if shift is not None:
                bias = shift if bias is None else bias + shift
        return self._with(scale, self.output_axes, bias, storage)

    def preceded_by(
        self, scale: Array | None, shift: Array | None, storage: Storage
    ) -> "Linear | Declined":
        """The layer that computes `self(x * scale + shift)`, if it reads no padding."""
        bias = None if self.bias is None else self.bias.astype(np.float64)
        if shift is not None:
            if self._largest_product(shift) > safe_ratio(self.weight.dtype):
                return CANCELS
            axes = list(range(self.weight.ndim))
            with np.errstate(all="ignore"):
                response = np.einsum(
                    self.weight, axes, self._along(shift, self.input_axes), axes, self.output_axes
                ).ravel()
                bias = response if bias is None else bias + response
        return self._with(scale, self.input_axes, bias, storage)

    def _largest_product(self, shift: Array) -> float:
        """The input must supply as much again, with the other sign, for a result of about 1."""
        with np.errstate(all="ignore"):
            products = self._largest(self.input_axes) * self._along(shift, self.input_axes)
        return float(np.abs(products).max())

    def _largest(self, axes: tuple[int, ...]) -> Array:
        """The largest magnitude in each channel."""
        others = tuple(axis for axis in range(self.weight.ndim) if axis not in axes)
        ends = self.weight.max(others, keepdims=True), self.weight.min(others, keepdims=True)
        return np.asarray(np.abs(np.array(ends, np.float64)).max(axis=0))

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
                factor = self._along(scale, axes)
                if self._underflows(factor, axes):
                    return Declined(f"the folded weights would underflow {dtype.name}")
                weight = storage.empty(weight.shape, dtype)
                if not _multiply(self.weight, factor, weight):
                    return Declined(f"the folded weights would overflow {dtype.name}")
        release_pages(self.weight)
        return replace(self, weight=weight, bias=bias)

    def _underflows(self, factor: Array, axes: tuple[int, ...]) -> bool:
        """Whether scaling leaves a whole channel subnormal, where it loses its digits."""
        tiny = float_limits(self.weight.dtype).tiny
        if not np.any((factor != 0) & (np.abs(factor) < tiny * 2**24)):
            return False
        largest = self._largest(axes)
        scaled = largest * np.abs(factor)
        return bool(np.any((largest >= tiny) & (scaled > 0) & (scaled < tiny)))


def _multiply(weight: Array, factor: Array, out: Array) -> bool:
    """Scale in float64 and round once, a slab at a time. Returns whether all is finite."""
    arrays = weight, np.broadcast_to(factor, weight.shape), out
    axis = next((axis for axis, size in enumerate(weight.shape) if size > 1), 0)
    slabs = min(weight.shape[axis], weight.nbytes // _SLAB_BYTES + 1)
    for source, part, target in zip(*(np.array_split(a, slabs, axis) for a in arrays), strict=True):
        np.multiply(source, part, out=target, dtype=np.float64, casting="unsafe")
        if not is_finite(target):
            return False
        release_pages(source)
        release_pages(target)
    return True


class FloatLimits(NamedTuple):
    epsilon: float
    tiny: float
    """The smallest normal number."""
    largest: float


def float_limits(dtype: np.dtype[Any]) -> FloatLimits:
    if dtype.name == "bfloat16":
        return FloatLimits(2.0**-7, 2.0**-126, 255 * 2.0**120)
    info = np.finfo(dtype)
    return FloatLimits(float(info.eps), float(info.tiny), float(info.max))


def safe_ratio(dtype: np.dtype[Any]) -> float:
    """How many times larger than a number another may be, if their sum is to keep both."""
    return max(1e-4 / float_limits(dtype).epsilon, 4.0)


def cancels_bias(bias: Array | None, shift: Array | None, dtype: np.dtype[Any]) -> bool:
    """Whether the shift takes back a large bias, as `(y + 2**23) - 2**23` does to round y."""
    if bias is None or shift is None:
        return False
    limit = safe_ratio(np.dtype(np.float32) if dtype.itemsize < 4 else dtype)
    return bool(np.any(np.abs(bias) > limit * np.maximum(np.abs(bias + shift), 1)))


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
