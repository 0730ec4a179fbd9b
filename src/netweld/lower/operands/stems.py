"""A strided convolution of a few channels, as a plain one whose channels are the input's phases.

Winograd's input transform then works on one full block rather than on four that are mostly filler.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netweld.dims import ceil_div
from netweld.graph.query import Array
from netweld.lower.nodes.context import Context
from netweld.lower.schedule.packing import Filters
from netweld.program.expression import constant, load
from netweld.program.kernels import Window
from netweld.program.view import View


def has_phases(windows: Sequence[Window]) -> bool:
    return all((w.stride, w.dilation, type(w.before)) == (2, 1, int) for w in windows[-2:])


def phases_as_channels(context: Context, source: View) -> View:
    """Channels go by the row's parity, then the column's. An odd length gets a zero at its end."""
    batch, channels, *depth, height, width = source.shape
    shape = (batch, 4 * channels, *depth, ceil_div(height, 2), ceil_div(width, 2))
    output = context.memory.allocate(source.dtype, shape)
    if height % 2 != 0 or width % 2 != 0:
        context.emit(output, constant(0), None)
        context.relabel("Pad")
    for number, phase in enumerate(np.ndindex(2, 2)):
        read, written = source, output.sliced(1, number * channels, channels)
        for axis, first in enumerate(phase, source.rank - 2):
            count = ceil_div(source.shape[axis] - first, 2)
            read, written = read.sliced(axis, first, count, 2), written.sliced(axis, 0, count)
        context.emit(written, load(read), None)
        context.relabel("SpaceToDepth")
    return output


def filters_by_phase(filters: Filters, windows: Sequence[Window]) -> tuple[Filters, list[Window]]:
    """Taps of zero make each window start and end with a pair of pixels."""
    *outer, down, across = windows
    leads = [int(window.before % 2 == 1) for window in (down, across)]
    pads = [(lead, (lead + w.size) % 2) for lead, w in zip(leads, (down, across), strict=True)]
    padded = np.pad(filters.array, [(0, 0)] * (filters.array.ndim - 2) + pads)
    parts: list[Array] = [padded[..., y::2, x::2] for y, x in np.ndindex(2, 2)]
    halved = [
        replace(window, size=size, stride=1, before=ceil_div(window.before, 2))
        for window, size in zip((down, across), parts[0].shape[-2:], strict=True)
    ]
    return Filters(np.concatenate(parts, axis=2), (filters.key, *leads)), [*outer, *halved]
