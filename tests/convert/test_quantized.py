"""Quantized files: the form that they take, dynamic range, int16 functions, and Circle's scales."""

import numpy as np
import pytest

import netweld
from tests.cases.flatbuffer_models import VALID, Net, random_inputs, run_litert
from tests.cases.typed_ops import CASES, ENCODINGS, Typed
from tests.convert.test_models import converted, run_converted
from tests.oracle import assert_agrees


def steps_apart(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    return np.abs(actual.astype(int) - expected).max()


def on_activations(proto):
    constants = {tensor.name for tensor in proto.graph.initializer}
    return [node.op_type for node in proto.graph.node if node.input[0] not in constants]


@pytest.mark.parametrize("kind", ENCODINGS)
def test_a_network_becomes_plain_qdq(kind):
    t = Typed(kind)
    x = t.op("PAD", t.x(), [[0, 0], [1, 1], [0, 2], [0, 0]])
    x = t.net.conv(x, *t.layer((8, 3, 3, 4), 0), padding=VALID, out=t.kind)
    y = t.net.conv(x, *t.layer((1, 3, 3, 8), 3), "DEPTHWISE_CONV_2D", depthMultiplier=1, out=t.kind)
    x = t.op("ADD", x, y, potScaleInt16=False)
    x = t.op("MAX_POOL_2D", x, filterHeight=6, filterWidth=8, strideH=6, strideW=8)
    data = t.net.finish(t.op("FULLY_CONNECTED", x, *t.layer((5, 8), 0), keepNumDims=False))
    proto = netweld.optimize(data).to_proto()

    ops = " ".join(on_activations(proto)).replace("DequantizeLinear", "(")
    assert ops.replace("QuantizeLinear", ")") == (
        "Transpose ( Conv ) ( Conv ) ( Add ) ( GlobalMaxPool ) Reshape ( Gemm )"
    )
    assert proto.opset_import[0].version == (21 if "int16" in kind else 20)
    weights = [tensor for tensor in proto.graph.initializer if len(tensor.dims) > 1]
    assert [len(tensor.raw_data) for tensor in weights] == [8 * 36, 8 * 9, 40]
    (expected,) = run_litert(data, t.inputs, reference=True)
    (actual,) = netweld.compile(data, threads=1).run(None, {"t0": t.inputs[0]})
    assert steps_apart(actual, expected) <= 2


def test_an_activation_that_quantizing_does_anyway_is_left_out():
    for scale, count in ((6 / 255, 0), (6.1 / 255, 1)):
        t = Typed("quantized int8")
        out = {"dtype": "int8", "scale": scale, "zero": -128}
        data = t.net.finish(t.op("ADD", t.x(), t.x(), out=out, fusedActivationFunction=3))
        assert on_activations(converted(data)).count("Clip") == count


def test_a_bias_has_the_scale_of_its_sum_whatever_it_states():
    t = Typed("quantized int8")
    data = t.net.finish(CASES["CONV_2D"](t))
    t.net.graph.tensors[1].quantization.scale = [1.0] * 6
    assert_agrees(run_converted(t.net.finish(), t.inputs), run_converted(data, t.inputs))


def bytes_of(net, *shape, channels=1, axis=0):
    scale = net.random.uniform(0.01, 0.02, channels)
    return net.constant(net.random.integers(-127, 128, shape), "int8", scale=scale, axis=axis)


DYNAMIC_RANGE = {
    "CONV_2D": lambda n, x: n.conv(x, bytes_of(n, 5, 3, 3, 4), n.weights(5)),
    "CONV_2D per channel": lambda n, x: n.conv(
        x, bytes_of(n, 5, 3, 3, 4, channels=5), n.weights(5)
    ),
    "DEPTHWISE_CONV_2D": lambda n, x: n.conv(
        x, bytes_of(n, 1, 3, 3, 4, channels=4, axis=3), n.weights(4), "DEPTHWISE_CONV_2D"
    ),
    "TRANSPOSE_CONV": lambda n, x: n.op(
        "TRANSPOSE_CONV",
        *(n.op("SHAPE", x, out={"dtype": "int32"}, outType=2), bytes_of(n, 4, 3, 3, 4, channels=4)),
        x,
        strideH=1,
        strideW=1,
    ),
    "FULLY_CONNECTED": lambda n, x: n.op("FULLY_CONNECTED", x, bytes_of(n, 5, 24), n.weights(5)),
    "FULLY_CONNECTED, asymmetric": lambda n, x: n.op(
        "FULLY_CONNECTED",
        *(x, bytes_of(n, 5, 4, channels=5), None),
        keepNumDims=True,
        asymmetricQuantizeInputs=True,
    ),
    "BATCH_MATMUL": lambda n, x: n.op(
        "BATCH_MATMUL", n.op("RESHAPE", x, [-1, 30, 4]), bytes_of(n, 4, 5), adjX=False
    ),
    "EMBEDDING_LOOKUP": lambda n, x: n.op("EMBEDDING_LOOKUP", [2, 0], bytes_of(n, 3, 8)),
    "EMBEDDING_LOOKUP per row": lambda n, x: n.op(
        "EMBEDDING_LOOKUP", [2, 0], bytes_of(n, 3, 8, channels=3)
    ),
    "DEQUANTIZE per channel": lambda n, x: n.conv(
        x,
        n.op(
            "DEQUANTIZE", bytes_of(n, 1, 3, 3, 4, channels=4, axis=3), out={"shape": [1, 3, 3, 4]}
        ),
        n.weights(4),
        "DEPTHWISE_CONV_2D",
    ),
}


@pytest.mark.parametrize("batch", [1, 3])
def test_dynamic_range_layers_round_their_inputs_as_litert_does(batch):
    net = Net()
    x = net.input(batch, 5, 6, 4)
    data = net.finish(*(build(net, x) for build in DYNAMIC_RANGE.values()))
    (array,) = random_inputs(data)
    array[1:2], array[2:] = 0, np.abs(array[2:]) * 30
    expected = run_litert(data, [array], reference=True)
    assert_agrees(run_converted(data, [array]), expected)
    assert_agrees(netweld.compile(data, threads=1).run(None, {"t0": array}), expected)


def test_four_bit_weights():
    t = Typed("quantized int8")
    nibbles = t.net.constant(
        t.random.integers(0, 256, 24), "uint8", shape=[6, 8], type=17, scale=0.1
    )
    data = t.net.finish(t.op("FULLY_CONNECTED", t.x(3, 8), nibbles, None, out=t.other(3)))
    (expected,) = run_litert(data, t.inputs, reference=True)
    assert steps_apart(run_converted(data, t.inputs)[0], expected) <= 1


@pytest.mark.parametrize("op_type", ["EXP", "GELU", "LOG", "RSQRT", "TANH", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("scale", "result_scale"), [(2**-12, 3e-3), (13e-4, 9e-4), (1e-5, 2e-4)])
def test_functions_of_every_int16(op_type, scale, result_scale):
    elements = np.arange(16 if op_type == "RSQRT" else -(2**15), 2**15, dtype=np.int16)
    x = np.random.default_rng(0).permutation(elements).reshape(-1, 16)
    net, is_bounded = Net(), op_type in ("TANH", "LOGISTIC", "SOFTMAX")
    out = {"dtype": "int16", "scale": 2**-15 if is_bounded else result_scale}
    options = {"beta": 0.9} if op_type == "SOFTMAX" else {}
    tensor = net.input(*x.shape, dtype="int16", scale=scale)
    data = net.finish(net.op(op_type, tensor, out=out, **options))
    assert steps_apart(run_converted(data, [x])[0], run_litert(data, [x], reference=True)[0]) <= 1


@pytest.mark.parametrize(("dialect", "factor"), [("tflite", 1), ("circle", 2)])
def test_only_circle_rescales_in_moves_and_pools(dialect, factor):
    net, finer = Net(dialect), {"dtype": "uint8", "scale": 0.25}
    x, array = net.input(1, 1, 2, 1, dtype="uint8", scale=0.5), np.uint8([[[[3], [7]]]])
    window = {"filterHeight": 1, "filterWidth": 2, "strideH": 1, "strideW": 2}
    pooled = net.op("MAX_POOL_2D", x, out=finer, **window)
    data = net.finish(pooled, net.op("SLICE", x, [0] * 4, [1] * 4, out=finer))
    assert [y.item() for y in run_converted(data, [array])] == [7 * factor, 3 * factor]
