"""Schedules for the kernels that follow their data: selections, scatters and regions."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from netweld.dims import Size, ceil_div, product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule.loops import TASK_VECTORS, task_chunks, task_nest, vector_last
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors.layouts import channels_last, merged_axes, regrouped, vector_axis
from netweld.program.expression import Expr
from netweld.program.kernels import WHOLE_AXIS, Kernel, Nest
from netweld.program.roles import Role
from netweld.program.sampling import Bins, Regions, Scatter
from netweld.program.selection import Compact, Select, Written
from netweld.program.view import Shape, View

# A task that wrote less of each row would check every index again for too little.
_LEAST_SCATTERED_VECTORS = 64
_REGION_BLOCKS = (8, 2, 1)


@dataclass(frozen=True)
class Settled(Work):
    """A kernel that leaves nothing to choose."""

    kernel: Kernel
    algorithm: str
    cycles: Size


@scheduler.register
def _as_it_is(work: Settled, op: Op, setting: Setting) -> list[Scheduled]:
    return [Scheduled(work.kernel, work.algorithm, work.cycles)]


@dataclass(frozen=True)
class Selecting(Work):
    """As the `Select` kernel."""

    source: View
    indices: Written
    largest: bool


@scheduler.register
def _schedule_select(work: Selecting, op: Op, setting: Setting) -> list[Scheduled]:
    *rows, wanted = op.output.shape
    cycles = work.source.shape[-1] // 2 + wanted * 200 + 20
    chunks = task_chunks(setting, rows, 10 * TASK_VECTORS // setting.typical(cycles))
    nest = Nest((*chunks, 1))
    kernel = Select(op.output, op.formula, work.source, work.indices, work.largest, nest)
    return [Scheduled(kernel, "select", product(rows) * cycles)]


@dataclass(frozen=True)
class Compacting(Work):
    """As the `Compact` kernel."""

    shape: Shape
    condition: Expr
    lists: Annotated[tuple[tuple[View, Expr], ...], Role.WRITTEN]


@scheduler.register
def _schedule_compact(work: Compacting, op: Op, setting: Setting) -> list[Scheduled]:
    views = [view for e in (work.condition, *(e for _, e in work.lists)) for view in e.views()]
    runs = merged_axes(views, range(len(work.shape))) or [[]]
    regroup = partial(regrouped, runs=runs)
    lists = tuple((view, entry.with_views(regroup)) for view, entry in work.lists)
    kernel = Compact(op.output, work.condition.with_views(regroup), regroup(views[0]).shape, lists)
    return [Scheduled(kernel, "compact", product(work.shape))]


@dataclass(frozen=True)
class Scattering(Work):
    """As the `Scatter` kernel. Two writes can meet only if they differ along the `ordered` axes."""

    offset: Expr
    op: str | None
    ordered: tuple[int, ...]


@scheduler.register
def _schedule_scatter(work: Scattering, op: Op, setting: Setting) -> list[Scheduled]:
    output, places = op.output, work.offset.views()
    views, axis = [output, *op.formula.views(), *places], vector_axis(output)
    if output.blocked is None and output.rank and output.strides[-1] == 1:
        axis = output.rank - 1  # windows that overlap have two such axes
    by_vectors = axis is not None and all(view.strides[axis] == 0 for view in places)
    if by_vectors and axis is not None and output.blocked is None:
        by_vectors = setting.typical(output.shape[axis]) * 2 >= setting.lanes
    everything = range(output.rank)
    runs = vector_last(views, everything, axis) if by_vectors else merged_axes(views, everything)
    regroup = partial(regrouped, runs=runs or [[]])
    ordered = [any(each in work.ordered for each in run) for run in runs or [[]]]
    output = regroup(output)
    free = tuple(1 if whole else size for whole, size in zip(ordered, output.shape, strict=True))
    writes = setting.typical(product(op.output.shape[each] for each in work.ordered))
    budget = max(TASK_VECTORS // writes, _LEAST_SCATTERED_VECTORS)
    if by_vectors:
        nest = task_nest(setting, replace(output, shape=free), budget)
    else:
        nest = Nest(tuple(task_chunks(setting, free, budget * setting.lanes)))
    chunks = (WHOLE_AXIS if whole else n for whole, n in zip(ordered, nest.chunks, strict=True))
    formula, offset = (each.with_views(regroup) for each in (op.formula, work.offset))
    nest = replace(nest, chunks=tuple(chunks))
    cycles = ceil_div(product(output.shape), setting.lanes if by_vectors else 1) * 4
    return [
        Scheduled(Scatter(output, formula, offset, work.op, nest, by_vectors), "scatter", cycles)
    ]


@dataclass(frozen=True)
class Resampling(Work):
    """As the `Regions` kernel, with channels on axis 1."""

    source: View
    boxes: View
    images: Expr
    bins: Bins


@scheduler.register
def _schedule_regions(work: Resampling, op: Op, setting: Setting) -> list[Scheduled]:
    source, output = channels_last(work.source), channels_last(op.output)
    formula = op.formula.with_views(channels_last)
    # Gathers are slow enough to hide the arithmetic, and long in code.
    blocks = _REGION_BLOCKS if source.is_contiguous_along(3) else (2, 1)
    kernel = Regions(output, formula, source, work.boxes, work.images, work.bins, blocks)
    terms = 4 * (work.bins.samples or 2) ** 2
    cycles = product(output.extents(3, setting.lanes)) * terms
    return [Scheduled(kernel, "regions", cycles, 2 * terms * product(output.shape))]
