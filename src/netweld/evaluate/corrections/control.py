"""Ops with subgraphs, which must run on the corrected ops too."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.errors import InputError, UnsupportedError
from netweld.evaluate.registry import Op, Subgraph, normal_axis, replaces, require
from netweld.graph.query import Array
from netweld.limits import MAX_LOOP_TRIPS


@dataclass
class _Trips:
    """Shared by a Loop and those nested in it."""

    limit: int
    made: int = 0


_trips: ContextVar[_Trips | None] = ContextVar("trips", default=None)


@contextmanager
def trip_limit(limit: int) -> Iterator[_Trips]:
    """Bounds the trips of all Loops inside the block, unless an outer block already does."""
    trips = _trips.get() or _Trips(limit)
    token = _trips.set(trips)
    try:
        yield trips
    finally:
        _trips.reset(token)


@replaces("If")
def if_(op: Op, condition: Array) -> tuple[Any, ...]:
    require(condition.size == 1, "the condition must have one element")
    return tuple(op["then_branch" if condition.item() else "else_branch"](op.scope, []))


@replaces("Loop")
def loop(
    op: Op, count: Array | None = None, condition: Array | None = None, *initial: Any
) -> tuple[Any, ...]:
    body: Subgraph = op["body"]
    carried = list(initial)
    rows: list[list[Any]] = []
    running = np.array(True) if condition is None else condition
    # Like ONNX Runtime, obey the body's condition even when the node is given none.
    with trip_limit(MAX_LOOP_TRIPS) as trips:
        while running.item() and (count is None or len(rows) < count.item()):
            trips.made += 1
            if trips.made > trips.limit:
                raise UnsupportedError(f"a Loop makes more trips than the limit of {trips.limit:,}")
            running, *results = body(op.scope, [*_controls(body, len(rows)), *carried])
            carried = results[: len(carried)]
            rows.append(results[len(carried) :])
    stacks = _stacks(body, rows, first=1 + len(carried), count=op.outputs - len(carried))
    return (*carried, *stacks)


def _controls(body: Subgraph, trip: int) -> list[Array]:
    """The trip's number and its condition, each a scalar unless the body declares a vector."""
    pairs = zip((np.int64(trip), True), body.input_ranks, strict=False)
    return [np.array(value, ndmin=min(rank, 1)) for value, rank in pairs]


@replaces("Scan")
def scan(op: Op, *inputs: Any) -> tuple[Any, ...]:
    if op.opset < 9:
        return _batched_scan(op, *inputs)
    states = len(inputs) - op["num_scan_inputs"]
    sequences = [
        np.moveaxis(x, _entry(op, "scan_input_axes", index), 0)[
            :: -1 if _entry(op, "scan_input_directions", index) else 1
        ]
        for index, x in enumerate(inputs[states:])
    ]
    finals, stacks = _scan(op, inputs[:states], sequences)
    for index, stack in enumerate(stacks):
        ordered = stack[:: -1 if _entry(op, "scan_output_directions", index) else 1]
        axis = normal_axis(_entry(op, "scan_output_axes", index), stack.ndim)
        stacks[index] = np.moveaxis(ordered, 0, axis)
    return (*finals, *stacks)


def _batched_scan(op: Op, lengths: Array | None, *inputs: Array) -> tuple[Any, ...]:
    """Opset 8: axis 0 is a batch, and each of its sequences has its own length."""
    states = len(inputs) - op["num_scan_inputs"]
    batch, longest = inputs[states].shape[:2]
    rows = []
    for item in range(batch):
        length = longest if lengths is None else int(lengths[item])
        require(0 <= length <= longest, f"the sequence length {length} is out of range")
        sequences = [
            x[item, :length][:: -1 if _entry(op, "directions", index) else 1]
            for index, x in enumerate(inputs[states:])
        ]
        finals, stacks = _scan(op, [x[item, ...] for x in inputs[:states]], sequences)
        padded = [np.pad(s, [(0, longest - length)] + [(0, 0)] * (s.ndim - 1)) for s in stacks]
        rows.append([*finals, *padded])
    return tuple(np.stack(column) for column in zip(*rows, strict=True))


def _scan(op: Op, initial: Sequence[Any], sequences: list[Array]) -> tuple[list[Any], list[Array]]:
    require(len({len(x) for x in sequences}) == 1, "the scanned inputs differ in length")
    carried, rows = list(initial), []
    if not len(sequences[0]):
        # A trip over zeros shows the shapes. If it fails, those that the body declares must do.
        with suppress(InputError):
            blanks = [np.zeros(x.shape[1:], x.dtype) for x in sequences]
            shown = op["body"](op.scope, [*carried, *blanks])[len(carried) :]
            return carried, [np.empty((0, *row.shape), row.dtype) for row in shown]
    for step in range(len(sequences[0])):
        results = op["body"](op.scope, [*carried, *(x[step, ...] for x in sequences)])
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    return carried, _stacks(op["body"], rows, len(carried), op.outputs - len(carried))


@replaces("SequenceMap")
def sequence_map(op: Op, *inputs: Any) -> tuple[Any, ...]:
    lengths = {len(x) for x in inputs if isinstance(x, list)}
    require(len(lengths) == 1, "the sequences differ in length")
    rows = [
        op["body"](op.scope, [x[step] if isinstance(x, list) else x for x in inputs])
        for step in range(lengths.pop())
    ]
    return tuple([row[index] for row in rows] for index in range(op.outputs))


def _stacks(body: Subgraph, rows: list[list[Any]], first: int, count: int) -> list[Array]:
    if not rows:
        return [body.empty_stack(first + index) for index in range(count)]
    return [np.stack(column) for column in zip(*rows, strict=True)]


def _entry(op: Op, name: str, index: int) -> int:
    return int(op[name][index]) if op.get(name) else 0
