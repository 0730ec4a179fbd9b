"""Spelled-out activations and normalizations: values and guards."""

import math

import numpy as np
import pytest

import netweld
from tests.cases.flatbuffer_models import (
    RELU,
    RELU6,
    Net,
    metadata,
    op_names,
    random_inputs,
    run_litert,
)
from tests.convert.test_models import run_converted
from tests.oracle import assert_agrees
from tests.rewrite.tflite.test_tflite_rules import check, optimize

SLOPES = [0.3, -2.0, 1.5]
PLANE = [1, 2]


def hard_swish(n, x, shift=3.0, top=6.0):
    return n.op("DIV", n.op("MUL", x, n.op("RELU6", n.op("ADD", x, shift))), top)


def gelu(n, x, cubic=0.044715):
    inner = n.op("ADD", x, n.op("MUL", n.op("MUL", n.op("SQUARE", x), x), cubic))
    gate = n.op("TANH", n.op("MUL", inner, math.sqrt(2 / math.pi)))
    return n.op("MUL", n.op("MUL", x, 0.5), n.op("ADD", gate, 1.0))


def prelu(n, x, slopes=SLOPES):
    negative = n.op("MUL", n.op("MUL", n.op("SUB", x, n.op("ABS", x)), slopes), 0.5)
    return n.op("ADD", n.op("RELU", x), negative)


def with_half(n, number):
    return n.op("DEQUANTIZE", n.constant(number, "float16"))


ACTIVATIONS = {
    "min of max": (lambda n, x: n.op("MINIMUM", n.op("MAXIMUM", x, 0.0), 6.0), "RELU6"),
    "relu of min": (lambda n, x: n.op("RELU", n.op("MINIMUM", [6.0], x)), "RELU6"),
    "to one": (lambda n, x: n.op("MAXIMUM", n.op("MINIMUM", x, 1.0), -1.0), "RELU_N1_TO_1"),
    "min of a fused relu": (
        lambda n, x: n.op("MINIMUM", n.op("MUL", x, 9.0, fusedActivationFunction=RELU), 6.0),
        "MUL",
    ),
    "another ceiling": (lambda n, x: n.op("MINIMUM", n.op("RELU", x), 0.5), "RELU MINIMUM"),
    "unequal ceilings": (
        lambda n, x: n.op("MINIMUM", n.op("RELU", x), [6.0, 6, 0.1]),
        "RELU MINIMUM",
    ),
    "a widening floor": (lambda n, x: n.op("MAXIMUM", x, np.zeros((2, 1, 1, 1, 1))), "MAXIMUM"),
    "relu read twice": (
        lambda n, x: [y := n.op("RELU", x), n.op("MINIMUM", y, 6.0)],
        "RELU MINIMUM",
    ),
    "hard swish": (hard_swish, "HARD_SWISH"),
    "hard swish in float16": (
        lambda n, x: hard_swish(n, x, with_half(n, 3.0), with_half(n, 6.0)),
        "HARD_SWISH",
    ),
    "hard swish, fused": (
        lambda n, x: n.op(
            "MUL", n.op("MUL", n.op("ADD", x, 3.0, fusedActivationFunction=RELU6), 1 / 6), x
        ),
        "HARD_SWISH",
    ),
    "hard swish by a hard sigmoid": (
        lambda n, x: n.op(
            "MUL",
            x,
            n.op("MAXIMUM", n.op("MINIMUM", n.op("ADD", n.op("MUL", x, 1 / 6), 0.5), 1.0), 0.0),
        ),
        "HARD_SWISH",
    ),
    "another ramp": (lambda n, x: hard_swish(n, x, shift=2.0), "ADD MUL DIV", "ramp"),
    "another divisor": (lambda n, x: hard_swish(n, x, top=5.0), "ADD MUL DIV"),
    "hard swish before a step": (
        lambda n, x: n.op("FLOOR", hard_swish(n, x)),
        "ADD MUL DIV FLOOR",
        "magnify",
    ),
    "gelu": (gelu, "GELU"),
    "not gelu": (
        lambda n, x: gelu(n, x, 0.05),
        "SQUARE MUL MUL ADD MUL TANH MUL ADD MUL",
        "not Gelu's",
    ),
    "prelu": (prelu, "PRELU"),
    "Keras's prelu": (
        lambda n, x: n.op(
            "ADD", n.op("RELU", x), n.op("MUL", SLOPES, n.op("RELU", n.op("NEG", x)))
        ),
        "PRELU",
    ),
    "prelu by min and max": (
        lambda n, x: n.op(
            "ADD", n.op("MAXIMUM", 0.0, x), n.op("MUL", n.op("MINIMUM", x, 0.0), SLOPES)
        ),
        "PRELU",
    ),
    "prelu by selection": (
        lambda n, x: n.op(
            "SELECT_V2", n.op("LESS", x, 0.0, out={"dtype": "bool"}), n.op("MUL", x, SLOPES), x
        ),
        "PRELU",
    ),
    "leaky": (lambda n, x: n.op("MAXIMUM", n.op("MUL", x, 0.2), x), "LEAKY_RELU"),
    "a slope above one": (lambda n, x: n.op("MAXIMUM", n.op("MUL", x, SLOPES), x), "MUL MAXIMUM"),
    "a hinge off zero": (
        lambda n, x: n.op(
            "SELECT_V2", n.op("LESS", x, 1.0, out={"dtype": "bool"}), n.op("MUL", x, 0.2), x
        ),
        "LESS MUL SELECT_V2",
    ),
    "a widening slope": (
        lambda n, x: n.op("MAXIMUM", n.op("MUL", x, np.full((2, 1, 1, 1, 1), 0.2)), x),
        "MUL MAXIMUM",
        "widen",
    ),
    "a part read twice": (
        lambda n, x: [y := n.op("MUL", x, 0.2), n.op("MAXIMUM", y, x)],
        "MUL MAXIMUM",
        "elsewhere",
    ),
}


