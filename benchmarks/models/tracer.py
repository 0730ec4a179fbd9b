"""Writes an ONNX graph as torch's exporter would, running each node on a sample as it goes.

The sample gives every layer its channel count, and the statistics that keep activations near 1.
"""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.cases import make_feeds

IR_VERSION = 8


@dataclass(frozen=True, eq=False)
class Tensor:
    tracer: "Tracer"
    name: str
    sample: np.ndarray

    @property
    def channels(self):
        return self.sample.shape[1]

    def op(self, op_type, *others, **attributes):
        return self.tracer.op(op_type, self, *others, **attributes)

    def __add__(self, other):
        return self.op("Add", other)

    def __sub__(self, other):
        return self.op("Sub", other)

    def __mul__(self, other):
        return self.op("Mul", other)

    def __truediv__(self, other):
        return self.op("Div", other)

    def __matmul__(self, other):
        return self.op("MatMul", other)

    def size(self, axis):
        return self.op("Shape").op("Gather", axis, axis=0)

    def view(self, *sizes):
        return self.op("Reshape", self.tracer.vector(*sizes))

    def permute(self, *order):
        return self.op("Transpose", perm=order)

    def expand(self, *sizes):
        """ONNX's Expand has no -1, so the exporter replaces it with 1 at run time."""
        target = self.tracer.vector(*sizes).op("Reshape", [-1])
        one = numpy_helper.from_array(np.ones(1, np.int64))
        ones = target.op("Shape").op("ConstantOfShape", value=one)
        return self.op("Expand", target.op("Equal", ones * -1).op("Where", ones, target))

    def halves(self, axis):
        """`chunk(2)` on a tensor whose shape the exporter does not know."""
        half = (self.op("Shape").op("Gather", [axis], axis=0) + [1]) / [2]  # noqa: RUF005
        middle = half * [1]
        return self.op("Slice", [0], middle, [axis]), self.op("Slice", middle, half * [2], [axis])


class Tracer:
    def __init__(self, case, dims=None, seed=0, opset=17):
        """`case` describes a sample of the only input; `dims` names those that are dynamic."""
        ((name, sample),) = make_feeds(case, seed=seed + 1).items()
        self.rng = np.random.default_rng(seed)
        self.input = Tensor(self, name, sample)
        self._dims = dims or sample.shape
        self._opsets = [helper.make_opsetid("", opset)]
        self._nodes = []
        self._weights = []
        self._options = onnxruntime.SessionOptions()
        self._options.intra_op_num_threads = 1
        self._options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def weight(self, values):
        tensor = Tensor(self, f"weight_{len(self._weights)}", np.asarray(values, np.float32))
        self._weights.append(numpy_helper.from_array(tensor.sample, tensor.name))
        return tensor

    def constant(self, values):
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        node = self._add_node("Constant", [], 1, {"value": numpy_helper.from_array(array)})
        return Tensor(self, node.output[0], array)

    def vector(self, *sizes):
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes)
        parts = [
            size.op("Unsqueeze", [0]) if isinstance(size, Tensor) else [size] for size in sizes
        ]
        return self.op("Concat", *parts, axis=0)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Numbers and lists become Constant nodes; None leaves an optional input out."""
        tensors = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        node = self._add_node(op_type, [x.name if x else "" for x in tensors], outputs, attributes)
        samples = self._run(node, {x.name: x.sample for x in tensors if x})
        results = [Tensor(self, *named) for named in zip(node.output, samples, strict=True)]
        return results[0] if outputs == 1 else results

    def preview(self, op_type, *arrays, **attributes):
        """What an op would give, without adding it to the graph."""
        feeds = {f"x{i}": np.asarray(array, np.float32) for i, array in enumerate(arrays)}
        return self._run(helper.make_node(op_type, list(feeds), ["y"], **attributes), feeds)[0]

    def finish(self, result, dims=None):
        """The model whose output is `result`, which the last node computes."""
        self._nodes[-1].output[0] = "output"
        x = helper.make_tensor_value_info(self.input.name, onnx.TensorProto.FLOAT, self._dims)
        y = helper.make_tensor_value_info(
            "output", onnx.TensorProto.FLOAT, dims or result.sample.shape
        )
        graph = helper.make_graph(self._nodes, "main_graph", [x], [y], self._weights)
        return helper.make_model(graph, opset_imports=self._opsets, ir_version=IR_VERSION)

    def _add_node(self, op_type, inputs, output_count, attributes):
        name = f"/{op_type}_{len(self._nodes)}"
        outputs = [f"{name}_output_{i}" for i in range(output_count)]
        self._nodes.append(helper.make_node(op_type, inputs, outputs, name, **attributes))
        return self._nodes[-1]

    def _run(self, node, feeds):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
        graph = helper.make_graph([node], "step", inputs, outputs)
        model = helper.make_model(graph, opset_imports=self._opsets, ir_version=IR_VERSION)
        session = onnxruntime.InferenceSession(model.SerializeToString(), self._options)
        return session.run(None, feeds)
