"""The original's answers on a few samples, and the judgement of other models by them."""

import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import onnx_ir as ir

from netweld import formats
from netweld.check import measure, variants
from netweld.check.engines import Engine, LiteRt, RunFailure, Unavailable, as_onnx, onnx_engines
from netweld.check.feeds import FeedMaker, Feeds, check_given, required_inputs
from netweld.errors import InputError, NetweldError
from netweld.graph.query import Array

_NOISE_ULPS = (4, 4, 16, 16, 64, 64, 64, 64)
_NOISE_MARGIN = 4
_MEANINGLESS = 0.5  # an error that no longer tells a right model from a wrong one
_SEARCH_SECONDS = 20
_TRIES_FOR_FINITE = 3


@dataclass(frozen=True)
class Verdict:
    status: Literal["passed", "failed", "unchecked"]
    message: str


@dataclass
class _Sample:
    feeds: Feeds
    expected: list[Any]


class Comparison:
    """Use it in a `with` block: it may hold a process and temporary files."""

    def __init__(
        self,
        original: ir.Model,
        given: Mapping[str, Array] | None = None,
        wanted_shapes: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._given, self._wanted_shapes = dict(given or {}), wanted_shapes
        check_given(original, self._given)
        self._is_onnx = formats.source_format(original) == ".onnx"
        self._original = variants.repeatable(original) if self._is_onnx else original
        self._outputs = len(original.graph.outputs)
        self._probes = variants.saturating_reads(self._original)
        variants.expose(self._original, self._probes)
        self._random_nodes = len(variants.random_nodes(original))
        self._onnx_engines = onnx_engines()
        self._engines = list(self._onnx_engines)
        if not self._is_onnx and LiteRt.is_installed():
            self._engines.insert(0, LiteRt())
        self._untried = list(self._engines)
        self._samples: list[_Sample] = []
        self._obstacle = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._engines:
            engine.close()

    def judge(self, candidate: ir.Model, *, may_not_load: bool = False) -> Verdict:
        """With `may_not_load`, an engine that cannot open the candidate yields to the next."""
        is_onnx = formats.source_format(candidate) == ".onnx"
        names = [value.name for value in self._original.graph.outputs]
        if len(candidate.graph.outputs) != self._outputs:
            return Verdict("failed", "the number of outputs has changed")
        columns = list(range(self._outputs))  # the original's output for each of the candidate's
        if is_onnx:
            candidate = variants.repeatable(candidate)
            shared = [read for read in variants.saturating_reads(candidate) if read in self._probes]
            variants.expose(candidate, shared)
            columns += [names.index(v.name) for v in candidate.graph.outputs[self._outputs :]]
        try:
            while self._samples or self._record():
                converted = is_onnx and isinstance(self._engine, LiteRt)
                engine = self._onnx_engines[0] if converted else self._engine
                try:
                    engine.open(candidate)
                except RunFailure as failure:
                    if not may_not_load:
                        return Verdict("failed", f"{engine.name} cannot load the result: {failure}")
                    self._samples, self._obstacle = [], f"{engine.name} cannot load it: {failure}"
                    continue
                return self._compare(engine, columns)
        except Unavailable as reason:
            self._obstacle = str(reason)
        return Verdict("unchecked", self._obstacle)

    def _record(self) -> bool:
        """Runs the original on the next engine that can."""
        refusal = None
        while self._untried and not self._samples:
            self._engine = engine = self._untried.pop(0)
            self._noise: list[list[float]] = []
            self._noise_runs = enumerate(_NOISE_ULPS)
            self._noise_engine: Engine | None = None
            try:
                engine.open(self._original)
                self._samples = self._find_samples(engine)
            except InputError as error:
                refusal = refusal or error
            except Unavailable:
                raise
            except NetweldError as error:
                self._obstacle = f"{engine.name} cannot run the original: {error}"
        if refusal is not None and not self._samples:
            raise refusal
        return bool(self._samples)

    def _find_samples(self, engine: Engine) -> list[_Sample]:
        maker = FeedMaker(self._original, self._wanted_shapes)
        samples: list[_Sample] = []
        if self._given:
            try:
                samples.append(_first_that_runs(engine, maker.candidates(0, self._given)))
            except RunFailure as failure:
                raise InputError(
                    f"the original does not run on the given input: {failure}"
                ) from None
        for trial in range(len(samples), maker.trials):
            used = [self._shapes(sample.feeds) for sample in samples] if maker.is_dynamic else []
            fresh = (f for f in maker.candidates(trial, {}) if self._shapes(f) not in used)
            try:
                samples.append(_first_that_runs(engine, fresh))
            except NetweldError as failure:
                if not samples:
                    raise RunFailure(f"{failure} (--input supplies real data)") from None
        if self._random_nodes:  # a seeded op's draws depend on the runs before
            engine.open(self._original)
            for sample in samples:
                sample.expected = engine.run(sample.feeds)
        return samples

    def _compare(self, engine: Engine, columns: list[int]) -> Verdict:
        errors, amplified, telling = [], False, False
        for number, sample in enumerate(self._samples):
            on = self._describe(sample)
            try:
                results = engine.run(sample.feeds)
            except RunFailure as failure:
                return Verdict("failed", f"the result does not run on {on}: {failure}")
            for index, actual in zip(columns, results, strict=True):
                expected = sample.expected[index]
                error = measure.error(actual, expected)
                if error > measure.tolerance(expected):
                    if not self._rounding_explains(number, index, error):
                        difference = measure.describe_difference(actual, expected)
                        return Verdict("failed", f"{self._name(index)} {difference} on {on}")
                    amplified = True
                telling |= error < _MEANINGLESS and measure.finite_share([expected]) > 0
                errors.append(error)
        if not telling:
            cause = "rounding alone changes its outputs entirely" if amplified else "it gives NaN"
            return Verdict(
                "unchecked", f"on the inputs tried, {cause} (--input supplies real data)"
            )
        engines = " and ".join(dict.fromkeys([self._engine.name, engine.name]))
        inputs = "; ".join(dict.fromkeys(map(self._describe, self._samples)))
        note = ", which rounding alone causes in the original too" if amplified else ""
        runs, agree = ("runs", "agree") if len(self._samples) > 1 else ("run", "agrees")
        return Verdict(
            "passed",
            f"{len(self._samples)} {runs} on {engines} ({inputs}) {agree}; "
            f"the largest error is {max(errors):.2g}{note}",
        )

    def _rounding_explains(self, sample: int, output: int, error: float) -> bool:
        """Whether the original moves about as far when only its rounding is disturbed."""
        self._noise = self._noise or [[0.0] * len(s.expected) for s in self._samples]
        while error > _NOISE_MARGIN * self._noise[sample][output]:
            seed, ulps = next(self._noise_runs, (0, 0))
            if not ulps:
                return False
            self._measure_noise(seed, ulps)
        return True

    def _measure_noise(self, seed: int, ulps: int) -> None:
        if self._noise_engine is None:
            # Of its own, since the candidate is open on the other.
            kind = self._onnx_engines[0] if isinstance(self._engine, LiteRt) else self._engine
            self._noise_engine = type(kind)()
            self._engines.append(self._noise_engine)
        try:
            self._noise_engine.open(
                variants.with_rounding_noise(as_onnx(self._original), ulps, seed)
            )
            for noise, sample in zip(self._noise, self._samples, strict=True):
                errors = map(measure.error, self._noise_engine.run(sample.feeds), sample.expected)
                noise[:] = map(max, noise, errors)
        except Unavailable:
            raise
        except NetweldError:
            return  # with no measure of the noise, the difference stands

    def _name(self, output: int) -> str:
        kind = "output" if output < self._outputs else "tensor"
        return f"{kind} {self._original.graph.outputs[output].name!r}"

    def _shapes(self, feeds: Feeds) -> dict[str, list[int]]:
        return {
            str(v.name): list(feeds[str(v.name)].shape) for v in required_inputs(self._original)
        }

    def _describe(self, sample: _Sample) -> str:
        shapes = list(self._shapes(sample.feeds).items())
        listed = [f"{name}: {'x'.join(map(str, shape)) or 'scalar'}" for name, shape in shapes[:3]]
        return ", ".join(listed + ["..."] * (len(shapes) > 3)) or "no input"


def _first_that_runs(engine: Engine, candidates: Iterator[Feeds]) -> _Sample:
    """Prefers feeds whose results are finite. Raises the first failure if none runs."""
    deadline = time.monotonic() + _SEARCH_SECONDS
    failures: list[RunFailure] = []
    ran: list[_Sample] = []
    for feeds in itertools.takewhile(lambda _: time.monotonic() < deadline, candidates):
        try:
            ran.append(_Sample(feeds, engine.run(feeds)))
        except RunFailure as failure:
            failures.append(failure)
            continue
        if measure.finite_share(ran[-1].expected) == 1 or len(ran) == _TRIES_FOR_FINITE:
            break
    if not ran:
        raise failures[0] if failures else RunFailure("no input size meets its constraints")
    return max(ran, key=lambda sample: measure.finite_share(sample.expected))
