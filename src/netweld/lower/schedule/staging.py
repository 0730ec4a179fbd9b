"""Plans a product of integers on a staged source: see `program/cells.py`."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from netweld.dims import ceil_div, maximum, minimum, product
from netweld.lower.schedule import cost
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.program.arrays import LINE_BYTES
from netweld.program.cells import Cells, Run, phases, reach
from netweld.program.dots import MATRIX_ROWS, Dot
from netweld.program.kernels import Tile, Window
from netweld.program.view import ITEM_BYTES

# Cycles to stage one vector of a block or one line of a row, and to start on a line of cells.
_COPYING, _STARTING = 1.0, 30
# The share of its peak that the matrix unit reaches, and its cycles to drain after a sum.
_MATRIX_EFFICIENCY, _DRAINING = 0.7, 150
# Without staging, cycles to find one tap of one pixel, and to move on to its next block.
_POINTING, _STEPPING = 5, 2
_MOST_TAPS = 1024


@dataclass(frozen=True, kw_only=True)
class Staging(cost.Plan):
    """`places` say where in the sum each tap's channels start."""

    cells: Cells
    places: tuple[int, ...]

    def arranged(self, filters: Filters) -> Filters:
        """As one tap, with zeros where a run passes over what no tap reads."""
        array, depth = filters.array, self.cells.steps * self.dot.depth
        groups, outputs, inputs = array.shape[:3]
        if depth == inputs:
            return filters
        taps, spread = array.reshape(groups, outputs, inputs, -1), (groups, outputs, depth)
        arranged = np.zeros(spread, np.int8)
        for tap, place in enumerate(self.places):
            arranged[..., place : place + inputs] = taps[..., tap]
        return Filters(arranged, (filters.key, self.places, depth))


def _cell_size(elements: int, item: int) -> int:
    """Whole lines load fastest, and a multiple of four would crowd a few sets of the cache."""
    if elements * item <= LINE_BYTES // 2:
        return elements
    lines = math.ceil(elements * item / LINE_BYTES)
    return (lines + (lines % 4 == 0)) * LINE_BYTES // item


