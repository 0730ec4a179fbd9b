"""Each TFLite rule's values against LiteRT, and each of its guards."""

import struct

import numpy as np
import pytest

import netweld.rewrite
from netweld import formats
from netweld.errors import UnsupportedError
from netweld.rewrite.circle2circle import SWITCHES, rules_for_flag
from netweld.shapes import set_input_shapes
from tests.cases.flatbuffer_models import (
    RELU,
    RELU6,
    RELU_N1_TO_1,
    TANH,
    VALID,
    Net,
    metadata,
    op_names,
    random_inputs,
    run_litert,
    unpack,
)
from tests.oracle import assert_agrees
from tests.rewrite.checks import rewritten

INT8 = {"dtype": "int8", "scale": 0.25}


def optimize(data, suffix=None):
    model = formats.load(data)
    log = netweld.rewrite.rewrite(model)
    return formats.tflite.write(model, suffix or formats.source_format(model)), log


def check(data, ops, *, declined=None, sizes=(None,), oracle=None):
    """Optimizes, and compares the ops that are left, the reason why, and the values."""
    optimized, log = optimize(data)
    assert op_names(optimized) == ops.split()
    if declined:
        assert any(declined in miss.reason for miss in log.declined), log.declined
    for size in sizes:
        inputs = random_inputs(data, size and [size])
        assert_agrees(run_litert(optimized, inputs), run_litert(oracle or data, inputs), 1e-5)
    return optimized


def options_of(data, position=0):
    return unpack(data).subgraphs[0].operators[position].builtinOptions


def conv(net, x=None, **options):
    x = net.input(1, 4, 4, 3) if x is None else x
    return net.conv(x, net.weights(4, 3, 3, 3), net.weights(4), **options)


def depthwise(net, bias):
    inputs = [net.input(1, 4, 4, 2), net.weights(1, 3, 3, 4), *bias]
    return net.op("DEPTHWISE_CONV_2D", *inputs, strideH=1, strideW=1, depthMultiplier=2)


# Each gives four channels, and has another axis of four that a careless fold could pick.
LAYERS = {
    "CONV_2D": lambda n, bias: n.conv(
        n.input(1, 4, 4, 4), n.weights(4, 3, 3, 4), *(bias or [None])
    ),
    "DEPTHWISE_CONV_2D": depthwise,
    "CONV_3D": lambda n, bias: n.conv(
        n.input(1, 4, 4, 4, 4), n.weights(4, 2, 2, 4, 4), *(bias or [None]), "CONV_3D"
    ),
    "TRANSPOSE_CONV": lambda n, bias: n.op(
        "TRANSPOSE_CONV",
        *([1, 4, 4, 4], n.weights(4, 3, 3, 4), n.input(1, 2, 2, 4), *bias),
        version=3 if bias else 1,
        strideH=2,
        strideW=2,
    ),
    "FULLY_CONNECTED": lambda n, bias: n.op(
        "FULLY_CONNECTED", n.input(4, 4), n.weights(4, 4), *(bias or [None])
    ),
}


@pytest.mark.parametrize("dialect", ["tflite", "circle"])
@pytest.mark.parametrize("has_bias", [True, False])
@pytest.mark.parametrize("layer", LAYERS)
def test_batchnorm_becomes_one_op(layer, has_bias, dialect):
    def model(bias):
        net = Net(dialect)
        x = net.op("MUL", LAYERS[layer](net, bias), net.weights(4))
        shift = net.weights(1, 4)
        return net.finish(net.op("ADD", shift, x, fusedActivationFunction=RELU6, out={"name": "y"}))

    # Some of LiteRT's kernels need a bias, so the same model with zeros is the oracle.
    bias = [np.arange(4.0) * has_bias]
    optimized = check(model(bias if has_bias else []), layer, oracle=model(bias))
    graph = unpack(optimized).subgraphs[0]
    assert graph.tensors[graph.outputs[0]].name == b"y"
    assert len(graph.tensors) == (5 if layer == "TRANSPOSE_CONV" else 4)
    assert options_of(optimized).fusedActivationFunction == RELU6


