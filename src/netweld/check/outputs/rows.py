"""Detections as sets: after a selection op, near ties put the same rows in another order."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netweld.check.outputs import measure
from netweld.graph.query import Array

_KEY_COLUMNS = 32  # of each output, to find a row's partner by
_NEIGHBOURS = 1024


def aligned(
    actual: Sequence[Any], expected: Sequence[Any], axes: Mapping[int, int], tolerance: float
) -> tuple[list[Any], list[Any]]:
    """Both results, with each actual row in the place of its partner.

    `axes` gives the axis of rows for each output that has one. Outputs with equally many rows move
    together, so a box keeps its score and label. A row without a partner is left out only if its
    score ties with the lowest one, where either of two rows may have made the cut.
    """
    actual, expected = list(actual), list(expected)
    groups = defaultdict(list)
    for index, axis in axes.items():
        if index < len(actual) and _differ_in_rows_only(actual[index], expected[index], axis):
            sizes = actual[index].shape[: axis + 1], expected[index].shape[: axis + 1]
            groups[sizes].append(index)
    for (given, wanted), indices in groups.items():
        ours = _Table([actual[index] for index in indices], given)
        theirs = _Table([expected[index] for index in indices], wanted)
        if (places := _pairs(ours, theirs, tolerance)) is not None:
            for index, one, other in zip(indices, ours.parts, theirs.parts, strict=True):
                actual[index], expected[index] = one[places[0]], other[places[1]]
    return actual, expected


def _differ_in_rows_only(actual: Any, expected: Any, axis: int) -> bool:
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
        return False
    others = [array.shape[:axis] + array.shape[axis + 1 :] for array in (actual, expected)]
    is_numeric = actual.dtype == expected.dtype and expected.dtype.kind in "biuf"
    has_rows = actual.size > 0 and expected.size > 0 and actual.ndim == expected.ndim > axis
    return is_numeric and has_rows and others[0] == others[1]


class _Table:
    """Outputs side by side. The rows of all samples of a batch lie end to end."""

    def __init__(self, outputs: list[Array], leading: tuple[int, ...]) -> None:
        self.length, count = leading[-1], math.prod(leading)
        self.parts = [output.reshape(count, -1) for output in outputs]
        self.sample = np.arange(count) // self.length

    def keys(self, like: "_Table") -> Array:
        """In units of each output's largest magnitude; whole numbers are never near each other."""
        columns = []
        for part, other in zip(self.parts, like.parts, strict=True):
            step = -(-part.shape[1] // _KEY_COLUMNS)
            scale = measure.magnitude(other) if part.dtype.kind == "f" else 1
            values = part[:, ::step].astype(np.float64) / (scale or 1)
            columns.append(np.nan_to_num(values, nan=2, posinf=3, neginf=-3))
        return np.hstack([*columns, self.sample[:, None]])


def _pairs(ours: _Table, theirs: _Table, tolerance: float) -> tuple[Array, Array] | None:
    """The rows that go together, or None if they are best left as they are."""
    given, wanted = ours.keys(theirs), theirs.keys(theirs)
    partner = _partners(given, wanted, ours, theirs, tolerance)
    missing = np.flatnonzero(partner < 0)
    extra = np.setdiff1d(np.arange(len(given)), partner)
    if 2 * max(len(missing), len(extra)) <= len(wanted) and any(
        _ties_at_cut(theirs, missing, column, wanted_score, tolerance)
        and _ties_at_cut(ours, extra, column, wanted_score, tolerance)
        for column, wanted_score in _scores(theirs)
    ):
        return partner[partner >= 0], np.flatnonzero(partner >= 0)
    if len(missing) != len(extra) or ours.length != theirs.length:
        return None
    partner[missing] = extra
    return partner, np.arange(len(wanted))


def _partners(given: Array, wanted: Array, ours: _Table, theirs: _Table, tolerance: float) -> Array:
    """For each wanted row, the nearest given one that is within the tolerance, or else -1."""
    rank = np.arange(len(wanted)) % theirs.length
    places = theirs.sample * ours.length + np.minimum(rank, ours.length - 1)
    in_place = (rank < ours.length) & (np.abs(given[places] - wanted).max(axis=1) <= tolerance / 64)
    partner, free = np.where(in_place, places, -1), np.ones(len(given), bool)
    free[places[in_place]] = False
    for row in np.flatnonzero(~in_place):
        near = slice(max(places[row] - _NEIGHBOURS, 0), places[row] + _NEIGHBOURS)
        distances = np.where(free[near], np.abs(given[near] - wanted[row]).max(axis=1), np.inf)
        if distances.min() <= tolerance:
            partner[row] = near.start + distances.argmin()
            free[partner[row]] = False
    return partner


def _scores(table: _Table) -> list[tuple[tuple[int, int], Array]]:
    """The float columns by which each sample is sorted, with their values by sample."""
    found = []
    for number, part in enumerate(table.parts):
        for column in range(part.shape[1] if part.shape[1] <= _KEY_COLUMNS else 0):
            values = part[:, column].reshape(-1, table.length)
            if part.dtype.kind == "f" and np.isfinite(values).all():
                steps = np.diff(values)
                is_sorted = steps.any() and ((steps <= 0).all() or (steps >= 0).all())
                if is_sorted and (values != np.rint(values)).any():  # or it may be a label
                    found.append(((number, column), values))
    return found


def _ties_at_cut(
    table: _Table, rows: Array, column: tuple[int, int], scores: Array, tolerance: float
) -> bool:
    own = table.parts[column[0]][rows, column[1]]
    lowest = scores[table.sample[rows], -1]
    return bool(np.all(np.abs(own - lowest) <= tolerance * np.abs(scores).max()))
