"""Whether the accesses of several kernels stay at the pixel that they compute."""

from collections.abc import Iterable

from netweld.dims import Size, product
from netweld.program.kernels import Chain, Kernel
from netweld.program.roles import Access
from netweld.program.view import View, block_stride


def parts(kernel: Kernel) -> tuple[Kernel, ...]:
    return kernel.parts if isinstance(kernel, Chain) else (kernel,)


def pixel_step(view: View) -> Size | None:
    return view.merged_stride(range(view.rank - 1))


def _numbering(access: Access) -> tuple[Size, ...] | None:
    """Equal for accesses that find the same pixel in the same memory."""
    view, step = access.view, pixel_step(access.view)
    if not access.local or step is None or step == 0:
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
