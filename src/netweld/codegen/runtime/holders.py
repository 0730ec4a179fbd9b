"""The memory of a frame: it grows with the work, and is given up when the work has shrunk."""

from collections.abc import Iterator

from netweld.codegen.builder.values import Value
from netweld.codegen.runtime.routine import NULL, Module, Routine
from netweld.codegen.runtime.systems import system
from netweld.program.script import Holder, Slot, Status

# A frame is in excess after so many runs that each needed under a quarter of it, less the slack.
_RUNS_IN_EXCESS, _EXCESS, _SLACK_BYTES = 16, 4, 4 << 20


def _holders(r: Routine, frame: Value, carry: list[Value] | None = None) -> Iterator[Value]:
    first = r.word(frame, Slot.FIRST_HOLDER)
    for number in r.range(0, r.word(frame, Slot.HOLDERS), carry=carry):
        yield r.at(frame, first + number * len(Holder))


def _emit_reserve(module: Module) -> None:
    """Gives whether there was the memory."""
    with module.routine("reserve", "pointer", "int64", "int64", returns="bool") as (r, given):
        holder, size, kept = given[0], r.index(given[1]), r.index(given[2])
        lent = r.pointer(holder, Holder.LENT)
        with r.when(
            r.every([r.unequal(lent, NULL), r.less(size, r.word(holder, Holder.ROOM) + 1)])
        ):
            r.put(holder, Holder.ADDRESS, lent)
            r.give(True)
        r.put(holder, Holder.USED, r.maximum(r.word(holder, Holder.USED), size))
        old, capacity = r.pointer(holder, Holder.OWN), r.word(holder, Holder.CAPACITY)
        with r.when(r.op("or", r.equal(old, NULL), r.compare("slt", r.value(capacity), given[1]))):
            # What has grown once will grow again, and pages cost nothing until they are touched.
            larger = r.maximum(size, capacity + capacity // 2)
            memory = system(r).allocate(larger)
            r.give_if(r.equal(memory, NULL), False)
            r.call("memcpy", memory, old, r.minimum(kept, capacity))
            system(r).free(old)
            r.put(holder, Holder.OWN, memory)
            r.put(holder, Holder.CAPACITY, larger)
        r.put(holder, Holder.ADDRESS, r.pointer(holder, Holder.OWN))
        r.give(True)


def _emit_finish(module: Module) -> None:
    with module.routine("finish", "pointer", returns="int64") as (r, (frame,)):
        excess = [r.value(-_SLACK_BYTES)]
        for holder in _holders(r, frame, excess):
            spare = r.word(holder, Holder.CAPACITY) - r.word(holder, Holder.USED) * _EXCESS
            excess[0] = r.value(r.index(excess[0]) + spare)
            r.put(holder, Holder.USED, 0)
        runs = r.choose(r.less(0, r.index(excess[0])), r.word(frame, Slot.RUNS_IN_EXCESS) + 1, 0)
        r.put(frame, Slot.RUNS_IN_EXCESS, runs)
        r.give(r.choose(r.less(runs, _RUNS_IN_EXCESS), Status.DONE, Status.DONE_IN_EXCESS))


def emit_holders(module: Module) -> None:
    _emit_reserve(module)
    _emit_finish(module)
    with module.routine("netweld_release", "pointer") as (r, (frame,)):
        for holder in _holders(r, frame):
            system(r).free(r.pointer(holder, Holder.OWN))
