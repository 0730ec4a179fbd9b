"""An engine in a process of its own, so that no engine's threads or memory disturb another's."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from time import perf_counter
from typing import Any, Self, TypeVar

from netweld.bench.engines import ENGINES, Entrant, Loaded
from netweld.errors import NetweldError

Answer = TypeVar("Answer")


class EngineError(NetweldError):
    """An engine refused the model, or died."""


class Worker:
    def __init__(self, entrant: Entrant) -> None:
        self.entrant = entrant

    def __enter__(self) -> Self:
        self._log = tempfile.TemporaryFile()
        self._connection, theirs = Pipe()
        entry = f"from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", entry],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._log.close()

    def load(self) -> float:
        """Load the model. Returns the seconds that took, the engine's import included."""
        seconds: float = self._exchange(self.entrant)
        return seconds

    def call(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """Run `function(loaded, *arguments)` in the worker."""
        answer: Answer = self._exchange((function, arguments))
        return answer

    def _exchange(self, request: object) -> Any:
        try:
            self._connection.send(request)
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            message = f"{self.entrant.engine} stopped with status {status}: {last_words}"
            raise EngineError(message) from None
        if isinstance(answer, EngineError):
            raise answer
        return answer


def serve(descriptor: int) -> None:
    connection = Connection(descriptor)
    entrant: Entrant = connection.recv()
    try:
        start = perf_counter()
        loaded = ENGINES[entrant.engine].load(entrant)
        connection.send(perf_counter() - start)
        while True:
            function, arguments = connection.recv()
            connection.send(function(loaded, *arguments))
    except EOFError:
        return
    except Exception as error:  # each peer has exceptions of its own
        connection.send(EngineError(" ".join(str(error).split()) or repr(error)))


def outputs(loaded: Loaded) -> list[Any]:
    return list(loaded.run())


def time_calls(loaded: Loaded, seconds: float) -> list[float]:
    """Call for about this long, and at least once. Returns each call's time."""
    times: list[float] = []
    deadline = perf_counter() + seconds
    while (start := perf_counter()) < deadline or not times:
        loaded.run()
        times.append(perf_counter() - start)
    return times


def time_round(loaded: Loaded, seconds: float) -> list[float]:
    # The pause has put the engine's threads to sleep, and the others have emptied its caches.
    time_calls(loaded, seconds / 4)
    return time_calls(loaded, seconds)
