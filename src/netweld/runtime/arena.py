"""Places the buffers of one native call in one arena, by when they are live."""

from bisect import insort
from collections.abc import Mapping, Sequence

from netweld.program.arrays import whole_lines


def plan_arena(
    uses: Sequence[Sequence[int]], sizes: Mapping[int, int]
) -> tuple[dict[int, int], int]:
    """Offsets and the total, from the buffers that each step touches.

    A buffer takes the lowest gap that fits, so the same few places are used again while cached.
    """
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in offsets:
                continue
            size, start = whole_lines(sizes[buffer]), 0
            for first, end, _ in live:
                if first - start >= size:
                    break
                start = max(start, end)
            offsets[buffer], total = start, max(total, start + size)
            insort(live, (start, start + size, buffer))
        live = [entry for entry in live if last[entry[2]] > step]
    return offsets, total
