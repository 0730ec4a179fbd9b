"""The part of a program that Python computes: guards, tables, and ops without a kernel."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from netweld.dims import Evaluator, symbols
from netweld.errors import InputError
from netweld.program.arrays import Array
from netweld.program.program import Guard, HostStep, Operator, Port, Program, Stage, Table
from netweld.program.tables import TABLES
from netweld.runtime.binding import checked_bytes
from netweld.runtime.ports import Layout, describe_sizes, layout_of, receive

HostFunction = Callable[[Mapping[str, Any]], list[Any]]
OperatorLoader = Callable[[Operator], HostFunction]
Arrays = dict[int, Any]


class HostSteps:
    """`arrays` holds the buffers that Python can see. A step adds to it, and to `sizes`."""

    def __init__(self, program: Program, weights: Array, load: OperatorLoader) -> None:
        self._buffers, self._weights, self._load = program.buffers, weights, load
        self._functions: dict[int, HostFunction] = {}

    def prepare(self, stage: Stage, sizes: dict[str, int], arrays: Arrays) -> Arrays:
        """Check the stage's guards, and give what it computes once per set of sizes."""
        value, arrays = Evaluator(sizes), dict(arrays)
        prepared: Arrays = {}
        for item in stage.prepared:
            if isinstance(item, Guard):
                _check(item, value)
            else:
                self.store(item, self.compute(item, arrays, value), sizes, arrays)
                prepared |= {port.buffer: arrays[port.buffer] for port in item.outputs if port}
        return prepared

    def layout(self, port: Port, value: Evaluator) -> Layout | None:
        return layout_of(port, self._buffers[port.buffer], value)

    def read(self, port: Port, layout: Layout | None, arrays: Arrays) -> Any:
        if layout is None:
            return arrays[port.buffer]
        return layout.tensor(arrays.get(layout.root, self._weights))

    def compute(self, step: HostStep, arrays: Arrays, value: Evaluator) -> list[Any]:
        work = step.work
        if isinstance(work, Table):
            (port,) = filter(None, step.outputs)
            shape = [value(size) for size in port.shape or ()]
            checked_bytes(math.prod(shape) * 64)
            arguments = (a if isinstance(a, float | str) else value(a) for a in work.arguments)
            return [TABLES[work.function](*arguments).reshape(shape)]
        assert isinstance(work, Operator)
        if id(work) not in self._functions:
            self._functions[id(work)] = self._load(work)
        feeds = {p.name: self.read(p, self.layout(p, value), arrays) for p in step.inputs}
        return self._functions[id(work)](feeds)

    def store(
        self, step: HostStep, results: list[Any], sizes: dict[str, int], arrays: Arrays
    ) -> None:
        for output, result in zip(step.outputs, results, strict=True):
            if output is not None:
                subject = f"the result of {step.label}"
                arrays[output.buffer] = receive(output, result, sizes, subject)


def _check(guard: Guard, value: Evaluator) -> None:
    size = value(guard.size)
    if size < 0 or (guard.exact and size != 0):
        sizes = describe_sizes(value.env, symbols(guard.size))
        raise InputError(f"{guard.message} ({sizes})" if sizes else guard.message)
