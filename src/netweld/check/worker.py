"""Runs models on ONNX Runtime or LiteRT in a process of its own, so that a crash stays here.

It is started by its path and imports nothing of netweld. Requests and replies are pickles on
stdin and stdout.
"""

import os
import pickle
from collections.abc import Callable
from typing import Any

Run = Callable[[dict[str, Any]], list[Any]]


def open_onnxruntime(model: bytes | str, input_names: list[str]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_reuse = False  # it trusts stored dim names, which may be stale
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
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


def serve() -> None:
    openers = {"onnxruntime": open_onnxruntime, "ai_edge_litert": open_litert}
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a runtime prints must not mix with the replies
    opened: list[Run] = []
    requests = os.fdopen(0, "rb")
    while requests.peek(1):
        command, *arguments = pickle.load(requests)
        reply: Any = None
        try:
            if command == "run":
                reply = opened[0](*arguments)
            else:
                opened.clear()
                opened.append(openers[command](*arguments))
        except Exception as error:
            reply = str(error) or type(error).__name__
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve()
