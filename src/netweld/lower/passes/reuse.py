"""Lets a kernel write over a tensor that its formula is the last to read, such as a residual.

That memory is in the cache already, so the stores need not fetch it.
"""

from collections import Counter
from collections.abc import Callable, Iterator

from netweld.lower.passes.accesses import meet_by_pixel, parts
from netweld.lower.tensors.layouts import same_strides
from netweld.lower.tensors.memory import Memory
from netweld.program.kernels import Chain, Gemm, Kernel, Map, Sliding, Winograd
from netweld.program.roles import accesses
from netweld.program.view import View


def _replaceable(kernel: Kernel, whole: Kernel) -> Iterator[View]:
    """What the kernel reads only at the element that it then writes."""
    output = kernel.output
    for term in kernel.formula.terms():
        view = term.view
        if view is None or term.op != "load" or not same_strides(view, output):
            continue
        places = [(v.dtype, v.shape, v.offset, v.blocked) for v in (view, output)]
        own = [a for a in accesses(kernel) if a.view.buffer == view.buffer]
        in_formula = [v for v in kernel.formula.views() if v.buffer == view.buffer]
        if places[0] != places[1] or len(own) != len(in_formula):
            continue
        # Other threads are at other pixels of the same step.
        everyone = [a for a in accesses(whole) if a.view.buffer == view.buffer]
        is_safe = len(everyone) == len(own) or meet_by_pixel(everyone)
        if is_safe and all(access.local and access.view == view for access in own):
            yield view


def overwrite_inputs(memory: Memory, steps: list[Kernel], in_arena: Callable[[int], bool]) -> None:
    kernels = [(kernel, step) for step in steps for kernel in parts(step)]
    last_use = {a.view.buffer: n for n, (kernel, _) in enumerate(kernels) for a in accesses(kernel)}
    writers = Counter(a.view.buffer for kernel, _ in kernels for a in accesses(kernel) if a.writes)
    private = {entry[0] for step in steps if isinstance(step, Chain) for entry in step.private}

    def is_free(buffer: int) -> bool:
        is_plain = not memory.regions[buffer].joined and buffer not in private
        return is_plain and in_arena(memory.root(buffer)[0])

    for number, (kernel, step) in enumerate(kernels):
        buffer = kernel.output.buffer
        if not isinstance(kernel, Gemm | Winograd | Sliding | Map):
            continue
        if writers[buffer] > 1 or not is_free(buffer):
            continue
        for view in _replaceable(kernel, step):
            fits = memory.regions[view.buffer].size == memory.regions[buffer].size
            if fits and last_use[view.buffer] == number and is_free(view.buffer):
                memory.regions[buffer].parent = memory.root(view.buffer)[0]
                break
