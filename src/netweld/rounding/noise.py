"""Which values have been through trained weights, and so have no last bit worth keeping."""

from collections.abc import Callable
from enum import IntEnum

import onnx_ir as ir

from netweld.graph.query import constant_tensor, operands, subgraphs
from netweld.rounding.ops import SIZES, STEPS, kind_of

_SATURATING = ("Relu", "Clip", "Min", "Max", "Tanh", "Sigmoid", "HardSigmoid", "Softmax", "Pad")
_SELECTING = ("Concat", "Where", "ScatterND", "ScatterElements")


class Noise(IntEnum):
    NONE = 0
    CLAMPED = 1
    """Noise, with plateaus that are exact."""
    THROUGHOUT = 2


class NoiseMap:
    """Answers on demand, and looks at each value once."""

    def __init__(self, is_trained: Callable[[ir.Node], bool]) -> None:
        self._is_trained = is_trained
        self._known: dict[ir.Value, Noise] = {}

    def of(self, value: ir.Value) -> Noise:
        known, pending = self._known, [value]
        while pending:
            current = pending.pop()
            if current in known:
                continue
            node = current.producer()
            if node is None or (kind := kind_of(node)) in STEPS or kind in SIZES:
                known[current] = Noise.NONE
            elif self._is_trained(node):
                known[current] = Noise.THROUGHOUT
            elif missing := [source for source in _sources(node, kind) if source not in known]:
                pending += [current, *missing]
            else:
                known[current] = _combined(kind, [known[v] for v in _sources(node, kind)])
        return known[value]


def _sources(node: ir.Node, kind: str) -> list[ir.Value]:
    if any(subgraphs(node)):
        return []
    data = operands(node)[kind == "Where" :]
    return [value for value in data if kind in _SELECTING or constant_tensor(value) is None]


def _combined(kind: str, sources: list[Noise]) -> Noise:
    if kind in _SELECTING:
        return min(sources, default=Noise.NONE)
    noise = max(sources, default=Noise.NONE)
    is_masked = kind == "Mul" and Noise.NONE in sources
    return min(noise, Noise.CLAMPED) if kind in _SATURATING or is_masked else noise
