"""Gives a 2x2 max pool to the Winograd step before it, whose tiles hold whole windows."""

from collections.abc import Callable
from dataclasses import replace

from netweld.lower.passes.steps import count_users, merged
from netweld.lower.tensors.layouts import same_elements
from netweld.lower.tensors.memory import Memory
from netweld.program.kernels import Sliding, Window, Winograd
from netweld.program.program import Step

_HALVING = (Window(), Window(2, 2), Window(2, 2))
_IMAGE_AXES = [1, 3, 4, 5]


def _can_take(convolution: Winograd, pool: Sliding) -> bool:
    groups, _, depth, *plane, _ = convolution.output.shape
    return (
        (pool.op, pool.windows, pool.formula.op) == ("max", _HALVING, "result")
        and (groups, depth, convolution.pooled) == (1, 1, None)
        and same_elements(convolution.output.permuted(_IMAGE_AXES), pool.source)
        and pool.output.shape[1:3] == tuple(size // 2 for size in plane)
        and all(scheme.size % 2 == 0 for scheme in convolution.schemes)
        and all(window.dilation == 1 for window in convolution.windows)
    )


def with_pools_fused(
    steps: list[Step], memory: Memory, in_arena: Callable[[int], bool]
) -> list[Step]:
    users = count_users(steps, memory)
    fused = steps[:1]
    for step in steps[1:]:
        before, pool = fused[-1], step.kernel
        convolution = before.kernel if before.chosen == 1 else None
        if not (
            isinstance(convolution, Winograd)
            and isinstance(pool, Sliding)
            and _can_take(convolution, pool)
        ):
            fused.append(step)
            continue
        root = memory.root(convolution.output.buffer)[0]
        is_needed = users[root] > 2 or not in_arena(root)
        kernel = replace(convolution, pooled=pool.output, keeps_output=is_needed)
        fused[-1] = merged([before, step], before.algorithm, kernel, before.cycles)
    return fused
