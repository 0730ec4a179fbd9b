"""One node on onnx.reference."""

import threading
from collections.abc import Mapping
from typing import Any

import onnx


class ReferenceKernel:
    def __init__(self, node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
        # Imported here because many models fold without it.
        from onnx.reference import ReferenceEvaluator

        inputs = [name and f"in{index}" for index, name in enumerate(node.input)]
        while inputs and not inputs[-1]:
            inputs.pop()
        outputs = [f"out{index}" for index in range(len(node.output))]
        graph = onnx.GraphProto(output=[{"name": name} for name in outputs])
        graph.node.add(
            op_type=node.op_type,
            domain=node.domain,
            input=inputs,
            output=outputs,
            attribute=node.attribute,
        )
        self._inputs = inputs
        self._op = ReferenceEvaluator(graph, opsets=dict(opsets)).rt_nodes_[0]
        self._lock = threading.Lock()  # some of its ops keep state between their steps

    def __call__(self, _op: object, *inputs: Any) -> tuple[Any, ...]:
        with self._lock:
            return tuple(self._op.run(*inputs[: len(self._inputs)]))
