"""Whole converted models: interface, layout, open dims, control flow and refusals."""

import struct

import numpy as np
import onnx
import pytest

import netweld
from netweld import convert, formats, shapes
from netweld.errors import ModelError, UnsupportedError
from tests.cases.flatbuffer_models import SAME, TANH, VALID, Net, random_inputs, run_litert
from tests.oracle import assert_agrees, run_ort

INT32 = {"dtype": "int32"}


def converted(data):
    proto = formats.to_proto(convert.to_onnx(formats.load(data)))
    onnx.checker.check_model(proto, full_check=True)
    return proto


def run_converted(data, inputs):
    proto = converted(data)
    return run_ort(proto, {v.name: x for v, x in zip(proto.graph.input, inputs, strict=True)})


def check(data, *sizes, xnnpack=False):
    for size in sizes or [None]:
        inputs = random_inputs(data, size and [size])
        assert_agrees(run_converted(data, inputs), run_litert(data, inputs, xnnpack=xnnpack))


def count(data, op_type):
    return [node.op_type for node in converted(data).graph.node].count(op_type)


def dims(entry):
    return [dim.dim_param or dim.dim_value for dim in entry.type.tensor_type.shape.dim]


def conv(net, x, inputs, outputs, kernel=1, **options):
    return net.conv(
        x, net.weights(outputs, kernel, kernel, inputs), net.weights(outputs), **options
    )


def shape_entry(net, x, axis):
    shape = net.op("SHAPE", x, out=INT32, outType=2)
    return net.op("STRIDED_SLICE", shape, [axis], [axis + 1], [1], out=INT32, shrinkAxisMask=1)


def test_interface_keeps_names_order_and_layout():
    net = Net()
    second = net.input(1, 5, 6, 3, name="b:0", open_axes=[0])
    first = net.input(1, 5, 6, 3, name="a", open_axes=[0])
    net.input(2, name="unused")
    y = conv(net, net.op("ADD", first, second), 3, 4, out={"name": "z"})
    data = net.finish(y, first, net.op("TRANSPOSE", y, [0, 1, 2, 3], out={"name": "same"}))
    graph = converted(data).graph
    assert [entry.name for entry in graph.input] == ["b:0", "a", "unused"]
    assert [entry.name for entry in graph.output] == ["z", "a", "same"]
    assert [dims(entry)[0] for entry in graph.input] == ["b_0_batch", "a_batch", 2]
    assert dims(graph.output[0])[1:] == [5, 6, 4]
    check(data)


def test_missing_and_repeated_names_are_told_apart():
    net = Net()
    x = net.op("SUB", net.input(3, name="x"), net.input(3, name="x"), out={"name": None})
    y = net.op("EXP", x, out={"name": "x"})
    check(net.finish(y, y, net.weights(2)))


def test_no_transposes_between_convolutions():
    net = Net()
    x = conv(net, net.input(1, 8, 8, 3, open_axes=[0]), 3, 4, kernel=3, stride=2)
    # Keras's squeeze-and-excite, with the batch read off the tensor.
    pooled = net.op("MEAN", x, [1, 2], keepDims=False)
    entries = [shape_entry(net, pooled, 0), *map(np.array, (1, 1, 4))]
    squeezed = net.op("RESHAPE", pooled, net.op("PACK", *entries, out=INT32, valuesCount=4))
    x = net.op("MUL", x, net.op("LOGISTIC", conv(net, squeezed, 4, 4)))
    x = net.op("PRELU", net.op("PAD", x, [[0, 0], [0, 0], [0, 0], [0, 2]]), net.weights(1, 1, 6))
    x = net.op("CONCATENATION", x, net.op("RELU", x), axis=3)
    x = net.op("RESIZE_BILINEAR", x, [8, 8], halfPixelCenters=True, version=3)
    # How a one-dimensional convolution is written.
    line = net.op("RELU", net.op("RESHAPE", conv(net, x, 12, 4), [-1, 64, 4]))
    data = net.finish(conv(net, net.op("EXPAND_DIMS", line, np.array(1)), 4, 2))
    assert count(data, "Transpose") == 2
    check(data, (1, 8, 8, 3), (3, 8, 8, 3))


def test_a_model_that_came_from_nchw_loses_its_transposes():
    net = Net()
    x = net.op("TRANSPOSE", net.input(1, 3, 5, 6), [0, 2, 3, 1])
    data = net.finish(net.op("TRANSPOSE", conv(net, x, 3, 4), [0, 3, 1, 2]))
    assert count(data, "Transpose") == 0
    check(data)


