"""Weights in the order in which kernels read them."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from netweld.graph.query import Array
from netweld.lower.schedule.setting import Setting
from netweld.program.dots import FMA, Dot
from netweld.program.roles import Role
from netweld.program.view import View
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Filters:
    """Constant weights as (groups, outputs, inputs, *taps). Equal keys mean equal weights."""

    array: Array
    key: Annotated[Hashable, Role.UNTOUCHED]


def _panels(place: Array, array: Array, lanes: int, width: int) -> Iterator[tuple[Array, Array]]:
    """Each panel's place as (steps, outputs, depth), with its filters. The last may be narrower."""
    outputs, depth = array.shape[1], place.shape[2]
    padded = math.ceil(outputs / lanes) * lanes
    steps = place.shape[1] // max(padded, 1)
    for group, filters in zip(place, array, strict=True):
        for first in range(0, outputs, width * lanes):
            last = min(first + width * lanes, padded)
            panel = group[first * steps : last * steps].reshape(steps, last - first, depth)
            yield panel[:, : outputs - first], filters[first:last]


def _in_steps(filters: Array, depth: int) -> Array:
    """(outputs, inputs, *taps) as (taps, steps, outputs, depth). A last step is filled with 0."""
    outputs, inputs, *taps = filters.shape
    filters = filters.reshape(outputs, inputs, math.prod(taps))
    if inputs % depth:
        filters = np.pad(filters, [(0, 0), (0, -inputs % depth), (0, 0)])
    return filters.reshape(outputs, -(-inputs // depth), depth, filters.shape[2]).transpose(
        3, 1, 0, 2
    )


def _packed(
    setting: Setting,
    key: Hashable,
    array: Array,
    taps: int,
    dot: Dot,
    fill: Callable[[Array], None],
) -> View:
    groups, outputs, inputs = array.shape[:3]
    words = (
        math.ceil(outputs / setting.lanes) * setting.lanes * math.ceil(inputs / dot.depth) * taps
    )
    view = setting.memory.packed((key, dot), (groups, words, dot.depth), fill, dot.weight)
    return replace(view, shape=(groups, words * dot.depth), strides=(words * dot.depth, 1))


def pack_direct(
    setting: Setting, filters: Filters, width: int, fold: int = 1, dot: Dot = FMA
) -> View:
    array, lanes, steps = filters.array, setting.lanes, math.prod(filters.array.shape[2:])

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            by_tap = _in_steps(part, dot.depth)
            panel.reshape(by_tap.shape)[...] = by_tap  # splitting an axis never copies
        for group in place[..., 0] if fold > 1 else ():
            columns = ((math.ceil(array.shape[1] / lanes) - 1) % width + 1) * lanes
            last = group[-steps * columns :].reshape(-1, fold, columns)[..., -lanes:]
            last[:, 0] = last[..., : lanes // fold].swapaxes(1, 2).reshape(-1, lanes)

    setting.panel_widths[filters.key, dot] = width
    key = (filters.key, 0, width, fold)
    return _packed(setting, key, array, math.prod(array.shape[3:]), dot, fill)


def pack_winograd(
    setting: Setting, filters: Filters, width: int, schemes: tuple[Scheme, Scheme], dot: Dot = FMA
) -> View:
    down, across = schemes
    matrices = [np.kron(y, x).astype(dot.weight) for y in down.weights() for x in across.weights()]
    array, plane = filters.array, down.window * across.window
    layers = math.prod(array.shape[3:]) // plane

    def fill(place: Array) -> None:
        for panel, part in _panels(place, array, setting.lanes, width):
            taps = np.ascontiguousarray(_in_steps(part, dot.depth), dot.weight)
            taps = taps.reshape(layers, plane, *taps.shape[1:])
            for matrix in matrices:
                position, panel = np.split(panel, [layers * len(matrix) * taps.shape[2]])
                rows = position.reshape(layers, len(matrix), *taps.shape[2:])
                # einsum, because matmul would wake the BLAS library's threads, which then spin.
                np.einsum("pt,dtiok->dpiok", matrix, taps, out=rows)

    setting.panel_widths[filters.key, schemes] = width
    products = layers * down.products * across.products
    return _packed(setting, (filters.key, schemes, width), array, products, dot, fill)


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
