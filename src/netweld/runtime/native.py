"""Object code in memory, and the teams of threads that run it."""

import ctypes
import os
import threading
from collections.abc import Iterable

import llvmlite.binding as llvm

_POINTER, _WORD = ctypes.c_void_p, ctypes.c_int64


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


class Pool:
    """One per process. A run borrows a team, or goes alone while other runs keep the cores busy."""

    def __init__(self, code: bytes) -> None:
        self._code = LoadedCode([code])
        walk = ctypes.CFUNCTYPE(
            None, _POINTER, _POINTER, _WORD, _POINTER, _POINTER, _POINTER, _WORD
        )
        self.walk = walk(self._code.address("netweld_walk"))
        self._create = ctypes.CFUNCTYPE(_POINTER, _WORD)(self._code.address("netweld_team_create"))
        self._forget_teams()
        # Threads do not survive a fork.
        os.register_at_fork(after_in_child=self._forget_teams)

    def _forget_teams(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[int, int]] = []
        self._busy: dict[object, tuple[int, int | None]] = {}

    def borrow(self, run: object, threads: int, cores: int) -> int | None:
        with self._lock:
            if threads > 1 and threads + sum(used for used, _ in self._busy.values()) <= cores:
                fitting = [entry for entry in self._idle if entry[0] == threads]
                if fitting:
                    self._idle.remove(fitting[-1])
                self._busy[run] = fitting[-1] if fitting else (threads, self._create(threads))
            else:
                self._busy[run] = (1, None)
            return self._busy[run][1]

    def give_back(self, run: object) -> None:
        with self._lock:
            threads, team = self._busy.pop(run, (0, None))
            if team:
                self._idle.append((threads, team))


_pools: dict[str, Pool] = {}
# Sleeping workers are inside the pool's code, so it must never be unloaded, not even at exit.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_pools))


def process_pool(code: bytes) -> Pool:
    return _pools.get("pool") or _pools.setdefault("pool", Pool(code))
