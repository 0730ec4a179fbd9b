"""The model of `netweld demo`: a small residual network with BatchNorm, built in memory."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

INPUT_SHAPE = (1, 3, 64, 64)
_CLASSES = 10


class _Network:
    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def weight(self, values: NDArray[Any]) -> str:
        name = f"weight{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def op(self, op_type: str, name: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def conv_bn(self, name: str, x: str, shape: tuple[int, int, int, int], stride: int = 1) -> str:
        filters = self.weight(self.rng.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        pads = [shape[-1] // 2] * 4
        x = self.op("Conv", f"{name}.conv", x, filters, pads=pads, strides=[stride, stride])
        scale, variance = map(self.weight, self.rng.uniform(0.5, 1.5, (2, shape[0])))
        shift, mean = map(self.weight, self.rng.normal(0, 0.2, (2, shape[0])))
        return self.op("BatchNormalization", f"{name}.bn", x, scale, shift, mean, variance)

    def block(self, name: str, x: str, before: int, after: int) -> str:
        stride = after // before
        y = self.conv_bn(f"{name}.a", x, (after, before, 3, 3), stride)
        y = self.conv_bn(f"{name}.b", self.op("Relu", f"{name}.a.relu", y), (after, after, 3, 3))
        if stride > 1:
            x = self.conv_bn(f"{name}.skip", x, (after, before, 1, 1), stride)
        return self.op("Relu", f"{name}.relu", self.op("Add", f"{name}.add", y, x))


def demo_model() -> onnx.ModelProto:
    net = _Network()
    x = net.op("Relu", "stem.relu", net.conv_bn("stem", "image", (32, 3, 3, 3)))
    x = net.op("MaxPool", "stem.pool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.block("block2", net.block("block1", x, 32, 32), 32, 64)
    x = net.op("Flatten", "flatten", net.op("GlobalAveragePool", "pool", x))
    net.op("Gemm", "logits", x, net.weight(net.rng.normal(0, 0.1, (_CLASSES, 64))), transB=1)
    graph = helper.make_graph(
        net.nodes,
        "demo",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, INPUT_SHAPE)],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, _CLASSES])],
        net.weights,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
