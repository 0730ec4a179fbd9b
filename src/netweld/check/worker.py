"""Opens a model on ONNX Runtime or LiteRT. Only a worker calls these, so a crash stays there.

Nothing heavy is imported here, so that the worker starts quickly.
"""

from collections.abc import Callable
from typing import Any

Run = Callable[[dict[str, Any]], list[Any]]


def open_onnxruntime(model: bytes | str, input_names: list[str]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # it trusts stored dim names, which may be stale
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")  # a copy of each weight
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda feeds: list(session.run(None, feeds))


def open_litert(model: bytes | str, input_names: list[str]) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(model_content=model)
    interpreter.allocate_tensors()

    def run(feeds: dict[str, Any]) -> list[Any]:
        details = list(zip(input_names, interpreter.get_input_details(), strict=True))
        for name, detail in details:
            if tuple(detail["shape"]) != feeds[name].shape:
                interpreter.resize_tensor_input(detail["index"], feeds[name].shape)
        interpreter.allocate_tensors()
        interpreter.reset_all_variables()
        for name, detail in details:
            interpreter.set_tensor(detail["index"], feeds[name])
        interpreter.invoke()
        return [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]

    return run