@pytest.mark.parametrize("options", [{}, {"dilationHFactor": 2}, {"padding": VALID}])
def test_open_height_and_width(options):
    net = Net()
    image = net.input(1, 8, 8, 3, open_axes=[0, 1, 2])
    x = conv(net, image, 3, 4, kernel=3, stride=2, **options)
    x = net.op("AVERAGE_POOL_2D", x, filterHeight=3, filterWidth=2, strideH=2, strideW=2)
    size = net.op("PACK", *(shape_entry(net, image, a) for a in (1, 2)), out=INT32, valuesCount=2)
    data = net.finish(net.op("RESIZE_BILINEAR", x, size, halfPixelCenters=True, version=3))
    assert dims(converted(data).graph.output[0]) == ["batch", "height", "width", 4]
    check(data, (1, 8, 8, 3), (2, 13, 10, 3))


def test_dilation_spelled_out_for_an_open_length():
    """As Keras writes it, with paddings and crops that it computes from the length."""
    net, zero = Net(), np.array(0)
    x = net.input(1, 8, 4, open_axes=[1])
    odd = net.op("FLOOR_MOD", shape_entry(net, x, 1), np.array(2), out=INT32)
    pair = net.op("RESHAPE", net.op("PACK", zero, odd, out=INT32, valuesCount=2), [1, 2], out=INT32)
    y = net.op("SPACE_TO_BATCH_ND", x, [2], net.op("ADD", pair, [2], out=INT32))
    y = conv(net, net.op("EXPAND_DIMS", y, np.array(1)), 4, 3, padding=VALID)
    data = net.finish(net.op("BATCH_TO_SPACE_ND", net.op("SQUEEZE", y, squeezeDims=[1]), [2], pair))
    check(data, (1, 7, 4), (1, 10, 4))
    session = netweld.compile(data, threads=1)
    for length in (7, 10):
        inputs = random_inputs(data, [(1, length, 4)])
        assert_agrees(session.run(None, {"t0": inputs[0]}), run_litert(data, inputs))
    assert not session.summary.numpy_ops


def test_input_shapes_hold_before_conversion():
    net = Net()
    data = net.finish(net.op("SQUEEZE", net.input(1, 1, 3, open_axes=[0, 1])))
    with pytest.raises(UnsupportedError, match="try fixing input shapes"):
        netweld.compile(data)
    session = netweld.compile(data, threads=1, input_shapes={"t0": [2, 1, 3]})
    assert session.run(None, {"t0": np.ones((2, 1, 3), np.float32)})[0].shape == (2, 3)


@pytest.mark.parametrize("options", [{}, {"alignCorners": True}, {"halfPixelCenters": True}])
def test_nearest_pixels_at_open_sizes(options):
    net = Net()
    x = net.input(1, 4, 4, 1, open_axes=[1, 2])
    data = net.finish(net.op("RESIZE_NEAREST_NEIGHBOR", x, [256, 300], version=3, **options))
    session = netweld.compile(data, threads=1)
    for shape in ((1, 480, 1080, 1), (1, 3, 1, 1), (1, 86, 599, 1)):
        inputs = random_inputs(data, [shape])
        expected = run_litert(data, inputs, reference=True)
        assert_agrees(run_converted(data, inputs), expected, 0)
        assert_agrees(session.run(None, {"t0": inputs[0]}), expected, 0)


@pytest.mark.parametrize("source", ["float32", "float16", "float64"])
def test_casts_from_floats_saturate(source):
    net, targets = Net(), ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
    ends = [np.inf, 1e30, 5e9, 3e9, 2**31, 2**31 - 128, 70000, 300, 255.9, 1.5, 0.5]
    with np.errstate(over="ignore"):
        numbers = np.array([np.nan, *ends, *np.negative(ends)]).astype(source)
    x = net.input(len(numbers), dtype=source)
    data = net.finish(*(net.op("CAST", x, out={"dtype": dtype}) for dtype in targets))
    expected = run_litert(data, [numbers], reference=True)
    assert_agrees(run_converted(data, [numbers]), expected)
    assert_agrees(netweld.compile(data, threads=1).run(None, {"t0": numbers}), expected)


def test_a_scaled_size_is_still_a_formula():
    net = Net()
    x = net.input(1, 4, 4, 1, open_axes=[1, 2])
    size = net.op("PACK", shape_entry(net, x, 1), shape_entry(net, x, 2), out=INT32, valuesCount=2)
    doubled = net.op("CAST", net.op("MUL", net.op("CAST", size), 2.0), out=INT32)
    data = net.finish(net.op("RESIZE_NEAREST_NEIGHBOR", x, doubled))
    assert count(data, "Where") == 0
    check(data, (1, 3, 5, 1))


def test_transposed_convolution_with_a_computed_size():
    net = Net()
    x = net.input(1, 4, 4, 3, open_axes=[0, 1, 2])
    size = net.op("MUL", net.op("SHAPE", x, out=INT32, outType=2), [1, 2, 2, 1], out=INT32)
    y = net.op("TRANSPOSE_CONV", size, net.weights(3, 3, 3, 3), x, strideH=2, strideW=2)
    check(net.finish(y), (1, 4, 4, 3), (2, 5, 3, 3))


