"""Finds inputs on which the original runs, and keeps its answers."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from netweld.check.engines import Engine, RunFailure, Unavailable
from netweld.check.inputs.feeds import FeedMaker, Feeds, required_inputs
from netweld.check.outputs import measure
from netweld.errors import InputError, NetweldError
from netweld.graph.query import Array
from netweld.shapes.inputs import shapes_text

_SEARCH_SECONDS = 20
_TRIES_FOR_FINITE = 3


@dataclass(eq=False)
class Sample:
    feeds: Feeds
    expected: list[Any]
    shapes: dict[str, list[int]]
    """Of the inputs that have no default."""
    step: str = ""
    """Which step of a decoder it is."""
    pattern: str = ""
    base: "Sample | None" = None
    """The sample of noise that the pattern was laid over."""

    def __str__(self) -> str:
        text = shapes_text(self.shapes) or "no input"
        label = self.pattern or self.step
        return f"{label}, {text}" if label else text


class Sampler:
    def __init__(
        self, model: ir.Model, engine: Engine, wanted_shapes: Mapping[str, Sequence[int]] | None
    ) -> None:
        self._engine, self._maker = engine, FeedMaker(model, wanted_shapes)
        self._required = [str(value.name) for value in required_inputs(model)]

    def samples(self, given: Mapping[str, Array]) -> list[Sample]:
        plain = self._plain(given)
        base = min(plain, key=lambda sample: sum(array.size for array in sample.feeds.values()))
        patterned = []
        for pattern, feeds in self._maker.patterned(base.feeds):
            try:
                expected = self._engine.run(feeds)
            except RunFailure:
                continue
            patterned.append(Sample(feeds, expected, base.shapes, base.step, pattern, base))
        return plain + patterned

    def _plain(self, given: Mapping[str, Array]) -> list[Sample]:
        maker, samples = self._maker, []
        if given:
            try:
                samples.append(self._first_that_runs(maker.candidates(0, given)))
            except RunFailure as failure:
                raise InputError(
                    f"the original does not run on the given input: {failure}"
                ) from None
        for trial in range(len(samples), maker.trials):
            used = [sample.shapes for sample in samples] if maker.is_dynamic else []
            fresh = (f for f in maker.candidates(trial, {}) if self._shapes(f) not in used)
            try:
                samples.append(self._first_that_runs(fresh))
            except Unavailable:
                if not samples:
                    raise
            except NetweldError as failure:
                if not samples:
                    raise RunFailure(f"{failure} (--input supplies real data)") from None
        return samples

    def _shapes(self, feeds: Feeds) -> dict[str, list[int]]:
        return {name: list(feeds[name].shape) for name in self._required}

    def _first_that_runs(self, candidates: Iterator[Feeds]) -> Sample:
        """Prefers feeds whose results are finite. Raises the first failure if none runs."""
        deadline = time.monotonic() + _SEARCH_SECONDS
        failures: list[RunFailure] = []
        ran: list[Sample] = []
        for feeds in itertools.takewhile(lambda _: time.monotonic() < deadline, candidates):
            try:
                expected = self._engine.run(feeds)
            except RunFailure as failure:
                failures.append(failure)
                continue
            ran.append(Sample(feeds, expected, self._shapes(feeds), self._maker.step_of(feeds)))
            if measure.finite_share(expected) == 1 or len(ran) == _TRIES_FOR_FINITE:
                break
        if not ran:
            raise failures[0] if failures else RunFailure("no input size meets its constraints")
        return max(ran, key=lambda sample: measure.finite_share(sample.expected))
