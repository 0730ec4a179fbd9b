"""One compiled program, loaded and ready to be run from any number of threads."""

import ctypes
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netweld.dims import Evaluator, symbols
from netweld.errors import InputError
from netweld.program.arrays import Array, aligned_bytes
from netweld.program.program import (
    FIRST_ARRAY_BASE,
    Block,
    Branch,
    Guard,
    HostStep,
    Operator,
    Port,
    Program,
    Stage,
    Step,
    Table,
)
from netweld.program.tables import TABLES
from netweld.runtime.binding import BoundCalls, bind_calls, checked_bytes
from netweld.runtime.native import LoadedCode, process_pool
from netweld.runtime.ports import describe_sizes, receive, tensor_at
from netweld.runtime.recent import Recent

HostFunction = Callable[[Mapping[str, Any]], list[Any]]
Observer = Callable[[Step | HostStep, float, int], None]

_BINDINGS_PER_STAGE = 32


@dataclass(frozen=True)
class Artifact:
    """All that compiling makes. `pool` is the object code of the table walker and its threads."""

    program: Program
    weights: Array
    kernels: dict[str, bytes]
    pool: bytes


@dataclass(frozen=True)
class _Binding:
    sizes: dict[str, int]
    value: Evaluator
    prepared: dict[int, Any]
    allocations: list[tuple[int, int]]
    calls: BoundCalls
    table_address: int


@dataclass
class _Run:
    """`arrays` holds the buffers that Python can see; `own` are those that this run allocated."""

    sizes: dict[str, int]
    arrays: dict[int, Any]
    observe: Observer | None
    own: set[int] = field(default_factory=set)


