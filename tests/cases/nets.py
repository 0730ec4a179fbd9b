"""Small float graphs built op by op, with seeded weights and feeds."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


class Net:
    """A dim is a number or a name. Values are small integers if `exact`, so that sums are too."""

    def __init__(self, seed=0, opset=21, exact=False):
        self.rng, self.opset, self.exact = np.random.default_rng(seed), opset, exact
        self.graph = helper.make_graph([], "net", [], [])
        self._inputs = {}

    def values(self, shape):
        drawn = self.rng.integers(-3, 4, shape) if self.exact else self.rng.standard_normal(shape)
        return np.asarray(drawn, np.float32)

    def input(self, *dims, dtype="float32", draw=None):
        """`draw` makes the values from a shape."""
        name = f"x{len(self._inputs)}"
        self._inputs[name] = dims, dtype, draw or self.values
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.graph.input.append(helper.make_tensor_value_info(name, element, dims))
        return name

    def feeds(self, sizes=None):
        return {
            name: np.asarray(draw([(sizes or {}).get(dim, dim) for dim in dims]), dtype)
            for name, (dims, dtype, draw) in self._inputs.items()
        }

    def constant(self, value, dtype=None):
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def integers(self, *values):
        return self.constant(values, np.int64)

    def floats(self, value):
        return self.constant(value, np.float32)

    def weights(self, *shape):
        return self.constant(self.values(shape))

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"t{len(self.graph.node)}_{n}" for n in range(outputs)]
        self.graph.node.append(helper.make_node(op_type, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def conv(self, x, *shape, bias=True, **attributes):
        biases = [self.weights(shape[0])] if bias else []
        return self.op("Conv", x, self.weights(*shape), *biases, **attributes)

    def activation(self, x, kind):
        if kind == "Clip":
            return self.op(kind, x, self.floats(-6), self.floats(6))
        return x if kind == "None" else self.op(kind, x)

    def model(self, *outputs):
        self.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)