@pytest.mark.parametrize("shape", [(), (1,), (4,), (1, 1, 1, 4)])
@pytest.mark.parametrize("constant_is_first", [False, True])
@pytest.mark.parametrize("op", ["MUL", "ADD", "SUB", "DIV"])
def test_either_operand_order(op, constant_is_first, shape):
    net = Net()
    operands = [conv(net), net.weights(*shape)]
    y = net.op(op, *(operands[::-1] if constant_is_first else operands))
    check(net.finish(y), "CONV_2D DIV" if op == "DIV" and constant_is_first else "CONV_2D")


@pytest.mark.parametrize(
    ("on_conv", "on_mul", "on_add", "ops", "fused"),
    [
        (RELU, 0, 0, "CONV_2D MUL ADD", RELU),
        (0, RELU, 0, "CONV_2D ADD", RELU),
        (0, RELU6, RELU, "CONV_2D ADD", RELU6),
        (0, 0, RELU_N1_TO_1, "CONV_2D", RELU_N1_TO_1),
        (0, 0, TANH, "CONV_2D ADD", 0),
    ],
)
@pytest.mark.parametrize("dialect", ["tflite", "circle"])
def test_activations_along_the_chain(on_conv, on_mul, on_add, ops, fused, dialect):
    net = Net(dialect)
    x = conv(net, activation=on_conv)
    x = net.op("MUL", x, net.weights(4), fusedActivationFunction=on_mul)
    y = net.op("ADD", x, net.weights(4), fusedActivationFunction=on_add)
    assert options_of(check(net.finish(y), ops)).fusedActivationFunction == fused


@pytest.mark.parametrize("shape", [(4, 1), (4, 1, 1), (4, 4, 4), (1, 1, 1, 1, 4)])
def test_a_constant_that_is_not_per_channel_stays(shape):
    net = Net()
    y = net.op("MUL", conv(net), net.weights(*shape))
    check(net.finish(y), "CONV_2D MUL", declined="not per-channel")


@pytest.mark.parametrize("op", ["MUL", "RELU"])
def test_a_result_read_elsewhere_stays(op):
    net = Net()
    x = conv(net)
    y = net.op("MUL", x, 2.0) if op == "MUL" else net.op(op, x)
    check(net.finish(y, x), f"CONV_2D {op}", declined="read elsewhere")


@pytest.mark.parametrize(("width", "ops"), [(4, ""), (300, " MUL")])
@pytest.mark.parametrize("shared", ["tensor", "buffer"])
def test_shared_weights_are_copied_unless_large(shared, width, ops):
    net = Net()
    x, weights = net.input(1, width), net.weights(width, width)
    twin = net.tensor([width, width], buffer=net.graph.tensors[weights].buffer)
    same = weights if shared == "tensor" else twin
    other = net.op("FULLY_CONNECTED", net.input(1, width), same, None)
    y = net.op("MUL", net.op("FULLY_CONNECTED", x, weights, None), net.weights(width))
    check(net.finish(y, other), "FULLY_CONNECTED FULLY_CONNECTED" + ops)


def test_float16_weights_take_a_shift_but_no_scale():
    net = Net()
    x = net.conv(net.input(1, 4, 4, 3), net.half_weights(4, 3, 3, 3), net.half_weights(4))
    data = net.finish(net.op("MUL", net.op("ADD", x, net.half_weights(4)), net.weights(4)))
    assert len(check(data, "DEQUANTIZE CONV_2D MUL", declined="float16")) < len(data)


def test_computed_weights_and_biases_stay():
    net = Net()
    x = net.input(1, 4)
    first = net.op("MUL", net.op("FULLY_CONNECTED", x, net.input(4, 4), None), 2.0)
    second = net.op("ADD", net.op("FULLY_CONNECTED", x, net.weights(4, 4), net.input(4)), 2.0)
    check(net.finish(first, second), "FULLY_CONNECTED MUL FULLY_CONNECTED ADD", declined="bias")


