"""Weights in the order in which kernels read them."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from netweld.graph.query import Array
from netweld.lower.schedule.setting import Setting
from netweld.program.view import View
from netweld.program.winograd import transforms


@dataclass(frozen=True)
class Filters:
    """Constant weights as (groups, outputs, inputs, *taps). Equal keys mean equal weights."""

    array: Array
    key: Hashable


def _panels(place: Array, array: Array, lanes: int, width: int) -> Iterator[tuple[Array, Array]]:
    """Each panel's place as (steps, outputs), with its filters. The last may be narrower."""
    outputs = array.shape[1]
    padded = math.ceil(outputs / lanes) * lanes
    steps = place.shape[1] // max(padded, 1)
    for group, filters in zip(place, array, strict=True):
        for first in range(0, outputs, width * lanes):
            last = min(first + width * lanes, padded)
            panel = group[first * steps : last * steps].reshape(steps, last - first)
            yield panel[:, : outputs - first], filters[first:last]


def _shape(setting: Setting, array: Array, steps: int) -> tuple[int, int]:
    return len(array), math.ceil(array.shape[1] / setting.lanes) * setting.lanes * steps


def pack_direct(setting: Setting, filters: Filters, width: int) -> View:
    array = filters.array

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            by_tap = part.reshape(*part.shape[:2], math.prod(part.shape[2:])).T
            panel.reshape(by_tap.shape, copy=False)[...] = by_tap

    setting.panel_widths[filters.key, 0] = width
    shape = _shape(setting, array, math.prod(array.shape[2:]))
    return setting.memory.packed((filters.key, 0, width), shape, fill)


def pack_winograd(setting: Setting, filters: Filters, width: int, size: int) -> View:
    array, matrix = filters.array, transforms(size)[1]
    both_axes = np.kron(matrix, matrix).astype(np.float32)

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            taps = np.ascontiguousarray(part.reshape(*part.shape[:2], -1, 9).T, np.float32)
            # einsum, because matmul would wake the BLAS library's threads, which then spin.
            transformed = np.einsum("pt,tn->pn", both_axes, taps.reshape(9, -1))
            panel[...] = transformed.reshape(panel.shape)

    setting.panel_widths[filters.key, size] = width
    shape = _shape(setting, array, math.prod(array.shape[2:]) // 9 * len(both_axes))
    return setting.memory.packed((filters.key, size, width), shape, fill)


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
