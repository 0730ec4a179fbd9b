"""What this machine has: its vector ISA and its caches."""

import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm

from netweld.errors import InputError, UnsupportedError
from netweld.program.machine import VECTOR_ISAS, Isa, Machine, generic_isa

ISA_NAMES = (*VECTOR_ISAS, "generic")
_ARCHITECTURES = {"x86_64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def architecture() -> str:
    if platform.machine() not in _ARCHITECTURES or sys.platform == "win32":
        found = f"{sys.platform} on {platform.machine()}"
        raise UnsupportedError(f"compiling needs Linux on x86-64 or AArch64, not {found}")
    return _ARCHITECTURES[platform.machine()]


@cache
def runnable_isas() -> list[str]:
    """The best first."""
    features = {}
    with suppress(RuntimeError):  # LLVM cannot tell on every system
        features = llvm.get_host_cpu_features()
    return [
        name
        for name, isa in VECTOR_ISAS.items()
        if isa.architecture == architecture() and all(map(features.get, isa.features))
    ] + ["generic"]


def named_isa(name: str | None) -> Isa:
    name = runnable_isas()[0] if name is None else name
    if not isinstance(name, str) or name not in ISA_NAMES:
        raise InputError(f"isa must be one of {', '.join(ISA_NAMES)}, not {name!r}")
    return VECTOR_ISAS.get(name) or generic_isa(architecture())


def runnable_isa(name: str | None) -> Isa:
    isa = named_isa(name)
    if isa.name not in runnable_isas():
        raise UnsupportedError(f"this CPU cannot run {name}; it runs {', '.join(runnable_isas())}")
    return isa


@cache
def _cache_sizes() -> dict[str, int]:
    sizes = {}
    for folder in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"):
        with suppress(OSError, ValueError):
            kind, level, size = (
                (folder / n).read_text().strip() for n in ("type", "level", "size")
            )
            if kind != "Instruction" and int(level) <= 3 and int(size.removesuffix("K")):
                sizes[f"l{level}"] = int(size.removesuffix("K")) << 10
    return sizes


def host_machine(isa: Isa, threads: int) -> Machine:
    return Machine(isa, threads, **_cache_sizes())
