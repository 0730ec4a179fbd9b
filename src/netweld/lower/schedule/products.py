"""Schedules for dense convolutions and matrix products. Views are (*outer, *pixels, channels)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from netweld.dims import Size, ceil_div, minimum, product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule import integers
from netweld.lower.schedule.cost import Plan, Problem, plan_direct, prefetch_lines
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.loops import schedule_loop
from netweld.lower.schedule.packing import Filters, pack_direct, pack_winograd
from netweld.lower.schedule.setting import Setting
from netweld.lower.schedule.winograd import Choice, choose_winograd, fewest_pixels
from netweld.program.expression import Expr
from netweld.program.kernels import Gemm, Window, Winograd
from netweld.program.view import ITEM_BYTES, View

_LONG_ROW = 28
_SET_BYTES = 2048
# Fewer would not repay the shuffles that add up a folded block.
_FEWEST_FOLDED_STEPS = 16
# Another kernel for large inputs brings its own weights, so it must be this much faster.
_WORTH_A_KERNEL = 1.3


@dataclass(frozen=True)
class MatrixProduct(Work):
    """(*batch, rows, depth) times constant filters, or times (*batch, depth, columns) in blocks.

    With a `zero` point the operands are integers, and the result is the int32 sum without it.
    """

    left: View
    right: Filters | View
    zero: Expr | None = None


def _direct_problem(setting: Setting, job: Product) -> Problem:
    axes, shape = job.pixel_axes, job.output.shape
    item = ITEM_BYTES[job.source.dtype]
    even = job.is_pointwise and isinstance(job.source.merged_stride(axes), int)
    # Without padding, the pixels of one row are evenly spaced too.
    is_long = len(axes) > 1 and setting.typical(shape[-2]) >= _LONG_ROW
    by_rows = is_long and not even and not job.padded and isinstance(job.source.strides[-2], int)
    # A tall tile of rows this far apart would crowd into one or two sets of the cache.
    collides = job.source.strides[-2] * item % _SET_BYTES == 0
    if job.limits:
        by_rows, fresh_taps = False, job.taps
    else:
        fresh_taps = math.prod(min(window.size, window.stride) for window in job.windows)
    key = job.weights.key if isinstance(job.weights, Filters) else None
    return Problem(
        outer=product(shape[: axes.start]),
        rows=job.pixels,
        depth=job.depth,
        blocks=ceil_div(shape[-1], setting.lanes),
        row_bytes=job.source.shape[-1] * fresh_taps * item,
        evenly_spaced=((even or by_rows) and not collides) or job.prologue is not None,
        line=shape[-2] if by_rows else None,
        fold=_fold(setting, job),
        width=setting.panel_widths.get((key, job.dot)),
        dot=job.dot,
    )


def _cycles(setting: Setting, job: Product) -> Size:
    vectors = product(job.output.extents(job.output.rank - 1, setting.lanes))
    # A product with few rows waits for its weights rather than for arithmetic.
    return vectors * (job.depth // 2 + 2) * (8 if job.pixels == 1 else 1)


def _is_large(setting: Setting, job: Product) -> bool:
    size = setting.typical(product(job.output.shape)) * ITEM_BYTES[job.output.dtype]
    return size > setting.machine.l2 // 2


def _fold(setting: Setting, job: Product) -> int:
    source, lanes = job.source, setting.lanes
    if not isinstance(job.weights, Filters) or not source.is_contiguous_along(source.rank - 1):
        return 1
    _, outputs, inputs, *_ = job.weights.array.shape
    is_worth_it = (
        lanes >= 16 and job.zero is None and job.weights.array[0, 0].size >= _FEWEST_FOLDED_STEPS
    )
    fits = (n for n in (4, 2) if 0 < outputs % lanes * n <= lanes and inputs % n == 0)
    return next(fits, 1) if is_worth_it else 1


def _instruction(job: Product) -> str:
    return "" if job.zero is None else f" {job.dot.name}"


def _direct(setting: Setting, job: Product, problem: Problem, plan: Plan) -> Scheduled:
    packed = isinstance(job.weights, Filters)
    weights, fold = job.weights, problem.fold
    kernel = Gemm(
        job.output,
        job.formula,
        job.source,
        pack_direct(setting, weights, plan.tile.blocks[0], fold, job.dot)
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
        fold,
        job.dot,
        job.zero if job.padded else None,
        job.limits,
    )
    algorithm = f"direct {plan.tile.rows[0]}x{plan.tile.blocks[0]}{_instruction(job)}"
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


def _winograd(setting: Setting, job: Product, choice: Choice) -> Scheduled:
    assert isinstance(job.weights, Filters)
    tile, (down, across) = choice.tile, choice.schemes
    band = choice.band(choice.problem.rows)
    prefetch = prefetch_lines(setting, tile, band, choice.problem.rows, job.dot)
    read, written = (view.shape[-1] * ITEM_BYTES[view.dtype] for view in (job.source, job.output))
    pixel_bytes = read * down.stride * across.stride + written
    band_bytes = setting.typical(band * pixel_bytes) * down.size * across.size
    if job.zero is not None:
        setting.memory.widening.spend(*integers.widened(job.weights, choice.schemes))
    kernel = Winograd(
        job.output,
        job.formula,
        job.source,
        pack_winograd(setting, job.weights, tile.blocks[0], choice.schemes, job.dot),
        job.windows[1:],
        choice.schemes,
        tile,
        band,
        band if isinstance(band, int) else choice.most,
        _is_large(setting, job) and band_bytes <= setting.machine.l2 // 2,
        prefetch if choice.has_large_weights(setting) else 0,
        dot=job.dot,
        zero=job.zero,
    )
    name = f"F({down.size}x{across.size},{down.window}x{across.window})"
    algorithm = f"winograd {name} {tile.rows[0]}x{tile.blocks[0]}{_instruction(job)}"
    return Scheduled(kernel, algorithm, _cycles(setting, job), job.flops)


def _direct_cycles(problem: Problem, setting: Setting) -> float:
    return plan_direct(setting, problem).cycles


def _family(setting: Setting, job: Product, direct: Problem, plan: Plan) -> dict[int, Scheduled]:
    """The kernels that are worth having, each under the fewest pixels for which it is best."""
    assert isinstance(job.weights, Filters)
    weights, is_allowed = job.weights, lambda schemes: True
    if job.zero is not None:
        job, is_allowed = (
            replace(job, dot=setting.machine.isa.words),
            integers.usable_schemes(setting, weights),
        )
    spatial, pixels = _in_space(job), direct.rows
    problem = replace(direct, depth=job.depth, dot=job.dot)
    layer = (problem, weights.key, spatial.output.shape[1:-1], spatial.windows[-2:], is_allowed)
    usual = choose_winograd(setting, *layer)
    family: dict[int, Scheduled] = {}
    costs: Callable[[Setting], float] = partial(_direct_cycles, direct)
    if usual and setting.mean(pixels, usual.cycles) < plan.cycles:
        fewest = 0 if isinstance(pixels, int) else fewest_pixels(setting, problem, usual.schemes)
        family[fewest], costs = _winograd(setting, spatial, usual), usual.cycles
    if usual and not isinstance(pixels, int):
        large = setting.enlarged(pixels)
        best = choose_winograd(large, *layer)
        if best and large.mean(pixels, best.cycles) * _WORTH_A_KERNEL < large.mean(pixels, costs):
            halfway = math.isqrt(setting.typical(pixels) * large.typical(pixels))
            family[max(halfway, *family, 0) + 1] = _winograd(large, spatial, best)
    return family


def _preparations(setting: Setting, form: integers.Direct) -> Iterator[Scheduled]:
    if form.conversion:
        yield schedule_loop(setting, *form.conversion)
    if form.window_sums:
        problem = _direct_problem(setting, form.window_sums)
        plan = plan_direct(setting, problem, form.window_sums.prologue is not None)
        yield replace(_direct(setting, form.window_sums, problem, plan), flops=0)


def schedule_product(setting: Setting, job: Product) -> list[Scheduled]:
    """Where sizes are symbolic there may be several kernels, of which a run picks one."""
    form = integers.Direct(job) if job.zero is None else integers.direct_form(setting, job)
    problem = _direct_problem(setting, form.job)
    plan, family = plan_direct(setting, problem, form.job.prologue is not None), {}
    is_blocked = job.source.blocked == job.source.rank - 1 and len(job.windows) <= 4
    if setting.winograd and isinstance(job.weights, Filters) and is_blocked and job.taps > 1:
        family = {n: [kernel] for n, kernel in _family(setting, job, problem, plan).items()}
    if 0 not in family:
        few = replace(plan, panels_outermost=True, chunk=min(family)) if family else plan
        family = {
            0: [*_preparations(setting, form), _direct(setting, form.job, problem, few)],
            **family,
        }
    reached = [minimum(problem.rows // fewest, 1) if fewest else 1 for fewest in family]
    return [
        replace(kernel, chosen=this - following)
        for kernels, this, following in zip(
            family.values(), reached, [*reached[1:], 0], strict=True
        )
        for kernel in kernels
    ]


@scheduler.register
def _schedule_matrices(work: MatrixProduct, op: Op, setting: Setting) -> list[Scheduled]:
    if isinstance(work.right, View):
        job = Product(work.left, work.right, (Window(),), False, op.output, op.formula)
        return schedule_product(setting, job)

    def grouped(view: View) -> View:
        return view.with_axis(0)

    windows, formula = (Window(),) * (op.output.rank - 1), op.formula.with_views(grouped)
    job = Product(grouped(work.left), work.right, windows, False, grouped(op.output), formula)
    return schedule_product(setting, replace(job, zero=work.zero))
