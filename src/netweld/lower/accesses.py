"""Which memory a scheduled kernel touches, and whether only at the pixel that it computes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

from netweld.dims import Size, product
from netweld.program.expression import Expr
from netweld.program.kernels import (
    Chain,
    Gemm,
    Kernel,
    Pass,
    Recurrence,
    Reduce,
    Shuffle,
    Sliding,
    Transpose,
    Winograd,
)
from netweld.program.view import View, block_stride

AnyKernel = TypeVar("AnyKernel", bound=Kernel)


@dataclass(frozen=True)
class Access:
    """A `local` one stays at the output's position, in all but the last axis."""

    view: View
    local: bool
    writes: bool = False


def _loads(formula: Expr) -> Iterator[Access]:
    return (Access(term.view, term.op == "load") for term in formula.terms() if term.view)


def parts(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.parts if isinstance(kernel, Chain) else (kernel,)


def accesses(kernel: Kernel) -> list[Access]:
    if isinstance(kernel, Chain):
        return [access for part in kernel.parts for access in accesses(part)]
    found = [Access(kernel.output, local=True, writes=True), *_loads(kernel.formula)]
    if isinstance(kernel, Gemm):
        source = [Access(kernel.source, kernel.is_pointwise)]
        found += _loads(kernel.prologue) if kernel.prologue else source
    if isinstance(kernel, Winograd | Sliding | Transpose):
        found.append(Access(kernel.source, local=False))
    if isinstance(kernel, Gemm | Winograd | Sliding) and kernel.weights:
        found.append(Access(kernel.weights, local=False))
    for gates in kernel.gates if isinstance(kernel, Recurrence) else ():
        found += [Access(gates.source, local=False), Access(gates.weights, local=False)]
        for view, formula in gates.stores:
            found += [Access(view, local=True, writes=True), *_loads(formula)]
    if isinstance(kernel, Winograd) and kernel.pooled:
        found.append(Access(kernel.pooled, local=False, writes=True))
    if isinstance(kernel, Shuffle):
        found += (Access(source, local=True) for source in kernel.sources)
    if isinstance(kernel, Reduce):
        found += (access for step in kernel.passes for access in _loads(step.term))
    return found


def pixel_step(view: View) -> Size | None:
    return view.merged_stride(range(view.rank - 1))


def _numbering(access: Access) -> tuple[Size, ...] | None:
    """Equal for accesses that find the same pixel in the same memory."""
    view, step = access.view, pixel_step(access.view)
    if not access.local or step is None or step == 0 or view.dtype != "float32":
        return None
    if view.blocked is None:
        is_row = view.strides[-1] == 1
        return (view.buffer, view.offset, step, view.shape[-1]) if is_row else None
    block_step = block_stride(product(view.shape[:-1]), view.block)
    is_whole = (view.blocked, step, view.strides[-1]) == (view.rank - 1, view.block, block_step)
    return (block_step,) if is_whole and view.offset % block_step == 0 else None


def meet_by_pixel(found: Iterable[Access]) -> bool:
    """Whether a thread that keeps to its own pixels meets no other thread in this memory."""
    numberings = set(map(_numbering, found))
    return len(numberings) == 1 and None not in numberings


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
