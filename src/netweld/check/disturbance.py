"""How far the original's answers move when only its rounding is disturbed."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir

from netweld.check import variants
from netweld.check.engines import Engine, Unavailable, as_onnx
from netweld.check.samples import Sample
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
            self._engine.open(variants.with_rounding_noise(model, ulps, seed, self._spares_exact))
            for sample, moved in self._moved.items():
                moved[:] = map(max, moved, self._errors(self._engine.run(sample.feeds), sample))
        except Unavailable:
            raise
        except NetweldError:
            return  # with no measure of the noise, the difference stands
