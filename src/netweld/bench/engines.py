"""How each engine loads and runs a model. Only a worker process calls these."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

import netweld
from netweld.process import workers

Feeds = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Entrant:
    """One engine with one model. `options` are the keywords of `netweld.compile`."""

    engine: str
    model: Path
    feeds: Feeds
    threads: int
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Loaded:
    run: Callable[[], Sequence[Any]]
    session: Any


def _netweld(entrant: Entrant) -> Loaded:
    session = netweld.compile(entrant.model, threads=entrant.threads, **entrant.options)
    return Loaded(lambda: session.run(None, entrant.feeds), session)


def _onnxruntime(entrant: Entrant) -> Loaded:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = entrant.threads
    session = onnxruntime.InferenceSession(entrant.model, options, ["CPUExecutionProvider"])
    return Loaded(lambda: session.run(None, entrant.feeds), session)


def _openvino(entrant: Entrant) -> Loaded:
    # Importing OpenVINO sends a usage event, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        # By default it rounds the activations before 4-bit weights, and then disagrees.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
        "INFERENCE_NUM_THREADS": entrant.threads,
    }
    compiled = openvino.Core().compile_model(entrant.model, "CPU", settings)
    request = compiled.create_infer_request()
    feeds = dict(entrant.feeds)
    return Loaded(lambda: request.infer(feeds, share_inputs=True).to_tuple(), compiled)


def _litert(entrant: Entrant) -> Loaded:
    from ai_edge_litert.interpreter import Interpreter

    # XNNPACK is the interpreter's default delegate.
    interpreter = Interpreter(str(entrant.model), num_threads=entrant.threads)
    feeds = {}
    for detail in interpreter.get_input_details():
        array = feeds[detail["index"]] = entrant.feeds[detail["name"]]
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], array.shape)
    interpreter.allocate_tensors()
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def run() -> list[Any]:
        for index, array in feeds.items():
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return Loaded(run, interpreter)


@dataclass(frozen=True)
class Engine:
    load: Callable[[Entrant], Loaded]
    package: str
    formats: tuple[str, ...] = (".onnx", ".tflite", ".circle")

    @property
    def installed(self) -> bool:
        return workers.can_import(self.package)

    @property
    def version(self) -> str:
        # Builds such as onnxruntime-gpu install the same package under another name.
        names = metadata.packages_distributions().get(self.package, [self.package])
        return next(iter(metadata.distributions(name=names[0], path=workers.import_path()))).version


PEERS = {
    "onnxruntime": Engine(_onnxruntime, "onnxruntime", (".onnx",)),
    "openvino": Engine(_openvino, "openvino", (".onnx", ".tflite")),
    "litert": Engine(_litert, "ai_edge_litert", (".tflite",)),
}
ENGINES = {"netweld": Engine(_netweld, "netweld"), **PEERS}
