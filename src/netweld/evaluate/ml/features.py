"""Ops that prepare numeric features."""

import math
from typing import Any

import numpy as np

from netweld.evaluate.ml.scores import floats
from netweld.evaluate.registry import Kernel, Op, check_size, prepares, replaces, require
from netweld.graph.query import Array


@replaces("ArrayFeatureExtractor")
def array_feature_extractor(op: Op, x: Array, indices: Array) -> Array:
    inside = (indices >= 0) & (indices < x.shape[-1])
    require(inside.all(), f"an index is out of range for {x.shape[-1]} features")
    return np.atleast_2d(x)[..., indices.ravel()]


@replaces("Binarizer")
def binarizer(op: Op, x: Array) -> Any:
    require(not np.isnan(x).any(), "it is NaN")
    return x > op["threshold"]


@replaces("FeatureVectorizer")
def feature_vectorizer(op: Op, *inputs: Array) -> Array:
    """Each input is cut or filled with zeros to its stated width."""
    widths, samples = op["inputdimensions"], len(np.atleast_2d(inputs[0]))
    require(len(widths) == len(inputs), f"{len(widths)} widths do not fit {len(inputs)} inputs")
    check_size([samples, sum(widths)], np.float32)
    result = np.zeros((samples, sum(widths)), np.float32)
    for x, part in zip(inputs, np.split(result, np.cumsum(widths[:-1]), axis=1), strict=True):
        given = x.reshape(samples, math.prod(np.atleast_2d(x).shape[1:]))[:, : part.shape[1]]
        part[:, : given.shape[1]] = given
    return result


def _per_feature(values: Array, x: Array) -> Array:
    """The values repeat along the flattened input, with the period of its second axis."""
    return np.resize(values, x.shape) if x.ndim > 2 else values


def _features(x: Array) -> int:
    require(x.ndim, "it needs a vector or a matrix, not a scalar")
    return int(x.shape[min(x.ndim - 1, 1)])


@replaces("Imputer")
def imputer(op: Op, x: Array) -> Array:
    kind = "float" if x.dtype.kind == "f" else "int64"
    values = np.array(op.get(f"imputed_value_{kind}s", ()), x.dtype)
    require(len(values), f"it has no imputed values for {x.dtype}")
    replaced = op[f"replaced_value_{kind}"]
    missing = np.isnan(x) if math.isnan(replaced) else x == replaced
    return np.where(
        missing, _per_feature(values, x) if len(values) == _features(x) else values[0], x
    )


@prepares("Normalizer")
def normalizer(op: Op) -> Kernel:
    norm = op["norm"]
    require(norm in ("MAX", "L1", "L2"), f"{norm!r} is no norm")

    def run(given: Array) -> Array:
        require(given.ndim in (1, 2), f"it needs a vector or a matrix, not rank {given.ndim}")
        x = given.astype(np.float32, copy=False)
        if norm == "MAX":  # the largest value, not the largest magnitude
            size = np.fmax.reduce(x, axis=-1, keepdims=True, initial=np.finfo(np.float32).min)
        elif norm == "L1":
            size = np.abs(x).sum(axis=-1, keepdims=True)
        else:
            size = np.sqrt(np.square(x).sum(axis=-1, keepdims=True))
        return np.where(size == 0, x, x / size)

    return run


@prepares("Scaler")
def scaler(op: Op) -> Kernel:
    offset, scale = floats(op, "offset"), floats(op, "scale")
    require(len(offset) == len(scale) > 0, "it needs as many offsets as scales")

    def run(x: Array) -> Any:
        require(len(scale) in (1, _features(x)), f"it needs {len(scale)} features")
        x = x if x.dtype.kind == "f" else x.astype(np.float32)
        return (x - _per_feature(offset, x)) * _per_feature(scale, x)

    return run
