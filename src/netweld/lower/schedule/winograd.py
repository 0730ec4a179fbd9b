"""Which of Winograd's schemes suit a convolution, and what each would cost in cycles."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from netweld.dims import Size, ceil_div, product
from netweld.lower.schedule.cost import (
    L3_RATE,
    MEMORY_RATE,
    Plan,
    Problem,
    in_whole_tiles,
    prefetch_lines,
    tile_cycles,
    tiles,
)
from netweld.lower.schedule.setting import Setting
from netweld.program.kernels import Window
from netweld.program.winograd import MAX_POINTS, Scheme

Schemes = tuple[Scheme, Scheme]

# The rounding error grows with the points of both axes. This many keep it near 1e-6 per layer.
_MAX_POSITIONS = 36
_MAX_PHASES = 2
_PLANNED_IN_FULL = 3
_BANDS = (1, 12, 18, 24, 36, 48, 64)
# Cycles per position and block.
_INPUT_TRANSFORM, _OUTPUT_TRANSFORM = 3.5, 3.0


def _schemes_along(window: Window) -> list[Scheme]:
    single = Scheme(1, window.size, window.stride)
    if single.phases > _MAX_PHASES or (window.stride > 1 and window.dilation > 1):
        return []
    if single.taps == 1:
        return [single]
    return [replace(single, size=size) for size in range(2, MAX_POINTS + 2 - single.taps)]


def _products(schemes: Schemes) -> int:
    return schemes[0].products * schemes[1].products


def _positions(schemes: Schemes) -> int:
    return schemes[0].points * schemes[1].points


def _transforms(setting: Setting, problem: Problem, schemes: Schemes) -> tuple[float, float]:
    """The cycles that one input transform and one output transform take, over all channels."""
    inputs = math.ceil(setting.typical(problem.depth) / setting.lanes)
    inputs *= schemes[0].phases * schemes[1].phases
    return (
        _positions(schemes) * _INPUT_TRANSFORM * inputs,
        _positions(schemes) * _OUTPUT_TRANSFORM * setting.typical(problem.blocks),
    )


def _estimate(setting: Setting, problem: Problem, schemes: Schemes) -> float:
    rows, depth, blocks = map(setting.typical, (problem.rows, problem.depth, problem.blocks))
    vectors = _products(schemes) * depth * blocks
    arithmetic, traffic = vectors * rows * 0.55, vectors * setting.lanes * 4 / MEMORY_RATE
    overlapped = max(arithmetic, traffic) + min(arithmetic, traffic) / 4
    return overlapped + rows * sum(_transforms(setting, problem, schemes))


def _plans(setting: Setting, problem: Problem, schemes: Schemes) -> Iterator[Plan]:
    machine, lanes = setting.machine, setting.lanes
    outer, rows, depth, blocks = map(
        setting.typical, (problem.outer, problem.rows, problem.depth, problem.blocks)
    )
    positions, phases = _positions(schemes), schemes[0].phases * schemes[1].phases
    weight_bytes = _products(schemes) * depth * blocks * lanes * 4
    input_transform, output_transform = _transforms(setting, problem, schemes)
    mean_depth = _products(schemes) * depth // positions
    for tile in tiles(setting, problem):
        height, panels = tile.rows[0], math.ceil(blocks / tile.blocks[0])
        arithmetic = positions * tile_cycles(setting, tile, rows, mean_depth, blocks)
        inputs = positions * phases * math.ceil(depth / lanes) * lanes * 4
        products = positions * tile.blocks[0] * lanes * 4
        for band in {in_whole_tiles(rows, most, height) for most in _BANDS}:
            bands, scratch = math.ceil(rows / band), band * (inputs + products)
            traffic = weight_bytes / MEMORY_RATE
            streams = weight_bytes + scratch > machine.l2 * 3 // 4
            if streams:
                rate = L3_RATE if weight_bytes < machine.l3 // 2 else MEMORY_RATE
                traffic += (bands - 1) * weight_bytes / rate
            spilled = min(max(scratch / (machine.l2 / 2) - 1, 0), 1)
            traffic += spilled * rows * (inputs * (panels + 1) + 2 * products * panels) / L3_RATE
            # Threads that share a band each transform its input.
            repeats = 0 if bands % machine.threads == 0 else machine.threads - 1
            transforms = (
                rows * (input_transform + output_transform) + repeats * band * input_transform
            )
            tasks = outer * bands * panels
            imbalance = math.ceil(tasks / machine.threads) * machine.threads / tasks
            cycles = max(arithmetic, traffic) + min(arithmetic, traffic) / 4 + transforms
            prefetch = prefetch_lines(setting, tile, band) if streams else 0
            yield Plan(cycles * imbalance * outer, tile, band, prefetch=prefetch)


def fewest_pixels(setting: Setting, direct: Problem, schemes: Schemes) -> int:
    """Below this many, reading the larger weights takes longer than the direct sum does."""
    growth = _products(schemes) / (schemes[0].window * schemes[1].window)
    vector_bytes = setting.lanes * 4
    weight_bytes = setting.typical(direct.depth * direct.blocks) * vector_bytes * growth
    streams = weight_bytes > setting.machine.l2 * 2
    return math.ceil(growth * vector_bytes / MEMORY_RATE * 1.5) if streams else 0


def plan_winograd(
    setting: Setting, direct: Problem, key: object, pixels: Sequence[Size], plane: Sequence[Window]
) -> tuple[Plan, Schemes] | None:
    """The best plan, for the last two of the axes of `pixels`. `key` names the weights."""
    *images, height, width = pixels
    problems = {}
    for schemes in itertools.product(_schemes_along(plane[0]), _schemes_along(plane[1])):
        if not 1 < _positions(schemes) <= _MAX_POSITIONS:
            continue
        cells = [
            ceil_div(length, scheme.size * window.dilation) * window.dilation
            for length, scheme, window in zip((height, width), schemes, plane, strict=True)
        ]
        problems[schemes] = replace(
            direct,
            rows=product([*images, *cells]),
            depth=direct.depth // (plane[0].size * plane[1].size),
            evenly_spaced=True,
            line=None,
            width=setting.panel_widths.get((key, schemes)),
        )
    likely = sorted(problems, key=lambda schemes: _estimate(setting, problems[schemes], schemes))
    plans = [
        (plan, schemes)
        for schemes in likely[:_PLANNED_IN_FULL]
        for plan in _plans(setting, problems[schemes], schemes)
    ]
    return min(plans, key=lambda pair: (pair[0].cycles, pair[0].chunk), default=None)
