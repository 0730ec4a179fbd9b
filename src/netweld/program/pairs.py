"""Paired sums, for cores whose adders would idle beside their multipliers.

`(a + y) * (b + x)` is `a * x + b * y`, plus `a * b` of the row alone and `x * y` of the column
alone. So of every three steps the first two take one multiplication and two additions, which
keeps adders and multipliers equally busy.

That rounds like a plain sum only if rows and columns are of one size. So all are *balanced* by
powers of two: each column and each input when compiling, and each row when it is multiplied.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from netweld.program.arrays import Array

_INPUT_EXPONENTS = -60, 60


@dataclass(frozen=True)
class Balance:
    """A weight is its column's factor, times its input's, times a number of about 1.

    A column that is not finite has the factor NaN, and zeros for weights.
    """

    columns: Array
    inputs: Array

    def applied(self, filters: Array) -> Array:
        """To (columns, inputs, *taps)."""
        flat = filters.reshape(len(filters), -1)
        balanced: Array = flat * inverse(self.columns)[:, None]
        balanced *= np.repeat(inverse(self.inputs), flat.shape[1] // len(self.inputs))
        balanced[np.isnan(self.columns)] = 0
        return balanced.reshape(filters.shape)


def inverse(factors: Array) -> Array:
    """A factor of 0 stands for weights that are all 0."""
    inverses: Array = np.divide(1, factors, out=np.zeros_like(factors), where=factors != 0)
    return inverses


def nearest_powers(squares: Array, exponents: tuple[int, int] = (-126, 126)) -> Array:
    """Of two, to the roots."""
    powers = np.ldexp(np.float32(1), np.clip(np.frexp(squares)[1] // 2, *exponents))
    return np.where(squares == 0, np.float32(0), powers)


def balance_of(pieces: Iterable[Array]) -> Balance:
    """For filters that come some columns at a time, as (columns, inputs, *taps)."""
    columns, inputs = [], np.zeros(1)
    for piece in pieces:
        squares = piece.reshape(len(piece), -1).astype(np.float64)
        squares *= squares
        columns.append(squares.mean(1))
        weighted = np.einsum("cs,c->s", squares, inverse(columns[-1]))
        inputs = inputs + weighted.reshape(piece.shape[1], -1).mean(1)
    squares = np.concatenate(columns)
    factors = nearest_powers(inputs / (np.count_nonzero(squares) or 1), _INPUT_EXPONENTS)
    # After a Relu every `a * b` is positive, and their sum would outgrow the result. With signs
    # that change every two steps, pairs three steps apart alternate, wherever they start.
    factors[np.arange(len(factors)) % 4 > 1] *= -1
    return Balance(np.where(np.isfinite(squares), nearest_powers(squares), np.nan), factors)
