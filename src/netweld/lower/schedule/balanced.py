"""When paired sums and Strassen's products are allowed, which both balance their operands."""

from dataclasses import replace

from netweld.lower.schedule.cost import Problem
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import PAIRED, STRASSEN, Dot
from netweld.program.view import ITEM_BYTES
from netweld.rounding.weights import is_hand_made

_FEW_REGISTERS = 16


def may_pair(setting: Setting) -> bool:
    """With fewer registers the tiles are so small that their loads eat the gain."""
    machine = setting.machine
    return setting.winograd and machine.has_spare_adders and machine.isa.registers > _FEW_REGISTERS


def balanced_dots(setting: Setting, job: Product) -> list[Dot]:
    """Hand-made weights may promise exact results, such as whole numbers."""
    weights, source, lanes = job.weights, job.source, setting.lanes
    if not (setting.winograd and isinstance(weights, Filters) and job.zero is None):
        return []
    _, outputs, inputs, *_ = weights.array.shape
    has_halves = not (outputs % (2 * lanes) or inputs % lanes or job.depth % (2 * lanes))
    dots = [PAIRED] * may_pair(setting) + [STRASSEN] * has_halves
    is_long = inputs >= lanes and source.is_contiguous_along(source.rank - 1)
    return dots if dots and is_long and not is_hand_made(weights.array) else []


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
