"""Object code in memory, and the teams of threads that run it."""

import ctypes
import os
from array import array
from collections.abc import Callable, Iterable
from threading import get_ident
from typing import Any

from netweld.process.llvm import llvm
from netweld.program.arrays import Array
from netweld.runtime.results import Blocks

_POINTER, _WORD = ctypes.c_void_p, ctypes.c_int64


def address_of(data: Array) -> int:
    """Several times as fast as `data.ctypes`, unless the array is read-only or empty."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(data))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return data.ctypes.data


class LoadedCode:
    """The code stays in memory as long as this object lives."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._context = llvm.create_context()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", self._context), machine)
        for code in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, symbol: str) -> int:
        return int(self._engine.get_function_address(symbol))

    def __del__(self) -> None:
        # The engine must go before the context that its module lives in.
        vars(self).pop("_engine", None)


class Runtime:
    """One per process. A run borrows a team, or goes alone while other runs keep the cores busy."""

    def __init__(self, code: bytes) -> None:
        self._code = LoadedCode([code])
        self.run = self._function("netweld_run", _WORD, _POINTER)
        self.release = self._function("netweld_release", None, _POINTER)
        self._create = self._function("netweld_team_create", _POINTER, _WORD)
        self._forget_teams()
        if hasattr(os, "register_at_fork"):  # threads do not survive one
            os.register_at_fork(after_in_child=self._forget_teams)

    def _function(self, symbol: str, returns: Any, takes: Any) -> Callable[[int], int]:
        return ctypes.CFUNCTYPE(returns, takes)(self._code.address(symbol))

    def _forget_teams(self) -> None:
        self._idle: dict[int, list[int]] = {}
        # By calling thread, so that an entry left by Ctrl-C is replaced at the next run.
        self._cores_in_use: dict[int, int] = {}

    def borrow(self, threads: int, cores: int) -> int | None:
        """Each step is atomic, so there is no lock for a fork or a signal to leave held."""
        caller = get_ident()
        self._cores_in_use[caller] = threads
        if threads == 1 or sum(self._cores_in_use.copy().values()) > cores:
            self._cores_in_use[caller] = 1
            return None
        try:
            return self._idle[threads].pop()
        except LookupError:
            team: int | None = self._create(threads)
            return team

    def give_back(self, threads: int, team: int | None) -> None:
        if team:
            self._idle.setdefault(threads, []).append(team)
        self._cores_in_use.pop(get_ident(), None)


class Frame:
    """The slots and the memory of one run at a time."""

    __slots__ = ("_release", "address", "blocks", "slots")

    def __init__(self, image: bytes, runtime: Runtime) -> None:
        self.slots, self._release = array("q", image), runtime.release
        self.address = self.slots.buffer_info()[0]
        self.blocks: Blocks = {}

    def __del__(self) -> None:
        self._release(self.address)


_runtimes: dict[bytes, Runtime] = {}
# Sleeping workers are inside the runtime's code, so it must never be unloaded, not even at exit.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_runtimes))


def process_runtime(code: bytes) -> Runtime:
    return _runtimes.get(code) or _runtimes.setdefault(code, Runtime(code))
