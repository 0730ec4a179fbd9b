"""Compiles modules on several cores. llvmlite has one lock per process, so that takes processes.

They are plain subprocesses: `multiprocessing` fails in a daemonic worker and in a script without a
`__main__` guard. This process compiles too, and takes over from a helper that fails.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from netweld.codegen.target import compile_object
from netweld.program.machine import Isa

# This much IR takes about as long to compile as a helper takes to start.
_CHARACTERS_PER_HELPER = 400_000
_MAX_HELPERS = 7


def compile_modules(
    modules: Mapping[str, str], isa: Isa, cores: int, progress: Callable[[str], None]
) -> dict[str, bytes]:
    """Object code by symbol, in the order given."""
    waiting = deque(sorted(modules, key=lambda symbol: -len(modules[symbol])))
    done: dict[str, bytes] = {}

    def work(compile_one: Callable[[str, Isa], bytes], report: bool) -> None:
        while symbol := _taken(waiting):
            done[symbol] = compile_one(modules[symbol], isa)
            if report:
                progress(f"Compiled {len(done)} of {len(modules)} kernels")

    def assist(helper: "_Helper") -> None:
        with suppress(OSError, ValueError, EOFError, pickle.UnpicklingError):
            helper.receive()
            work(helper.compile, report=False)

    wanted = sum(map(len, modules.values())) // _CHARACTERS_PER_HELPER
    with ExitStack() as cleanup:
        threads = []
        for _ in range(min(wanted, cores - 1, _MAX_HELPERS) if _can_start_python() else 0):
            with suppress(OSError, RuntimeError):
                helper = _Helper()
                cleanup.callback(helper.stop)
                thread = threading.Thread(target=assist, args=(helper,), daemon=True)
                thread.start()
                threads.append(thread)
        work(compile_object, report=True)
        for thread in threads:
            if len(done) < len(modules):
                thread.join()
    return {symbol: done.get(symbol) or compile_object(modules[symbol], isa) for symbol in modules}


def _taken(waiting: deque[str]) -> str | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


def _can_start_python() -> bool:
    """Where Python is embedded or frozen, `sys.executable` is the application itself."""
    return Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")


class _Helper:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(_import_path())},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def receive(self) -> bytes:
        assert self._process.stdout is not None
        return bytes(pickle.load(self._process.stdout))

    def compile(self, text: str, isa: Isa) -> bytes:
        assert self._process.stdin is not None
        pickle.dump((text, isa), self._process.stdin)
        self._process.stdin.flush()
        return self.receive()

    def stop(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


def _import_path() -> list[str]:
    return [str(Path(__file__).parents[2]), *map(str, sys.path)]


def serve() -> None:
    """A helper's life. Its first, empty answer says that it is ready."""
    answer = b""
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        answer = compile_object(*pickle.load(sys.stdin.buffer))