def built(build, dialect="tflite", shape=(2, 4, 5, 3)):
    net = Net(dialect)
    x = net.op("POW", net.input(*shape), 3.0)  # which reaches past every bound
    return net.finish(*np.atleast_1d(build(net, x)).tolist())


@pytest.mark.parametrize("case", ACTIVATIONS)
def test_activation(case):
    build, ops, *reason = ACTIVATIONS[case]
    check(built(build), f"POW {ops}", declined=next(iter(reason), None))


def test_gelu_needs_a_newer_runtime():
    net = Net()
    net.add_metadata("min_runtime_version", b"1.5.0\0\0\0")
    optimized = check(net.finish(gelu(net, net.input(3))), "GELU")
    assert metadata(optimized)["min_runtime_version"] == b"2.9.0\0\0\0"


@pytest.mark.parametrize("name", ["Erf", "FlexErf"])
def test_gelu_by_the_custom_erf(name):
    def spelled_out(n, x):
        gate = n.op(name, n.op("DIV", x, math.sqrt(2)), custom=b"")
        return n.op("MUL", n.op("MUL", x, n.op("ADD", gate, 1.0)), 0.5)

    oracle, data = built(lambda n, x: n.op("GELU", x)), built(spelled_out)
    check(data, "POW GELU", oracle=oracle)
    assert_agrees(run_converted(data, random_inputs(data)), run_litert(oracle, random_inputs(data)))


@pytest.mark.parametrize("ratio", [math.sqrt(0.5), 0.7])
def test_gelu_between_layers(ratio):
    net, random = Net(), np.random.default_rng(0)
    x, weight, bias = net.input(2, 6), random.normal(size=(4, 6)), random.normal(size=4)
    hidden, scaled = (net.op("FULLY_CONNECTED", x, weight * k, bias * k) for k in (1, ratio))
    gated = net.op("MUL", hidden, net.op("ADD", net.op("Erf", scaled, custom=b""), 1.0))
    data = net.finish(net.op("FULLY_CONNECTED", gated, net.weights(3, 4), None))
    optimized, inputs = optimize(data)[0], random_inputs(data)
    if ratio == 0.7:
        assert op_names(optimized) == op_names(data)
    else:
        assert op_names(optimized) == ["FULLY_CONNECTED", "GELU", "FULLY_CONNECTED"]
        assert_agrees(run_litert(optimized, inputs), run_converted(data, inputs))


def mean(n, x, axes, keep=True):
    return n.op("MEAN", x, axes, keepDims=keep)


