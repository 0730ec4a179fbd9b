"""One compiled program, loaded and ready to be run from any number of threads."""

import ctypes
import math
import struct
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.dims import Evaluator
from netweld.errors import InputError
from netweld.program.arrays import Array, aligned_bytes
from netweld.program.program import (
    FIRST_ARRAY_BASE,
    Batch,
    Block,
    Branch,
    HostStep,
    Port,
    Program,
    Stage,
    Step,
)
from netweld.runtime.binding import BoundCalls, bind_calls, checked_bytes
from netweld.runtime.host_steps import Arrays, HostSteps, OperatorLoader
from netweld.runtime.native import LoadedCode, address_of, process_pool
from netweld.runtime.ports import Layout
from netweld.runtime.recent import Recent

Observer = Callable[[Step | HostStep, float, int], None]

_BINDINGS_PER_STAGE = 32
# Python sees Ctrl-C only between native calls, so a run far longer than usual takes several.
_CYCLES_PER_CALL = 10**9
_WIDTH_WORD = 2


@dataclass(frozen=True)
class Artifact:
    """All that compiling makes. `pool` is the object code of the table walker and its threads."""

    program: Program
    weights: Array
    kernels: dict[str, bytes]
    pool: bytes


@dataclass(frozen=True, slots=True)
class _Binding:
    """`stretches` are the native calls, as the address of a first row and a number of rows."""

    sizes: dict[str, int]
    value: Evaluator
    prepared: Arrays
    allocations: dict[int, int]
    calls: BoundCalls
    stretches: list[tuple[int, int]]
    pack_bases: Callable[..., bytes]
    threads: int
    arena_bytes: int
    results: list[tuple[Port, Layout | None]]


