"""Builds the kernels of a dense convolution or a matrix product, from the chosen candidate."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from netweld.dims import Size, maximum, minimum, product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule import integers
from netweld.lower.schedule.candidates import Candidate, Candidates, direct_problem
from netweld.lower.schedule.cost import Plan, Problem, plan_direct, prefetch_lines
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.loops import schedule_loop
from netweld.lower.schedule.packing import Filters, pack_direct, pack_winograd
from netweld.lower.schedule.setting import Setting
from netweld.lower.schedule.staging import Staging
from netweld.lower.schedule.winograd import Choice
from netweld.program.cells import Staged
from netweld.program.dots import FMA
from netweld.program.expression import Expr
from netweld.program.kernels import Gemm, Window, Winograd
from netweld.program.view import ITEM_BYTES, View


@dataclass(frozen=True)
class MatrixProduct(Work):
    """(*batch, rows, depth) times constant filters, or times (*batch, depth, columns) in blocks.

    With a `zero` point the operands are integers, and the result is the int32 sum without it.
    """

    left: View
    right: Filters | View
    zero: Expr | None = None


def _cycles(setting: Setting, job: Product, modelled: float, weights: View) -> Size:
    """The cost model's figure for typical sizes, in proportion to the work at any other."""
    if isinstance(job.flops, int):
        return round(modelled)
    work = job.flops // max(round(setting.typical(job.flops) / max(modelled, 1)), 1)
    weight_bytes = product(weights.shape) * ITEM_BYTES[weights.dtype]
    return maximum(work, weight_bytes // setting.machine.memory_rate)


def _is_large(setting: Setting, job: Product) -> bool:
    size = setting.typical(product(job.output.shape)) * ITEM_BYTES[job.output.dtype]
    return size > setting.machine.l2 // 2


def _instruction(job: Product) -> str:
    return "" if job.dot == FMA else f" {job.dot.name}"


def _direct(setting: Setting, job: Product, problem: Problem, plan: Plan) -> Scheduled:
    packed = isinstance(job.weights, Filters)
    weights, fold = job.weights, problem.fold
    kind: Callable[..., Gemm] = Gemm
    if isinstance(plan, Staging) and isinstance(weights, Filters):
        kind, weights = partial(Staged, cells=plan.cells), plan.arranged(weights)
        job, problem = replace(job, dot=plan.dot), replace(problem, line=None)
    elif plan.dot.is_balanced:
        job, problem, fold = replace(job, dot=plan.dot), replace(problem, line=None), 1
    kernel = kind(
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
        plan.cut(problem.rows),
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
    name = "direct" if kind is Gemm else "staged"
    algorithm = f"{name} {plan.tile.rows[0]}x{plan.tile.blocks[0]}{_instruction(job)}"
    return Scheduled(
        kernel, algorithm, _cycles(setting, job, plan.cycles, kernel.weights), job.flops
    )


def _winograd(setting: Setting, job: Product, choice: Choice) -> Scheduled:
    job, tile, (down, across) = replace(job, dot=choice.problem.dot), choice.tile, choice.schemes
    assert isinstance(job.weights, Filters)
    band = choice.band(choice.problem.rows)
    prefetch = prefetch_lines(setting, tile, choice.band, choice.problem.rows, job.dot)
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
    name += " late" if across.late else ""
    algorithm = f"winograd {name} {tile.rows[0]}x{tile.blocks[0]}{_instruction(job)}"
    cycles = _cycles(setting, job, choice.cycles(setting), kernel.weights)
    return Scheduled(kernel, algorithm, cycles, job.flops)


def _preparations(setting: Setting, form: integers.Direct) -> Iterator[Scheduled]:
    if form.conversion:
        yield schedule_loop(setting, *form.conversion)
    if form.window_sums:
        problem = direct_problem(setting, form.window_sums)
        plan = plan_direct(setting, problem, form.window_sums.prologue is not None)
        yield replace(_direct(setting, form.window_sums, problem, plan), flops=0)


def schedule_product(setting: Setting, job: Product) -> list[Scheduled]:
    """Where sizes are symbolic there may be several kernels, of which a run picks one."""
    candidates = Candidates(setting, job)
    family = candidates.family(setting.choices.pick("product", candidates.layer, candidates))
    pixels = candidates.problem.rows
    reached = [minimum(pixels // fewest, 1) if fewest else 1 for fewest in family]
    return [
        replace(kernel, chosen=this - following)
        for member, this, following in zip(family.values(), reached, [*reached[1:], 0], strict=True)
        for kernel in _built(candidates, *member)
    ]


def _built(candidates: Candidates, setting: Setting, candidate: Candidate) -> list[Scheduled]:
    if isinstance(candidate, Choice):
        return [_winograd(setting, candidates.spatial, candidate)]
    form = candidates.form
    return [
        *_preparations(setting, form),
        _direct(setting, form.job, candidates.problem, candidate),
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
