"""Computes the ops without a kernel, for which a run pauses."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from netweld.program.script import NumpyStep, Operator, Transfer
from netweld.program.weights import Pack
from netweld.runtime.transfers import Objects, among_weights, fetch, send

HostFunction = Callable[[Mapping[str, Any]], list[Any]]
OperatorLoader = Callable[[Operator], HostFunction]


class NumpySteps:
    def __init__(self, packs: Sequence[Pack], load: OperatorLoader) -> None:
        self._packs, self._load = packs, load
        self._functions: dict[int, HostFunction] = {}

    def compute(self, step: NumpyStep, slots: "array[int]", objects: Objects) -> None:
        feeds = {each.name: self._read(each, slots, objects) for each in step.inputs}
        results = self._function(step.operator)(feeds)
        for output, result in zip(step.outputs, results, strict=True):
            if output is not None:
                words = send(output, result, objects, f"the result of {step.operator.label}")
                slots[output.slot : output.slot + len(words)] = array("q", words)

    def _read(self, transfer: Transfer, slots: "array[int]", objects: Objects) -> Any:
        words = slots[transfer.slot : transfer.slot + 1 + (transfer.rank or 0)].tolist()
        if transfer.is_constant:
            return among_weights(transfer, words, self._packs[transfer.key].data)
        return fetch(transfer, words, objects)

    def _function(self, operator: Operator) -> HostFunction:
        if id(operator) not in self._functions:
            function = self._load(operator)
            constants = function({}) if operator.is_constant else None
            self._functions[id(operator)] = (lambda _: constants) if constants else function
        return self._functions[id(operator)]
