"""Small model files for the tests of commands."""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from tests.cases.flatbuffer_models import Net


def save_model(path, text, **weights):
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {text}')
    model.graph.initializer.extend(numpy_helper.from_array(a, name) for name, a in weights.items())
    onnx.save(model, path)
    return path


def save_conv_model(path):
    rng = np.random.default_rng(0)
    return save_model(
        path,
        """(float[batch, 3, height, width] x) => (float[batch, 8, ?, ?] y) {
            features = Conv<pads = [1, 1, 1, 1]>(x, filters)
            scaled = Mul(features, scale)
            y = Relu(scaled)
        }""",
        filters=rng.standard_normal((8, 3, 3, 3), np.float32),
        scale=rng.standard_normal((8, 1, 1), np.float32),
    )


def save_decoder(path):
    """With the interface of one that has a cache."""
    return save_model(
        path,
        """(int64[1, new] input_ids, float[1, 1, past, 4] "past_key_values.0")
            => (float[1, new, 4] logits, float[1, 1, ?, 4] "present.0") {
            logits = Gather(table, input_ids)
            head = Unsqueeze(logits, one)
            "present.0" = Concat<axis = 2>("past_key_values.0", head)
        }""",
        table=np.random.default_rng(0).standard_normal((10_000, 4), np.float32),
        one=np.array([1]),
    )


def save_flatbuffer_model(path):
    net = Net(path.suffix[1:])
    features = net.conv(net.input(1, 16, 16, 3), net.weights(8, 3, 3, 3), net.weights(8))
    path.write_bytes(net.finish(net.op("MUL", features, net.weights(8))))
    return path
