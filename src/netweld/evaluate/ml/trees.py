"""From the votes of a forest to scores and labels."""

import numpy as np

from netweld.evaluate.ml import forest, scores
from netweld.evaluate.registry import Kernel, Op, prepares, require
from netweld.graph.query import Array

_AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")  # in the order of TreeEnsemble's codes


def _samples(x: Array) -> Array:
    return scores.rows(x, np.float64 if x.dtype == np.float64 else np.float32)


@prepares("TreeEnsemble", "TreeEnsembleRegressor", widens=True)
def tree_regressor(op: Op) -> Kernel:
    given, transform = op["aggregate_function"], scores.post_transform(op)
    aggregate = dict(enumerate(_AGGREGATES)).get(given, given)
    require(aggregate in _AGGREGATES, f"{given!r} is no aggregate_function")
    if op.op_type == "TreeEnsemble":
        trees = forest.from_positions(op)
    else:
        trees = forest.from_ids(op, "target", op["n_targets"])
    base = scores.floats(op, "base_values")
    require(len(base) in (0, trees.target_count), "it needs one base value for each target")

    def run(x: Array) -> Array:
        totals, voted = trees.totals(_samples(x), aggregate)
        if len(base):  # of several targets, one that no leaf voted for stays 0
            totals += np.where(voted | (len(base) == 1), base, 0)
        return scores.transformed(totals, transform)

    return run


@prepares("TreeEnsembleClassifier")
def tree_classifier(op: Op) -> Kernel:
    transform, labels = scores.post_transform(op), scores.class_labels(op)
    trees, base = forest.from_ids(op, "class", len(labels)), scores.floats(op, "base_values")
    require(len(base) <= len(labels), "it has more base values than classes")
    if len(labels) == 2:
        return _two_classes(trees, labels, base, transform)

    def run(x: Array) -> tuple[Array, Array]:
        totals, voted = trees.totals(_samples(x))
        totals[:, : len(base)] += base
        voted[:, : len(base)] = True
        winners = scores.first_largest(np.where(voted, totals, -np.inf))
        return labels[winners], scores.transformed(totals, transform)

    return run


def _two_classes(trees: forest.Forest, labels: Array, base: Array, transform: str) -> Kernel:
    """Exporters score the second class in the first column. The rest is ONNX Runtime's doing."""
    columns = set(trees.targets.tolist())
    is_probability = len(columns) == 1 and bool((trees.weights >= 0).all())
    widen = None
    if len(base) < 2 and (columns == {0} or (transform != "PROBIT" and not len(base))):
        widen = scores.both_classes(transform, is_probability=is_probability)
    if len(columns) > 1 and labels.dtype != object:
        labels = np.arange(2)

    def run(x: Array) -> tuple[Array, Array]:
        totals, voted = trees.totals(_samples(x))
        first, second, has_second = totals[:, :1], totals[:, 1:], voted[:, 1:]
        if len(base) == 2:
            second = first + base[1]
            first = np.where(has_second, -second, first + base[0])
        elif len(base) == 1:
            first = first + base[0]
        decisive = np.where(has_second, second, np.where(voted[:, :1], first, 0))[:, 0]
        chosen = labels[(decisive > (0.5 if is_probability else 0)).astype(np.intp)]
        result = scores.transformed(np.where(voted, np.hstack([first, second]), 0), transform)
        return chosen, np.where(has_second, result, widen(first)) if widen else result

    return run
