"""Native work between lowering and scheduling: it may still take in its neighbours."""

from collections.abc import Callable
from dataclasses import dataclass, field

from netweld.dims import Size
from netweld.program.expression import Expr
from netweld.program.kernels import Kernel
from netweld.program.program import Guard, HostStep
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


@dataclass(eq=False)
class Op:
    """Writes `formula` at every position of `output`.

    Without `schedule` that is all. With it, the op computes results from `sources` for the formula
    to use, and if they come as vectors along `vector_axis`, it can take in what reads its output.
    Ops with equal `counts_as` are one node of the compiled graph; None is a part of another.
    """

    name: str
    origins: tuple[str, ...]
    counts_as: object
    output: View
    formula: Expr
    sources: list[View] = field(default_factory=list)
    schedule: Callable[["Op"], list[Scheduled]] | None = None
    vector_axis: int | None = None
    takes_prologue: bool = False
    prologue: Expr | None = None

    def reads(self) -> list[View]:
        sources = self.prologue.views() if self.prologue else self.sources
        return [*sources, *self.formula.views()]


Item = Op | HostStep | Guard


def buffers_read(item: Item) -> set[int]:
    if isinstance(item, Op):
        return {view.buffer for view in item.reads()}
    return {port.buffer for port in item.inputs} if isinstance(item, HostStep) else set()


def buffers_written(item: Item) -> set[int]:
    if isinstance(item, Op):
        return {item.output.buffer}
    return {port.buffer for port in item.outputs if port} if isinstance(item, HostStep) else set()
