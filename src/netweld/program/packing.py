"""Filters in the order in which products read them. It is data, so a run can still pack them."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from netweld.program.arrays import Array
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Layout:
    """Panels of `width` blocks, whose steps take `depth` inputs. `schemes` transform the taps."""

    dtype: str
    lanes: int
    width: int
    depth: int
    fold: int = 1
    schemes: tuple[Scheme, ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        fields = json.loads(text)
        return cls(**fields | {"schemes": tuple(Scheme(**each) for each in fields["schemes"])})

    def fill(self, filters: Array, place: Array) -> None:
        """`filters` are (groups, outputs, inputs, *taps), and `place` is zeroed memory."""
        if place.size:
            words = place.view(self.dtype).reshape(len(filters), -1, self.depth)
            (self._transformed if self.schemes else self._direct)(filters, words)

    def _panels(self, filters: Array, place: Array) -> Iterator[tuple[Array, Array]]:
        """Each one's place as (steps, outputs, depth), with its filters. The last may be narrow."""
        outputs, columns = filters.shape[1], self.width * self.lanes
        padded = math.ceil(outputs / self.lanes) * self.lanes
        steps = place.shape[1] // padded
        for group, own in zip(place, filters, strict=True):
            for first in range(0, outputs, columns):
                last = min(first + columns, padded)
                panel = group[first * steps : last * steps].reshape(steps, last - first, self.depth)
                yield panel[:, : outputs - first], _in_steps(own[first:last], self.depth)

    def _direct(self, filters: Array, place: Array) -> None:
        for panel, by_tap in self._panels(filters, place):
            panel.reshape(by_tap.shape)[...] = by_tap  # splitting an axis never copies
        lanes, fold, steps = self.lanes, self.fold, math.prod(filters.shape[2:])
        for group in place[..., 0] if fold > 1 else ():
            columns = ((math.ceil(filters.shape[1] / lanes) - 1) % self.width + 1) * lanes
            last = group[-steps * columns :].reshape(-1, fold, columns)[..., -lanes:]
            last[:, 0] = last[..., : lanes // fold].swapaxes(1, 2).reshape(-1, lanes)

    def _transformed(self, filters: Array, place: Array) -> None:
        down, across = self.schemes
        matrices = [
            np.kron(y, x).astype(self.dtype) for y in down.weights() for x in across.weights()
        ]
        for panel, by_tap in self._panels(filters, place):
            taps = np.ascontiguousarray(by_tap, self.dtype)
            taps = taps.reshape(-1, down.window * across.window, *taps.shape[1:])
            for matrix in matrices:
                position, panel = np.split(panel, [len(taps) * len(matrix) * taps.shape[2]])
                rows = position.reshape(len(taps), len(matrix), *taps.shape[2:])
                # einsum, because matmul would wake the BLAS library's threads, which then spin.
                np.einsum("pt,dtiok->dpiok", matrix, taps, out=rows)


def _in_steps(filters: Array, depth: int) -> Array:
    """(outputs, inputs, *taps) as (taps, steps, outputs, depth). A last step is filled with 0."""
    outputs, inputs, *taps = filters.shape
    filters = filters.reshape(outputs, inputs, math.prod(taps))
    if inputs % depth:
        filters = np.pad(filters, [(0, 0), (0, -inputs % depth), (0, 0)])
    return filters.reshape(outputs, -(-inputs // depth), depth, filters.shape[2]).transpose(
        3, 1, 0, 2
    )