def test_a_fold_that_would_overflow_is_declined():
    net = Net()
    x = net.op("FULLY_CONNECTED", net.op("MUL", net.input(1, 1), 1e-30), [[1e20]], None)
    check(net.finish(net.op("MUL", x, 1e20)), "MUL FULLY_CONNECTED MUL", declined="overflow")


def quantized_conv(net, x, group_size=3, **options):
    scales = [0.01, 0.02, 0.015, 0.01, 0.02, 0.005]
    taps = net.random.integers(-20, 20, (6, 3, 3, group_size))
    weights = net.constant(taps, "int8", scale=scales)
    bias = net.constant(np.arange(6), scale=np.multiply(scales, INT8["scale"]))
    return net.conv(x, weights, bias, out=INT8, version=6, **options)


def test_quantized_tensors_are_not_rescaled():
    net = Net()
    x = quantized_conv(net, net.input(1, 4, 4, 3, **INT8))
    y = net.op("MUL", x, net.constant([3], **INT8), out=INT8, version=2)
    check(net.finish(y), "CONV_2D MUL", declined="never rescaled")


@pytest.mark.parametrize(("scale", "ops"), [(0.25, "CONV_2D"), (0.1, "CONV_2D RELU")])
def test_a_quantized_activation_joins_only_at_the_same_scale(scale, ops):
    net = Net()
    x = quantized_conv(net, net.input(1, 4, 4, 3, **INT8))
    check(net.finish(net.op("RELU", x, out=INT8 | {"scale": scale}, version=2)), ops)


def pool(op_type):
    return lambda n: n.op(
        op_type, n.input(1, 4, 4, 3), filterHeight=2, filterWidth=2, strideH=1, strideW=1
    )


