"""What scheduling and code generation know about the CPU."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Isa:
    """`by_lane` means that a multiplication can take any lane of a register as its scalar."""

    name: str
    architecture: str
    lanes: int
    registers: int
    by_lane: bool = False


@dataclass(frozen=True)
class Machine:
    """Cache sizes are in bytes; the first two levels belong to one core."""

    isa: Isa
    threads: int
    l1: int = 32 << 10
    l2: int = 1 << 20
    l3: int = 16 << 20


VECTOR_ISAS = {
    "avx512": Isa("avx512", "x86_64", lanes=16, registers=32),
    "avx2": Isa("avx2", "x86_64", lanes=8, registers=16),
    "neon": Isa("neon", "aarch64", lanes=4, registers=32, by_lane=True),
}


def generic_isa(architecture: str) -> Isa:
    """The baseline that every CPU of the architecture has."""
    return Isa("generic", architecture, lanes=4, registers=16)
