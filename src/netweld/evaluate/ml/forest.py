"""Decision trees as arrays, from either of the two ways that ONNX spells them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netweld.evaluate.ml.scores import floats
from netweld.evaluate.registry import Op, check_size, require
from netweld.graph.query import Array

# In the order of TreeEnsemble's codes, where membership of a set comes next.
_TESTS = {
    "BRANCH_LEQ": np.less_equal,
    "BRANCH_LT": np.less,
    "BRANCH_GTE": np.greater_equal,
    "BRANCH_GT": np.greater,
    "BRANCH_EQ": np.equal,
    "BRANCH_NEQ": np.not_equal,
}
_MEMBER = len(_TESTS)
_LEAF = -1
_COMBINE = {"SUM": np.add, "AVERAGE": np.add, "MIN": np.fmin, "MAX": np.fmax}
_WALKS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Forest:
    """The first six arrays have one entry per node, and the next three one per vote of a leaf."""

    modes: Array
    features: Array
    thresholds: Array
    missing_passes: Array
    if_true: Array
    if_false: Array
    voters: Array  # ascending
    targets: Array
    weights: Array
    roots: Array
    target_count: int
    members: Array = field(default_factory=lambda: np.empty(0, complex))  # node + value * 1j

    def __post_init__(self) -> None:
        per_node = self.features, self.thresholds, self.missing_passes, self.if_true, self.if_false
        require(all(len(a) == len(self.modes) for a in per_node), "its node lists differ in length")
        require(_within(self.targets, self.target_count), "a leaf's target is out of range")
        splits = self.modes != _LEAF
        require((self.features[splits] >= 0).all(), "a feature's number is negative")
        children = np.stack([self.if_true, self.if_false], axis=1)
        require(_within(np.append(children[splits], self.roots), len(splits)), "a node is missing")
        parents = np.bincount(children[splits].ravel(), minlength=len(splits))
        free = np.flatnonzero(parents == 0)
        while len(free):
            reached = children[free[splits[free]]].ravel()
            np.subtract.at(parents, reached, 1)
            free = np.unique(reached[parents[reached] == 0])
        require(not parents.any(), "a tree leads in a circle")

    def totals(self, x: Array, aggregate: str = "SUM") -> tuple[Array, Array]:
        """[sample, target]: the combined votes, and whether there was any."""
        needed = self.features[self.modes != _LEAF].max(initial=-1) + 1
        require(x.shape[1] >= needed, f"it needs {needed} features, not {x.shape[1]}")
        shape, combine = (len(x), self.target_count), _COMBINE[aggregate]
        check_size(shape, x.dtype)
        totals = np.full(shape, 0 if combine is np.add else np.nan, x.dtype)
        voted = np.zeros(shape, bool)
        step = max(_WALKS_AT_ONCE // max(len(self.roots), 1), 1)
        for start in range(0, len(x), step):
            leaves = self._leaves(x[start : start + step])
            first, end = (np.searchsorted(self.voters, leaves, side) for side in ("left", "right"))
            walks = np.repeat(np.arange(len(leaves)), end - first)
            votes = np.arange(len(walks)) + (end - np.cumsum(end - first))[walks]
            where = start + walks // len(self.roots), self.targets[votes]
            # Tree after tree, in the input's precision: rounding decides a tied vote.
            combine.at(totals, where, self.weights[votes].astype(x.dtype))
            voted[where] = True
        totals[~voted] = 0
        return totals / len(self.roots) if aggregate == "AVERAGE" else totals, voted

    def _leaves(self, x: Array) -> Array:
        """Where each sample ends in each tree, sample after sample."""
        at = np.tile(self.roots, len(x))
        walks = np.arange(len(at))
        while len(walks := walks[self.modes[at[walks]] != _LEAF]):
            nodes = at[walks]
            values, modes = x[walks // len(self.roots), self.features[nodes]], self.modes[nodes]
            thresholds = self.thresholds[nodes].astype(x.dtype)
            passes = self.missing_passes[nodes] & np.isnan(values)
            for mode, test in enumerate(_TESTS.values()):
                passes |= (modes == mode) & test(values, thresholds)
            if len(self.members):
                passes |= np.isin(_paired(nodes, values), self.members)
            at[walks] = np.where(passes, self.if_true[nodes], self.if_false[nodes])
        return at


def _within(numbers: Array, count: int) -> Any:
    return ((numbers >= 0) & (numbers < count)).all()


def _paired(nodes: Any, values: Array) -> Array:
    return np.stack([nodes, values], axis=1, dtype=float).view(complex)[:, 0]


def _numbers(op: Op, name: str) -> Array:
    return np.array(op.get(name, ()), np.int64)


def _missing_passes(op: Op, count: int) -> Array:
    given = _numbers(op, "nodes_missing_value_tracks_true")[:count] != 0
    return np.pad(given, (0, count - len(given)))


def from_ids(op: Op, prefix: str, target_count: int) -> Forest:
    """TreeEnsembleClassifier and TreeEnsembleRegressor name a node by its tree and an id."""
    trees = op["nodes_treeids"]
    places = {key: n for n, key in enumerate(zip(trees, op["nodes_nodeids"], strict=True))}
    require(len(places) == len(trees), "two nodes of a tree have the same id")

    def located(owners: list[int], name: str) -> Array:
        return np.array([places.get(key, -1) for key in zip(owners, op[name], strict=True)], int)

    codes = {name: code for code, name in enumerate(_TESTS)} | {"LEAF": _LEAF}
    for name in set(op["nodes_modes"]):
        require(name in codes, f"{name!r} is no mode of a node")
    voters = located(op[f"{prefix}_treeids"], f"{prefix}_nodeids")
    targets, weights = _numbers(op, f"{prefix}_ids"), floats(op, f"{prefix}_weights")
    require(len(voters) == len(targets) == len(weights), "its leaf lists differ in length")
    require((voters >= 0).all(), "a weight belongs to a node that is missing")
    order = np.argsort(voters, kind="stable")
    if target_count == 1:  # ONNX Runtime then reads only a leaf's first weight
        order = np.unique(voters, return_index=True)[1]
    return Forest(
        np.array([codes[name] for name in op["nodes_modes"]]),
        _numbers(op, "nodes_featureids"),
        floats(op, "nodes_values"),
        _missing_passes(op, len(trees)),
        located(trees, "nodes_truenodeids"),
        located(trees, "nodes_falsenodeids"),
        voters[order],
        targets[order],
        weights[order],
        np.sort(np.unique(trees, return_index=True)[1]),
        target_count,
    )


def from_positions(op: Op) -> Forest:
    """TreeEnsemble lists its leaves apart. Here they follow the other nodes."""
    modes, weights = op["nodes_modes"].astype(int), op["leaf_weights"]
    require(_within(modes, _MEMBER + 1), "a node's mode is unknown")
    targets, splits = _numbers(op, "leaf_targetids"), len(modes)
    require(len(targets) == len(weights), "its leaf lists differ in length")

    def extended(array: Array, fill: int = 0) -> Array:
        return np.pad(array, (0, len(weights)), constant_values=fill)

    def children(side: str) -> Array:
        is_leaf = _numbers(op, f"nodes_{side}leafs") != 0
        return extended(_numbers(op, f"nodes_{side}nodeids") + splits * is_leaf)

    listed = op.get("membership_values", np.empty(0))  # a NaN ends each node's set
    ends, askers = np.isnan(listed), np.flatnonzero(modes == _MEMBER)
    owners = np.cumsum(ends)[~ends]
    require(_within(owners, len(askers)), "it has more sets of values than nodes that test one")
    return Forest(
        extended(modes, _LEAF),
        extended(_numbers(op, "nodes_featureids")),
        extended(op["nodes_splits"]),
        extended(_missing_passes(op, splits)),
        children("true"),
        children("false"),
        splits + np.arange(len(weights)),
        targets,
        weights,
        _numbers(op, "tree_roots"),
        op["n_targets"],
        _paired(askers[owners], listed[~ends]),
    )
