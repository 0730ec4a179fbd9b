"""Places the buffers of a stage in one arena, by when they are live.

The order in which they stack is fixed when compiling, from their typical sizes. At any other size
a buffer then starts where the highest of those beneath it ends.
"""

from bisect import insort
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from netweld.codegen.script.writer import Writer
from netweld.program.arrays import LINE_BYTES, whole_lines
from netweld.program.script import Opcode

# The first and last step in which each buffer is live, in the order of their first steps.
Lives = dict[int, tuple[int, int]]
# Slots: each buffer's offset, and the end of the last.
Plan = tuple[dict[int, int], int]

# What keeping layouts apart may cost: a multiple of the smallest plan, and so many bytes more.
_GROWTH, _SLACK_BYTES = 2, 32 << 20


def plan_arena(
    writer: Writer,
    uses: Sequence[Sequence[int]],
    sizes: Mapping[int, int],
    typical: Mapping[int, int],
    layouts: Mapping[int, Hashable] | None = None,
) -> Plan:
    """`uses` has the buffers that each step touches, and `sizes` the slots of their sizes.

    Threads cut buffers of equal `layouts` alike. If only such buffers share a place, each cache
    line stays with one core; where the cores share no cache, that is a quarter of the time.
    """
    lives: Lives = {}
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            lives[buffer] = lives.get(buffer, (step,))[0], step
    lines = {buffer: in_whole_lines(writer, sizes[buffer]) for buffer in lives}
    compact = _stacked(writer, lives, lines, typical, writer.constant(0))
    groups: dict[Hashable, Lives] = defaultdict(dict)
    for buffer in lives if layouts else ():
        groups[layouts and layouts[buffer]][buffer] = lives[buffer]
    if len(groups) < 2:
        return compact
    offsets: dict[int, int] = {}
    end = writer.constant(0)
    for group in groups.values():
        places, end = _stacked(writer, group, lines, typical, end)
        offsets |= places
    return _affordable(writer, (offsets, end), compact)


def in_whole_lines(writer: Writer, size: int) -> int:
    line = writer.constant(LINE_BYTES)
    above = writer.compute(Opcode.ADD, size, writer.constant(LINE_BYTES - 1))
    return writer.compute(Opcode.MULTIPLY, writer.compute(Opcode.DIVIDE, above, line), line)


def _affordable(writer: Writer, apart: Plan, compact: Plan) -> Plan:
    allowed = writer.compute(Opcode.MULTIPLY, compact[1], writer.constant(_GROWTH))
    allowed = writer.compute(Opcode.ADD, allowed, writer.constant(_SLACK_BYTES))
    is_dear = writer.is_positive(writer.compute(Opcode.SUBTRACT, apart[1], allowed))

    def either(preferred: int, otherwise: int) -> int:
        change = writer.compute(Opcode.SUBTRACT, otherwise, preferred)
        return writer.compute(
            Opcode.ADD, preferred, writer.compute(Opcode.MULTIPLY, change, is_dear)
        )

    offsets = {buffer: either(offset, compact[0][buffer]) for buffer, offset in apart[0].items()}
    return offsets, either(apart[1], compact[1])


def _stacked(
    writer: Writer, lives: Lives, sizes: Mapping[int, int], typical: Mapping[int, int], floor: int
) -> Plan:
    # For each step, the slot that has the end of the highest buffer placed so far.
    skyline = np.full(max((last for _, last in lives.values()), default=0) + 1, floor)
    offsets = {}
    for buffer in _lowest_first(lives, typical):
        first, last = lives[buffer]
        beneath = skyline[first : last + 1]
        offsets[buffer] = _highest(writer, beneath.tolist(), floor)
        beneath[:] = writer.compute(Opcode.ADD, offsets[buffer], sizes[buffer])
    return offsets, _highest(writer, skyline.tolist(), floor)


def _highest(writer: Writer, ends: list[int], floor: int) -> int:
    return writer.combine(Opcode.MAX, sorted(set(ends) - {floor}) or [floor])


def _lowest_first(lives: Lives, sizes: Mapping[int, int]) -> list[int]:
    """A buffer takes the lowest gap that fits, so a few places are used again while cached."""
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    for buffer, (first, last) in lives.items():
        live = [entry for entry in live if entry[2] >= first]
        size, start = whole_lines(sizes[buffer]), 0
        for low, high, _ in live:
            if low - start >= size:
                break
            start = max(start, high)
        offsets[buffer] = start
        insort(live, (start, start + size, last))
    return sorted(offsets, key=offsets.__getitem__)
