"""Binds a stage to sizes: evaluates its formulas into a table of calls, and plans its arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netweld.dims import Evaluator
from netweld.errors import InputError
from netweld.limits import MAX_TENSOR_BYTES
from netweld.program.arrays import LINE_BYTES, Array, whole_lines
from netweld.program.program import (
    ARENA_BASE,
    FIRST_ARRAY_BASE,
    WEIGHTS_BASE,
    Address,
    Buffer,
    Call,
    Stage,
    Step,
)
from netweld.runtime.arena import plan_arena

# Less work than this does not repay handing it to another core.
_CYCLES_PER_THREAD = 6000
_MAX_TASKS = 2**31 - 1


@dataclass(frozen=True)
class BoundCalls:
    """`rows` has each step that runs, with its first word in `table`. `arrays` lists the buffers
    whose addresses follow the fixed bases. Scratch memory follows the arena."""

    table: Array
    rows: list[tuple[Step, int]]
    arrays: list[int]
    arena_bytes: int
    scratch_stride: int


def checked_bytes(size: int) -> int:
    if not 0 <= size <= MAX_TENSOR_BYTES:
        raise InputError(f"a tensor would take {size:,} bytes; the limit is {MAX_TENSOR_BYTES:,}")
    return size


def bind_calls(
    stage: Stage,
    buffers: Sequence[Buffer],
    kernels: Mapping[str, int],
    value: Evaluator,
    threads: int,
) -> BoundCalls:
    def root(buffer: int) -> int:
        parent = buffers[buffer].parent
        return buffer if parent is None else parent

    calls = [
        (s, s.work)
        for s in stage.steps
        if isinstance(s.work, Call) and value(s.chosen) and value(s.work.tasks) > 0
    ]
    touched = [
        [root(a.buffer) for a in call.arguments if isinstance(a, Address)] for _, call in calls
    ]
    uses = [[buffer for buffer in step if buffers[buffer].home == "arena"] for step in touched]
    sizes = {buffer: checked_bytes(value(buffers[buffer].size)) for step in uses for buffer in step}
    layouts = {buffer: value(buffers[buffer].block_step) or size for buffer, size in sizes.items()}
    offsets, arena_bytes = plan_arena(uses, sizes, layouts if threads > 1 else None)
    arrays: dict[int, int] = {}

    def locate(address: Address) -> tuple[int, int]:
        buffer = buffers[address.buffer]
        offset = value(buffer.start) + value(address.offset)
        if buffer.home == "weights":
            return WEIGHTS_BASE, offset
        if buffer.home == "arena":
            return ARENA_BASE, offsets[root(address.buffer)] + offset
        return FIRST_ARRAY_BASE + arrays.setdefault(root(address.buffer), len(arrays)), offset

    table: list[int] = []
    rows, scratch = [], LINE_BYTES
    for step, call in calls:
        words: list[int] = []
        for argument in call.arguments:
            words += locate(argument) if isinstance(argument, Address) else [value(argument)]
        tasks = value(call.tasks)
        if tasks > _MAX_TASKS or max(map(abs, words), default=0) >= 2**63:
            raise InputError(f"{step.op} from {step.origins[0]!r} is too large to run")
        width = max(min(threads, tasks, value(step.cycles) // _CYCLES_PER_THREAD), 1)
        rows.append((step, len(table)))
        table += [kernels[call.symbol], tasks, width, len(words), *words]
        scratch = max(scratch, checked_bytes(value(call.scratch)))
    # An idle line between two threads' scratch memory keeps their prefetchers apart.
    stride = whole_lines(scratch) + LINE_BYTES
    return BoundCalls(
        np.array(table, np.int64), rows, list(arrays), checked_bytes(arena_bytes), stride
    )
