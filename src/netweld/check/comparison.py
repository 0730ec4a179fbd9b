"""The original's answers on a few samples, and the judgement of other models by them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import onnx_ir as ir

from netweld import formats
from netweld.check import variants
from netweld.check.engines import Engine, LiteRt, RunFailure, Unavailable, onnx_engines
from netweld.check.excuses.accuracy import Accuracy
from netweld.check.excuses.disturbance import Disturbance
from netweld.check.excuses.unrounded import is_quantized
from netweld.check.inputs.given import check_given
from netweld.check.inputs.samples import Sample, Sampler
from netweld.check.outputs import measure, rows
from netweld.check.outputs.selections import find_selections
from netweld.check.verdict import Verdict
from netweld.errors import InputError, NetweldError
from netweld.graph.query import Array

_MEANINGLESS = 0.5  # an error that no longer tells a right model from a wrong one
_SMOOTH = 1e-3  # a larger error in floats may be a whole step
_AMPLIFIED = ", which rounding alone causes in the original too"
_AS_ACCURATE = ", and the quantized result is as accurate as the original"
_UNTOLD = ", leaving out what quantizing changes entirely"


class Comparison:
    """Use it in a `with` block: it may hold a process and temporary files.

    `limit(actual, expected, error)` replaces its own judgement of an output. A candidate may then
    have floats of another width than the original's at its inputs and outputs.
    """

    def __init__(
        self,
        original: ir.Model,
        given: Mapping[str, Array] | None = None,
        wanted_shapes: Mapping[str, Sequence[int]] | None = None,
        limit: Callable[[Any, Any, float], bool] | None = None,
    ) -> None:
        self._limit = limit
        self._given, self._wanted_shapes = dict(given or {}), wanted_shapes
        check_given(original, self._given)
        self._is_onnx = formats.source_format(original) == ".onnx"
        self._original = variants.repeatable(original) if self._is_onnx else original
        self._outputs = len(original.graph.outputs)
        self._selections = find_selections(original)
        self._probes = variants.saturating_reads(self._original)
        variants.expose(self._original, self._probes)
        self._accuracy = Accuracy(self._original) if is_quantized(original) else None
        self._random_nodes = len(variants.random_nodes(original))
        self._onnx_engines = onnx_engines()
        self._engines = list(self._onnx_engines)
        if not self._is_onnx and LiteRt.is_installed():
            self._engines.insert(0, LiteRt())
        self._untried = list(self._engines)
        self._samples: list[Sample] = []
        self._obstacle = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for engine in self._engines:
            engine.close()
        if self._accuracy is not None:
            self._accuracy.close()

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
        self._input_types = {v.name: v.dtype.numpy() for v in candidate.graph.inputs if v.dtype}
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
                return self._compare(engine, columns, converted=is_onnx and not self._is_onnx)
        except Unavailable as reason:
            self._obstacle = str(reason)
        return Verdict("unchecked", self._obstacle)

    def _record(self) -> bool:
        """Runs the original on the next engine that can."""
        refusal = None
        while self._untried and not self._samples:
            self._engine = engine = self._untried.pop(0)
            self._disturbances: dict[bool, Disturbance] = {}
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

    def _find_samples(self, engine: Engine) -> list[Sample]:
        samples = Sampler(self._original, engine, self._wanted_shapes).samples(self._given)
        if self._random_nodes:  # a seeded op's draws depend on the runs before
            engine.open(self._original)
            for sample in samples:
                sample.expected = engine.run(sample.feeds)
        return samples

    def _compare(self, engine: Engine, columns: list[int], *, converted: bool) -> Verdict:
        # Rewrites leave quantized arithmetic alone, but another format rounds in its own way.
        accuracy = self._accuracy if converted else None
        errors, excuses, telling = [], set(), set()
        for sample in self._samples:
            try:
                results = engine.run(self._fed(sample))
            except RunFailure as failure:
                return Verdict("failed", f"the result does not run on {sample}: {failure}")
            measured = self._measured(results, sample, columns)
            for column, (index, actual, expected, error) in enumerate(measured):
                excuse = ""
                if self._limit is not None:
                    if not self._limit(actual, expected, error):
                        return self._failure(index, actual, expected, sample)
                elif error > measure.tolerance(expected):
                    excuse = self._excuse(accuracy, sample, index, results[column], error)
                    if not excuse:
                        return self._failure(index, actual, expected, sample)
                    excuses.add(excuse)
                if excuse == _UNTOLD:
                    continue
                is_close = error < _MEANINGLESS or excuse == _AS_ACCURATE
                if is_close and measure.finite_share([expected]) > 0:
                    telling.add(index)
                errors.append(error)
        if not telling:
            cause = "rounding alone changes its outputs entirely" if excuses else "it gives NaN"
        elif not any(map(self._says_something, telling)):
            cause = "every output is empty or constant"
        else:
            note = "".join(sorted(excuses))
            largest = f"the largest error is {max(errors):.2g}{note}{self._selections.note}"
            return Verdict("passed", f"{self._runs(engine)}; {largest}")
        return Verdict("unchecked", f"on the inputs tried, {cause} (--input supplies real data)")

    def _fed(self, sample: Sample) -> dict[str, Any]:
        types = self._input_types if self._limit is not None else {}
        return {name: _as_wide(x, types.get(name)) for name, x in sample.feeds.items()}

    def _failure(self, output: int, actual: Any, expected: Any, sample: Sample) -> Verdict:
        difference = measure.describe_difference(actual, expected)
        return Verdict("failed", f"{self._name(output)} {difference} on {sample}")

    def _measured(
        self, results: list[Any], sample: Sample, columns: Sequence[int]
    ) -> list[tuple[int, Any, Any, float]]:
        """For each result: the original's output, both values as compared, and the error."""
        wanted = [sample.expected[index] for index in columns]
        tolerance = max(map(measure.tolerance, [None, *wanted, *results]))
        if self._limit is not None:
            results = [
                _as_wide(x, getattr(y, "dtype", None)) for x, y in zip(results, wanted, strict=True)
            ]
        results, wanted = rows.aligned(results, wanted, self._selections.axes, tolerance)
        measured = []
        for index, actual, expected in zip(columns, results, wanted, strict=True):
            # What a pattern cancels to nothing has no relative error.
            usual = measure.magnitude(sample.base.expected[index]) if sample.base else 0.0
            measured.append((index, actual, expected, measure.error(actual, expected, usual)))
        return measured

    def _says_something(self, output: int) -> bool:
        results = [sample.expected[output] for sample in self._samples]
        is_filled = any(not isinstance(each, np.ndarray) or each.size for each in results)
        return measure.varies(results) or (is_filled and self._ignores_data)

    @cached_property
    def _ignores_data(self) -> bool:
        """Then other inputs would show no more."""
        graph = self._original.graph
        return {v.producer() for v in graph.outputs}.isdisjoint(variants.nodes_on_data(graph))

    def _excuse(
        self, accuracy: Accuracy | None, sample: Sample, output: int, actual: Any, error: float
    ) -> str:
        """Why an error above the tolerance is no fault, if it is none."""
        status = "failed"
        if accuracy is not None:
            status = accuracy.judge(sample.feeds, output, actual, sample.expected[output]).status
        if status == "passed":
            return _AS_ACCURATE
        if self._rounding_explains(sample, output, error):
            return _AMPLIFIED
        return _UNTOLD if status == "unchecked" else ""

    def _rounding_explains(self, sample: Sample, output: int, error: float) -> bool:
        """Patterns are there to keep values exact, so on them a whole step has no such excuse."""
        is_smooth = error < _SMOOTH and measure.tolerance(sample.expected[output]) > 0
        spares_exact = bool(sample.pattern) and not is_smooth
        if spares_exact not in self._disturbances:
            # An engine of its own, since the candidate is open on the other.
            kind = self._onnx_engines[0] if isinstance(self._engine, LiteRt) else self._engine
            self._engines.append(type(kind)())
            self._disturbances[spares_exact] = Disturbance(
                self._original,
                self._engines[-1],
                self._samples,
                self._errors,
                spares_exact=spares_exact,
            )
        return self._disturbances[spares_exact].explains(sample, output, error)

    def _errors(self, results: list[Any], sample: Sample) -> list[float]:
        return [error for *_, error in self._measured(results, sample, range(len(results)))]

    def _name(self, output: int) -> str:
        kind = "output" if output < self._outputs else "tensor"
        return f"{kind} {self._original.graph.outputs[output].name!r}"

    def _runs(self, engine: Engine) -> str:
        plain = [sample for sample in self._samples if not sample.pattern]
        patterns = [sample.pattern for sample in self._samples if sample.pattern]
        engines = " and ".join(dict.fromkeys([self._engine.name, engine.name]))
        inputs = "; ".join(dict.fromkeys(map(str, plain)))
        runs, agree = ("runs", "agree") if len(plain) > 1 else ("run", "agrees")
        more = f", as do runs on {', '.join(patterns)}" if patterns else ""
        return f"{len(plain)} {runs} on {engines} ({inputs}) {agree}{more}"


def _as_wide(value: Any, dtype: np.dtype[Any] | None) -> Any:
    is_float = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    if not is_float or dtype is None or dtype.kind != "f":
        return value
    with np.errstate(over="ignore"):
        return value.astype(dtype, copy=False)
