"""Schedules for the kernels that are a loop nest: elementwise, copies, reductions and windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from netweld.dims import Size, ceil_div, product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors.layouts import (
    channels_last,
    memory_order,
    merged_axes,
    regrouped,
    suits,
    vector_axis,
)
from netweld.program.expression import Expr
from netweld.program.kernels import (
    UNROLLED_TAPS,
    Map,
    Nest,
    Pass,
    Reduce,
    Shuffle,
    Sliding,
    Transpose,
    Window,
)
from netweld.program.view import View

# Small enough to share out evenly, large enough that starting a task is nothing.
TASK_VECTORS = 512
_MAX_COLUMNS = 14
_SYMBOLIC_COLUMNS = 8


@dataclass(frozen=True)
class OwnLoop(Work):
    """Just the formula, which is never fused into another kernel."""


@dataclass(frozen=True)
class Shuffling(Work):
    """As the `Shuffle` kernel, along the blocked axis."""

    sources: tuple[View, ...]
    picks: tuple[tuple[int, int] | None, ...]


@dataclass(frozen=True)
class Reduction(Work):
    """Passes over some axes. An output that `collapses` keeps them, with size 1."""

    source: View
    axes: tuple[int, ...]
    passes: tuple[Pass, ...]
    collapses: bool


@dataclass(frozen=True)
class Pooling(Work):
    """The `max` or `sum` of each window of (batch, channels, *spatial)."""

    kind: str
    source: View
    windows: tuple[Window, ...]


def task_chunks(setting: Setting, extents: Sequence[Size], budget: int) -> list[int]:
    """Spend a task's budget on the innermost axes first, in equal parts."""
    chunks = []
    for extent in reversed(extents):
        budget, typical = max(budget, 1), setting.typical(extent)
        parts = math.ceil(typical / budget)
        chunks.append(math.ceil(typical / parts) if isinstance(extent, int) else budget)
        budget //= typical
    return chunks[::-1]


def task_nest(setting: Setting, view: View, budget: int, axes: int | None = None) -> Nest:
    """For the first `axes` of a view. Blocks are the outermost loop, as they are in memory."""
    last = (view.rank if axes is None else axes) - 1
    *others, vectors = view.extents(last, setting.lanes)[: last + 1]
    if view.blocked != last or not others:
        return Nest(tuple(task_chunks(setting, [*others, vectors], budget)))
    blocks, *rest = task_chunks(setting, [vectors, *others], budget)
    return Nest((*rest, blocks), vectors_outermost=True)


def vector_last(views: Sequence[View], axes: Sequence[int], axis: int | None) -> list[list[int]]:
    """Runs of axes, the last of which ends in the vector axis."""
    if axis is None or views[0].shape[axis] == 1:
        runs = merged_axes(views, axes)
        return runs if runs and axis is None else [*runs, [] if axis is None else [axis]]
    return merged_axes(views, [*(other for other in axes if other != axis), axis])


def _vectors(setting: Setting, view: View) -> Size:
    return product(view.extents(view.rank - 1, setting.lanes))


def schedule_loop(setting: Setting, output: View, formula: Expr) -> Scheduled:
    axis, order = vector_axis(output), memory_order(output)
    source = formula.view if formula.op == "load" else None
    down = vector_axis(source) if source else None
    if (
        source
        and axis is not None
        and down is not None
        and not suits(source, axis)
        and down != axis
    ):
        return _schedule_transpose(setting, output, formula, down, axis)
    runs = vector_last([output, *formula.views()], order, axis)
    output, formula = regrouped(output, runs), formula.with_views(partial(regrouped, runs=runs))
    kernel = Map(output, formula, task_nest(setting, output, TASK_VECTORS))
    strided = sum(not suits(view, view.rank - 1) for view in formula.views())
    each = 2 + len(formula.terms()) // 2 + strided * setting.lanes
    return Scheduled(kernel, "loop", _vectors(setting, output) * each)


@scheduler.register
def _schedule_formula(work: OwnLoop | None, op: Op, setting: Setting) -> list[Scheduled]:
    return [schedule_loop(setting, op.output, op.formula)]


