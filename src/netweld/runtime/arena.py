"""Places the buffers of one native call in one arena, by when they are live."""

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Sequence

from netweld.program.arrays import whole_lines

Plan = tuple[dict[int, int], int]

# What keeping layouts apart may cost: a multiple of the smallest plan, and so many bytes more.
_GROWTH, _SLACK_BYTES = 2, 32 << 20


def plan_arena(
    uses: Sequence[Sequence[int]],
    sizes: Mapping[int, int],
    layouts: Mapping[int, int] | None = None,
) -> Plan:
    """Offsets and the total, from the buffers that each step touches.

    Threads cut buffers of equal `layouts` alike. If only such buffers share a place, each cache
    line stays with one core; where the cores share no cache, that is a quarter of the time.
    """
    compact = _first_fit(uses, sizes)
    if layouts is None:
        return compact
    by_layout: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for step, buffers in enumerate(uses):
        for buffer in buffers:
            by_layout[layouts[buffer]][step].append(buffer)
    offsets: dict[int, int] = {}
    total = 0
    for steps in by_layout.values():
        places, size = _first_fit(list(steps.values()), sizes)
        offsets |= {buffer: total + place for buffer, place in places.items()}
        total += size
    return (offsets, total) if total <= compact[1] * _GROWTH + _SLACK_BYTES else compact


def _first_fit(uses: Sequence[Sequence[int]], sizes: Mapping[int, int]) -> Plan:
    """A buffer takes the lowest gap that fits, so a few places are used again while cached."""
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
