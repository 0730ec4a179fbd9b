"""Another Python process, for work that may crash, hang, or needs a process's resources to itself.

It is a plain subprocess that speaks pickle on stdin and stdout: `multiprocessing` fails in a
daemonic worker and in a script without a `__main__` guard.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import IO, Any, Self, TypeVar

from netweld.errors import NetweldError

Answer = TypeVar("Answer")

# On the import path, this folder makes netweld stand in for ONNX Runtime. Workers get the real one.
STAND_IN = str(Path(__file__).parents[1] / "compat" / "stand-in")


class WorkerError(NetweldError):
    """The function raised an exception, whose text this has."""


class Stopped(WorkerError):
    """The process has ended, and the worker is of no more use."""


class TimedOut(Stopped):
    pass


def can_start() -> bool:
    """Where Python is embedded or frozen, `sys.executable` is the application itself."""
    return Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")


def can_import(package: str) -> bool:
    is_blocked = sys.modules.get(package, True) is None
    return not is_blocked and PathFinder.find_spec(package, import_path()) is not None


def import_path() -> list[str]:
    """Where a worker looks for modules."""
    return [*(str(p) for p in sys.path if p != STAND_IN), str(Path(__file__).parents[2])]


class Worker:
    """Holds one object, which `open` makes and `call` uses. Functions travel by name.

    A request that takes more than `seconds` ends the process.
    """

    def __init__(self, name: str, seconds: float | None = None) -> None:
        self._name, self._seconds = name, seconds
        environment = {"PYTHONPATH": os.pathsep.join(import_path()), "ORT_DISABLE_TELEMETRY": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-S", "-c", f"from {__name__} import serve; serve()"],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self._last_line: deque[bytes] = deque([b""], maxlen=1)
        self._listener = threading.Thread(
            target=self._listen, args=(self._process.stderr,), daemon=True
        )
        self._listener.start()

    def open(self, make: Callable[..., object], *arguments: object) -> None:
        """Drops the object held, and holds `make(*arguments)`."""
        self._ask(True, make, arguments)

    def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """`function(held, *arguments)`."""
        answer: Answer = self._ask(False, function, arguments)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with suppress(OSError):
                pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _listen(self, log: IO[bytes]) -> None:
        with log:
            self._last_line.extend(filter(bytes.strip, log))

    def _ask(self, *request: object) -> Any:
        process, expired = self._process, threading.Event()
        assert process.stdin is not None and process.stdout is not None

        def give_up() -> None:
            expired.set()
            process.kill()

        watchdog = threading.Timer(self._seconds or 0, give_up)
        try:
            if self._seconds is not None:
                watchdog.start()
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            failure, answer = pickle.load(process.stdout)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            if expired.is_set():
                self.close()
                raise TimedOut(f"{self._name} takes over {self._seconds} s") from None
            raise self._stopped() from None
        finally:
            watchdog.cancel()
        if failure:
            raise WorkerError(failure)
        return answer

    def _stopped(self) -> Stopped:
        self._listener.join(5)  # its pipes may close before it has said why
        self.close()
        last_words = self._last_line[0].decode(errors="replace").strip()
        return Stopped(f"{self._name} stopped with status {self._process.returncode}: {last_words}")


def serve() -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not mix with the replies
    held = None
    while requests.peek(1):
        opens, function, arguments = pickle.load(requests)
        failure = answer = None
        try:
            if opens:
                held = None
                held = function(*arguments)
            else:
                answer = function(held, *arguments)
        except Exception as error:  # each library has exceptions of its own
            failure = " ".join(str(error).split()) or type(error).__name__
        pickle.dump((failure, answer), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
        del arguments, answer