def _cells(
    job: Product, windows: tuple[Window, ...], dot: Dot, lanes: int
) -> tuple[Cells, tuple[int, ...]]:
    source, channels = job.source, job.source.shape[-1]
    assert isinstance(channels, int)
    unit = dot.depth if source.blocked is None and job.prologue is None else lanes
    piece, depth = math.ceil(channels / unit) * unit, dot.depth * dot.steps_at_once
    size = _cell_size(piece * math.prod(map(phases, windows)), ITEM_BYTES[source.dtype])
    starts = []
    for tap in itertools.product(*(range(0, w.span, w.dilation) for w in windows)):
        *shifts, along = (at // w.stride for at, w in zip(tap, windows, strict=True))
        phase = 0
        for at, window in zip(tap, windows, strict=True):
            phase = phase * phases(window) + at % window.stride
        starts.append((tuple(shifts), along * size + phase * piece))
    runs: list[Run] = []
    places, earlier = {}, 0
    for line, start in sorted(starts):
        if (
            not runs
            or runs[-1].shifts != line
            or start > runs[-1].start + runs[-1].steps * dot.depth
        ):
            earlier += runs[-1].steps * dot.depth if runs else 0
            runs.append(Run(line, start, 0))
        inside = start - runs[-1].start
        runs[-1] = replace(runs[-1], steps=-(-(inside + channels) // depth) * dot.steps_at_once)
        places[line, start] = earlier + inside
    grid = []
    for axis, window in zip(job.pixel_axes, windows, strict=True):
        outputs, before = job.output.shape[axis], window.before
        # The padding that starts the next line can end this one.
        shared = min(before // window.stride, reach(window)) if isinstance(before, int) else 0
        filled = ceil_div(source.shape[axis] + before, window.stride)
        whole = outputs + reach(window)
        grid.append(maximum(whole - shared, minimum(whole, filled)) if shared else whole)
    return Cells(windows, tuple(grid), piece, size, tuple(runs)), tuple(
        map(places.__getitem__, starts)
    )


def _plan(setting: Setting, job: Product, problem: cost.Problem, dot: Dot) -> Staging:
    machine, shape = setting.machine, job.output.shape[job.pixel_axes.start : -1]
    # Where there is one output, all of its taps fit one cell.
    windows = tuple(
        replace(w, stride=w.size) if size == 1 and w.dilation == 1 else w
        for w, size in zip(job.windows, shape, strict=True)
    )
    cells, places = _cells(job, windows, dot, setting.lanes)
    outer, pixels, blocks = map(setting.typical, (problem.outer, problem.rows, problem.blocks))
    rows = (
        sum(
            (setting.typical(n) - 1) * setting.typical(product(cells.grid[axis + 1 :]))
            for axis, n in enumerate(shape)
        )
        + 1
    )
    if dot.steps_at_once > 1:
        tile = Tile((2 * MATRIX_ROWS, MATRIX_ROWS), cost.finishing(min(blocks, 2), blocks))
        vectors = math.ceil(rows / MATRIX_ROWS) * MATRIX_ROWS * blocks
        cycles = vectors * (cells.steps * dot.cost / 2 / _MATRIX_EFFICIENCY + 1)
        cycles += math.ceil(rows / tile.rows[0]) * math.ceil(blocks / 2) * _DRAINING
    else:

        def arithmetic(tile: Tile) -> float:
            whole = math.ceil(rows / tile.rows[0]) * tile.rows[0]
            return cost.tile_cycles(setting, tile, whole, cells.steps, blocks, dot)

        even = replace(problem, rows=rows, evenly_spaced=True, line=None, width=None)
        tile = min(cost.tiles(setting, even), key=arithmetic)
        tile = Tile(tile.rows[:1], tile.blocks)
        cycles = arithmetic(tile)
    item = ITEM_BYTES[job.source.dtype]
    weight_bytes = cells.steps * blocks * setting.lanes * dot.weight_bytes
    cell_bytes, output_bytes = cells.size * item, blocks * setting.lanes
    is_heavy = weight_bytes > rows * (cell_bytes + output_bytes)
    most = max(machine.l2 // (8 if weight_bytes <= machine.l2 // 2 else 3) // cell_bytes, 64)
    # Heavy weights are shared out by panels, as far as there are enough of those.
    panels = math.ceil(blocks / tile.blocks[0]) if is_heavy else 1
    sharers = 1 if outer > 1 else math.ceil(machine.threads / panels)
    unit = tile.rows[0] if cells.grid == shape else 1
    cut = partial(cost.share_of, most=min(most, 4096), threads=sharers, unit=unit)
    copied = setting.lanes if job.source.blocked is not None else LINE_BYTES // item
    lines = 1 if job.is_pointwise else rows / setting.typical(cells.grid[-1])
    staging = rows * math.ceil(cells.piece / copied) * _COPYING + lines * _STARTING
    cycles += staging * math.prod(map(phases, windows))
    streams = weight_bytes * 8 > rows * cell_bytes and pixels > tile.rows[0]
    prefetch = cost.prefetch_lines(setting, tile, cut, problem.rows, dot) if streams else 0
    waiting = weight_bytes / setting.machine.memory_rate
    cycles = (max(cycles, waiting) + waiting / 4) * outer
    return Staging(cycles, tile, cut, False, prefetch, dot, cells=cells, places=places)


def with_pointers(
    setting: Setting, job: Product, problem: cost.Problem, plan: cost.Plan
) -> cost.Plan:
    """What padding costs without staging. Beside short steps of integers, that is much."""
    if job.zero is None or job.limits or not job.padded:
        return plan
    panels = math.ceil(setting.typical(problem.blocks) / plan.tile.blocks[0])
    blocks = math.ceil(setting.typical(job.source.shape[-1]) / setting.lanes)
    taps = setting.typical(problem.outer * problem.rows) * panels * job.taps
    return replace(plan, cycles=plan.cycles + taps * (_POINTING + blocks * _STEPPING))


def stagings(setting: Setting, job: Product, problem: cost.Problem) -> Iterator[Staging]:
    """For registers, which gain only where there is padding, and for the matrix unit."""
    isa = setting.machine.isa
    if job.zero is None or job.limits or job.taps > _MOST_TAPS:
        return
    if any(window.stride > 1 and window.dilation > 1 for window in job.windows):
        return
    if job.padded:
        yield _plan(setting, job, problem, job.dot)
    if isa.matrix and job.dot.source == isa.matrix.source:
        yield _plan(setting, job, problem, isa.matrix)
