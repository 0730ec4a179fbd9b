"""Weights in the order in which kernels read them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from netweld.graph.query import Array
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import FMA, PAIRED, STRASSEN, Dot
from netweld.program.packing import Layout
from netweld.program.roles import Role
from netweld.program.view import View
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Filters:
    """Constant weights as (groups, outputs, inputs, *taps). Equal keys mean equal weights."""

    array: Array
    key: Annotated[Hashable, Role.UNTOUCHED]


def _packed(setting: Setting, filters: Filters, layout: Layout) -> View:
    shape = len(filters.array), layout.length(filters.array.shape)
    return setting.memory.laid_out(filters.key, filters.array, layout, shape)


def pack_direct(
    setting: Setting, filters: Filters, width: int, fold: int = 1, dot: Dot = FMA
) -> View:
    setting.panel_widths[filters.key, dot] = width
    layout = Layout(dot.weight, setting.lanes, width, dot.depth, fold)
    layout = replace(layout, paired=dot == PAIRED, strassen=dot == STRASSEN)
    return _packed(setting, filters, layout)


def pack_winograd(
    setting: Setting, filters: Filters, width: int, schemes: tuple[Scheme, Scheme], dot: Dot = FMA
) -> View:
    setting.panel_widths[filters.key, schemes, dot] = width
    layout = Layout(dot.weight, setting.lanes, width, dot.depth, 1, schemes, dot == PAIRED)
    return _packed(setting, filters, layout)


def pack_sliding(setting: Setting, filters: Filters) -> View:
    """For groups with as many inputs as outputs, which a block holds a whole number of."""
    groups, outputs, mix, *taps = filters.array.shape
    channels, lanes = groups * outputs, setting.lanes
    blocks = math.ceil(channels / lanes)

    def fill(place: Array) -> None:
        padded = np.zeros((blocks * lanes, mix, math.prod(taps[:-1]), taps[-1]), np.float32)
        padded[:channels] = filters.array.reshape(channels, *padded.shape[1:])
        place[...] = padded.reshape(blocks, lanes, *padded.shape[1:]).transpose(0, 3, 2, 4, 1)

    shape = (blocks, math.prod(taps[:-1]), mix, taps[-1], lanes)
    return setting.memory.packed((filters.key, "sliding"), shape, fill)
