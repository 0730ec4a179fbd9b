"""16-bit floats are computed in float32, and stay that until they leave their graph.

The kernels and ONNX Runtime do the same, so `Sqrt(x * x)` does not overflow on the way.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.graph.query import Array

_HALF_FLOATS = ("float16", "bfloat16")


@dataclass(frozen=True, slots=True)
class Unrounded:
    """A tensor of the type `dtype`, held in float32."""

    wide: Array
    dtype: np.dtype[Any]


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and dtype.name in _HALF_FLOATS


def widened(value: Any) -> Any:
    if isinstance(value, np.ndarray) and is_half(value.dtype):
        return value.astype(np.float32)
    return value.wide if isinstance(value, Unrounded) else value


def rounded(value: Any) -> Any:
    if not isinstance(value, Unrounded):
        return value
    with np.errstate(all="ignore"):
        return value.wide.astype(value.dtype)


def is_out_of_range(value: Any) -> bool:
    """Whether rounding would make an infinity, or leave nothing but zeros and subnormals."""
    if not isinstance(value, Unrounded) or value.dtype != np.float16:
        return False
    largest = np.abs(value.wide).max(initial=0, where=np.isfinite(value.wide))
    limits = np.finfo(np.float16)
    if not largest or limits.smallest_normal <= largest <= limits.max:
        return False
    return not np.array_equal(rounded(value), value.wide, equal_nan=True)
