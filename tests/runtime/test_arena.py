"""The arena's plan, on random lifetimes."""

from itertools import combinations

import numpy as np
import pytest

from netweld.runtime.arena import plan_arena


@pytest.mark.parametrize("by_layout", [False, True])
@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_live_together_never_overlap(seed, by_layout):
    rng = np.random.default_rng(seed)
    uses = [[step, *map(int, rng.integers(max(step - 6, 0), step + 1, 2))] for step in range(60)]
    sizes = {buffer: int(rng.integers(1, 5000)) for buffer in range(60)}
    layouts = {buffer: int(rng.integers(3)) for buffer in sizes} if by_layout else None
    offsets, total = plan_arena(uses, sizes, layouts)
    last = {buffer: step for step, buffers in enumerate(uses) for buffer in buffers}
    for first, second in combinations(sizes, 2):
        ends = [offsets[buffer] + sizes[buffer] for buffer in (first, second)]
        apart = min(ends) <= max(offsets[first], offsets[second])
        must_be = last[first] >= second or (layouts and layouts[first] != layouts[second])
        assert apart or not must_be
        assert max(ends) <= total
    assert total < sum(sizes.values())


def test_layouts_share_places_where_keeping_them_apart_would_take_too_much():
    uses, size = [[step, step + 1] for step in range(20)], 64 << 20
    sizes = dict.fromkeys(range(21), size)
    assert plan_arena(uses, sizes, {buffer: buffer for buffer in sizes})[1] == 2 * size
