"""How far one output is from another."""

import math
from typing import Any

import numpy as np

from netweld.graph.query import Array

_TOLERANCE = 1e-4
_HALF_TOLERANCE = 1e-2


def error(actual: Any, expected: Any, least_scale: float = 0.0) -> float:
    """For floats, the largest difference over the largest expected magnitude, or `least_scale`.

    For other tensors it is the share of elements that differ. It is infinite where shapes or types
    differ, or where only one side is NaN or infinite.
    """
    if isinstance(expected, dict) and isinstance(actual, dict) and list(actual) == list(expected):
        return error(np.array([*actual.values()]), np.array([*expected.values()]))
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return max(map(error, actual, expected), default=0.0)
    if not isinstance(expected, np.ndarray) or not isinstance(actual, np.ndarray):
        return 0.0 if actual is None and expected is None else math.inf
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    if not _is_float(expected):
        return np.count_nonzero(actual != expected) / max(expected.size, 1)
    actual, expected = (a.astype(np.result_type(a.dtype, np.float64)) for a in (actual, expected))
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    difference = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = max(magnitude(expected), least_scale)
    if difference == 0:
        return 0.0
    return difference / scale if scale and math.isfinite(difference) else math.inf


def magnitude(output: Any) -> float:
    """The largest that is finite in a tensor of floats, and 0 for anything else."""
    if not isinstance(output, np.ndarray) or not _is_float(output):
        return 0.0
    return float(np.abs(output[np.isfinite(output)]).max(initial=0))


def varies(results: list[Any]) -> bool:
    """Whether one output, over several runs, is anything but empty or constant."""
    arrays = [x for x in results if isinstance(x, np.ndarray) and x.size]
    if any(isinstance(x, list | dict) and x for x in results):
        return True
    uneven = [x for x in arrays if (x != x.flat[0]).any()]
    if len(arrays) > 1 and len(uneven) == len(arrays):
        return any(error(x, arrays[0]) > 0 for x in arrays[1:])
    return bool(uneven) or any(x.flat[0] != arrays[0].flat[0] for x in arrays)


def tolerance(expected: Any) -> float:
    """The error that needs no further explanation."""
    if not isinstance(expected, np.ndarray):
        return _TOLERANCE
    if not _is_float(expected):
        return 0.0
    return _HALF_TOLERANCE if expected.itemsize <= 2 else _TOLERANCE


def describe_difference(actual: Any, expected: Any) -> str:
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray):
        if actual.shape != expected.shape:
            return f"has shape {list(actual.shape)} instead of {list(expected.shape)}"
        if actual.dtype != expected.dtype:
            return f"is {actual.dtype} instead of {expected.dtype}"
        if not _is_float(expected):
            return f"differs in {np.count_nonzero(actual != expected)} of {expected.size} elements"
    measured = error(actual, expected)
    return f"has an error of {measured:.2g}" if math.isfinite(measured) else "has other values"


def finite_share(outputs: list[Any]) -> float:
    """How much of a result says anything: NaN equals NaN whatever a rewrite did."""
    arrays = [x for x in outputs if isinstance(x, np.ndarray) and x.size]
    shares = [float(np.isfinite(x).mean()) if _is_float(x) else 1.0 for x in arrays]
    return sum(shares) / len(shares) if shares else 1.0


def _is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or "float" in array.dtype.name
