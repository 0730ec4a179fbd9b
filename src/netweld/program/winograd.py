"""The matrices of Winograd's F(m, 3), built from interpolation points."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# With 0 and infinity. Pairs of opposite sign share half their arithmetic, and points near
# reciprocals of each other keep the rounding error several times below that of 1 and 2.
_POINTS = {2: (1.0, -1.0), 4: (0.625, -0.625, 1.5, -1.5)}


@cache
def transforms(size: int) -> tuple[Matrix, Matrix, Matrix]:
    """(inputs, weights, outputs), such that y = outputs @ ((weights @ g) * (inputs @ x))."""
    points = np.array((0.0, *_POINTS[size]))
    count = len(points) + 1
    inputs, weights = np.zeros((count, count)), np.zeros((count, 3))
    outputs = np.zeros((size, count))
    for row, point in enumerate(points):
        others = np.delete(points, row)
        inputs[row, :-1] = np.poly(others)[::-1]
        weights[row] = point ** np.arange(3) / np.prod(point - others)
        outputs[:, row] = point ** np.arange(size)
    inputs[-1] = np.poly(points)[::-1]
    weights[-1, -1] = outputs[-1, -1] = 1
    return inputs, weights, outputs
