"""Hands each phase of a convolution to the kernel for its grouping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from netweld.dims import Size
from netweld.lower.layouts import channels_last
from netweld.lower.op import Op, Scheduled
from netweld.lower.schedule.loops import schedule_loop, schedule_sliding
from netweld.lower.schedule.packing import Filters, pack_sliding
from netweld.lower.schedule.products import Product, schedule_product
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import constant
from netweld.program.kernels import Window
from netweld.program.view import View


@dataclass(frozen=True)
class Phase:
    """A convolution that yields a `region` of the output: (start, count, step) per spatial axis."""

    weights: Filters | View
    windows: tuple[Window, ...]
    padded: bool
    region: tuple[tuple[int, Size, int], ...] = ()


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


def _schedule(setting: Setting, phase: Phase, sliding: bool, op: Op) -> list[Scheduled]:
    source, weights = op.sources[0], phase.weights
    output, formula = _within(phase, op.output), op.formula.with_views(partial(_within, phase))
    if any(window.size == 0 for window in phase.windows):
        nothing = formula.rewritten(lambda term: constant(0) if term.op == "result" else term)
        return [schedule_loop(setting, output, nothing)]
    if sliding:
        assert isinstance(weights, Filters)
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
        op.prologue and op.prologue.with_views(regroup),
    )
    return schedule_product(setting, job)


def schedule_phases(
    setting: Setting, phases: Sequence[Phase], sliding: bool, op: Op
) -> list[Scheduled]:
    return [part for phase in phases for part in _schedule(setting, phase, sliding, op)]
