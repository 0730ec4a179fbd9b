"""The ways to compute a product, with the cost model's favourite first."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain, zip_longest
from typing import TypeAlias

from netweld.dims import ceil_div, product
from netweld.lower.schedule import integers
from netweld.lower.schedule.balanced import balanced_dots, balanced_problem
from netweld.lower.schedule.cost import Plan, Problem, other_plans, plan_direct
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.lower.schedule.staging import stagings, with_pointers
from netweld.lower.schedule.winograd import Choice, Ranking, fewest_pixels, ranked_choices, varied
from netweld.program.dots import PAIRED
from netweld.program.kernels import Window
from netweld.program.view import ITEM_BYTES, View

Candidate: TypeAlias = Plan | Choice

_LONG_ROW = 28
_SET_BYTES = 2048
# Fewer would not repay the shuffles that add up a folded block.
_FEWEST_FOLDED_STEPS = 16
# Another kernel for large inputs brings its own weights, so it must be this much faster.
_WORTH_A_KERNEL = 1.3


class Candidates:
    """For one product: direct plans on its `form`, and Winograd's on its `spatial` view."""

    def __init__(self, setting: Setting, job: Product) -> None:
        self.setting, self.job = setting, job
        self.form = integers.Direct(job) if job.zero is None else integers.direct_form(setting, job)
        self.problem = direct_problem(setting, self.form.job)
        self._staged = self.form.job.prologue is not None
        self._dots = balanced_dots(setting, job)
        self._plans = self._direct_plans(setting)
        self.direct = self._plans[0]

    def _direct_plans(self, setting: Setting) -> list[Plan]:
        """The best of each kind, the fastest first."""
        plain = plan_direct(setting, self.problem, self._staged)
        layer = setting, self.form.job, self.problem
        plans = [with_pointers(*layer, plain), *stagings(*layer)]
        plans += [plan_direct(setting, balanced_problem(*layer, dot), False) for dot in self._dots]
        return sorted(plans, key=lambda plan: plan.cycles)

    @cached_property
    def spatial(self) -> Product:
        job = self.job
        return _in_space(
            job if job.zero is None else replace(job, dot=self.setting.machine.isa.words)
        )

    @property
    def layer(self) -> object:
        job = self.job
        shapes = job.source.shape, job.output.shape, job.source.blocked, job.output.blocked
        epilogue = len(job.formula.terms()), self._staged
        return self.problem, shapes, job.windows, epilogue, self.setting.winograd

    def _winograd(self, setting: Setting) -> Ranking | None:
        job, weights = self.job, self.job.weights
        is_blocked = job.source.blocked == job.source.rank - 1 and len(job.windows) <= 4
        if not (setting.winograd and isinstance(weights, Filters) and is_blocked and job.taps > 1):
            return None
        spatial = self.spatial
        return ranked_choices(
            setting,
            replace(self.problem, depth=spatial.depth, dot=spatial.dot),
            weights.key,
            job.source.shape[-1],
            spatial.output.shape[1:-1],
            spatial.windows[-2:],
            (lambda schemes: True)
            if job.zero is None
            else integers.usable_schemes(setting, weights),
            PAIRED in self._dots,
        )

    @cached_property
    def _ranking(self) -> Ranking | None:
        return self._winograd(self.setting)

    def cycles(self, candidate: Candidate) -> float:
        if isinstance(candidate, Plan):
            return candidate.cycles
        return self.setting.mean(self.problem.rows, candidate.cycles)

    def __iter__(self) -> Iterator[Candidate]:
        """After each algorithm's best come variations: first of the better one, then in turns."""
        problem = self.problem
        if self.direct.dot.is_balanced:
            problem = balanced_problem(self.setting, self.job, problem, self.direct.dot)
        direct = chain(self._plans, other_plans(self.setting, problem, self._staged))
        winograd = varied(self._ranking)
        best = next(winograd, None)
        if best is None:
            yield from direct
            return
        ratio = self.cycles(best) / self.direct.cycles
        if ratio < 1:
            yield from (best, next(direct))
        else:
            yield from (next(direct), best)
        turns = zip_longest(winograd, direct if ratio * _WORTH_A_KERNEL > 1 else ())
        yield from filter(None, chain.from_iterable(turns))

    def family(self, usual: Candidate) -> dict[int, tuple[Setting, Candidate]]:
        """With those for other sizes, each under the fewest pixels for which it is best."""
        setting, pixels = self.setting, self.problem.rows
        if isinstance(pixels, int):
            return {0: (setting, usual)}
        family: dict[int, tuple[Setting, Candidate]] = {}
        costs: Callable[[Setting], float] = self._direct_cycles
        if isinstance(usual, Choice):
            problem = replace(self.problem, depth=self.spatial.depth, dot=self.spatial.dot)
            family[fewest_pixels(setting, problem, usual.schemes)] = setting, usual
            costs = usual.cycles
        large = setting.enlarged(pixels)
        ranking = self._winograd(large) if self._ranking and self._ranking.best else None
        if best := ranking and ranking.best_below(large.mean(pixels, costs) / _WORTH_A_KERNEL):
            halfway = math.isqrt(setting.typical(pixels) * large.typical(pixels))
            family[max(halfway, *family, 0) + 1] = large, best
        if 0 in family:
            return family
        fewest = min(family, default=0)
        plan = usual if isinstance(usual, Plan) else self.direct
        few = (
            replace(plan, panels_outermost=not plan.dot.is_balanced, cut=lambda _: fewest)
            if family
            else plan
        )
        return {0: (setting, few), **family}

    def _direct_cycles(self, setting: Setting) -> float:
        return self._direct_plans(setting)[0].cycles


def direct_problem(setting: Setting, job: Product) -> Problem:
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
