"""Binds a program of fixed sizes once, so that a run is one walk of a constant table."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from netweld.dims import Evaluator
from netweld.errors import InputError, UnsupportedError
from netweld.program.arrays import LINE_BYTES, Array, whole_lines
from netweld.program.program import Port, Program
from netweld.runtime.binding import BoundCalls, bind_calls, checked_bytes
from netweld.runtime.host_steps import HostSteps, OperatorLoader
from netweld.runtime.ports import Layout

MAX_THREADS = 256


@dataclass(frozen=True)
class Place:
    """`number` counts the caller's inputs or outputs, and is a byte offset in the other homes."""

    home: Literal["inputs", "outputs", "weights", "arena"]
    number: int


@dataclass(frozen=True)
class Tensor:
    name: str
    layout: Layout


@dataclass(frozen=True)
class Copy:
    """An output that no kernel writes in the caller's memory, such as an input passed through."""

    output: int
    source: Place
    offset: int
    bytes: int


@dataclass(frozen=True)
class Plan:
    """`arrays` has the place of each of `calls.arrays`."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    symbols: list[str]
    calls: BoundCalls
    arrays: list[Place]
    copies: list[Copy]
    weights: Array
    arena_bytes: int


def plan_library(
    program: Program, weights: Array, symbols: list[str], load: OperatorLoader
) -> Plan:
    _refuse_open_sizes(program)
    _refuse_host_steps(program)
    (stage,) = program.body.stages
    sizes: dict[str, int] = {}
    host, value = HostSteps(program, weights, load), Evaluator(sizes)
    inputs = [_tensor(port, host, value) for port in program.inputs]
    outputs = [_tensor(port, host, value) for port in program.body.results]
    names = [signature.name for signature in program.output_signatures]
    outputs = [Tensor(name, tensor.layout) for name, tensor in zip(names, outputs, strict=True)]
    prepared = host.prepare(stage, sizes, {})
    numbers = {symbol: number for number, symbol in enumerate(symbols)}
    calls = bind_calls(stage, program.buffers, numbers, value, MAX_THREADS)

    places = {port.buffer: Place("inputs", n) for n, port in enumerate(program.inputs)}
    parts, weight_bytes = [weights], weights.nbytes
    for buffer in sorted(prepared.keys() & {*calls.arrays, *(t.layout.root for t in outputs)}):
        content = prepared[buffer].tobytes()
        places[buffer] = Place("weights", weight_bytes)
        parts.append(
            np.frombuffer(content.ljust(whole_lines(len(content)) + LINE_BYTES, b"\0"), np.uint8)
        )
        weight_bytes += parts[-1].nbytes
    arena_bytes = whole_lines(calls.arena_bytes)
    for buffer in stage.allocates:
        size = checked_bytes(value(program.buffers[buffer].size))
        whole = (
            n for n, t in enumerate(outputs) if (t.layout.root, t.layout.bytes) == (buffer, size)
        )
        if (number := next(whole, None)) is not None:
            places[buffer] = Place("outputs", number)
        else:
            places[buffer] = Place("arena", arena_bytes)
            arena_bytes += whole_lines(size)

    def place(buffer: int) -> Place:
        return places.get(buffer, Place("weights", 0))

    copies = [
        Copy(number, place(tensor.layout.root), tensor.layout.offset, tensor.layout.bytes)
        for number, tensor in enumerate(outputs)
        if tensor.layout.bytes and place(tensor.layout.root) != Place("outputs", number)
    ]
    arrays = list(map(place, calls.arrays))
    weights = np.concatenate(parts) if parts[1:] else weights
    return Plan(inputs, outputs, symbols, calls, arrays, copies, weights, arena_bytes)


def _refuse_open_sizes(program: Program) -> None:
    for signature in program.input_signatures:
        shape = signature.shape
        is_fixed = shape is not None and all(isinstance(size, int) for size in shape)
        if signature.type.startswith("tensor") and not is_fixed:
            found = "no shape" if shape is None else f"the shape {shape}"
            raise InputError(
                f"input {signature.name!r} has {found}, but an export needs every size: "
                "give them with --input-shape"
            )


def _refuse_host_steps(program: Program) -> None:
    ops = Counter(stage.host.op for stage in program.stages() if stage.host)
    if ops:
        listed = ", ".join(f"{op} ({count})" for op, count in ops.items())
        raise UnsupportedError(f"the model cannot be exported: these ops need NumPy: {listed}")


def _tensor(port: Port, host: HostSteps, value: Evaluator) -> Tensor:
    layout = host.layout(port, value)
    if layout is None:
        kind = f"a {port.dtype} tensor" if port.dtype else "no tensor"
        raise UnsupportedError(
            f"the model cannot be exported: {port.name!r} is {kind}, which no kernel handles"
        )
    return Tensor(port.name, layout)
