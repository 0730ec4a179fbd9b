"""What this machine has: its vector ISA and its caches."""

import ctypes
import platform
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from netweld.errors import InputError, UnsupportedError
from netweld.process.llvm import llvm
from netweld.program.machine import (
    MATRIX_PERMISSION,
    SYSTEMS,
    VECTOR_ISAS,
    Isa,
    Machine,
    generic_isa,
)
from netweld.runtime.caches import data_caches

ISA_NAMES = (*VECTOR_ISAS, "generic")
_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def architecture() -> str:
    name = platform.machine().lower()
    name = _ARCHITECTURES.get(name, name)
    is_known = sys.platform in ("linux", "darwin", "win32") and sys.maxsize > 2**32
    if not is_known or name not in SYSTEMS[Isa.system].architectures:
        raise UnsupportedError(
            "compiling needs 64-bit Linux or macOS on x86-64 or AArch64, or Windows on x86-64, "
            f"not {sys.platform} on {platform.machine()}"
        )
    return name


@cache
def runnable_isas() -> list[str]:
    """The best first."""
    features = {}
    with suppress(RuntimeError):  # LLVM cannot tell on every system
        features = llvm.get_host_cpu_features()
    if features.get("amx-tile"):
        request = map(ctypes.c_long, MATRIX_PERMISSION)
        features["amx-tile"] = sys.platform == "linux" and ctypes.CDLL(None).syscall(*request) == 0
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
def _cache_sizes() -> dict[str, Any]:
    return {f"l{level}": size for level, size in data_caches() if size and level <= 3}


@cache
def _is_zen() -> bool:
    return bool(llvm.get_host_cpu_name().startswith("znver"))


def _has_spare_adders() -> bool:
    return _is_zen()


def host_machine(isa: Isa, threads: int) -> Machine:
    machine = Machine(isa, threads, has_spare_adders=_has_spare_adders())
    if "avx512" in runnable_isas() and not _is_zen():
        # A core of Intel's servers has fewer misses under way, on a longer path, than others have.
        machine = replace(machine, l3_rate=9, memory_rate=5)
    return replace(machine, **_cache_sizes())