def as_tensorflow(n, x, axes=PLANE, gamma=SLOPES, expose=False):
    centre = mean(n, x, axes)
    variance = mean(n, n.op("SQUARED_DIFFERENCE", x, centre), axes)
    factor = n.op("MUL", n.op("RSQRT", n.op("ADD", variance, 1e-3)), gamma)
    shift = n.op("SUB", [0.5, 0, -1], n.op("MUL", centre, factor))
    y = n.op("ADD", n.op("MUL", x, factor), shift, fusedActivationFunction=RELU)
    return [y, centre] if expose else y


def as_written(n, x, axes=PLANE, other_axes=None):
    centred = n.op("SUB", x, mean(n, x, axes))
    variance = mean(n, n.op("POW", centred, 2.0), other_axes or axes)
    return n.op("DIV", centred, n.op("SQRT", n.op("ADD", variance, 1e-2)))


def rms(n, x, axes=(-1,), gamma=SLOPES):
    variance = mean(n, n.op("MUL", x, x), list(axes))
    return n.op("MUL", gamma, n.op("MUL", x, n.op("RSQRT", n.op("ADD", variance, 1e-2))))


NORMS = {
    "TensorFlow's": (as_tensorflow, "INSTANCE_NORM"),
    "written out": (as_written, "INSTANCE_NORM"),
    "scaled": (
        lambda n, x: n.op("ADD", n.op("MUL", as_written(n, x), SLOPES), 2.0),
        "INSTANCE_NORM",
    ),
    "scaled by place": (
        lambda n, x: n.op("MUL", as_written(n, x), n.weights(5, 1)),
        "INSTANCE_NORM MUL",
    ),
    "channels first": (
        lambda n, x: n.op(
            "MUL", as_written(n, n.op("RESHAPE", x, [2, 4, 15]), [2]), n.weights(4, 1)
        ),
        "RESHAPE INSTANCE_NORM",
    ),
    "over the channels": (lambda n, x: as_tensorflow(n, x, [3]), None),
    "over two sets of axes": (lambda n, x: as_written(n, x, other_axes=[1]), None),
    "a gamma by place": (lambda n, x: as_tensorflow(n, x, gamma=n.weights(5, 1)), None),
    "the mean read twice": (lambda n, x: as_tensorflow(n, x, expose=True), None),
    "rms": (rms, "RMS_NORM"),
    "rms over two axes": (lambda n, x: rms(n, x, (2, 3)), None),
    "rms of a matrix": (lambda n, x: rms(n, n.op("RESHAPE", x, [-1, 3])), None),
}


@pytest.mark.parametrize("case", NORMS)
def test_circle_normalization(case):
    build, ops = NORMS[case]
    data = built(build, "circle")
    optimized, inputs = optimize(data)[0], random_inputs(data)
    assert op_names(optimized) == (["POW", *ops.split()] if ops else op_names(data))
    assert_agrees(run_converted(optimized, inputs), run_litert(data, inputs))


@pytest.mark.parametrize("dialect", ["tflite", "circle"])
def test_a_tflite_file_gets_none_of_circles_ops(dialect, tmp_path):
    data = built(lambda n, x: n.op("ADD", as_tensorflow(n, rms(n, x)), 0.0), dialect)
    netweld.optimize(data).save(tmp_path / "out.tflite")
    assert op_names((tmp_path / "out.tflite").read_bytes()) == op_names(data)[:-1]


@pytest.mark.parametrize(
    ("destination", "flags", "ops"),
    [
        ("out.circle", ["--O1"], "POW RMS_NORM DEQUANTIZE ADD"),
        ("out.circle", ["--fold_dequantize"], "POW RMS_NORM ADD"),
        ("out.tflite", ["--fuse_rmsnorm"], "POW MUL MEAN ADD RSQRT MUL MUL DEQUANTIZE ADD"),
    ],
)
def test_the_command_checks_what_it_writes(destination, flags, ops, tmp_path, cli):
    source = tmp_path / "in.circle"
    source.write_bytes(built(lambda n, x: n.op("ADD", rms(n, x), n.half_weights(3)), "circle"))
    result = cli("optimize", source, tmp_path / destination, *flags)
    assert "Check passed" in result.err
    assert op_names((tmp_path / destination).read_bytes()) == ops.split()