@pytest.mark.parametrize(
    ("kernel", "padding", "size"), [(2, SAME, 10), (3, SAME, 10), (4, SAME, 10), (3, VALID, 11)]
)
def test_mediapipe_transposed_convolution(kernel, padding, size):
    net = Net()
    inputs = net.input(1, 5, 5, 3), net.weights(2, kernel, kernel, 3), net.weights(2)
    options, out = struct.pack("<3i", padding + 1, 2, 2), {"shape": [1, size, size, 2]}
    y = net.op("Convolution2DTransposeBias", *inputs, custom=options, out=out)
    check(net.finish(y), xnnpack=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_block_sparse_weights(dtype):
    net = Net()

    def dense(size):
        return net.table("DimensionMetadata", denseSize=size)

    blocks = net.table(
        "DimensionMetadata",
        format=1,
        arraySegmentsType=1,
        arraySegments=net.table("Int32Vector", values=[0, 2, 3]),
        arrayIndicesType=3,
        arrayIndices=net.table("Uint8Vector", values=[0, 2, 1]),
    )
    sparsity = net.table(
        "SparsityParameters",
        traversalOrder=[0, 1, 2, 3],
        blockMap=[0, 1],
        dimMetadata=[dense(2), blocks, dense(2), dense(2)],
    )
    stored = net.constant(np.arange(1.0, 13), dtype, shape=[4, 6], sparsity=sparsity)
    weights = net.op("DENSIFY", stored, out={"dtype": dtype, "shape": [4, 6]})
    weights = net.op("DEQUANTIZE", weights) if dtype == "float16" else weights
    check(net.finish(net.op("MUL", net.input(4, 6), weights)))

    blocks.arrayIndices.values = [0, 3, 1]
    with pytest.raises(ModelError, match="sparse tensor 't0' has indices that do not fit"):
        converted(net.finish())


def test_circle_instance_norm():
    net = Net("circle")
    gamma, beta = np.array([1.0, 2, 3]), np.array([0.5, 0, -1])
    data = net.finish(net.op("INSTANCE_NORM", net.input(2, 4, 5, 3), gamma, beta, epsilon=1e-3))
    (x,) = random_inputs(data)
    normal = (x - x.mean((1, 2), keepdims=True)) / np.sqrt(x.var((1, 2), keepdims=True) + 1e-3)
    assert_agrees(run_converted(data, [x]), [(normal * gamma + beta).astype(np.float32)])


def test_circle_rms_norm():
    net, gamma = Net("circle"), np.array([1.0, 2, 3])
    data = net.finish(net.op("RMS_NORM", net.input(2, 5, 3), gamma, epsilon=1e-2))
    (x,) = random_inputs(data)
    expected = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-2) * gamma
    assert_agrees(run_converted(data, [x]), [expected.astype(np.float32)])


def test_atan2_on_the_axes_and_at_infinity():
    net, ends = Net(), np.float32([0, -0.0, 1, -2, np.inf, -np.inf, 1e-40, 1e30, np.nan])
    data = net.finish(net.op("ATAN2", net.input(9, 9), net.input(9, 9)))
    y, x = np.meshgrid(ends, ends)
    expected = run_litert(data, [y, x])
    assert_agrees(run_converted(data, [y, x]), expected, 1e-6)
    assert_agrees(netweld.compile(data, threads=1).run(None, {"t0": y, "t1": x}), expected, 1e-6)


@pytest.mark.parametrize("sign", [1, -1])
def test_if(sign):
    net = Net()
    x = net.input(2, 3)
    condition = net.op("GREATER", net.input(1), 0.0, out={"dtype": "bool"})
    net.finish(net.op("IF", condition, x, thenSubgraphIndex=1, elseSubgraphIndex=2))
    net.start_subgraph()
    net.finish(net.op("ADD", net.input(2, 3), net.weights(3)))
    net.start_subgraph()
    data = net.finish(net.input(2, 3))
    inputs = [random_inputs(data)[0], np.array([sign], np.float32)]
    assert_agrees(run_converted(data, inputs), run_litert(data, inputs))


@pytest.mark.parametrize("limit", [0.0, 3.0])
def test_while_with_a_growing_tensor(limit):
    net = Net()
    net.finish(
        *net.op("WHILE", 0.0, net.input(2, 3), count=2, condSubgraphIndex=1, bodySubgraphIndex=2)
    )
    net.start_subgraph()
    counter, _ = net.input(), net.input(2, 3)
    net.finish(net.op("LESS", counter, limit, out={"dtype": "bool"}))
    net.start_subgraph()
    counter, x = net.input(), net.input(2, 3)
    check(net.finish(net.op("ADD", counter, 1.0), net.op("CONCATENATION", x, x, axis=0)))


