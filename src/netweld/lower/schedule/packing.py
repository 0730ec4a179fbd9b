"""Weights in the order in which kernels read them."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from netweld.graph.query import Array
from netweld.lower.schedule.setting import Setting
from netweld.program.roles import Role
from netweld.program.view import View
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Filters:
    """Constant weights as (groups, outputs, inputs, *taps). Equal keys mean equal weights."""

    array: Array
    key: Annotated[Hashable, Role.UNTOUCHED]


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


def pack_direct(setting: Setting, filters: Filters, width: int, fold: int = 1) -> View:
    array, lanes, steps = filters.array, setting.lanes, math.prod(filters.array.shape[2:])

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            by_tap = part.reshape(*part.shape[:2], math.prod(part.shape[2:])).T
            panel.reshape(by_tap.shape)[...] = by_tap  # splitting an axis never copies
        for group in place if fold > 1 else ():
            columns = ((math.ceil(array.shape[1] / lanes) - 1) % width + 1) * lanes
            last = group[-steps * columns :].reshape(-1, fold, columns)[..., -lanes:]
            last[:, 0] = last[..., : lanes // fold].swapaxes(1, 2).reshape(-1, lanes)

    setting.panel_widths[filters.key, 0] = width
    shape = _shape(setting, array, steps)
    return setting.memory.packed((filters.key, 0, width, fold), shape, fill)


def pack_winograd(
    setting: Setting, filters: Filters, width: int, schemes: tuple[Scheme, Scheme]
) -> View:
    down, across = schemes
    matrices = [np.kron(y, x).astype(np.float32) for y in down.weights() for x in across.weights()]
    array = filters.array.reshape(*filters.array.shape[:3], -1, down.window * across.window)
    inputs, depth, _ = array.shape[2:]

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            taps = np.ascontiguousarray(part.transpose(2, 3, 1, 0), np.float32)
            for matrix in matrices:
                position, panel = np.split(panel, [depth * len(matrix) * inputs])
                rows = position.reshape(depth, len(matrix), inputs, -1)
                # einsum, because matmul would wake the BLAS library's threads, which then spin.
                np.einsum("pt,dtio->dpio", matrix, taps, out=rows)

    setting.panel_widths[filters.key, schemes] = width
    shape = _shape(setting, array, inputs * depth * down.products * across.products)
    return setting.memory.packed((filters.key, schemes, width), shape, fill)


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
