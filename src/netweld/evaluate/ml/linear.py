"""Linear models."""

import numpy as np

from netweld.evaluate.ml import scores
from netweld.evaluate.registry import Kernel, Op, prepares, require
from netweld.graph.query import Array


@prepares("LinearRegressor")
def linear_regressor(op: Op) -> Kernel:
    transform = scores.post_transform(op)
    weights = scores.floats(op, "coefficients").reshape(op["targets"], -1).T
    intercepts = scores.floats(op, "intercepts")
    offset = intercepts if len(intercepts) == op["targets"] else np.float32(0)
    return lambda x: scores.transformed(
        scores.rows(x, width=len(weights)) @ weights + offset, transform
    )


@prepares("LinearClassifier")
def linear_classifier(op: Op) -> Kernel:
    transform, labels = scores.post_transform(op), scores.class_labels(op)
    intercepts = scores.floats(op, "intercepts")
    if not len(intercepts):
        intercepts = np.zeros(len(labels), np.float32)
    weights = scores.floats(op, "coefficients").reshape(len(intercepts), -1).T
    is_binary = len(intercepts) == 1
    require(len(labels) == max(len(intercepts), 2), "it needs one label for each class")
    widen = scores.both_classes(transform, is_probability=True) if is_binary else None

    def run(x: Array) -> tuple[Array, Array]:
        raw = scores.rows(x, width=len(weights)) @ weights + intercepts
        if widen:
            return labels[(raw[:, 0] > 0).astype(np.intp)], widen(raw)
        return labels[scores.first_largest(raw)], scores.transformed(raw, transform)

    return run
