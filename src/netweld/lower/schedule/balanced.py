"""Which layers may take paired sums or Strassen's products. Both work on balanced copies."""

from dataclasses import replace

from netweld.lower.schedule.cost import Problem
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import PAIRED, STRASSEN, Dot
from netweld.program.view import ITEM_BYTES
from netweld.rounding.weights import can_be_balanced

_FEW_REGISTERS = 16


def may_pair(setting: Setting) -> bool:
    """With fewer registers the tiles are so small that their loads eat the gain."""
    machine = setting.machine
    return setting.winograd and machine.has_spare_adders and machine.isa.registers > _FEW_REGISTERS


def balanced_dots(setting: Setting, job: Product) -> list[Dot]:
    weights, source, lanes = job.weights, job.source, setting.lanes
    if not (setting.winograd and isinstance(weights, Filters) and job.zero is None):
        return []
    _, outputs, inputs, *_ = weights.array.shape
    if inputs < lanes or not weights.array.size or not source.is_contiguous_along(source.rank - 1):
        return []
    spatial = job.output.shape[job.pixel_axes.start + 1 : -1]
    if weights.array.ndim > 3 and sum(size != 1 for size in spatial) == 1:
        return []  # a convolution along a signal: speech models amplify its rounding
    has_halves = not (outputs % (2 * lanes) or inputs % lanes or job.depth % (2 * lanes))
    # A row takes on its neighbour's rounding, so that must never be another sample's.
    is_one_picture = len(job.windows) > 2 and job.output.shape[job.pixel_axes.start] == 1
    dots = [PAIRED] * may_pair(setting) + [STRASSEN] * (has_halves and is_one_picture)
    return dots if dots and can_be_balanced(weights.array, 1) else []


def balanced_problem(setting: Setting, job: Product, problem: Problem, dot: Dot) -> Problem:
    assert isinstance(job.weights, Filters)
    depth = replace(job, dot=dot).depth
    return replace(
        problem,
        depth=depth,
        row_bytes=depth * round(ITEM_BYTES[dot.source] * dot.growth),
        evenly_spaced=True,
        width=setting.panel_widths.get((job.weights.key, dot)),
        line=None,
        fold=1,
        dot=dot,
    )
