"""The schedule of a recurrent layer's steps."""

from dataclasses import dataclass

import numpy as np

from netweld.dims import product
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.schedule.cost import finishing
from netweld.lower.schedule.packing import Filters, pack_direct
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import Expr
from netweld.program.kernels import Gates, Recurrence
from netweld.program.view import View

_MAX_SEQUENCES = 4


@dataclass(frozen=True)
class Recalling:
    """`Gates`, with filters yet to be packed: (direction, gate, hidden channel, hidden channel)."""

    source: View
    filters: Filters
    stores: tuple[tuple[View, Expr], ...]


@dataclass(frozen=True)
class Recurring(Work):
    """Each step takes the parts in order. All that they store lies in the output's buffer."""

    parts: tuple[Recalling, ...]


def _packed(setting: Setting, recalling: Recalling) -> Gates:
    array, lanes = recalling.filters.array, setting.lanes
    directions, count, size, _ = array.shape
    filled = np.pad(array, [(0, 0), (0, 0), (0, -size % lanes), (0, 0)])
    by_block = filled.reshape(directions, count, -1, lanes, size).swapaxes(1, 2)
    panels = Filters(by_block.reshape(directions, -1, size), recalling.filters.key)
    return Gates(recalling.source, pack_direct(setting, panels, count), count, recalling.stores)


@scheduler.register
def _schedule_recurrence(work: Recurring, op: Op, setting: Setting) -> list[Scheduled]:
    gates = tuple(_packed(setting, part) for part in work.parts)
    batch, count = op.output.shape[1], sum(part.count for part in gates)
    height = min((setting.machine.isa.registers - 1 - count) // (count + 1), _MAX_SEQUENCES)
    height = max(min(height, batch), 1) if isinstance(batch, int) else height
    kernel = Recurrence(op.output, op.formula, gates, finishing(height, batch))
    flops = 2 * product(op.output.shape) * count * op.output.shape[-1]
    return [Scheduled(kernel, "recurrence", flops // setting.lanes, flops)]
