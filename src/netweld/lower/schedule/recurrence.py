"""The schedule of a recurrent layer's steps."""

from collections.abc import Sequence

import numpy as np

from netweld.dims import product
from netweld.lower.op import Op, Scheduled
from netweld.lower.schedule.cost import finishing
from netweld.lower.schedule.packing import Filters, pack_direct
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import Expr
from netweld.program.kernels import Recurrence, Tile
from netweld.program.view import View

_MAX_SEQUENCES = 4


def schedule_recurrence(
    setting: Setting,
    filters: Filters,
    source: View,
    states: Sequence[View],
    formulas: Sequence[Expr],
    op: Op,
) -> list[Scheduled]:
    """`filters` are (direction, gate and hidden channel, hidden channel)."""
    directions, rows, size = filters.array.shape
    gates, lanes, batch = rows // size, setting.lanes, source.shape[1]
    by_gate = filters.array.reshape(directions, gates, size, size)
    filled = np.pad(by_gate, [(0, 0), (0, 0), (0, -size % lanes), (0, 0)])
    by_block = filled.reshape(directions, gates, -1, lanes, size).swapaxes(1, 2)
    panels = Filters(by_block.reshape(directions, -1, size), (filters.key, "gates"))
    height = min((setting.machine.isa.registers - 1 - gates) // (gates + 1), _MAX_SEQUENCES)
    height = max(min(height, batch), 1) if isinstance(batch, int) else height
    kernel = Recurrence(
        states[0],
        formulas[0],
        source,
        pack_direct(setting, panels, gates),
        Tile(finishing(height, batch), (gates,)),
        states[1] if states[1:] else None,
        formulas[1] if formulas[1:] else None,
    )
    flops = 2 * product(source.shape) * rows
    return [Scheduled(kernel, "recurrence", flops // lanes, flops)]
