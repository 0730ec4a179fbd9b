"""What the passes that join scheduled steps have in common."""

from collections import Counter
from collections.abc import Sequence

from netweld.dims import Size
from netweld.lower.tensors.memory import Memory
from netweld.program.kernels import Kernel
from netweld.program.program import Step
from netweld.program.roles import accesses


def count_users(steps: Sequence[Step], memory: Memory) -> Counter[int]:
    """How many of the steps touch each root buffer."""
    return Counter(
        root
        for step in steps
        for root in {memory.root(access.view.buffer)[0] for access in accesses(step.kernel)}
    )


def origins_of(steps: Sequence[Step]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(origin for step in steps for origin in step.origins))


def merged(steps: Sequence[Step], algorithm: str, kernel: Kernel, cycles: Size) -> Step:
    return Step(
        " + ".join(step.op for step in steps),
        algorithm,
        origins_of(steps),
        sum(step.flops for step in steps),
        cycles,
        kernel,
    )
