"""Winograd's algorithm along one axis, for any window and stride.

A strided window is a sum of plain ones, one per phase of the input. Their products are added
before the output transform, which they share.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from netweld.dims import Size, ceil_div

Matrix = NDArray[np.float64]

# Each is used with both signs, so that a pair shares half its arithmetic. They were searched for
# the least rounding error: half that of the usual 1 and 2 along each axis.
_PAIRS = {
    1: (),
    3: (1.0,),
    4: (1.0,),
    5: (0.375, 1.25),
    6: (0.625, 1.5),
    7: (0.375, 0.875, 1.625),
    8: (0.625, 1.0, 1.625),
}
MAX_POINTS = max(_PAIRS)


@dataclass(frozen=True)
class Scheme:
    """`size` outputs at a time, of a `window` that moves by `stride`."""

    size: int
    window: int
    stride: int

    @property
    def taps(self) -> int:
        """Those of the longest phase."""
        return -(-self.window // self.stride)

    @property
    def points(self) -> int:
        """0 if their number is even, then the pairs, then infinity."""
        return self.size + self.taps - 1

    @property
    def phases(self) -> int:
        return min(self.stride, self.window)

    @property
    def last_phases(self) -> int:
        """Infinity stands for the last tap, which only the first phases have."""
        return self.window - (self.taps - 1) * self.stride

    @property
    def products(self) -> int:
        return (self.points - 1) * self.phases + self.last_phases

    def cells(self, length: Size, dilation: int) -> Size:
        """Transforms along an axis. Dilation makes that many plain, interleaved grids of it."""
        return ceil_div(length, self.size * dilation) * dilation

    def weights(self) -> list[Matrix]:
        """For each point: what turns the window into one factor per phase."""
        matrix, tap = transforms(self.size, self.taps)[1], np.arange(self.window)
        of_phase = tap % self.stride == np.arange(self.phases)[:, None]
        *finite, last = (row[tap // self.stride] * of_phase for row in matrix)
        return [*finite, last[: self.last_phases]]


@cache
def transforms(size: int, taps: int) -> tuple[Matrix, Matrix, Matrix]:
    """(inputs, weights, outputs), such that y = outputs @ ((weights @ g) * (inputs @ x))."""
    count = size + taps - 1
    pairs = [sign * point for point in _PAIRS[count] for sign in (1, -1)]
    points = np.array(pairs if count % 2 else [0.0, *pairs])
    inputs, weights = np.zeros((count, count)), np.zeros((count, taps))
    outputs = np.zeros((size, count))
    for row, point in enumerate(points):
        others = np.delete(points, row)
        inputs[row, :-1] = np.poly(others)[::-1]
        weights[row] = point ** np.arange(taps) / np.prod(point - others)
        outputs[:, row] = point ** np.arange(size)
    inputs[-1] = np.atleast_1d(np.poly(points))[::-1]
    weights[-1, -1] = outputs[-1, -1] = 1
    return inputs, weights, outputs
