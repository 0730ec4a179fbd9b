"""The right answer, which every engine must give before its time counts."""

import math
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from netweld import formats
from netweld.bench.engines import Feeds
from netweld.check import engines
from netweld.check.excuses.accuracy import Accuracy
from netweld.check.excuses.unrounded import is_quantized
from netweld.check.outputs import measure, rows
from netweld.check.outputs.selections import find_selections
from netweld.check.verdict import Verdict
from netweld.errors import NetweldError

ONNX_TOLERANCE = 2e-4
_TFLITE_TOLERANCE = 1e-3
_WORST_FIRST = ("failed", "unchecked", "passed")


class NoOracleError(NetweldError):
    """Nothing can say what the right outputs are."""


@dataclass(frozen=True)
class Expected:
    oracle: str
    outputs: list[Any]
    tolerance: float


def expected_outputs(model: ir.Model, feeds: Feeds) -> Expected:
    """From the first oracle that can run the model, with its optimizations off."""
    is_onnx = formats.source_format(model) == ".onnx"
    oracles = engines.onnx_engines()
    if not is_onnx and engines.LiteRt.is_installed():
        oracles.insert(0, engines.LiteRt())
    refusals = []
    for oracle in oracles:
        try:
            with closing(oracle):
                oracle.open(model)
                first, second = oracle.run(dict(feeds)), oracle.run(dict(feeds))
        except NetweldError as error:
            refusals.append(f"{oracle.name}: {error}")
            continue
        usual = ONNX_TOLERANCE if is_onnx else _TFLITE_TOLERANCE
        tolerance = max([usual, *map(measure.tolerance, [*feeds.values(), *first])])
        if measure.error(second, first) > tolerance:
            raise NoOracleError("the model's outputs change from run to run")
        return Expected(oracle.name, first, tolerance)
    raise NoOracleError("; ".join(refusals))


class Judge:
    """Call `close`: it may hold processes."""

    def __init__(self, model: ir.Model, feeds: Feeds, expected: Expected) -> None:
        self._feeds, self._expected = dict(feeds), expected
        self._selections = find_selections(model)
        self._accuracy = Accuracy(model) if is_quantized(model) else None

    def close(self) -> None:
        if self._accuracy is not None:
            self._accuracy.close()

    def judge(self, answer: list[Any]) -> tuple[float, Verdict]:
        """The error, and what it means. The message goes on from the oracle's name."""
        wanted, tolerance = self._expected.outputs, self._expected.tolerance
        if len(answer) != len(wanted):
            return math.inf, Verdict("failed", "the number of outputs differs")
        errors = list(
            map(measure.error, *rows.aligned(answer, wanted, self._selections.axes, tolerance))
        )
        error = max(errors, default=0.0)
        measured = f"error {error:.1e}, limit {tolerance:.0e}{self._selections.note}"
        if error <= tolerance or self._accuracy is None:
            return error, Verdict("passed" if error <= tolerance else "failed", measured)
        verdicts = [
            self._quantized(self._accuracy, output, answer[output])
            for output, own in enumerate(errors)
            if own > tolerance
        ]
        worst = min(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.status))
        return error, Verdict(worst.status, f"error {error:.1e}; {worst.message}")

    def _quantized(self, accuracy: Accuracy, output: int, actual: Any) -> Verdict:
        if output in self._selections.axes:
            return Verdict("unchecked", "the model is quantized, and rounding picks other rows")
        verdict = accuracy.judge(self._feeds, output, actual, self._expected.outputs[output])
        return Verdict(verdict.status, f"the model is quantized, and {verdict.message}")
