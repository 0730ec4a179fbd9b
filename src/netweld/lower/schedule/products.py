"""Schedules for dense convolutions and matrix products. Views are (*outer, *pixels, channels)."""

import math
from dataclasses import dataclass, replace

from netweld.dims import Size, ceil_div, product
from netweld.lower.op import Scheduled
from netweld.lower.schedule.cost import Plan, Problem, plan_direct, plan_winograd
from netweld.lower.schedule.packing import Filters, pack_direct, pack_winograd
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import Expr
from netweld.program.kernels import Gemm, Window, Winograd
from netweld.program.view import View


@dataclass(frozen=True)
class Product:
    """Constant weights come with one outer axis, the groups."""

    source: View
    weights: Filters | View
    windows: tuple[Window, ...]
    padded: bool
    output: View
    formula: Expr
    prologue: Expr | None = None

    @property
    def pixel_axes(self) -> range:
        return range(self.output.rank - 1 - len(self.windows), self.output.rank - 1)

    @property
    def depth(self) -> Size:
        return self.source.shape[-1] * math.prod(window.size for window in self.windows)

    @property
    def flops(self) -> Size:
        return 2 * product(self.output.shape) * self.depth


def _direct_problem(setting: Setting, job: Product) -> Problem:
    axes, shape = job.pixel_axes, job.output.shape
    pointwise = not job.padded and all(window == Window() for window in job.windows)
    even = pointwise and isinstance(job.source.merged_stride(axes), int)
    fresh_taps = math.prod(min(window.size, window.stride) for window in job.windows)
    key = job.weights.key if isinstance(job.weights, Filters) else None
    return Problem(
        outer=product(shape[: axes.start]),
        rows=product(shape[axis] for axis in axes),
        depth=job.depth,
        blocks=ceil_div(shape[-1], setting.lanes),
        row_bytes=job.source.shape[-1] * fresh_taps * 4,
        evenly_spaced=even or job.prologue is not None,
        width=setting.panel_widths.get((key, 0)),
    )


def _cycles(setting: Setting, job: Product) -> Size:
    vectors = product(job.output.extents(job.output.rank - 1, setting.lanes))
    # A product with few rows waits for its weights rather than for arithmetic.
    return vectors * (job.depth // 2 + 2) * (8 if _direct_problem(setting, job).rows == 1 else 1)


def _direct(setting: Setting, job: Product, plan: Plan) -> Scheduled:
    packed = isinstance(job.weights, Filters)
    weights = job.weights
    kernel = Gemm(
        job.output,
        job.formula,
        job.source,
        pack_direct(setting, weights, plan.tile.blocks[0])
        if isinstance(weights, Filters)
        else weights,
        packed,
        job.windows,
        job.padded,
        plan.tile,
        plan.chunk,
        plan.panels_outermost,
        plan.prefetch if packed else 0,
        job.prologue,
    )
    algorithm = f"direct {plan.tile.rows[0]}x{plan.tile.blocks[0]}"
    return Scheduled(kernel, algorithm, _cycles(setting, job), job.flops)


def _suits_winograd(setting: Setting, job: Product) -> bool:
    spatial = job.windows[1:]
    return (
        setting.winograd
        and isinstance(job.weights, Filters)
        and job.source.blocked is not None
        and len(spatial) in (2, 3)
        and all((window.size, window.stride) == (3, 1) for window in spatial[-2:])
    )


def _winograd_plan(setting: Setting, job: Product, direct: Problem, size: int) -> Plan:
    assert isinstance(job.weights, Filters)
    *images, height, width = job.output.shape[1:-1]
    cells = [
        ceil_div(length, size * window.dilation) * window.dilation
        for length, window in zip((height, width), job.windows[-2:], strict=True)
    ]
    problem = replace(
        direct,
        rows=product([*images, *cells]),
        depth=job.depth // 9,
        evenly_spaced=True,
        width=setting.panel_widths.get((job.weights.key, size)),
    )
    return plan_winograd(setting, problem, size)


def _winograd(setting: Setting, job: Product, plan: Plan, size: int) -> Scheduled:
    assert isinstance(job.weights, Filters)
    is_flat = len(job.windows) == 3

    def with_depth(view: View) -> View:
        return view.with_axis(2) if is_flat else view

    kernel = Winograd(
        with_depth(job.output),
        job.formula.with_views(with_depth),
        with_depth(job.source),
        pack_winograd(setting, job.weights, plan.tile.blocks[0], size),
        job.windows[-3:],
        size,
        plan.tile,
        plan.chunk,
        plan.prefetch,
    )
    algorithm = f"winograd F({size}x{size}) {plan.tile.rows[0]}x{plan.tile.blocks[0]}"
    return Scheduled(kernel, algorithm, _cycles(setting, job), job.flops)


def schedule_product(setting: Setting, job: Product) -> Scheduled:
    problem = _direct_problem(setting, job)
    plans = {0: plan_direct(setting, problem, job.prologue is not None)}
    if _suits_winograd(setting, job):
        plans |= {size: _winograd_plan(setting, job, problem, size) for size in (2, 4)}
    size = min(plans, key=lambda key: plans[key].cycles)
    return _winograd(setting, job, plans[size], size) if size else _direct(setting, job, plans[0])
