"""What can run a model for the check. Each holds one open model at a time."""

import contextlib
import operator
import re
from collections.abc import Callable
from typing import Any, Protocol

import onnx_ir as ir

from netweld import files, formats
from netweld.check import worker
from netweld.check.inputs.feeds import Feeds, required_inputs
from netweld.errors import NetweldError
from netweld.evaluate.interpreter import Interpreter
from netweld.formats.onnx.stand_ins import all_tensors
from netweld.formats.onnx.write import needs_data_file, save_with_data_file
from netweld.limits import MAX_CHECK_SECONDS
from netweld.process import workers

_MOST_BYTES_SENT = 32 << 20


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
    _open: Callable[..., worker.Run]

    def __init__(self) -> None:
        self._worker: workers.Worker | None = None
        self._scratch = contextlib.ExitStack()
        self._opening: tuple[Any, ...] = ()

    @classmethod
    def is_installed(cls) -> bool:
        return workers.can_import(cls.module)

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
        self._opening = (self._open, content, [value.name for value in required_inputs(model)])
        self._ask(workers.Worker.open, *self._opening)

    def run(self, feeds: Feeds) -> list[Any]:
        if self._worker is None:
            self._ask(workers.Worker.open, *self._opening)
        return list(self._ask(workers.Worker.call, operator.call, feeds))

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
            self._worker = None
        self._scratch.close()

    def _ask(self, method: Callable[..., Any], *request: object) -> Any:
        self._worker = self._worker or workers.Worker(self.name, MAX_CHECK_SECONDS)
        try:
            return method(self._worker, *request)
        except workers.Stopped as error:
            self._worker = None
            if isinstance(error, workers.TimedOut):
                raise Unavailable(f"{error} on it") from None
            raise RunFailure(f"{self.name} crashes") from None
        except workers.WorkerError as error:
            raise RunFailure(_gist(str(error))) from None


class OnnxRuntime(_Peer):
    name, module = "ONNX Runtime", "onnxruntime"
    _open = staticmethod(worker.open_onnxruntime)

    def _content(self, model: ir.Model) -> bytes | str:
        model = as_onnx(model)
        # From a data file the runtime maps the weights; as bytes they would be copied four times.
        is_small = sum(tensor.nbytes for tensor in all_tensors(model)) < _MOST_BYTES_SENT
        if is_small and not needs_data_file(model):
            content: bytes = formats.to_proto(model).SerializeToString()
            return content
        try:
            path = self._scratch.enter_context(files.scratch_folder()) / "model.onnx"
            save_with_data_file(model, path)
        except (OSError, NetweldError) as error:
            raise Unavailable(f"there is no room for a temporary copy: {error}") from error
        return str(path)


class LiteRt(_Peer):
    name, module = "LiteRT", "ai_edge_litert"
    _open = staticmethod(worker.open_litert)

    def _content(self, model: ir.Model) -> bytes | str:
        from netweld.formats import tflite

        return tflite.write(model, ".tflite")


def onnx_engines() -> list[Engine]:
    """In order of preference."""
    return [OnnxRuntime(), Evaluator()] if OnnxRuntime.is_installed() else [Evaluator()]


def _gist(message: str) -> str:
    """A runtime's message on one line, without its status codes and source positions."""
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(cc|h):\d+ ", "", message)
    return " ".join(message.split())[:300]
