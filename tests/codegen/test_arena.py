"""The arena that the native runtime lays out, on random lifetimes and at sizes not planned for."""

from itertools import combinations

import numpy as np
import pytest

from netweld.codegen.script.arena import plan_arena
from netweld.dims import symbol
from tests.codegen.scripts import follow, writer_with


def laid_out(uses, typical, actual, layouts):
    writer = writer_with(map(str, typical))
    sizes = {buffer: writer.size(symbol(str(buffer))) for buffer in typical}
    offsets, total = plan_arena(writer, uses, sizes, typical, layouts)
    slots = follow(writer, {str(buffer): size for buffer, size in actual.items()})
    return {buffer: slots[slot] for buffer, slot in offsets.items()}, slots[total]


@pytest.mark.parametrize("by_layout", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_live_together_never_overlap(seed, by_layout):
    rng = np.random.default_rng(seed)
    uses = [[step, *map(int, rng.integers(max(step - 6, 0), step + 1, 2))] for step in range(60)]
    typical, other = (
        {buffer: int(rng.integers(low, 5000)) for buffer in range(60)} for low in (1, 0)
    )
    sizes = other if seed % 2 else typical
    layouts = {buffer: int(rng.integers(3)) for buffer in sizes} if by_layout else None
    offsets, total = laid_out(uses, typical, sizes, layouts)
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    for first, second in combinations(sizes, 2):
        ends = [offsets[buffer] + sizes[buffer] for buffer in (first, second)]
        apart = min(ends) <= max(offsets[first], offsets[second])
        must_be = last[first] >= second or (layouts and layouts[first] != layouts[second])
        assert apart or not must_be
        assert max(ends) <= total
    assert total < sum(sizes.values())
    assert not any(offset % 64 for offset in offsets.values())


@pytest.mark.parametrize(("size", "places"), [(64 << 20, 2), (1024, 21)])
def test_layouts_share_places_where_keeping_them_apart_would_take_too_much(size, places):
    uses, typical = [[step, step + 1] for step in range(20)], dict.fromkeys(range(21), 4096)
    layouts = {buffer: buffer for buffer in typical}
    assert laid_out(uses, typical, dict.fromkeys(typical, size), layouts)[1] == places * size
