"""What classifiers and regressors share: rows of features, labels, and `post_transform`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, require
from netweld.graph.query import Array


def rows(x: Array, dtype: Any = np.float32, width: int | None = None) -> Array:
    """A matrix with one sample in each row. A vector is one sample."""
    require(x.ndim in (1, 2), f"it needs a vector or a matrix, not rank {x.ndim}")
    require(width in (None, x.shape[-1]), f"it needs {width} features, not {x.shape[-1]}")
    return np.atleast_2d(x).astype(dtype, copy=False)


def floats(op: Op, name: str) -> Array:
    """An attribute that is a list of floats, or a tensor under a longer name."""
    tensor = op.get(f"{name}_as_tensor")
    return np.array(op.get(name, ()), np.float32) if tensor is None else np.ravel(tensor)


def class_labels(op: Op) -> Array:
    if op.get("classlabels_strings"):
        return np.array(op["classlabels_strings"], object)
    return np.array(op.get("classlabels_ints") or op.get("classlabels_int64s", ()), np.int64)


def logistic(scores: Array) -> Any:
    return 1 / (1 + np.exp(-scores))


def _softmax(scores: Array) -> Any:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def _softmax_zero(scores: Array) -> Any:
    """A score of zero stays zero."""
    largest = scores.max(axis=1, keepdims=True)
    counts = np.abs(scores) > 1e-7
    powers = np.where(counts, np.exp(scores - largest), scores * np.exp(-largest))
    return powers / np.where(counts, powers, 0).sum(axis=1, keepdims=True)


def _probit(scores: Array) -> Any:
    """Through Winitzki's approximation of the inverse of erf, which errs by up to 2e-3."""
    x = scores.astype(np.float32) * 2 - 1
    log = np.log((1 - x) * (1 + x))
    middle = np.float32(2) / (np.float32(3.14159) * np.float32(0.147)) + log / 2
    return np.copysign(
        np.sqrt(2 * (np.sqrt(middle * middle - log * (1 / np.float32(0.147))) - middle)), x
    )


# In the order of ONNX Runtime's codes for TreeEnsemble. The specification swaps 1 and 2.
TRANSFORMS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": logistic,
    "SOFTMAX": _softmax,
    "SOFTMAX_ZERO": _softmax_zero,
    "PROBIT": _probit,
}


def post_transform(op: Op) -> str:
    given = op["post_transform"]
    name = dict(enumerate(TRANSFORMS)).get(given, given)
    require(name in TRANSFORMS, f"{given!r} is no post_transform")
    return str(name)


def transformed(scores: Array, transform: str) -> Array:
    """A lone score is left as it is, except by PROBIT."""
    return TRANSFORMS[transform if scores.shape[1] > 1 or transform == "PROBIT" else "NONE"](scores)


def both_classes(transform: str, *, is_probability: bool) -> Callable[[Array], Array]:
    """Makes two columns of the one that scores the second class: a probability, or a margin."""
    require(transform != "PROBIT", "PROBIT is undefined for one score of two classes")
    if transform == "LOGISTIC":
        return lambda score: logistic(np.hstack([-score, score]))
    return lambda score: np.hstack([1 - score if is_probability else -score, score])


def first_largest(scores: Array) -> Array:
    """Each row's winner, as a scan with `>` finds it: a NaN wins only in first place."""
    best = np.where(np.isnan(scores), -np.inf, scores).argmax(axis=1)
    return np.where(np.isnan(scores[:, 0]), 0, best)