class Executable:
    def __init__(self, artifact: Artifact, threads: int, cores: int, load: OperatorLoader) -> None:
        self.program, self.weights = artifact.program, artifact.weights
        self.symbols = {symbol: number for number, symbol in enumerate(artifact.kernels)}
        self._threads, self._cores = threads, cores
        self._host = HostSteps(self.program, self.weights, load)
        self._pool = process_pool(artifact.pool)
        self._code = LoadedCode(artifact.kernels.values())
        addresses = list(map(self._code.address, self.symbols))
        self._kernels = struct.pack(f"{len(addresses)}P", *addresses)
        self._bindings: dict[int, Recent[tuple[int, ...], _Binding]] = {
            id(stage): Recent(_BINDINGS_PER_STAGE) for stage in self.program.stages()
        }
        self._parts: Recent[tuple[int, ...], int] = Recent(_BINDINGS_PER_STAGE)
        self._weights_address = address_of(self.weights)
        self._arenas: list[tuple[Array, int]] = []

    def run(self, arrays: Arrays, sizes: dict[str, int], observe: Observer | None) -> list[Any]:
        """The caller gets memory that nothing else refers to. `arrays` is used up."""
        batch = self.program.batch
        if batch and sizes[batch.symbol] > 1 and (most := self._part_size(batch, sizes)):
            return self._in_parts(arrays, sizes, observe, batch.symbol, most)
        return self._whole(arrays, sizes, observe)

    def _part_size(self, batch: Batch, sizes: dict[str, int]) -> int:
        """0 if the batch runs whole."""
        key, count = tuple(sizes.values()), sizes[batch.symbol]
        most = self._parts.get(key) or self._parts.add(key, Evaluator(sizes)(batch.most))
        return 0 if count <= most else math.ceil(count / math.ceil(count / most))

    def _in_parts(
        self, arrays: Arrays, sizes: dict[str, int], observe: Observer | None, name: str, most: int
    ) -> list[Any]:
        count = sizes[name]
        outputs: list[Array] = []
        for first in range(0, count, most):
            part = slice(first, min(first + most, count))
            feeds = {buffer: array[part] for buffer, array in arrays.items()}
            results = self._whole(feeds, sizes | {name: part.stop - first}, observe)
            outputs = outputs or [np.empty((count, *x.shape[1:]), x.dtype) for x in results]
            for output, result in zip(outputs, results, strict=True):
                output[part] = result
        return outputs

    def _whole(self, arrays: Arrays, sizes: dict[str, int], observe: Observer | None) -> list[Any]:
        own: dict[int, int] = {}
        results = []
        for port, layout in self._block(self.program.body, sizes, arrays, own, observe):
            result = self._host.read(port, layout, arrays)
            whole = layout and own.pop(layout.root, None) == layout.bytes
            results.append(result if whole else _copied(result))
        return results

    def _block(
        self,
        block: Block,
        sizes: dict[str, int],
        arrays: Arrays,
        own: dict[int, int],
        observe: Observer | None,
    ) -> list[tuple[Port, Layout | None]]:
        """Gives the places of the results. `own` gains the size of each buffer allocated."""
        for stage in block.stages:
            bindings, key = self._bindings[id(stage)], tuple(sizes.values())
            binding = bindings.get(key) or bindings.add(
                key, self._bind(block, stage, dict(sizes), arrays)
            )
            sizes = binding.sizes
            arrays.update(binding.prepared)
            own.update(binding.allocations)
            for buffer, size in binding.allocations.items():
                arrays[buffer] = aligned_bytes(size)
            if binding.stretches:
                self._call(binding, arrays, observe)
            if stage.host is not None:
                sizes = dict(sizes)
                results = self._on_host(stage.host, binding, arrays, observe)
                self._host.store(stage.host, results, sizes, arrays)
            for buffer in stage.releases:
                del arrays[buffer]
        return binding.results

    def _bind(self, block: Block, stage: Stage, sizes: dict[str, int], arrays: Arrays) -> _Binding:
        prepared = self._host.prepare(stage, sizes, arrays)
        value, buffers = Evaluator(sizes), self.program.buffers
        allocations = {n: checked_bytes(value(buffers[n].size)) for n in stage.allocates}
        calls = bind_calls(stage, buffers, self.symbols, value, self._threads)
        shared = any(calls.table[word + _WIDTH_WORD] > 1 for _, word in calls.rows)
        results = block.results if stage is block.stages[-1] else []
        return _Binding(
            sizes,
            value,
            prepared,
            allocations,
            calls,
            _stretches(calls, value),
            struct.Struct(f"{FIRST_ARRAY_BASE + len(calls.arrays)}P").pack,
            self._threads if shared else 1,
            calls.arena_bytes + calls.scratch_stride * self._threads,
            [(port, self._host.layout(port, value)) for port in results],
        )

    def _on_host(
        self, step: HostStep, binding: _Binding, arrays: Arrays, observe: Observer | None
    ) -> list[Any]:
        host = self._host
        if not isinstance(step.work, Branch):
            start = time.perf_counter()
            results = host.compute(step, arrays, binding.value)
            if observe:
                observe(step, time.perf_counter() - start, 0)
            return results
        condition = host.read(step.inputs[0], host.layout(step.inputs[0], binding.value), arrays)
        if np.size(condition) != 1:
            raise InputError(f"the condition of {step.label} must have one element")
        block, inner = step.work.chosen if condition.item() else step.work.otherwise, dict(arrays)
        places = self._block(block, binding.sizes, inner, {}, observe)
        return [host.read(port, layout, inner) for port, layout in places]

    def _arena(self, size: int) -> tuple[Array, int]:
        """With its address. A run has it to itself."""
        try:
            if len((arena := self._arenas.pop())[0]) >= size:
                return arena
            del arena
        except IndexError:
            pass
        memory = aligned_bytes(size)
        return memory, memory.ctypes.data

    def _call(self, binding: _Binding, arrays: Arrays, observe: Observer | None) -> None:
        calls, pool, status = binding.calls, self._pool, ctypes.c_size_t(0)
        arena = _, start = self._arena(binding.arena_bytes)
        addresses = [ctypes.addressof(status), self._weights_address, start]
        for buffer in calls.arrays:
            addresses.append(address_of(arrays.get(buffer, self.weights)))
        bases = binding.pack_bases(*addresses)
        rest = self._kernels, bases, start + calls.arena_bytes, calls.scratch_stride
        table, team = binding.stretches[0][0], None
        try:
            team = pool.borrow(binding.threads, self._cores)
            if observe is None:
                for address, rows in binding.stretches:
                    pool.walk(team, address, rows, *rest)
            else:
                for step, word in calls.rows:
                    began = time.perf_counter()
                    pool.walk(team, table + 8 * word, 1, *rest)
                    observe(step, time.perf_counter() - began, binding.value(step.flops))
        finally:
            pool.give_back(binding.threads, team)
            self._arenas.append(arena)
        if status.value:
            failed = [step for step, word in calls.rows if table + 8 * word < status.value][-1]
            nodes = ", ".join(map(repr, failed.origins))
            raise InputError(f"an index is out of range in {failed.op} (from node {nodes})")


def _stretches(calls: BoundCalls, value: Evaluator) -> list[tuple[int, int]]:
    table, cycles = calls.table.ctypes.data, _CYCLES_PER_CALL
    stretches: list[tuple[int, int]] = []
    for step, word in calls.rows:
        if cycles >= _CYCLES_PER_CALL:
            stretches.append((table + 8 * word, 0))
            cycles = 0
        stretches[-1] = stretches[-1][0], stretches[-1][1] + 1
        cycles += value(step.cycles)
    return stretches


def _copied(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(_copied, result))
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
