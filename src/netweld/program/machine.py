"""The table of targets, and what scheduling knows about the CPU."""

import sys
from dataclasses import dataclass, replace

from netweld.program import dots
from netweld.program.dots import Dot


@dataclass(frozen=True)
class Isa:
    """A target. `cpu` and `options` are LLVM's: a level, so that code runs on every such CPU.

    `features` are what it needs beyond the architecture's baseline, as LLVM names them.
    `words` multiplies 16-bit integers and `bytes` 8-bit ones. `by_lane` means that a
    multiplication can take any lane of a register as its scalar. `matrix` is the instruction
    of a matrix unit.
    """

    name: str
    architecture: str
    lanes: int
    registers: int
    cpu: str
    words: Dot
    bytes: Dot | None = None
    features: tuple[str, ...] = ()
    options: str = ""
    by_lane: bool = False
    matrix: Dot | None = None
    system: str = {"darwin": "macos", "win32": "windows"}.get(sys.platform, "linux")

    def has(self, feature: str) -> bool:
        """An architecture's name stands for its baseline."""
        return feature == self.architecture or feature in self.features


@dataclass(frozen=True)
class Machine:
    """Cache sizes are in bytes; the first two levels belong to one core.

    Rates are the bytes per cycle that one core can stream. With `has_spare_adders`, vectors are
    added at full speed while others are multiplied.
    """

    isa: Isa
    threads: int
    l1: int = 32 << 10
    l2: int = 1 << 20
    l3: int = 16 << 20
    l3_rate: int = 14
    memory_rate: int = 7
    has_spare_adders: bool = False


@dataclass(frozen=True)
class System:
    """The ends of LLVM's triples: for an object to be `linked`, and for one to be `loaded`."""

    title: str
    architectures: tuple[str, ...]
    linked: str
    loaded: str
    libraries: str = " -pthread -lm"


# LLVM's loader refuses COFF, so on Windows it gets ELF with Windows' calling convention.
SYSTEMS = {
    "linux": System("Linux", ("x86_64", "aarch64"), "unknown-linux-gnu", "unknown-linux-gnu"),
    "macos": System("macOS", ("x86_64", "aarch64"), "apple-macosx11.0", "apple-macosx11.0"),
    "windows": System("Windows", ("x86_64",), "w64-windows-gnu", "pc-windows-msvc-elf", ""),
}

# Where CPUID reports each feature: leaf, subleaf, register and bit.
CPUID_BITS = {
    feature: (leaf, subleaf, register, bit)
    for leaf, subleaf, register, bits in (
        (1, 0, "ecx", {"sse3": 0, "ssse3": 9, "fma": 12, "cx16": 13, "sse4.1": 19}),
        (1, 0, "ecx", {"sse4.2": 20, "movbe": 22, "popcnt": 23, "avx": 28, "f16c": 29}),
        (0x80000001, 0, "ecx", {"sahf": 0, "lzcnt": 5}),
        (7, 0, "ebx", {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17}),
        (7, 0, "ebx", {"avx512cd": 28, "avx512bw": 30, "avx512vl": 31}),
        (7, 0, "ecx", {"avx512vbmi": 1, "avx512vnni": 11}),
        (7, 0, "edx", {"amx-bf16": 22, "amx-tile": 24, "amx-int8": 25}),
        (7, 1, "eax", {"avxvnni": 4}),
    )
    for feature, bit in bits.items()
}
# The bits of XCR0 that say that the system saves a feature's registers.
SAVED_STATE = {"avx": 0b110, "avx512f": 0b11100000, "amx-tile": 0b11 << 17}
# Linux lets a process use AMX once it has made this system call: arch_prctl, to request the tile
# data. The permission holds for all of its threads, and passes to a forked child.
MATRIX_PERMISSION = 158, 0x1023, 18
# Each feature's bit in Linux's AT_HWCAP, on AArch64.
HWCAP_BITS = {"dotprod": 20}

_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "cx16", "popcnt", "sahf")
_V3 = (*_V2, "avx", "avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_X86_DOTS = dots.PMADDWD, dots.PMADDUBSW

_AVX512 = Isa("avx512", "x86_64", 16, 32, "x86-64-v4", *_X86_DOTS, _V4, "-prefer-256-bit,+prfchw")
_AVX2 = Isa("avx2", "x86_64", 8, 16, "x86-64-v3", *_X86_DOTS, _V3, "+prfchw")
_ARMV8 = "-lse,-rcpc,-fullfp16,-dotprod,-rdm"
_NEON = Isa("neon", "aarch64", 4, 32, "neoverse-n1", dots.SMLAL, options=_ARMV8, by_lane=True)
_BASELINES = (
    Isa("generic", "x86_64", 4, 16, "x86-64", dots.PMADDWD),
    Isa("generic", "aarch64", 4, 16, "generic", dots.SMLAL),
)


def _extended(base: Isa, name: str, feature: str, words: Dot, bytes: Dot) -> Isa:
    features = (*base.features, feature)
    return replace(base, name=f"{base.name}+{name}", features=features, words=words, bytes=bytes)


_VNNI = _extended(_AVX512, "vnni", "avx512vnni", dots.VPDPWSSD, dots.VPDPBUSD)
_AMX_FEATURES = (*_VNNI.features, "avx512vbmi", "amx-tile", "amx-int8", "amx-bf16")
# The best first.
VECTOR_ISAS = {
    isa.name: isa
    for isa in (
        replace(_VNNI, name="avx512+amx", features=_AMX_FEATURES, matrix=dots.TDPBUSD),
        _VNNI,
        _AVX512,
        _extended(_AVX2, "vnni", "avxvnni", dots.VPDPWSSD, dots.VPDPBUSD),
        _AVX2,
        _extended(_NEON, "dot", "dotprod", dots.SMLAL, dots.SDOT),
        _NEON,
    )
}


def generic_isa(architecture: str) -> Isa:
    """The baseline that every CPU of the architecture has."""
    return next(isa for isa in _BASELINES if isa.architecture == architecture)
