"""The right answer, which every engine must give before its time counts."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from netweld import formats
from netweld.bench.engines import Feeds
from netweld.check import engines, measure
from netweld.errors import NetweldError

ONNX_TOLERANCE = 2e-4
_TFLITE_TOLERANCE = 1e-3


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
