"""Descriptions of the kernels for Fourier transforms and for noise."""

from dataclasses import dataclass
from typing import Annotated

from netweld.dims import Size
from netweld.program.expression import Expr
from netweld.program.kernels import Kernel
from netweld.program.roles import Role
from netweld.program.view import View


@dataclass(frozen=True)
class Fourier(Kernel):
    """The forward transform along the last axis, of `width` rows per task.

    The real and imaginary `parts` give the first `given` inputs of a row, and the rest are zeros.
    The length is the product of the `stages`, each a radix and how often it is taken, and `roots`
    holds that many roots of unity, as (part, power). For each bin that the output has, the formula
    and the `stores` get the two parts as their results, and as a third the size of the row's
    largest input.
    """

    parts: tuple[Expr, Expr]
    given: Size
    stages: tuple[tuple[int, Size], ...]
    roots: View
    width: Size
    stores: Annotated[tuple[tuple[View, Expr], ...], Role.WRITTEN]

    @property
    def has_level(self) -> bool:
        """Whether the third result is used."""
        formulas = (self.formula, *(formula for _, formula in self.stores))
        return any(t.op == "result" and t.number == 2 for each in formulas for t in each.terms())


@dataclass(frozen=True)
class Draw(Kernel):
    """Writes a new key for random numbers. The `generator` holds a seed and a count of its draws.

    A node that has a `seed` of its own uses that instead.
    """

    generator: Annotated[View, Role.WRITTEN]
    seed: int | None
