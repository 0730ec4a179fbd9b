"""Conditions on sizes that can be checked, stored and read aloud."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from netweld.dims.dim import Dim, Size, from_terms
from netweld.dims.division import cancel_common_factor
from netweld.dims.evaluation import Evaluator
from netweld.dims.polynomial import symbols
from netweld.dims.serial import from_json, to_json

Relation: TypeAlias = Literal["equal", "at_least", "at_most", "multiple", "broadcasts", "stretches"]

_TESTS: dict[str, Callable[[int, int], bool]] = {
    "equal": operator.eq,
    "at_least": operator.ge,
    "at_most": operator.le,
    "broadcasts": lambda left, right: left == right or 1 in (left, right),
    "stretches": lambda left, right: left in (1, right),
}
_PHRASES = {
    "at_least": "{} must be at least {}",
    "at_most": "{} must be at most {}",
    "multiple": "{} must be a multiple of {}",
    "broadcasts": "{} and {} must be equal, or one of them 1",
    "stretches": "{} must be 1 or {}",
}


@dataclass(frozen=True)
class Constraint:
    """`left` stands in `relation` to `right`.

    For "multiple", `left % right` is one of `remainders`. `origin` names the node that asks.
    """

    relation: Relation
    left: Size
    right: Size
    remainders: tuple[int, ...] = (0,)
    origin: str = field(default="", compare=False)

    @property
    def symbols(self) -> frozenset[str]:
        return symbols(self.left) | symbols(self.right)

    def holds(self, env: Mapping[str, int]) -> bool:
        value_of = Evaluator(env)
        left, right = value_of(self.left), value_of(self.right)
        if self.relation == "multiple":
            return (left % right if right else left) in self.remainders
        return _TESTS[self.relation](left, right)

    def __str__(self) -> str:
        if self.relation == "equal":
            return _equality(self.left, self.right)
        phrase = _PHRASES[self.relation].format(self.left, self.right)
        if self.remainders == (0,):
            return phrase
        if self.right == 2:
            return f"{self.left} must be odd"
        if len(self.remainders) == 1:
            return f"{phrase}, plus {self.remainders[0]}"
        return f"{self.left} % {self.right} must be {_spell(self.remainders)}"

    def to_json(self) -> Any:
        sides = to_json(self.left), to_json(self.right)
        return [self.relation, *sides, list(self.remainders), self.origin]

    @staticmethod
    def from_json(data: Any) -> Constraint:
        relation, left, right, remainders, origin = data
        return Constraint(relation, from_json(left), from_json(right), tuple(remainders), origin)


def _equality(left: Size, right: Size) -> str:
    """8 * b * s == 56 * b as "s must be 7, unless b is 0"."""
    common: Size = 1
    if left != 0 and right != 0:
        common, left, right = cancel_common_factor(left, right)
    if isinstance(left, int):
        left, right = right, left
    phrase = f"{left} must {'be' if isinstance(right, int) else 'equal'} {right}"
    if not isinstance(common, Dim):
        return phrase
    factor = from_terms({common.terms[0][0]: 1})
    return f"{factor} must be 0" if isinstance(left, int) else f"{phrase}, unless {factor} is 0"


def _spell(numbers: tuple[int, ...]) -> str:
    """(0, 5, 6, 7) as "0 or 5 to 7"."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and runs[-1][-1] == number - 1:
            runs[-1].append(number)
        else:
            runs.append([number])
    return " or ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
