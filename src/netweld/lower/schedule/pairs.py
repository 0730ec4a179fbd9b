"""When paired sums are allowed, and what they add to the cost: see `program/pairs.py`."""

from dataclasses import replace

from netweld.lower.schedule.cost import Problem
from netweld.lower.schedule.job import Product
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import PAIRED
from netweld.program.view import ITEM_BYTES
from netweld.rounding.weights import is_hand_made

_FEW_REGISTERS = 16


def may_pair(setting: Setting) -> bool:
    """With fewer registers the tiles are so small that their loads eat the gain."""
    machine = setting.machine
    return setting.winograd and machine.has_spare_adders and machine.isa.registers > _FEW_REGISTERS


def suits_pairs(setting: Setting, job: Product) -> bool:
    """Hand-made weights may promise exact results, such as whole numbers."""
    weights, source = job.weights, job.source
    if not (may_pair(setting) and isinstance(weights, Filters) and job.zero is None):
        return False
    is_long = isinstance(source.shape[-1], int) and source.shape[-1] >= setting.lanes
    return (
        is_long and source.is_contiguous_along(source.rank - 1) and not is_hand_made(weights.array)
    )


def paired_problem(setting: Setting, job: Product, problem: Problem) -> Problem:
    assert isinstance(job.weights, Filters)
    depth = replace(job, dot=PAIRED).depth
    return replace(
        problem,
        depth=depth,
        row_bytes=depth * ITEM_BYTES[PAIRED.source],
        evenly_spaced=True,
        width=setting.panel_widths.get((job.weights.key, PAIRED)),
        line=None,
        fold=1,
        dot=PAIRED,
    )
