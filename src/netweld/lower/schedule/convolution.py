"""Hands each phase of a convolution to the kernel for its grouping."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

from netweld.dims import Size
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule.integers import depthwise_dot, depthwise_steps
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.loops import schedule_loop, schedule_sliding
from netweld.lower.schedule.packing import Filters, pack_sliding
from netweld.lower.schedule.products import schedule_product
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors.layouts import channels_last
from netweld.program.expression import Expr, constant, result
from netweld.program.kernels import Sliding, Window
from netweld.program.quantized import known
from netweld.program.roles import Role
from netweld.program.view import View


@dataclass(frozen=True)
class Phase:
    """A convolution that yields a `region` of the output: (start, count, step) per spatial axis."""

    weights: Filters | View
    windows: tuple[Window, ...]
    padded: bool
    region: tuple[tuple[int, Size, int], ...] = ()


@dataclass(frozen=True)
class Convolution(Work):
    """Over (batch, channels, *spatial). A `prologue` computes the source.

    It is `sliding` if each group lies within a block and has as many inputs as outputs.
    Without `winograd`, each result is a sum of its own terms only.
    With a `zero` point the operands are integers, and the result is the int32 sum without it.
    """

    source: Annotated[View, lambda work: Role.UNTOUCHED if work.prologue else Role.READ]
    phases: tuple[Phase, ...]
    sliding: bool
    winograd: bool
    zero: Expr | None = None
    prologue: Expr | None = None

    @property
    def takes_prologue(self) -> bool:
        first, *others = self.phases
        is_pointwise = not others and not first.padded and set(first.windows) == {Window()}
        is_dense = isinstance(first.weights, Filters) and len(first.weights.array) == 1
        return is_pointwise and is_dense and self.source.blocked == 1


def _within(phase: Phase, view: View) -> View:
    for axis, part in enumerate(phase.region, 2):
        view = view.sliced(axis, *part)
    return view


def _by_group(groups: int, lanes: int, view: View) -> View:
    """(batch, channels, *spatial) as (group, batch, *spatial, channels). Groups start blocks."""
    view = channels_last(view)
    size = view.shape[-1] // groups
    step = view.strides[-1] * (size // lanes if view.blocked == view.rank - 1 else size)
    return view.sliced(view.rank - 1, 0, size).with_axis(0, groups, step)


def _from_float_sums(term: Expr) -> Expr:
    """A short sum of small integers is exact in float32, whose multiply-add is the fastest."""
    if term.op == "result":
        return result().cast(term.dtype)
    inner = term.args[0] if (term.op, term.dtype) == ("cast", "float32") else term
    return (
        inner.args[0]
        if inner is not term and inner.op == "cast" and inner.args[0].op == "result"
        else term
    )


def _schedule(setting: Setting, phase: Phase, work: Convolution, op: Op) -> list[Scheduled]:
    source, weights = work.source, phase.weights
    output, formula = _within(phase, op.output), op.formula.with_views(partial(_within, phase))
    if any(window.size == 0 for window in phase.windows):
        nothing = formula.rewritten(
            lambda term: constant(0, term.dtype) if term.op == "result" else term
        )
        return [schedule_loop(setting, output, nothing)]
    if work.sliding:
        assert isinstance(weights, Filters)
        window = phase.windows[-1]
        dot = work.zero and depthwise_dot(setting.machine.isa, source, weights.array, window)
        if work.zero and dot and dot.source == source.dtype:
            steps = depthwise_steps(setting, weights, window, dot)
            step = schedule_sliding(setting, "conv", source, output, formula, phase.windows, steps)
            assert isinstance(step.kernel, Sliding)
            kernel = replace(
                step.kernel, dot=dot, zero=None if known(work.zero) == 0 else work.zero
            )
            return [replace(step, kernel=kernel, algorithm=f"{step.algorithm} {dot.name}")]
        formula = formula.rewritten(_from_float_sums) if work.zero else formula
        packed, mix = pack_sliding(setting, weights), weights.array.shape[2]
        return [
            schedule_sliding(setting, "conv", source, output, formula, phase.windows, packed, mix)
        ]
    groups = len(weights.array) if isinstance(weights, Filters) else 1
    regroup = partial(_by_group, groups, setting.lanes)
    source = regroup(source)
    if isinstance(weights, Filters):
        source = replace(source, shape=(*source.shape[:-1], weights.array.shape[2]))
    job = Product(
        source,
        weights,
        (Window(), *phase.windows),
        phase.padded,
        regroup(output),
        formula.with_views(regroup),
        work.prologue and work.prologue.with_views(regroup),
        work.zero,
    )
    return schedule_product(setting, job)


@scheduler.register
def _schedule_phases(work: Convolution, op: Op, setting: Setting) -> list[Scheduled]:
    setting = replace(setting, winograd=work.winograd)
    return [part for phase in work.phases for part in _schedule(setting, phase, work, op)]
