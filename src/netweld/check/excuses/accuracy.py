"""Judges the outputs of a quantized model, in which one flipped rounding spreads to all the rest.

Two right runtimes differ there by far more than any tolerance. So a result is as accurate as the
oracle's if it is no farther from what the model gives when its activations are not rounded.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import formats
from netweld.check.engines import Engine, RunFailure, onnx_engines
from netweld.check.excuses import unrounded
from netweld.check.excuses.noise import with_rounding_noise
from netweld.check.inputs.feeds import Feeds
from netweld.check.verdict import Verdict
from netweld.errors import NetweldError
from netweld.graph.query import Array

_MARGIN = 1.25
_DRAWS = 8
_ULPS = 2048  # flips about one rounding in a hundred
_MEANINGLESS = 0.5
# An oracle that is this far off, and this many times farther than rounding takes anyone, computes
# something else than the converted model.
_SUSPECT, _SUSPECT_RATIO = 0.05, 3


class Accuracy:
    """Call `close`: it holds processes."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._is_converted = formats.source_format(model) != ".onnx"
        self._engines: dict[Callable[[ir.Model], ir.Model], Engine] = {}
        self._feeds: Feeds | None = None
        self._answers: dict[Callable[[ir.Model], ir.Model], list[list[Any]]] = {}

    def close(self) -> None:
        for engine in self._engines.values():
            engine.close()

    def judge(self, feeds: Feeds, output: int, actual: Any, expected: Any) -> Verdict:
        """`expected` is the oracle's value for that output."""
        if not _are_alike(actual, expected):
            return Verdict("failed", "an output has another shape or type")
        if _is_in_steps(expected) and np.abs(actual.astype(np.int32) - expected).max() <= 1:
            return Verdict("passed", "the outputs are within one step")
        try:
            return self._by_distance(feeds, output, actual, expected)
        except NetweldError as error:
            return Verdict("unchecked", f"it does not run with other rounding: {error}")

    def _by_distance(self, feeds: Feeds, output: int, actual: Array, expected: Array) -> Verdict:
        (ideal,) = (run[output] for run in self._runs(unrounded.unrounded, feeds, 1))
        ours, theirs = _distance(actual, ideal), _distance(expected, ideal)
        measured = (
            f"the distance from its outputs with unrounded activations is {ours:.2g}, "
            f"against the oracle's {theirs:.2g}"
        )
        is_suspect = self._is_converted and theirs > max(_SUSPECT, _SUSPECT_RATIO * ours)
        if theirs > _MEANINGLESS and not is_suspect:
            return Verdict("unchecked", f"rounding changes the outputs entirely: {measured}")
        if ours <= _MARGIN * theirs and not is_suspect:
            return Verdict("passed", measured)
        # With few outputs the oracle may just have been lucky, or unlucky.
        drawn = max(_distance(run[output], ideal) for run in self._runs(_flipping, feeds, _DRAWS))
        is_right = ours <= _MARGIN * max(theirs, drawn)
        is_same_model = not is_suspect or theirs <= _SUSPECT_RATIO * drawn
        return Verdict(
            "passed" if is_right and is_same_model else "failed",
            f"{measured}; other roundings reach {drawn:.2g}",
        )

    def _runs(
        self, variant: Callable[[ir.Model], ir.Model], feeds: Feeds, count: int
    ) -> list[list[Any]]:
        if feeds is not self._feeds:
            self._feeds, self._answers = feeds, {}
        if variant not in self._engines:
            self._open(variant)
        if variant not in self._answers:
            self._answers[variant] = [self._engines[variant].run(feeds) for _ in range(count)]
        return self._answers[variant]

    def _open(self, variant: Callable[[ir.Model], ir.Model]) -> None:
        engine = onnx_engines()[0]
        try:
            engine.open(variant(unrounded.spelled_out(self._model)))
        except RunFailure:
            engine.close()
            raise
        self._engines[variant] = engine


def _flipping(spelled: ir.Model) -> ir.Model:
    """Each run draws anew."""
    return with_rounding_noise(spelled, _ULPS, seed=0, spares_exact=False)


def _are_alike(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray):
        return False
    return one.shape == other.shape and one.dtype == other.dtype and one.dtype.kind in "biuf"


def _is_in_steps(array: Array) -> bool:
    return array.dtype.kind in "iu" and array.itemsize <= 2


def _distance(result: Any, ideal: Any) -> float:
    """L2, relative to the ideal's size. For labels and indices, the share that differs."""
    if not _are_alike(result, ideal):
        return math.inf
    if ideal.dtype.kind != "f" and not _is_in_steps(ideal):
        return float(np.mean(result != ideal))
    origin = np.median(ideal) if _is_in_steps(ideal) else 0.0  # the zero point is not at hand
    finite = np.isfinite(ideal)
    if not np.array_equal(result[~finite], ideal[~finite], equal_nan=True):
        return math.inf
    result, ideal = (array[finite].astype(np.float64) for array in (result, ideal))
    size = float(np.linalg.norm(ideal - origin)) or 1.0
    distance = float(np.linalg.norm(result - ideal)) / size
    return distance if math.isfinite(distance) else math.inf
