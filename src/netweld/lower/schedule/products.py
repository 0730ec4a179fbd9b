"""Schedules for dense convolutions and matrix products. Views are (*outer, *pixels, channels)."""

import math
from dataclasses import dataclass, replace

from netweld.dims import Size, bounds, ceil_div, minimum, product
from netweld.lower.op import Scheduled
from netweld.lower.schedule.cost import Plan, Problem, plan_direct
from netweld.lower.schedule.packing import Filters, pack_direct, pack_winograd
from netweld.lower.schedule.setting import Setting
from netweld.lower.schedule.winograd import Schemes, fewest_pixels, plan_winograd
from netweld.program.expression import Expr
from netweld.program.kernels import Gemm, Window, Winograd
from netweld.program.view import View

_LONG_ROW = 28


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
    # Without padding, the pixels of one row are evenly spaced too.
    is_long = len(axes) > 1 and setting.typical(shape[-2]) >= _LONG_ROW
    by_rows = is_long and not even and not job.padded and isinstance(job.source.strides[-2], int)
    fresh_taps = math.prod(min(window.size, window.stride) for window in job.windows)
    key = job.weights.key if isinstance(job.weights, Filters) else None
    return Problem(
        outer=product(shape[: axes.start]),
        rows=product(shape[axis] for axis in axes),
        depth=job.depth,
        blocks=ceil_div(shape[-1], setting.lanes),
        row_bytes=job.source.shape[-1] * fresh_taps * 4,
        evenly_spaced=even or by_rows or job.prologue is not None,
        line=shape[-2] if by_rows else None,
        width=setting.panel_widths.get((key, 0)),
    )


def _cycles(setting: Setting, job: Product) -> Size:
    vectors = product(job.output.extents(job.output.rank - 1, setting.lanes))
    # A product with few rows waits for its weights rather than for arithmetic.
    return vectors * (job.depth // 2 + 2) * (8 if _direct_problem(setting, job).rows == 1 else 1)


def _is_large(setting: Setting, job: Product) -> bool:
    return setting.typical(product(job.output.shape)) * 4 > setting.machine.l2 // 2


def _direct(setting: Setting, job: Product, problem: Problem, plan: Plan) -> Scheduled:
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
        problem.line is not None,
        _is_large(setting, job),
        plan.prefetch if packed else 0,
        job.prologue,
    )
    algorithm = f"direct {plan.tile.rows[0]}x{plan.tile.blocks[0]}"
    return Scheduled(kernel, algorithm, _cycles(setting, job), job.flops)


def _in_space(job: Product) -> Product:
    """A convolution with axes of size 1 added, up to three after the batch."""
    missing = 4 - len(job.windows)

    def widened(view: View) -> View:
        for _ in range(missing):
            view = view.with_axis(2)
        return view

    return replace(
        job,
        source=widened(job.source),
        windows=(*[Window()] * (missing + 1), *job.windows[1:]),
        output=widened(job.output),
        formula=job.formula.with_views(widened),
    )


def _winograd(setting: Setting, job: Product, plan: Plan, schemes: Schemes) -> Scheduled:
    assert isinstance(job.weights, Filters) and isinstance(plan.chunk, int)
    down, across = schemes
    pixel_floats = job.source.shape[-1] * down.stride * across.stride + job.output.shape[-1]
    band_bytes = plan.chunk * down.size * across.size * setting.typical(pixel_floats) * 4
    kernel = Winograd(
        job.output,
        job.formula,
        job.source,
        pack_winograd(setting, job.weights, plan.tile.blocks[0], schemes),
        job.windows[1:],
        schemes,
        plan.tile,
        plan.chunk,
        _is_large(setting, job) and band_bytes <= setting.machine.l2 // 2,
        plan.prefetch,
    )
    name = f"F({down.size}x{across.size},{down.window}x{across.window})"
    algorithm = f"winograd {name} {plan.tile.rows[0]}x{plan.tile.blocks[0]}"
    return Scheduled(kernel, algorithm, _cycles(setting, job), job.flops)


def schedule_product(setting: Setting, job: Product) -> list[Scheduled]:
    problem = _direct_problem(setting, job)
    direct = plan_direct(setting, problem, job.prologue is not None)
    is_blocked = job.source.blocked == job.source.rank - 1
    if (
        setting.winograd
        and isinstance(job.weights, Filters)
        and is_blocked
        and len(job.windows) <= 4
    ):
        spatial = _in_space(job)
        pixels, plane = spatial.output.shape[1:-1], spatial.windows[-2:]
        best = plan_winograd(setting, problem, job.weights.key, pixels, plane)
        if best and best[0].cycles < direct.cycles:
            winograd = _winograd(setting, spatial, *best)
            fewest = fewest_pixels(setting, problem, best[1])
            if isinstance(problem.rows, int) or bounds(problem.rows)[0] >= fewest or not fewest:
                return [winograd]
            # Binding picks by the size that comes.
            enough = minimum(problem.rows // fewest, 1)
            return [
                replace(winograd, chosen=enough),
                replace(
                    _direct(
                        setting, job, problem, replace(direct, panels_outermost=True, chunk=fewest)
                    ),
                    chosen=1 - enough,
                ),
            ]
    return [_direct(setting, job, problem, direct)]
