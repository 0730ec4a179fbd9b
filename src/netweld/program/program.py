"""A lowered model: stages of kernels, and the statements that decide their sizes and order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeAlias, TypeVar

from netweld.dims import Constraint, Size
from netweld.program.kernels import Kernel
from netweld.program.script import Operator
from netweld.program.view import Shape, View

Item = TypeVar("Item")
Home = Literal["weights", "arena", "holder", "brought", "generator"]

# Scratch memory starts with a word that names what it holds, reset to -1 before each step.
SCRATCH_HEADER_BYTES = 64


@dataclass(frozen=True)
class Buffer:
    """Lies `start` bytes into something of its `home`, which `number` picks.

    - `weights`: a pack.
    - `arena`: a place that lasts for one stage. It has `size` bytes, and blocks `block_step` apart.
    - `holder`: memory that outlasts a stage. The first holders are those of the model's outputs.
    - `brought`: an input, or a result of NumPy.
    - `generator`: the state of random ops.
    """

    home: Home
    number: int
    start: Size = 0
    size: Size = 0
    block_step: Size = 0


@dataclass(frozen=True)
class Step:
    """It is skipped where `chosen` is 0."""

    op: str
    algorithm: str
    origins: tuple[str, ...]
    flops: Size
    cycles: Size
    kernel: Kernel
    chosen: Size = 1


@dataclass(frozen=True)
class Guard:
    """The run stops unless the condition holds. The sizes in `message` show as numbers."""

    condition: Constraint
    message: tuple[str | Size, ...]


@dataclass(frozen=True)
class Reserve:
    """Gives the buffer's holder `size` bytes, of which the first `kept` stay as they are."""

    buffer: int
    size: Size
    kept: Size = 0


@dataclass
class Stage:
    """Steps between which no size changes, so that one arena is laid out for them all."""

    guards: list[Guard] = field(default_factory=list)
    reserves: list[Reserve] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True)
class Port:
    """A value that crosses to or from the caller or NumPy. Without a view, only Python reads it.

    The shape of one that comes in is all new symbols, which its arrival defines.
    """

    name: str
    dtype: str | None
    shape: Shape | None
    buffer: int
    view: View | None


@dataclass(frozen=True)
class HostStep:
    """An op that NumPy computes. Without a name, it only makes a constant or passes a value on."""

    op: str
    origins: tuple[str, ...]
    operator: Operator
    inputs: list[Port]
    outputs: list[Port | None]


@dataclass(frozen=True)
class Measure:
    """Gives a symbol the value of the view's first element, which is never above `most`."""

    symbol: str
    view: View
    most: Size | None = None


@dataclass(frozen=True)
class Assign:
    """Gives symbols their values, all at once."""

    values: dict[str, Size]


@dataclass(frozen=True)
class Assume:
    """What follows is right only for sizes that meet these. Others need a variant."""

    constraints: list[Constraint]


@dataclass(frozen=True)
class Swap:
    """Two buffers trade their memory."""

    first: int
    second: int


@dataclass(frozen=True)
class Branch(Generic[Item]):
    condition: Size
    chosen: list[Item]
    otherwise: list[Item]


@dataclass(frozen=True)
class Loop(Generic[Item]):
    """Repeats the body for as long as the condition is not 0."""

    condition: Size
    body: list[Item]


Simple: TypeAlias = HostStep | Measure | Assign | Assume | Swap
Statement: TypeAlias = "Stage | Simple | Branch[Statement] | Loop[Statement]"


@dataclass
class Program:
    inputs: list[Port]
    body: list[Statement]
    outputs: list[Port]
    buffers: list[Buffer]
    # The sizes for which it is tuned. Symbols that are not here are lengths.
    expected: dict[str, int]


def nested(items: list[Item]) -> Iterator[Item]:
    """Each item, followed by those inside it."""
    for item in items:
        yield item
        if isinstance(item, Branch):
            yield from nested([*item.chosen, *item.otherwise])
        elif isinstance(item, Loop):
            yield from nested(item.body)


def steps_of(body: list[Statement]) -> Iterator[Step]:
    return (step for each in nested(body) if isinstance(each, Stage) for step in each.steps)
