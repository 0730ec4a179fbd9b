"""`Dim` and `Size`, as the rest of netweld computes with them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from netweld.dims.division import floor_div
from netweld.dims.polynomial import Polynomial, Term, in_order
from netweld.dims.text import render


class Dim(Polynomial):
    """A size that is not a constant. Build one from `symbol` and arithmetic."""

    __slots__ = ()

    def __floordiv__(self, other: Size) -> Size:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return floor_div(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - other * (self // other)

    def __rmod__(self, other: Size) -> Size:
        return other - self * (other // self)

    def __repr__(self) -> str:
        return render(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.terms,)


Size: TypeAlias = int | Dim

from_terms = Dim.from_terms
atom = Dim.from_atom


def _unpickled(terms: tuple[Term, ...]) -> Size:
    """Atoms of equal digest may be in another order in this process."""
    return from_terms({in_order(monomial): factor for monomial, factor in terms})


def symbol(name: str, low: int = 0, high: int | None = None) -> Dim:
    """An unknown integer from `low` to `high`, both included."""
    return atom("symbol", name, low, high)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result
