"""How far the original's answers move when only its rounding is disturbed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import onnx_ir as ir

from netweld.check.engines import Engine, Unavailable, as_onnx
from netweld.check.excuses.noise import with_rounding_noise
from netweld.check.inputs.samples import Sample
from netweld.errors import NetweldError

_ULPS = (4, 4, 16, 16, 64, 64, 64, 64)
_MARGIN = 4


class Disturbance:
    """Measures no more than the errors that it is asked about need.

    With `spares_exact`, only what has been through trained weights is disturbed.
    """

    def __init__(
        self,
        original: ir.Model,
        engine: Engine,
        samples: Sequence[Sample],
        errors: Callable[[list[Any], Sample], list[float]],
        *,
        spares_exact: bool,
    ) -> None:
        self._original, self._engine, self._errors = original, engine, errors
        self._spares_exact = spares_exact
        self._moved = {sample: [0.0] * len(sample.expected) for sample in samples}
        self._undisturbed: dict[Sample, Sample] = {}
        self._runs = enumerate(_ULPS)

    def explains(self, sample: Sample, output: int, error: float) -> bool:
        while error > _MARGIN * self._moved[sample][output]:
            seed, ulps = next(self._runs, (0, 0))
            if not ulps:
                return False
            self._measure(seed, ulps)
        return True

    def _measure(self, seed: int, ulps: int) -> None:
        try:
            model = as_onnx(self._original)
            if model is not self._original and not self._undisturbed:
                # Or a fault of the conversion would count as noise, and excuse itself.
                self._engine.open(model)
                self._undisturbed = {
                    each: replace(each, expected=self._engine.run(each.feeds))
                    for each in self._moved
                }
            self._engine.open(with_rounding_noise(model, ulps, seed, self._spares_exact))
            for sample, moved in self._moved.items():
                results = self._engine.run(sample.feeds)
                errors = self._errors(results, self._undisturbed.get(sample, sample))
                moved[:] = map(max, moved, errors)
        except Unavailable:
            raise
        except NetweldError:
            return  # with no measure of the noise, the difference stands
