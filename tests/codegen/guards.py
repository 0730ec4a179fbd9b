"""Runs a session with guard zones round every buffer that its kernels can reach.

Every buffer, the scratch memory, inputs and outputs start out as poison and lie between zones of
it. A second run has the real arena between zones, and must give the same bits.
A stray write changes a zone. A stray read, or a read of something never written, spoils the result.
A read that reaches no result shows only at a fence: a page that nothing may touch.
"""

import contextlib
import copy
import ctypes
import dataclasses
import functools
import mmap
import types

import llvmlite.binding as llvm
import numpy as np
import pytest

from netweld.codegen.runtime import holders, runtime_module
from netweld.pipeline import assembly
from netweld.pipeline.loading import executable_of
from netweld.program.arrays import aligned_bytes
from netweld.program.program import Reserve, Stage, nested
from netweld.program.roles import accesses
from netweld.program.script import Holder
from netweld.runtime import executable

ZONE_BYTES = 4096
# A maximum can swallow a NaN, but not the other poison, which is 3.4e38.
NAN, HUGE = 0xFF, 0x7F

_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced(array, at_end):
    """A copy that ends, or begins, right at a page that may not be touched."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for fence in (0, page + size):
        assert _mprotect(memory.ctypes.data + fence, page, 0) == 0
    start = page + (size - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def without_arena(program):
    """The program with a holder of its own for each buffer of an arena."""
    program = dataclasses.replace(program, body=_with_new_stages(program.body))
    first = max(
        [len(program.outputs), *(b.number + 1 for b in program.buffers if b.home == "holder")]
    )
    numbers = {}
    for stage in (each for each in nested(program.body) if isinstance(each, Stage)):
        touched = (
            program.buffers[a.view.buffer] for step in stage.steps for a in accesses(step.kernel)
        )
        for root in {buffer.number for buffer in touched if buffer.home == "arena"}:
            numbers[root] = first + len(numbers)
            stage.reserves.append(Reserve(root, program.buffers[root].size))
    program.buffers = [
        dataclasses.replace(b, home="holder", number=numbers.get(b.number, 0))
        if b.home == "arena"
        else b
        for b in program.buffers
    ]
    return program


def _with_new_stages(block):
    copies = list(map(copy.copy, block))
    for each in copies:
        for name in {"chosen", "otherwise", "body", "reserves"} & vars(each).keys():
            vars(each)[name] = _with_new_stages(vars(each)[name])
    return copies


class Guards:
    current = None

    def __init__(self):
        self.poison, self.zones, self.twins = NAN, [], {}

    def run(self, session, feeds, poison=NAN):
        # The zones own the memory that the session goes on using, so they last until the next run.
        self.poison, self.zones, main = poison, [], session._main
        twin = self.twins[id(main.script)]()
        twin.generator[:] = main.generator
        for each in (main, *session._variants.values()):
            each._frames.clear()
        results = self._checked(lambda placed: session.run(None, placed), feeds)
        with contextlib.suppress(executable.OtherFeeds, executable.WrongAssumptions):
            twin._frames.clear()
            again = self._checked(lambda placed: twin.run(placed, None), feeds)
            np.testing.assert_equal(again, results, "the arena changes the result")
        return results

    def _checked(self, run, feeds):
        placed = {name: self._between_zones(array) for name, array in feeds.items()}
        results = run(placed)
        for name, zone in self.zones:
            assert (zone == self.poison).all(), f"a stray write {name}"
        for name, array in feeds.items():
            assert placed[name].tobytes() == array.tobytes(), f"input {name} was written to"
        return results

    def _between_zones(self, array):
        copy = self.allocate(array.nbytes, "an input").view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def allocate(self, size, kind):
        memory = aligned_bytes(size + 2 * ZONE_BYTES)
        memory[:] = self.poison
        self.zones += [
            (f"before {kind}", memory[:ZONE_BYTES]),
            (f"after {kind}", memory[-ZONE_BYTES:]),
        ]
        return memory[ZONE_BYTES : ZONE_BYTES + size]

    def lend(self, outputs, frame, lent):
        slots = frame.slots
        for holder, size in outputs.sizes:
            memory = self.allocate(slots[size], "an output")
            address = self.zones[-2][1].ctypes.data + ZONE_BYTES
            slots[holder + Holder.LENT], slots[holder + Holder.ROOM] = address, slots[size]
            lent[address] = memory, 0

    def finish(self, made, interface, program, *rest, real=assembly.Assembly.finish):
        spread = real(made, interface, without_arena(program), *rest)
        packed = real(made, interface, program, *rest)
        self.twins[id(spread.script)] = functools.cache(
            lambda: executable_of(packed, made._machine)
        )
        return spread


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)
def _allocate(size):
    Guards.current.allocate(size, "a buffer")
    return Guards.current.zones[-2][1].ctypes.data + ZONE_BYTES


@functools.cache
def _guarded_runtime(isa):
    """It takes its memory from the guards, who keep it until their next run."""
    llvm.add_symbol("allocate_between_zones", ctypes.cast(_allocate, ctypes.c_void_p).value)

    def system(r):
        allocate = functools.partial(r.result, "pointer", "allocate_between_zones")
        return types.SimpleNamespace(allocate=allocate, free=lambda memory: None)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(holders, "system", system)
        return runtime_module.__wrapped__(isa)


@contextlib.contextmanager
def guarded():
    guards = Guards.current = Guards()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETWELD_CACHE_MB", "0")
        patch.setattr(assembly, "runtime_module", _guarded_runtime)
        patch.setattr(assembly.Assembly, "finish", lambda *given: guards.finish(*given))
        patch.setattr(executable, "_lend", guards.lend)
        yield guards