def test_composite_is_its_decomposition():
    net = Net()
    y = net.op(
        "STABLEHLO_COMPOSITE", net.input(1, 4, 4, 3), net.weights(3), out={"shape": [1, 4, 4, 3]}
    )
    options = net.table("StableHLOCompositeOptions", name="scale", decompositionSubgraphIndex=1)
    options.compositeAttributes = [0]
    operator = net.graph.operators[-1]
    operator.builtinOptions2Type, operator.builtinOptions2 = 21, options
    net.finish(conv(net, y, 3, 2))
    net.start_subgraph()
    check(net.finish(net.op("MUL", conv(net, net.input(1, 4, 4, 3), 3, 3), net.input(3))))


REFUSALS = {
    "custom op 'Warp'": lambda n: n.op("Warp", n.input(3), custom=b""),
    "op 'SKIP_GRAM'": lambda n: n.op("SKIP_GRAM", n.input(4)),
    "'t0' is complex": lambda n: n.op("REAL", n.input(3, dtype="complex64")),
    "'state' is a variable": lambda n: n.op("RELU", n.tensor([3], name="state", isVariable=True)),
    "fused activation": lambda n: n.op("ADD", n.input(3), 1.0, fusedActivationFunction=TANH),
    "mixes FLOAT and FLOAT16": lambda n: n.op("ADD", n.input(3), n.input(3, dtype="float16")),
    "the limit is": lambda n: n.op("ONE_HOT", [1], np.array(2**30), 1.0, 0.0, axis=-1),
    "calls itself": lambda n: n.op("IF", n.input(1, dtype="bool"), thenSubgraphIndex=0),
    "with strings": lambda n: n.op("RELU6", n.input(3, type=5)),
    "axes must be known": lambda n: n.op("SUM", n.input(3, 3), n.input(1, dtype="int32")),
}
MALFORMED = {
    "'t0' has no data": lambda n: n.op("RELU", n.tensor([3])),
    "does not fit an input of 3": lambda n: conv(n, n.input(1, 4, 4, 3), 2, 4),
    "must be positive": lambda n: conv(n, n.input(1, 4, 4, 3), 3, 4, stride=0),
    "'t0' holds integers, and has no scale": lambda n: n.op("EXP", n.input(3, dtype="int8")),
    "beyond the range of int8": lambda n: n.op("EXP", n.input(3, dtype="int8", scale=1, zero=300)),
    "2 scales": lambda n: n.op("DEQUANTIZE", n.constant([1, 2, 3], "int8", scale=[1, 2])),
    "not valid": lambda n: n.op("DEQUANTIZE", n.input(3, dtype="int8", scale=np.nan)),
    "both corners and centres": lambda n: n.op(
        "RESIZE_BILINEAR", n.input(1, 2, 3, 1), [4, 4], alignCorners=True, halfPixelCenters=True
    ),
    "lacks an input": lambda n: n.op("ADD", n.input(3), None),
    "do not fit it": lambda n: n.op("TRANSPOSE", n.input(2, 3), [0, 0]),
    "2 pads for 3 axes": lambda n: n.op("PAD", n.input(2, 3, 4), [1.0, 1.0]),
    "output size is 0": lambda n: n.op("RESIZE_NEAREST_NEIGHBOR", n.input(1, 2, 3, 1), [0, 2]),
    "6 elements": lambda n: n.op("RESHAPE", n.input(2, 3), [4, -1]),
}


@pytest.mark.parametrize("message", [*REFUSALS, *MALFORMED])
def test_refusals_name_the_cause(message):
    net = Net()
    data = net.finish((REFUSALS | MALFORMED)[message](net))
    with pytest.raises(UnsupportedError if message in REFUSALS else ModelError, match=message):
        converted(data)


def test_shapes_are_those_of_the_file_even_where_it_cannot_run():
    net = Net()
    quantized = {"dtype": "int8", "scale": 0.1}
    x = net.input(1, 8, 8, 3, open_axes=[1], **quantized)
    weights = net.constant(np.ones((5, 3, 3, 3)), **quantized)
    y = net.conv(x, weights, None, stride=2, out={"name": "y", "shape": [9, 9], **quantized})
    model = formats.load(net.finish(net.op("Warp", y, custom=b"", out={"name": "z"})))
    readable = convert.to_onnx(model, for_shapes=True)
    inferred = shapes.infer(readable)
    facts = {v.name: inferred.of(v) for node in readable.graph for v in node.outputs}
    assert convert.tensor_names(model) == {"t0", "y", "z"}
    assert list(map(str, facts["y"].shape)) == ["1", "(height + 1) // 2", "4", "5"]
    assert facts["y"].dtype.name == "INT8"
    assert facts["z"].shape is None
