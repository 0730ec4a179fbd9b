"""What can run a model for the check. Each holds one open model at a time."""

import contextlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import onnx_ir as ir

from netweld import formats
from netweld.check.feeds import Feeds, required_inputs
from netweld.errors import NetweldError
from netweld.evaluate.interpreter import Interpreter
from netweld.formats.onnx.write import needs_data_file
from netweld.limits import MAX_CHECK_SECONDS


class RunFailure(NetweldError):
    """The engine refuses the model or the input."""


class Unavailable(NetweldError):
    """The engine ran out of time or room, which says nothing about the model."""


class Engine(Protocol):
    name: str

    def open(self, model: ir.Model) -> None: ...
    def run(self, feeds: Feeds) -> list[Any]: ...
    def close(self) -> None: ...


def as_onnx(model: ir.Model) -> ir.Model:
    if formats.source_format(model) == ".onnx":
        return model
    from netweld import convert

    return convert.to_onnx(model) if convert.needs_conversion(model) else model


class Evaluator:
    name = "the reference evaluator"

    def open(self, model: ir.Model) -> None:
        try:
            self._interpreter = Interpreter(formats.to_proto(as_onnx(model)))
        except NetweldError as error:
            raise RunFailure(str(error)) from error

    def run(self, feeds: Feeds) -> list[Any]:
        try:
            return self._interpreter.run(feeds)
        except NetweldError as error:
            raise RunFailure(str(error)) from error

    def close(self) -> None:
        vars(self).pop("_interpreter", None)


class _Peer:
    """A runtime in a worker process, which is started again after a crash."""

    name: str
    module: str

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._scratch = contextlib.ExitStack()
        self._opening: tuple[Any, ...] = ()

    @classmethod
    def is_installed(cls) -> bool:
        return find_spec(cls.module) is not None

    def _content(self, model: ir.Model) -> bytes | str:
        raise NotImplementedError

    def open(self, model: ir.Model) -> None:
        self._scratch.close()
        try:
            content = self._content(model)
        except Unavailable:
            raise
        except NetweldError as error:
            raise RunFailure(str(error)) from error
        self._opening = (self.module, content, [value.name for value in required_inputs(model)])
        self._ask(self._opening)

    def run(self, feeds: Feeds) -> list[Any]:
        if self._process is None:
            self._ask(self._opening)
        return list(self._ask(("run", feeds)))

    def close(self) -> None:
        self._stop()
        self._scratch.close()

    def _ask(self, request: tuple[Any, ...]) -> Any:
        process = self._process = self._process or _start_worker()
        assert process.stdin is not None and process.stdout is not None
        expired = threading.Event()

        def give_up() -> None:
            expired.set()
            process.kill()

        watchdog = threading.Timer(MAX_CHECK_SECONDS, give_up)
        watchdog.start()
        try:
            pickle.dump(request, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            reply = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._stop()
            if expired.is_set():
                raise Unavailable(f"{self.name} takes over {MAX_CHECK_SECONDS} s on it") from None
            raise RunFailure(f"{self.name} crashes") from None
        finally:
            watchdog.cancel()
        if isinstance(reply, str):
            raise RunFailure(_gist(reply))
        return reply

    def _stop(self) -> None:
        if self._process is not None:
            with contextlib.suppress(OSError), self._process as process:
                process.kill()
            self._process = None


class OnnxRuntime(_Peer):
    name, module = "ONNX Runtime", "onnxruntime"

    def _content(self, model: ir.Model) -> bytes | str:
        model = as_onnx(model)
        if not needs_data_file(model):
            content: bytes = formats.to_proto(model).SerializeToString()
            return content
        try:
            path = Path(self._scratch.enter_context(tempfile.TemporaryDirectory())) / "model.onnx"
            formats.save(model, path)
        except (OSError, NetweldError) as error:
            raise Unavailable(f"there is no room for a temporary copy: {error}") from error
        return str(path)


class LiteRt(_Peer):
    name, module = "LiteRT", "ai_edge_litert"

    def _content(self, model: ir.Model) -> bytes | str:
        from netweld.formats import tflite

        return tflite.write(model, ".tflite")


def onnx_engines() -> list[Engine]:
    """In order of preference."""
    return [OnnxRuntime(), Evaluator()] if OnnxRuntime.is_installed() else [Evaluator()]


def _start_worker() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
    )


def _gist(message: str) -> str:
    """A runtime's message on one line, without its status codes and source positions."""
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ ", "", message)
    return " ".join(message.split())[:300]
