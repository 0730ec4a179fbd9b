"""Which memory a scheduled kernel touches, and whether only at the pixel that it computes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from netweld.program.expression import Expr
from netweld.program.kernels import Chain, Gemm, Kernel, Pass, Reduce, Shuffle, Sliding, Winograd
from netweld.program.kernels import Transpose as TransposeKernel
from netweld.program.view import View

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


@dataclass(frozen=True)
class Access:
    """A `local` one stays at the output's position, in all but the last axis."""

    view: View
    local: bool
    writes: bool = False


def _loads(formula: Expr) -> Iterator[Access]:
    return (Access(term.view, term.op == "load") for term in formula.terms() if term.view)


def accesses(kernel: Kernel) -> list[Access]:
    if isinstance(kernel, Chain):
        return [access for part in kernel.parts for access in accesses(part)]
    found = [Access(kernel.output, local=True, writes=True), *_loads(kernel.formula)]
    if isinstance(kernel, Gemm):
        source = [Access(kernel.source, kernel.is_pointwise)]
        found += _loads(kernel.prologue) if kernel.prologue else source
    if isinstance(kernel, Winograd | Sliding | TransposeKernel):
        found.append(Access(kernel.source, local=False))
    if isinstance(kernel, Gemm | Winograd | Sliding) and kernel.weights:
        found.append(Access(kernel.weights, local=False))
    if isinstance(kernel, Shuffle):
        found += (Access(source, local=True) for source in kernel.sources)
    if isinstance(kernel, Reduce):
        found += (access for step in kernel.passes for access in _loads(step.term))
    return found


def with_views(kernel: AnyKernel, change: Callable[[View], View]) -> AnyKernel:
    def changed(item: Any) -> Any:
        if isinstance(item, View):
            return change(item)
        if isinstance(item, Expr):
            return item.with_views(change)
        if isinstance(item, Pass):
            return replace(item, term=changed(item.term))
        return tuple(map(changed, item)) if isinstance(item, tuple) else item

    return replace(kernel, **{f.name: changed(getattr(kernel, f.name)) for f in fields(kernel)})
