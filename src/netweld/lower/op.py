"""Native work between lowering and scheduling: it may still take in its neighbours."""

from dataclasses import dataclass
from functools import cached_property, singledispatch
from typing import Annotated, TypeAlias

from netweld.dims import Size
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import Expr
from netweld.program.kernels import Kernel
from netweld.program.program import (
    Branch,
    Guard,
    HostStep,
    Loop,
    Measure,
    Reserve,
    Simple,
    Swap,
    nested,
)
from netweld.program.roles import Access, Role, accesses
from netweld.program.view import View


@dataclass(frozen=True)
class Scheduled:
    """`cycles` is a rough cost, which decides how many threads share the work.

    Of alternatives for the same work, the one runs whose `chosen` is not 0.
    """

    kernel: Kernel
    algorithm: str
    cycles: Size
    flops: Size = 0
    chosen: Size = 1


@dataclass(frozen=True)
class Work:
    """What an op computes, with no choice made yet. Each kind has a subclass and a scheduler.

    What it reads and what more it writes follow from its fields: see `program/roles.py`.
    """


@dataclass(frozen=True, eq=False)
class Op:
    """Writes `formula` at every position of `output`.

    Without `work` that is all. With it, the op computes results for the formula to use, and if
    they come as vectors along `vector_axis`, it can take in what reads its output.
    Ops with equal `counts_as` are one node of the compiled graph; None is a part of another.
    """

    name: str
    origins: tuple[str, ...]
    counts_as: Annotated[object, Role.UNTOUCHED]
    output: Annotated[View, Role.WRITTEN]
    formula: Expr
    work: Work | None = None
    vector_axis: int | None = None

    @cached_property
    def touched(self) -> list[Access]:
        return accesses(self)


Item: TypeAlias = "Op | Guard | Reserve | Simple | Branch[Item] | Loop[Item]"


@singledispatch
def scheduler(work: Work | None, op: Op, setting: Setting) -> list[Scheduled]:
    """The kernels for an op. A kind of work adds its own function, with `@scheduler.register`."""
    raise NotImplementedError(type(work))


def scheduled(op: Op, setting: Setting) -> list[Scheduled]:
    return scheduler(op.work, op, setting)


def _touched(item: Item, *, writes: bool) -> set[int]:
    if isinstance(item, Op):
        return {access.view.buffer for access in item.touched if access.writes == writes}
    if isinstance(item, HostStep):
        return {port.buffer for port in (item.outputs if writes else item.inputs) if port}
    if isinstance(item, Measure) and not writes:
        return {item.view.buffer}
    if isinstance(item, Reserve) and writes:
        return {item.buffer}
    return {item.first, item.second} if isinstance(item, Swap) else set()


def buffers_read(item: Item) -> set[int]:
    return {buffer for inner in nested([item]) for buffer in _touched(inner, writes=False)}


def buffers_written(item: Item) -> set[int]:
    return {buffer for inner in nested([item]) for buffer in _touched(inner, writes=True)}
