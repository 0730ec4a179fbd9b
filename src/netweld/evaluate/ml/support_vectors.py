"""Support vector machines, in the layout of LIBSVM."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from netweld.evaluate.ml import scores
from netweld.evaluate.registry import Kernel, Op, prepares, require
from netweld.graph.query import Array

_LEAST_PROBABILITY = 1e-7
_MOST_SWEEPS = 100


def _similarity(op: Op, vectors: Array, kind: str) -> Callable[[Array], Array]:
    """The kernel function, from an input to [sample, vector]."""
    require(kind in ("LINEAR", "POLY", "RBF", "SIGMOID"), f"{kind!r} is no kernel_type")
    gamma, offset, degree = op.get("kernel_params") or (0.0, 0.0, 0.0)

    def measure(given: Array) -> Any:
        x = scores.rows(given, width=vectors.shape[1])
        if kind == "RBF":
            distances = np.empty((len(x), len(vectors)), np.float32)
            for row, sample in zip(distances, x, strict=True):
                row[:] = np.square(vectors - sample).sum(axis=1)
            return np.exp(-gamma * distances)
        products = x @ vectors.T
        if kind == "LINEAR":
            return products
        scaled = gamma * products + offset
        return scaled**degree if kind == "POLY" else np.tanh(scaled)

    return measure


@prepares("SVMRegressor")
def svm_regressor(op: Op) -> Kernel:
    weights, rho = scores.floats(op, "coefficients"), op["rho"][0]
    if count := op["n_supports"]:
        require(len(weights) >= count, "it has fewer coefficients than support vectors")
        vectors = scores.floats(op, "support_vectors").reshape(count, -1)
        similarity, weights = _similarity(op, vectors, op["kernel_type"]), weights[:count]
    else:
        similarity, weights = _similarity(op, weights[None], "LINEAR"), np.ones(1, np.float32)

    def run(x: Array) -> Array:
        score = similarity(x) @ weights[:, None] + rho
        return np.where(score > 0, 1, -1) if op["one_class"] else score

    return run


@prepares("SVMClassifier")
def svm_classifier(op: Op) -> Kernel:
    require(len(scores.class_labels(op)) and op.get("rho"), "it needs class labels and rho")
    return _one_against_one(op) if any(op.get("vectors_per_class", ())) else _one_against_rest(op)


def _one_against_rest(op: Op) -> Kernel:
    transform, labels = scores.post_transform(op), scores.class_labels(op)
    weights = scores.floats(op, "coefficients").reshape(len(labels), -1)
    similarity, rho = _similarity(op, weights, "LINEAR"), op["rho"]

    def run(x: Array) -> tuple[Array, Array]:
        raw = similarity(x) + rho[0]
        winners = scores.first_largest(raw)
        if len(labels) == 2:  # a high score of either class chooses the second
            best = raw[np.arange(len(raw)), winners]
            winners[best >= 0.5 if weights.min() >= 0 else best > 0] = 1
        return labels[winners], scores.transformed(raw, transform)

    return run


def _one_against_one(op: Op) -> Kernel:
    transform, labels = scores.post_transform(op), scores.class_labels(op)
    counts, classes = op["vectors_per_class"], len(labels)
    require(len(counts) == classes > 1, "vectors_per_class does not fit the class labels")
    vectors = scores.floats(op, "support_vectors").reshape(sum(counts), -1)
    weights = scores.floats(op, "coefficients").reshape(classes - 1, len(vectors)).astype(float)
    similarity = _similarity(op, vectors, op["kernel_type"])
    owned = [slice(*ends) for ends in itertools.pairwise(np.cumsum([0, *counts]))]
    first, second = np.triu_indices(classes, 1)
    rho, slopes, offsets = (scores.floats(op, n)[: len(first)] for n in ("rho", "prob_a", "prob_b"))
    require(len(rho) == len(first), "it needs a rho for each pair of classes")
    require(len(slopes) == len(offsets) in (0, len(first)), "prob_a and prob_b do not fit")
    is_lone = classes == 2 and not len(slopes)
    widen = scores.both_classes(transform, is_probability=transform != "NONE") if is_lone else None

    def run(x: Array) -> tuple[Array, Array]:
        measured = similarity(x)
        # [sample, class, rival]: what the vectors of a class say against each other class
        sums = np.stack([measured[:, own] @ weights[:, own].T for own in owned], axis=1)
        margins = (sums[:, first, second - 1] + sums[:, second, first] + rho).astype(np.float32)
        votes = np.zeros((len(margins), classes), np.intp)
        np.add.at(votes, (np.arange(len(votes))[:, None], np.where(margins > 0, first, second)), 1)
        chosen = labels[votes.argmax(axis=1)]
        if len(slopes):
            wins = scores.logistic(-(margins * slopes + offsets))
            wins = wins.clip(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
            beats = np.zeros((len(wins), classes, classes), np.float32)
            beats[:, first, second], beats[:, second, first] = wins, 1 - wins
            return chosen, scores.transformed(_coupled(beats), transform)
        return chosen, widen(margins) if widen else scores.transformed(margins, transform)

    return run


def _coupled(beats: Array) -> Array:
    """Class probabilities from those of each pair, by Wu, Lin and Weng's second method.

    It minimizes p'Qp one class at a time. Its test for the end is loose, so part of the answer.
    """
    samples, classes, _ = beats.shape
    q = -beats * beats.swapaxes(1, 2)
    q[:, range(classes), range(classes)] = np.square(beats).sum(axis=1)
    result = np.full((samples, classes), 1 / classes, np.float32)
    unsettled = np.arange(samples)

    def slack(p: Array) -> Any:
        slope = np.matmul(q, p[..., None])[..., 0]
        return (p * slope).sum(axis=1, keepdims=True) - slope

    for _ in range(_MOST_SWEEPS):
        goes_on = np.abs(slack(result[unsettled])).max(axis=1) >= 0.005 / classes
        unsettled, q = unsettled[goes_on], q[goes_on]
        if not len(unsettled):
            break
        p = result[unsettled]
        for index in range(classes):
            step = slack(p)[:, index] / q[:, index, index]
            p[:, index] += step
            p /= 1 + step[:, None]
        result[unsettled] = p
    return result