HOSTS = {
    **{layer: lambda n, layer=layer: LAYERS[layer](n, [np.ones(4)]) for layer in LAYERS},
    **{
        op: lambda n, op=op: n.op(op, n.input(40), n.input(40))
        for op in ("ADD", "SUB", "MUL", "DIV")
    },
    **{op: pool(op) for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")},
}


@pytest.mark.parametrize("activation", ["RELU", "RELU6", "RELU_N1_TO_1"])
@pytest.mark.parametrize("host", HOSTS)
def test_an_activation_joins_the_op_before_it(host, activation):
    net = Net()
    check(net.finish(net.op(activation, HOSTS[host](net))), host)


@pytest.mark.parametrize(
    ("fused", "activation", "ops"),
    [(RELU, "RELU6", ""), (RELU6, "RELU", ""), (RELU_N1_TO_1, "RELU", " RELU")],
)
def test_an_activation_after_another(fused, activation, ops):
    net = Net()
    check(net.finish(net.op(activation, conv(net, activation=fused))), "CONV_2D" + ops)


def test_concatenation_takes_no_activation():
    net = Net()
    x = net.op("CONCATENATION", net.input(3), net.input(3), axis=0)
    check(net.finish(net.op("RELU", x)), "CONCATENATION RELU")


def test_a_fused_transposed_convolution_states_its_version():
    net = Net()
    net.add_metadata("min_runtime_version", b"1.9.0".ljust(16, b"\0"))
    optimized = check(net.finish(net.op("RELU", HOSTS["TRANSPOSE_CONV"](net))), "TRANSPOSE_CONV")
    assert [code.version for code in unpack(optimized).operatorCodes] == [4]
    assert metadata(optimized)["min_runtime_version"] == b"2.13.0".ljust(16, b"\0")


@pytest.mark.parametrize("dialect", ["tflite", "circle"])
@pytest.mark.parametrize("multiplier", [1, 2])
@pytest.mark.parametrize("is_half", [False, True])
def test_a_grouped_convolution_becomes_depthwise(is_half, multiplier, dialect):
    net = Net(dialect)
    weights = (net.half_weights if is_half else net.weights)(3 * multiplier, 3, 2, 1)
    options = {"strideW": 2, "dilationHFactor": 2, "activation": RELU, "version": 6}
    y = net.conv(net.input(1, 7, 7, 3), weights, net.weights(3 * multiplier), **options)
    optimized = check(net.finish(y), "DEQUANTIZE " * is_half + "DEPTHWISE_CONV_2D")
    assert options_of(optimized, -1).depthMultiplier == multiplier


def test_an_int8_grouped_convolution_keeps_its_scales():
    net = Net()
    y = quantized_conv(net, net.input(1, 4, 4, 3, **INT8), group_size=1)
    check(net.finish(y), "DEPTHWISE_CONV_2D")


@pytest.mark.parametrize(("channels", "group_size"), [(4, 2), (1, 1)])
def test_other_convolutions_stay_dense(channels, group_size):
    net = Net()
    y = net.conv(net.input(1, 4, 4, channels), net.weights(4, 3, 3, group_size), net.weights(4))
    check(net.finish(y), "CONV_2D")


def test_a_hybrid_grouped_convolution_stays():
    net = Net()
    weights = net.constant(np.ones((3, 3, 3, 1)), **INT8)
    y = net.conv(net.input(1, 4, 4, 3), weights, net.weights(3))
    check(net.finish(y), "CONV_2D", declined="quantize differently", sizes=())


def padded(size, stride, pair, *, open_axes=(), fill=(), **options):
    net = Net()
    x = net.input(1, size, size, 3, open_axes=open_axes)
    x = net.op("PADV2" if fill else "PAD", x, [[0, 0], pair, pair, [0, 0]], *fill)
    return net.finish(conv(net, x, stride=stride, **({"padding": VALID} | options)))


@pytest.mark.parametrize(
    ("size", "stride", "pair", "options", "folds"),
    [
        (6, 1, [1, 1], {}, True),
        (6, 2, [0, 1], {}, True),
        (7, 2, [1, 1], {}, True),
        (6, 1, [1, 1], {"fill": [0.0]}, True),
        (6, 1, [2, 2], {"dilationHFactor": 2, "dilationWFactor": 2}, True),
        (6, 2, [1, 1], {}, False),
        (7, 2, [0, 1], {}, False),
        (6, 1, [1, 1], {"fill": [1.0]}, False),
        (6, 1, [1, 1], {"padding": 0}, False),
        (6, 1, [1, 1], {"dilationHFactor": 2}, False),
    ],
)
def test_a_pad_joins_a_convolution_where_it_equals_same(size, stride, pair, options, folds):
    pad = "PADV2 " if "fill" in options else "PAD "
    check(padded(size, stride, pair, **options), "CONV_2D" if folds else pad + "CONV_2D")


def test_a_pad_before_an_open_size_joins_only_without_a_stride():
    sizes = [(1, 6, 6, 3), (1, 7, 9, 3)]
    check(padded(6, 1, [1, 1], open_axes=[1, 2]), "CONV_2D", sizes=sizes)
    check(padded(6, 2, [0, 1], open_axes=[1, 2]), "PAD CONV_2D", sizes=sizes, declined="not fixed")


def test_fixed_input_shapes_are_used_and_saved():
    data = padded(7, 2, [0, 1], open_axes=[1, 2])
    model = formats.load(data)
    set_input_shapes(model, {"t0": ["batch", 8, 10, 3]})
    netweld.rewrite.rewrite(model)
    optimized = formats.tflite.write(model, ".tflite")
    graph = unpack(optimized).subgraphs[0]
    output = graph.tensors[graph.outputs[0]]
    assert op_names(optimized) == ["CONV_2D"]
    assert (list(output.shape), list(output.shapeSignature)) == ([1, 4, 5, 4], [-1, 4, 5, 4])
    inputs = random_inputs(optimized)
    assert inputs[0].shape == (1, 8, 10, 3)
    assert_agrees(run_litert(optimized, inputs), run_litert(data, inputs))


def test_padded_channels_stay():
    net = Net()
    x = net.op("PAD", net.input(1, 4, 4, 2), [[0, 0], [1, 1], [1, 1], [0, 1]])
    check(net.finish(conv(net, x, padding=VALID)), "PAD CONV_2D", declined="SAME adds")


@pytest.mark.parametrize(
    ("op", "first", "second", "ops"),
    [
        ("RESHAPE", [6, 4], [4, 6], "EXP RESHAPE"),
        ("RESHAPE", [24], [2, -1, 4], "EXP"),
        ("TRANSPOSE", [1, 2, 0], [0, 2, 1], "EXP TRANSPOSE"),
        ("TRANSPOSE", [1, 2, 0], [2, 0, 1], "EXP"),
    ],
)
def test_chains_of_views_merge(op, first, second, ops):
    net = Net()
    x = net.op(op, net.op("EXP", net.input(2, 3, 4)), first)
    check(net.finish(net.op(op, x, second)), ops)


def test_a_reshape_is_judged_by_proved_shapes_not_stored_ones():
    net = Net()
    x = net.op("EXP", net.input(1, 6, open_axes=[0]), out={"shape": [1, 6]})
    data = net.finish(net.op("RESHAPE", x, [1, -1], out={"shape": [1, 6]}))
    check(data, "EXP RESHAPE", sizes=[(1, 6), (3, 6)])


def test_a_reshape_from_an_input_to_an_output_stays():
    net = Net()
    check(net.finish(net.op("RESHAPE", net.input(2, 3), [2, 3])), "RESHAPE")


@pytest.mark.parametrize(("op", "argument"), [("RESHAPE", [2, 3]), ("TRANSPOSE", [0, 1])])
def test_a_view_with_another_scale_stays(op, argument):
    net = Net()
    x = net.op(op, net.input(2, 3, **INT8), argument, out=INT8 | {"scale": 2.0})
    check(net.finish(net.op("DEQUANTIZE", x, version=2)), f"{op} DEQUANTIZE", declined="rescaled")


def test_dead_ops_go_with_their_weights_but_effects_stay():
    net = Net()
    x = net.input(1, 4, 4, 3)
    net.op("RELU", conv(net, x))
    net.op("Log", x, custom=b"")
    net.op("ASSIGN_VARIABLE", net.op("VAR_HANDLE", sharedName="v"), x, count=0)
    optimized = check(net.finish(net.op("EXP", x)), "Log VAR_HANDLE ASSIGN_VARIABLE EXP", sizes=())
    assert len(unpack(optimized).buffers) == 1


def test_an_op_on_a_variable_does_not_move():
    net = Net()
    x = net.op("ADD", net.tensor([3], isVariable=True), net.input(3))
    check(net.finish(net.op("RELU", x)), "ADD RELU")


def test_duplicate_buffers_are_shared_but_not_with_variables():
    net = Net()
    table = net.random.normal(size=1000)
    x = net.op("MUL", net.op("ADD", net.input(1000), table), table)
    check(net.finish(x), "ADD MUL")
    net.op("Update", net.constant(table, isVariable=True), custom=b"")
    optimized = check(net.finish(x), "ADD MUL Update", sizes=())
    assert [b.data.size for b in unpack(optimized).buffers if b.data is not None] == [4000, 4000]


def test_every_subgraph_is_rewritten_and_signatures_follow():
    net = Net()
    net.finish(net.op("EXP", net.input(3)))
    net.start_subgraph()
    y = net.op("MUL", conv(net), net.weights(4), out={"name": "y"})
    outputs = [net.table("TensorMap", name="result", tensorIndex=y)]
    signature = net.table("SignatureDef", signatureKey="second", subgraphIndex=1, outputs=outputs)
    net.model.signatureDefs = [signature]
    optimized = optimize(net.finish(y))[0]
    model = unpack(optimized)
    assert op_names(optimized, 1) == ["CONV_2D"]
    assert model.subgraphs[1].tensors[model.signatureDefs[0].outputs[0].tensorIndex].name == b"y"

    outputs[0].tensorIndex = net.graph.operators[0].outputs[0]
    optimized, log = optimize(net.finish(y))
    assert op_names(optimized, 1) == ["CONV_2D", "MUL"]
    assert "inner tensors" in log.notes[0]


@pytest.mark.parametrize("plan", ["OfflineMemoryAllocation", "model_control_dependencies"])
@pytest.mark.parametrize("last_op", ["RELU", "EXP"])
def test_plans_are_dropped_aloud_when_ops_change(plan, last_op):
    net = Net()
    net.add_metadata(plan, bytes(16))
    net.add_metadata("author", b"someone")
    optimized, log = optimize(net.finish(net.op(last_op, conv(net))))
    changed = last_op == "RELU"
    assert list(metadata(optimized)) == (["author"] if changed else [plan, "author"])
    assert any(plan in note for note in log.notes) == changed


def test_circle_records_origins_through_two_runs():
    net = Net("circle")
    x = net.op("MUL", conv(net, out={"name": "conv"}), 2.0, out={"name": "mul"})
    x = net.op("RELU", x, out={"name": "relu"})
    model = formats.load(net.finish(net.op("EXP", x, out={"name": "exp"})))
    netweld.rewrite.rewrite(model, max_rewrites=1)
    once = formats.tflite.write(model, ".circle")
    twice = optimize(once)[0]

    names = [b"conv\0", b"mul\0", b"relu\0", b"exp\0"]
    sources = b"".join(struct.pack("<II", i, len(name)) + name for i, name in enumerate(names))
    assert metadata(twice)["ONE_source_table"] == struct.pack("<I", 4) + sources
    assert metadata(once)["ONE_op_table"] == struct.pack("<11I", 3, 0, 2, 0, 1, 1, 1, 2, 2, 1, 3)
    assert metadata(twice)["ONE_op_table"] == struct.pack("<9I", 2, 0, 3, 0, 1, 2, 1, 1, 3)


def test_circle2circle_switches():
    rules = {rule.name for rule in netweld.rewrite.all_rules()}
    assert {"fold_affine_into_tflite_layer"} == set(rules_for_flag("--fuse_batchnorm_with_conv"))
    assert set(rules_for_flag("--fuse_activation_function")) < set(rules_for_flag("--O1")) < rules
    assert {rule for named in SWITCHES.values() for rule in named} <= rules
    assert not set(rules_for_flag("--fold_dequantize")) & set(rules_for_flag("--O1"))
    assert rules_for_flag("--colour") is None
    with pytest.raises(UnsupportedError, match="--resolve_customop_add"):
        rules_for_flag("--resolve_customop_add")


def test_duplicate_buffers_are_shared_across_subgraphs():
    net = Net()
    for _ in range(3):
        net.graph.outputs = [net.op("MAXIMUM", net.input(3), [1.0, 2.0, 3.0])]
        net.start_subgraph()
    graphs = unpack(formats.tflite.write(rewritten(net.finish()).model, ".tflite")).subgraphs
    assert len({graph.tensors[1].buffer for graph in graphs[:3]}) == 1


@pytest.mark.parametrize("op_type", ["ADD", "SUB"])
def test_new_options_say_what_absent_ones_meant(op_type):
    """The schema's default for `pot_scale_int16` would pick a kernel that cannot broadcast."""
    net, int16 = Net(), {"dtype": "int16", "scale": 2.0**-10}
    y = net.op(op_type, net.input(2, 4, **int16), net.input(4, **int16), out=int16)
    data = net.finish(net.op("RELU", y, out=int16))
    assert not options_of(optimize(data)[0]).potScaleInt16
    check(data, op_type)
