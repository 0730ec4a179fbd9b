"""Filters in the order in which products read them. It is data, so a run can still pack them."""

import json
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import lru_cache

import numpy as np

from netweld.program.arrays import Array
from netweld.program.dots import PAIRED_STEPS
from netweld.program.pairs import balance_of, nearest_powers
from netweld.program.strassen import PRODUCTS, WEIGHTS
from netweld.program.winograd import Scheme


@dataclass(frozen=True)
class Layout:
    """Panels of `width` blocks, whose steps take `depth` inputs. `schemes` transform the taps.

    Weights for `paired` sums and for `strassen` are balanced, and a group's panels are followed by
    its terms. First, for each position and block, come the columns' factors, and if paired their
    pairs' sums times minus those. Then come the inputs' factors, up to a whole vector.
    """

    dtype: str
    lanes: int
    width: int
    depth: int
    fold: int = 1
    schemes: tuple[Scheme, ...] = ()
    paired: bool = False
    strassen: bool = False

    def length(self, shape: tuple[int, ...]) -> int:
        """The elements of one group, for filters of this shape."""
        _, outputs, inputs, *window = shape
        taps = math.prod(window)
        if self.schemes:
            down, across = self.schemes
            taps = taps // (down.window * across.window) * down.products * across.stored
        panels = _rounded_up(outputs, self.lanes) * _rounded_up(inputs, self.depth) * taps
        terms = (1 + self.paired) * self._positions * _rounded_up(outputs, self.lanes)
        panels = panels * PRODUCTS // 4 if self.strassen else panels
        return panels + (self.paired or self.strassen) * (terms + _rounded_up(inputs, self.lanes))

    @property
    def _positions(self) -> int:
        return math.prod(scheme.points for scheme in self.schemes)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Layout":
        fields = json.loads(text)
        return cls(**fields | {"schemes": tuple(Scheme(**each) for each in fields["schemes"])})

    def fill(self, filters: Array, place: Array) -> None:
        """`filters` are (groups, outputs, inputs, *taps), and `place` is zeroed memory."""
        if not place.size:
            return
        words = place.view(self.dtype).reshape(len(filters), -1, self.depth)
        if self.paired or self.strassen:
            for own, group in zip(filters, words, strict=True):
                self._balanced(own, group)
        else:
            (self._transformed if self.schemes else self._direct)(filters, words)

    def _balanced(self, filters: Array, place: Array) -> None:
        outputs, inputs = filters.shape[:2]
        padded, width = _rounded_up(outputs, self.lanes), self.width * self.lanes
        balance = balance_of(filters[first:][:width] for first in range(0, outputs, width))
        ends = [(1 + self.paired) * self._positions * padded, _rounded_up(inputs, self.lanes)]
        panels, terms, factors = np.split(place, [-sum(ends), -ends[1]])
        factors[:inputs, 0] = balance.inputs
        terms = terms.reshape(self._positions, -1, 1 + self.paired, self.lanes)
        columns = np.pad(balance.columns, (0, padded - outputs)).reshape(-1, self.lanes)
        terms[:, :, 0] = self._transforms[1][:, None, None] * columns if self.schemes else columns
        for first in range(0, outputs, width):
            own = replace(balance, columns=balance.columns[first:][:width])
            balanced = own.applied(filters[first:][:width])
            start, stop = (len(panels) * min(at, padded) // padded for at in (first, first + width))
            panel, blocks = panels[start:stop], terms[:, first // self.lanes :][:, : self.width]
            if self.strassen:
                _seven_sums(balanced, panel)
                continue
            (self._transformed if self.schemes else self._direct)(balanced[None], panel[None])
            steps = panel.reshape(self._positions, -1, blocks.shape[1] * self.lanes)
            firsts, seconds = steps[:, :-1:PAIRED_STEPS], steps[:, 1::PAIRED_STEPS]
            pairs = np.einsum("psc,psc->pc", firsts, seconds, dtype=np.float64)
            blocks[:, :, 1] = -pairs.reshape(len(blocks), -1, self.lanes) * blocks[:, :, 0]

    @property
    def _transforms(self) -> tuple[list[Array], Array]:
        return _transforms(self.schemes, self.dtype, self.paired)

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
        for panel, by_tap in self._panels(filters, place):
            taps = np.ascontiguousarray(by_tap, self.dtype)
            taps = taps.reshape(-1, down.window * across.window, *taps.shape[1:])
            for matrix in self._transforms[0]:
                steps = len(taps) * len(matrix) * taps.shape[2]
                position, panel = panel[:steps], panel[steps:]
                rows = position.reshape(len(taps), len(matrix), *taps.shape[2:])
                # einsum, because matmul would wake the BLAS library's threads, which then spin.
                np.einsum("pt,dtiok->dpiok", matrix, taps, out=rows)


@lru_cache(maxsize=64)
def _transforms(schemes: tuple[Scheme, ...], dtype: str, paired: bool) -> tuple[list[Array], Array]:
    """For each position, what makes its weights of the taps, and the factor taken out of it."""
    down, across = (scheme.weights() for scheme in schemes)
    matrices = [np.kron(y, x) for y in down for x in across]
    squares = [np.square(each).sum() if paired else 1 for each in matrices]
    factors = nearest_powers(np.array(squares, float))
    return [(m / x).astype(dtype) for m, x in zip(matrices, factors, strict=True)], factors


def _seven_sums(filters: Array, place: Array) -> None:
    """Of a panel's (outputs, inputs, *taps)."""
    by_step = np.ascontiguousarray(_in_steps(filters, 1)).reshape(2, -1, 2, len(filters) // 2)
    quarters = [by_step[half, :, side] for half in (0, 1) for side in (0, 1)]
    for signs, sums in zip(WEIGHTS, place.reshape(PRODUCTS, *quarters[0].shape), strict=True):
        for sign, quarter in zip(signs, quarters, strict=True):
            if sign:
                (np.add if sign > 0 else np.subtract)(sums, quarter, out=sums)


def _rounded_up(count: int, unit: int) -> int:
    return math.ceil(count / unit) * unit


def _in_steps(filters: Array, depth: int) -> Array:
    """(outputs, inputs, *taps) as (taps, steps, outputs, depth). A last step is filled with 0."""
    outputs, inputs, *taps = filters.shape
    filters = filters.reshape(outputs, inputs, math.prod(taps))
    if inputs % depth:
        filters = np.pad(filters, [(0, 0), (0, -inputs % depth), (0, 0)])
    return filters.reshape(outputs, -(-inputs // depth), depth, filters.shape[2]).transpose(
        3, 1, 0, 2
    )
