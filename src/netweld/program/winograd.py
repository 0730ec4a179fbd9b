"""Winograd's algorithm along one axis, for any window and stride.

A strided window is a sum of plain ones, one per phase of the input. Their products are added
before the output transform, which they share.

An exact scheme has whole numbers in all its transforms. It gives a multiple of the result, and
where that overflows 32 bits, the low bits of the result still follow from it.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property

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
# With more, the transform of 8-bit inputs along two axes would overflow 16 bits.
_WHOLE_PAIRS = {1: (), 3: (1.0,), 4: (1.0,), 5: (1.0, 2.0), 6: (1.0, 2.0)}
MAX_EXACT_POINTS = max(_WHOLE_PAIRS)


@dataclass(frozen=True)
class Scheme:
    """`size` outputs at a time, of a `window` that moves by `stride`.

    The weights of a `late` one are stored as they are, and the kernel transforms them, that many
    input channels at a time.
    """

    size: int
    window: int
    stride: int
    exact: bool = False
    late: int = 0

    @cached_property
    def taps(self) -> int:
        """Those of the longest phase."""
        return -(-self.window // self.stride)

    @cached_property
    def points(self) -> int:
        """0 if their number is even, then the pairs, then infinity."""
        return self.size + self.taps - 1

    @cached_property
    def phases(self) -> int:
        return min(self.stride, self.window)

    @cached_property
    def last_phases(self) -> int:
        """Infinity stands for the last tap, which only the first phases have."""
        return self.window - (self.taps - 1) * self.stride

    @cached_property
    def products(self) -> int:
        return (self.points - 1) * self.phases + self.last_phases

    @property
    def stored(self) -> int:
        """The weights that stand in memory for one window."""
        return self.window if self.late else self.products

    @property
    def multiple(self) -> int:
        """How many times too large its outputs are."""
        return int(transforms(self)[2][-1, -1])

    def cells(self, length: Size, dilation: int) -> Size:
        """Transforms along an axis. Dilation makes that many plain, interleaved grids of it."""
        return ceil_div(length, self.size * dilation) * dilation

    def weights(self) -> list[Matrix]:
        """What turns the window into the stored weights, a group at a time."""
        return [np.eye(self.window)] if self.late else self.factors()

    def factors(self) -> list[Matrix]:
        """For each point: what turns the window into one factor per phase."""
        matrix, tap = transforms(self)[1], np.arange(self.window)
        of_phase = tap % self.stride == np.arange(self.phases)[:, None]
        *finite, last = (row[tap // self.stride] * of_phase for row in matrix)
        return [*finite, last[: self.last_phases]]


@cache
def transforms(scheme: Scheme) -> tuple[Matrix, Matrix, Matrix]:
    """(inputs, weights, outputs), such that y = outputs @ ((weights @ g) * (inputs @ x))."""
    size, taps, count = scheme.size, scheme.taps, scheme.points
    halves = (_WHOLE_PAIRS if scheme.exact else _PAIRS)[count]
    pairs = [sign * point for point in halves for sign in (1, -1)]
    points = np.array(pairs if count % 2 else [0.0, *pairs])
    inputs, weights = np.zeros((count, count)), np.zeros((count, taps))
    outputs = np.zeros((size, count))
    others = [np.delete(points, row) for row in range(len(points))]
    divisors = [np.prod(point - rest) for point, rest in zip(points, others, strict=True)]
    multiple = math.lcm(*map(int, divisors)) if scheme.exact else 1
    for row, point in enumerate(points):
        inputs[row, :-1] = np.poly(others[row])[::-1]
        weights[row] = multiple * point ** np.arange(taps) / divisors[row]
        outputs[:, row] = point ** np.arange(size)
    inputs[-1] = np.atleast_1d(np.poly(points))[::-1]
    weights[-1, -1], outputs[-1, -1] = 1, multiple
    return inputs, weights, outputs
