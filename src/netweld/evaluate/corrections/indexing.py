"""Ops that select by index or by rank. An index out of range is an error."""

from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, integers, normal_axis, replaces, require
from netweld.graph.query import Array

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _checked(indices: Array, size: int) -> Array:
    require(indices.dtype.kind == "i", f"the indices are {indices.dtype}, not integers")
    for index in (int(indices.min()), int(indices.max())) if indices.size else ():
        require(-size <= index < size, f"index {index} is out of range for a size of {size}")
    return indices


@replaces("Gather")
def gather(op: Op, x: Array, indices: Array) -> Any:
    axis = normal_axis(op["axis"], x.ndim)
    return np.asarray(np.take(x, _checked(indices, x.shape[axis]), axis), x.dtype)


@replaces("GatherElements")
def gather_elements(op: Op, x: Array, indices: Array) -> Any:
    return x[_along_axis(op, x, indices)]


@replaces("GatherND")
def gather_nd(op: Op, x: Array, indices: Array) -> Any:
    batch_dims = op.get("batch_dims", 0)
    require(x.shape[:batch_dims] == indices.shape[:batch_dims], "the batch sizes differ")
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    if not indices.shape[-1]:  # an index with no entries picks the whole item
        return np.broadcast_to(x[batch], (*indices.shape[:-1], *x.shape[batch_dims:]))
    return np.asarray(x[(*batch, *_coordinates(x.shape[batch_dims:], indices))], x.dtype)


@replaces("ScatterElements", "Scatter")
def scatter_elements(op: Op, x: Array, indices: Array, updates: Array) -> Any:
    require(indices.shape == updates.shape, "the indices and the updates differ in shape")
    return _scatter(op, x, indices, updates, _along_axis(op, x, indices))


@replaces("ScatterND")
def scatter_nd(op: Op, x: Array, indices: Array, updates: Array) -> Any:
    expected = (*indices.shape[:-1], *x.shape[indices.shape[-1] :])
    require(updates.shape == expected, f"the updates have shape {updates.shape}, not {expected}")
    if not indices.shape[-1]:
        return op.reference(x, indices, updates)
    return _scatter(op, x, indices, updates, _coordinates(x.shape, indices))


def _scatter(op: Op, x: Array, indices: Array, updates: Array, where: tuple[Array, ...]) -> Any:
    reduction = op.get("reduction", "none")
    if reduction != "none" and reduction not in _REDUCTIONS:
        return op.reference(x, indices, updates)
    result = x.copy()
    if reduction == "none":
        result[where] = updates
    else:
        _REDUCTIONS[reduction].at(result, where, updates)
    return result


def _along_axis(op: Op, x: Array, indices: Array) -> tuple[Array, ...]:
    require(indices.ndim == x.ndim, "the indices and the data differ in rank")
    axis = normal_axis(op["axis"], x.ndim)
    where: list[Array] = list(np.indices(indices.shape, sparse=True))
    where[axis] = _checked(indices, x.shape[axis])
    return tuple(where)


def _coordinates(shape: tuple[int, ...], indices: Array) -> tuple[Array, ...]:
    require(indices.shape[-1] <= len(shape), "an index has more entries than the data has axes")
    return tuple(_checked(indices[..., axis], shape[axis]) for axis in range(indices.shape[-1]))


@replaces("TopK", widens=True)
def top_k(op: Op, x: Array, k: Array | None = None) -> tuple[Array, Array]:
    axis = normal_axis(op["axis"], x.ndim)
    (count,) = integers(op["k"] if k is None else k)
    require(0 <= count <= x.shape[axis], f"k is {count}, but the axis has size {x.shape[axis]}")
    # Among equal values the lower index comes first, in either direction.
    # NaN counts as the largest.
    if op.get("largest", 1):
        backward = np.argsort(np.flip(x, axis), axis, kind="stable")
        order = x.shape[axis] - 1 - backward.take(-1 - np.arange(count), axis)
    else:
        order = np.argsort(x, axis, kind="stable").take(np.arange(count), axis)
    return np.take_along_axis(x, order, axis), order


@replaces("NonMaxSuppression")
def non_max_suppression(op: Op, boxes: Array, scores: Array, *limits: Array | None) -> Array:
    given = [None if x is None or not x.size else x.ravel()[0] for x in (*limits, None, None, None)]
    most, overlap_limit, lowest_score = given[0] or 0, given[1] or 0, given[2]
    require(boxes.shape == (scores.shape[0], scores.shape[2], 4), "boxes and scores do not match")
    if op["center_point_box"]:
        low, high = boxes[..., :2] - boxes[..., 2:] / 2, boxes[..., :2] + boxes[..., 2:] / 2
    else:
        low, high = (pick(boxes[..., :2], boxes[..., 2:]) for pick in (np.minimum, np.maximum))
    selected: list[tuple[int, int, int]] = []
    for item, label in np.ndindex(scores.shape[:2]):
        order = np.argsort(-scores[item, label], kind="stable")
        if lowest_score is not None:
            order = order[scores[item, label, order] > lowest_score]
        kept = _suppress(low[item], high[item], order, int(most), overlap_limit)
        selected.extend((item, label, box) for box in kept)
    return np.array(selected, np.int64).reshape(-1, 3)


def _suppress(low: Array, high: Array, order: Array, most: int, limit: float) -> list[int]:
    areas = (high - low).prod(axis=1)
    kept: list[int] = []
    while order.size and len(kept) < most:
        best, order = order[0], order[1:]
        kept.append(best)
        sides = np.minimum(high[order], high[best]) - np.maximum(low[order], low[best])
        shared = np.maximum(sides, 0).prod(axis=1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > limit)]
    return kept