def _schedule_transpose(
    setting: Setting, output: View, formula: Expr, down: int, across: int
) -> Scheduled:
    assert formula.view is not None
    views = [output, formula.view]
    others = [axis for axis in memory_order(output) if axis not in (down, across)]
    tiled = []
    for axis, view in ((down, formula.view), (across, output)):
        rivals = [other for other in memory_order(view) if other in others]
        run = vector_last(views, rivals, axis)[-1]
        others = [other for other in others if other not in run]
        tiled.append(run)
    runs = [*merged_axes(views, others), *tiled]
    output, source = (regrouped(view, runs) for view in views)
    extents = [*output.shape[:-2], *(ceil_div(size, setting.lanes) for size in output.shape[-2:])]
    nest = Nest(tuple(task_chunks(setting, extents, TASK_VECTORS // setting.lanes)))
    kernel = Transpose(output, formula, source, nest)
    return Scheduled(kernel, "transpose", product(extents) * setting.lanes * 6)


@scheduler.register
def _schedule_shuffle(work: Shuffling, op: Op, setting: Setting) -> list[Scheduled]:
    axis, picks = op.output.blocked, work.picks
    assert axis is not None
    others = [other for other in memory_order(op.output) if other != axis]
    runs = [*merged_axes([op.output, *work.sources], others), [axis]]
    output, *sources = (regrouped(view, runs) for view in (op.output, *work.sources))
    budget = TASK_VECTORS // math.ceil(len(picks) / setting.lanes)
    nest = Nest(tuple(task_chunks(setting, output.shape[:-1], budget)))
    kernel = Shuffle(output, op.formula, tuple(sources), picks, nest)
    return [Scheduled(kernel, "shuffle", _vectors(setting, output) * 5)]


@scheduler.register
def _schedule_reduce(work: Reduction, op: Op, setting: Setting) -> list[Scheduled]:
    source, axes, passes, collapses = work.source, work.axes, work.passes, work.collapses
    output = op.output.broadcast_to(source.shape)
    formula = op.formula.with_views(lambda view: view.broadcast_to(source.shape))
    views = [source, output, *formula.views(), *(v for step in passes for v in step.term.views())]
    axis, order = vector_axis(source), memory_order(source)
    kept, swept = ([a for a in order if (a in axes) == wanted] for wanted in (False, True))
    across_lanes = axis in axes or not kept
    if across_lanes:
        kept_runs, swept_runs = merged_axes(views, kept), vector_last(views, swept, axis)
    else:
        kept_runs, swept_runs = vector_last(views, kept, axis), merged_axes(views, swept) or [[]]
    regroup = partial(regrouped, runs=[*kept_runs, *swept_runs])
    source, count = regroup(source), len(kept_runs)
    vectors = source.extents(source.rank - 1 if across_lanes else count - 1, setting.lanes)
    budget = TASK_VECTORS // setting.typical(product(vectors[count:]))
    if across_lanes:
        nest = Nest(tuple(task_chunks(setting, source.shape[:count], budget)))
    else:
        nest = task_nest(setting, source, budget, count)
    moved = tuple(Pass(step.op, step.term.with_views(regroup), step.spill) for step in passes)
    kernel = Reduce(
        regroup(output), formula.with_views(regroup), count, moved, across_lanes, collapses, nest
    )
    cycles = product(vectors) * 3 * len(passes) + product(vectors[:count]) * 20
    return [Scheduled(kernel, "reduce", cycles)]


def schedule_sliding(
    setting: Setting,
    op: str,
    source: View,
    output: View,
    formula: Expr,
    windows: Sequence[Window],
    weights: View | None = None,
    mix: int = 1,
) -> Scheduled:
    """Views are (batch, channels, *spatial), with a window per spatial axis."""
    source, output = channels_last(source), channels_last(output)
    *rows, width, channels = output.shape
    spare = (
        setting.machine.isa.registers - 3 - (min(windows[-1].size, UNROLLED_TAPS) if weights else 0)
    )
    columns = max(min(_MAX_COLUMNS if isinstance(width, int) else _SYMBOLIC_COLUMNS, spare), 4)
    if isinstance(width, int) and width:
        columns = math.ceil(width / math.ceil(width / columns))
    blocks, *chunks = task_chunks(
        setting, [ceil_div(channels, setting.lanes), *rows], TASK_VECTORS // setting.typical(width)
    )
    nest = Nest((*chunks, blocks), vectors_outermost=True)
    formula = formula.with_views(channels_last)
    kernel = Sliding(output, formula, op, source, (Window(), *windows), columns, nest, weights, mix)
    taps = math.prod(window.size for window in windows) * mix
    flops = product(output.shape) * taps * (2 if weights else 1)
    algorithm = "pool" if weights is None else "depthwise" if mix == 1 else "narrow groups"
    return Scheduled(kernel, algorithm, _vectors(setting, output) * (2 + taps // 2), flops)


@scheduler.register
def _schedule_pool(work: Pooling, op: Op, setting: Setting) -> list[Scheduled]:
    return [schedule_sliding(setting, work.kind, work.source, op.output, op.formula, work.windows)]
