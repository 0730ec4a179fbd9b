"""Descriptions of the kernels that pick elements by their values.

They order values as numbers, with NaN last and, among equal ones, the lower index first.
"""

from dataclasses import dataclass
from typing import Annotated

from netweld.program.expression import Expr
from netweld.program.kernels import Kernel, Nest
from netweld.program.roles import Role
from netweld.program.view import Shape, View

Written = Annotated[View, Role.WRITTEN]


@dataclass(frozen=True)
class Select(Kernel):
    """The smallest, or `largest`, of each row of the source, as many as the output's rows hold."""

    source: View
    indices: Written
    largest: bool
    nest: Nest


@dataclass(frozen=True)
class Compact(Kernel):
    """For each position of `shape` where the formula holds, adds an entry to each of the `lists`.

    The output is the number of entries.
    """

    shape: Shape
    lists: Annotated[tuple[tuple[View, Expr], ...], Role.WRITTEN]


@dataclass(frozen=True)
class Suppress(Kernel):
    """Non-maximum suppression, with a task per class of an image.

    `scores` are (image, class, box), and `boxes` (image, box, 4): two corners or, if `centred`, a
    centre and two sides. The output, (image, class, slot), lists the kept boxes, of which there are
    `counts`. The formula is the largest overlap that is allowed; it and the others are scalars.
    """

    scores: View
    boxes: View
    centred: bool
    counts: Written
    most: Expr
    least_score: Expr | None


@dataclass(frozen=True)
class Distinct(Kernel):
    """Groups the equal rows of a matrix, in order of first appearance unless `ascending`.

    The output is the number of groups. Each has its first row in `firsts` and its size in
    `counts`, and each row has its group in `groups`.
    """

    source: View
    firsts: Written
    counts: Written
    groups: Written
    ascending: bool
