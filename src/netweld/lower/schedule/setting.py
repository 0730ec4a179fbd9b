"""What scheduling decides from."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar, cast

from netweld.dims import Size, evaluate, symbols
from netweld.lower.schedule.choices import Choices
from netweld.lower.tensors.memory import Memory
from netweld.program.machine import Machine

Answer = TypeVar("Answer")

TYPICAL_LENGTH = 256
# Averaging over several keeps a schedule from suiting only one.
_LENGTHS = (TYPICAL_LENGTH, 224, 320, 384)
_LARGE_BATCH = 8


@lru_cache(maxsize=4096)
def _value(size: Size, sizes: tuple[int, tuple[tuple[str, int], ...]]) -> int:
    length, expected = sizes
    return max(evaluate(size, dict.fromkeys(symbols(size), length) | dict(expected)), 1)


@dataclass
class Setting:
    """Symbolic sizes are scheduled for the `expected` ones; any size still gets a right answer."""

    machine: Machine
    memory: Memory
    winograd: bool
    expected: dict[str, int]
    length: int = TYPICAL_LENGTH
    # The blocks per panel that a weight has been packed with, so that it is packed only once.
    panel_widths: dict[object, int] = field(default_factory=dict)
    choices: Choices = field(default_factory=Choices)
    # What was worked out for equal layers before.
    memo: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def lanes(self) -> int:
        return self.machine.isa.lanes

    @cached_property
    def sizes(self) -> tuple[int, tuple[tuple[str, int], ...]]:
        """What it takes symbols to be, as a key."""
        return self.length, tuple(self.expected.items())

    def remembered(self, work_out: Callable[..., Answer], *question: Hashable) -> Answer:
        """`work_out(self, *question)`, once for equal layers."""
        key = work_out, self.sizes, question
        if (answer := self.memo.get(key)) is None:
            answer = self.memo[key] = work_out(self, *question)
        return cast(Answer, answer)

    def typical(self, size: Size) -> int:
        if isinstance(size, int):
            return size if size > 1 else 1
        return _value(size, self.sizes)

    def likely(self) -> list["Setting"]:
        return self.remembered(Setting._likely)

    def _likely(self) -> list["Setting"]:
        return [replace(self, length=self.length * n // TYPICAL_LENGTH) for n in _LENGTHS]

    def shares(self, work: Size) -> list[tuple["Setting", float]]:
        """The likely sizes, each with the weight of its cycles in a `mean`."""
        return [(self, 1)] if isinstance(work, int) else self.remembered(Setting._shares, work)

    def _shares(self, work: Size) -> list[tuple["Setting", float]]:
        if symbols(work) <= self.expected.keys():
            return [(self, 1)]
        return [(at, self.typical(work) / at.typical(work) / len(_LENGTHS)) for at in self.likely()]

    def mean(self, work: Size, cycles: Callable[["Setting"], float]) -> float:
        """The cycles for the typical amount of work, at the mean rate of likely sizes."""
        return sum([share * cycles(at) for at, share in self.shares(work)])

    def enlarged(self, work: Size) -> "Setting":
        """For about eight times the work: a batch, or else a larger picture."""
        if symbols(work) & self.expected.keys():
            return replace(self, expected=dict.fromkeys(self.expected, _LARGE_BATCH))
        return replace(self, length=self.length * 3)
