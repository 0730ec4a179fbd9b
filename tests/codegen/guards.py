"""Runs a session with guard zones round every buffer that its kernels can reach.

Arena buffers, scratch memory, inputs and outputs start out as poison and lie between zones of it.
A stray write changes a zone. A stray read, or a read of something never written, spoils the result.
A read that reaches no result shows only at a fence: a page that nothing may touch.
"""

import contextlib
import ctypes
import dataclasses
import mmap

import numpy as np
import pytest

from netweld.program.arrays import aligned_bytes, whole_lines
from netweld.runtime import binding, executable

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


class Guards:
    def __init__(self):
        self.poison, self.zones, self.spans = NAN, [], {}

    def run(self, session, feeds, poison=NAN):
        self.poison, self.zones = poison, []
        placed = {name: self._between_zones(array) for name, array in feeds.items()}
        results = session.run(None, placed)
        for name, zone in self.zones:
            assert (zone == poison).all(), f"a stray write {name}"
        for name, array in feeds.items():
            assert placed[name].tobytes() == array.tobytes(), f"input {name} was written to"
        return results

    def _between_zones(self, array):
        copy = self.allocate(array.nbytes).view(array.dtype).reshape(array.shape)
        copy[...] = array
        return copy

    def _poisoned(self, size, spans, kind):
        memory = aligned_bytes(size)
        memory[:] = self.poison
        edges = [0, *(edge for span in spans for edge in span), size]
        for number, (start, end) in enumerate(zip(edges[::2], edges[1::2], strict=True)):
            self.zones.append((f"in zone {number} of {kind}", memory[start:end]))
        return memory

    def allocate(self, size):
        span = ZONE_BYTES, ZONE_BYTES + size
        return self._poisoned(size + 2 * ZONE_BYTES, [span], "an input or output")[slice(*span)]

    def plan_arena(self, uses, sizes, *rest):
        """No place is used twice, so the zones last for the whole call."""
        offsets, total, self.planned = {}, ZONE_BYTES, []
        for buffer, size in sizes.items():
            offsets[buffer] = total
            self.planned.append((total, total + size))
            total += whole_lines(size) + ZONE_BYTES
        return offsets, total

    def bind_calls(self, *arguments):
        calls = binding.bind_calls(*arguments)
        used = calls.scratch_stride
        calls = dataclasses.replace(calls, scratch_stride=used + ZONE_BYTES)
        self.spans[id(calls)] = self.planned, used
        return calls

    def arena_for(self, calls, threads):
        spans, used = self.spans[id(calls)]
        starts = [calls.arena_bytes + calls.scratch_stride * n for n in range(threads + 1)]
        # The last line of a thread's scratch memory is meant to be idle.
        scratch = [(start, start + used - 64) for start in starts[:-1]]
        return self._poisoned(starts[-1], [*spans, *scratch], "the arena")


@contextlib.contextmanager
def guarded():
    guards, call = Guards(), executable.Executable._call

    def call_in_poison(self, bound, *rest):
        arena = guards.arena_for(bound.calls, self._threads)
        self._arenas[:] = [(arena, arena.ctypes.data)]
        call(self, bound, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "plan_arena", guards.plan_arena)
        patch.setattr(executable, "bind_calls", guards.bind_calls)
        patch.setattr(executable, "aligned_bytes", guards.allocate)
        patch.setattr(executable.Executable, "_call", call_in_poison)
        yield guards
