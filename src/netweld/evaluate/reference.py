"""One node on onnx.reference."""

from collections.abc import Mapping
from typing import Any

import onnx

from netweld.process import forks

# It has these only from a later opset on, where the old forms still mean the same.
_OLDEST_IMPLEMENTED = {"DequantizeLinear": 19}


class ReferenceKernel:
    def __init__(self, node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
        self._node, self._opsets = node, dict(opsets)
        self._op: Any = None
        self._lock = forks.Lock()  # some of its ops keep state between their steps

    def load(self) -> None:
        from onnx.reference import ReferenceEvaluator  # many models fold without it

        node = self._node
        outputs = [f"out{index}" for index in range(len(node.output))]
        graph = onnx.GraphProto(output=[{"name": name} for name in outputs])
        graph.node.add(
            op_type=node.op_type,
            domain=node.domain,
            input=[name and f"in{index}" for index, name in enumerate(node.input)],
            output=outputs,
            # An empty list of axes means all of them, as an absent one does.
            attribute=[found for found in node.attribute if found.name != "axes" or found.ints],
        )
        opset = max(self._opsets.get("", 1), _OLDEST_IMPLEMENTED.get(node.op_type, 1))
        self._op = ReferenceEvaluator(graph, opsets={**self._opsets, "": opset}).rt_nodes_[0]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        count = len(self._node.input)
        while count and not self._node.input[count - 1]:
            count -= 1
        with self._lock:
            if self._op is None:
                self.load()
            return tuple(self._op.run(*inputs[:count]))