class Executable:
    def __init__(
        self, artifact: Artifact, threads: int, cores: int, load: Callable[[Operator], HostFunction]
    ) -> None:
        self.program, self.weights = artifact.program, artifact.weights
        self.symbols = {symbol: number for number, symbol in enumerate(artifact.kernels)}
        self._threads, self._cores, self._load = threads, cores, load
        self._pool = process_pool(artifact.pool)
        self._code = LoadedCode(artifact.kernels.values())
        addresses = list(map(self._code.address, self.symbols))
        self._kernels = (ctypes.c_void_p * len(addresses))(*addresses)
        self._weights_address = self.weights.ctypes.data
        self._bindings: dict[int, Recent[tuple[int, ...], _Binding]] = {
            id(stage): Recent(_BINDINGS_PER_STAGE) for stage in self.program.stages()
        }
        self._functions: dict[int, HostFunction] = {}
        self._arenas: list[tuple[Array, int]] = []

    def run(
        self, arrays: dict[int, Any], sizes: dict[str, int], observe: Observer | None
    ) -> list[Any]:
        run = _Run(sizes, arrays, observe)
        results = self._block(self.program.body, run)
        return [
            self._handed_over(port, result, run)
            for port, result in zip(self.program.body.results, results, strict=True)
        ]

    def _handed_over(self, port: Port, result: Any, run: _Run) -> Any:
        """The caller gets memory that nothing else refers to."""
        if port.view is None:
            return _copied(result)
        if port.buffer in run.own and result.nbytes == run.arrays[port.buffer].nbytes:
            run.own.remove(port.buffer)
            return result
        return np.array(result, order="C")

    def _block(self, block: Block, run: _Run) -> list[Any]:
        for stage in block.stages:
            bindings, key = self._bindings[id(stage)], tuple(run.sizes.values())
            binding = bindings.get(key) or bindings.add(key, self._bind(stage, run))
            run.sizes = dict(binding.sizes)
            run.arrays.update(binding.prepared)
            for buffer, size in binding.allocations:
                run.arrays[buffer] = aligned_bytes(size)
                run.own.add(buffer)
            if binding.calls.rows:
                self._call(binding, run)
            if stage.host is not None:
                start = time.perf_counter()
                self._host(stage.host, run, binding.value)
                if run.observe and not isinstance(stage.host.work, Branch):
                    run.observe(stage.host, time.perf_counter() - start, 0)
            for buffer in stage.releases:
                del run.arrays[buffer]
        return [self._read(port, run, binding.value) for port in block.results]

    def _bind(self, stage: Stage, outer: _Run) -> _Binding:
        run = _Run(dict(outer.sizes), dict(outer.arrays), None)
        value, prepared = Evaluator(run.sizes), {}
        for item in stage.prepared:
            if isinstance(item, Guard):
                _check(item, value)
            else:
                self._host(item, run, value)
                prepared |= {port.buffer: run.arrays[port.buffer] for port in item.outputs if port}
        buffers = self.program.buffers
        allocations = [(n, checked_bytes(value(buffers[n].size))) for n in stage.allocates]
        calls = bind_calls(stage, buffers, self.symbols, value, self._threads)
        return _Binding(run.sizes, value, prepared, allocations, calls, calls.table.ctypes.data)

    def _read(self, port: Port, run: _Run, value: Evaluator) -> Any:
        if port.view is None:
            return run.arrays[port.buffer]
        buffer = self.program.buffers[port.buffer]
        root = port.buffer if buffer.parent is None else buffer.parent
        memory = (
            self.weights if buffer.home == "weights" else run.arrays.get(root, self.weights[:0])
        )
        return tensor_at(port, memory, value(buffer.start), value)

    def _host(self, step: HostStep, run: _Run, value: Evaluator) -> None:
        work = step.work
        if isinstance(work, Branch):
            results = self._branch(step, work, run, value)
        elif isinstance(work, Table):
            (port,) = filter(None, step.outputs)
            shape = [value(size) for size in port.shape or ()]
            checked_bytes(int(np.prod(shape, dtype=object)) * 64)
            arguments = (a if isinstance(a, float | str) else value(a) for a in work.arguments)
            results = [TABLES[work.function](*arguments).reshape(shape)]
        else:
            if id(work) not in self._functions:
                self._functions[id(work)] = self._load(work)
            feeds = {port.name: self._read(port, run, value) for port in step.inputs}
            results = self._functions[id(work)](feeds)
        for output, result in zip(step.outputs, results, strict=True):
            if output is not None:
                subject = f"the result of {step.label}"
                run.arrays[output.buffer] = receive(output, result, run.sizes, subject)

    def _branch(self, step: HostStep, work: Branch, run: _Run, value: Evaluator) -> list[Any]:
        condition = self._read(step.inputs[0], run, value)
        if np.size(condition) != 1:
            raise InputError(f"the condition of {step.label} must have one element")
        inner = _Run(run.sizes, dict(run.arrays), run.observe)
        return self._block(work.chosen if condition.item() else work.otherwise, inner)

    def _arena(self, size: int) -> tuple[Array, int]:
        try:
            arena = self._arenas.pop()
            if len(arena[0]) >= size:
                return arena
        except IndexError:
            pass
        memory = aligned_bytes(size)
        return memory, memory.ctypes.data

    def _call(self, binding: _Binding, run: _Run) -> None:
        calls, status = binding.calls, ctypes.c_size_t(0)
        arena = _, start = self._arena(calls.arena_bytes + calls.scratch_stride * self._threads)
        bases = (ctypes.c_void_p * (FIRST_ARRAY_BASE + len(calls.arrays)))(
            ctypes.addressof(status),
            self._weights_address,
            start,
            *(run.arrays.get(buffer, self.weights).ctypes.data for buffer in calls.arrays),
        )
        rest = self._kernels, bases, start + calls.arena_bytes, calls.scratch_stride
        try:
            team = self._pool.borrow(id(run), self._threads, self._cores)
            if run.observe is None:
                self._pool.walk(team, binding.table_address, len(calls.rows), *rest)
            else:
                for step, word in calls.rows:
                    began = time.perf_counter()
                    self._pool.walk(team, binding.table_address + 8 * word, 1, *rest)
                    run.observe(step, time.perf_counter() - began, binding.value(step.flops))
        finally:
            self._pool.give_back(id(run))
            self._arenas.append(arena)
        if status.value:
            failed = [
                s for s, word in calls.rows if binding.table_address + 8 * word < status.value
            ]
            nodes = ", ".join(map(repr, failed[-1].origins))
            raise InputError(f"an index is out of range in {failed[-1].op} (from node {nodes})")


def _check(guard: Guard, value: Evaluator) -> None:
    size = value(guard.size)
    if size < 0 or (guard.exact and size != 0):
        sizes = describe_sizes(value.env, symbols(guard.size))
        raise InputError(f"{guard.message} ({sizes})" if sizes else guard.message)


def _copied(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_copied, result))
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
