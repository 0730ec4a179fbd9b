"""Folding, no-ops, duplicates, reshapes, transposes and reductions: values and guards.

A case is a graph, the ops that must be left, and optionally words of the reason why.
"""

import numpy as np
import pytest

import netweld.rewrite
from netweld import formats
from tests.cases.flatbuffer_models import (
    RELU,
    SAME,
    VALID,
    Net,
    op_names,
    random_inputs,
    run_litert,
    unpack,
)
from tests.oracle import assert_agrees
from tests.rewrite.tflite.test_tflite_rules import INT8, check, conv

INT32, FINER = {"dtype": "int32"}, {"dtype": "int8", "scale": 0.125}
TO_NCHW, TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


def image(n, **fields):
    return n.input(2, 4, 5, 3, **fields)


def then(n, x, **out):
    """Keeps a tensor from being an output, which must have an op of its own."""
    return n.op("PACK", x, x, valuesCount=2, out=out)


def size_of(n, x, axis):
    shape = n.op("SHAPE", x, out=INT32, outType=2)
    return n.op("STRIDED_SLICE", shape, [axis], [axis + 1], [1], out=INT32, shrinkAxisMask=1)


def flattened(n, *open_axes):
    x = image(n, open_axes=open_axes)
    rest = n.op("MUL", size_of(n, x, 1), np.array(15), out=INT32)
    return n.op("RESHAPE", x, n.op("PACK", size_of(n, x, 0), rest, out=INT32, valuesCount=2))


def twice(n, op_type, first, second, x=None):
    x = image(n) if x is None else x
    ys = n.op(op_type, x, *first[:-1], **first[-1]), n.op(op_type, x, *second[:-1], **second[-1])
    return [
        then(n, y, **side[-1].get("out", {})) for y, side in zip(ys, (first, second), strict=True)
    ]


def whole(n, x, strides=(1, 1), **masks):
    return n.op("STRIDED_SLICE", x, [0, 0], [0, 0], list(strides), beginMask=3, endMask=3, **masks)


def sandwich(n, middle, **kind):
    x = n.op("TRANSPOSE", image(n, **kind), TO_NCHW, out=kind)
    return n.op("TRANSPOSE", middle(x), TO_NHWC, out=kind)


def from_onnx(n, x):
    x = n.op("PAD", n.op("PRELU", x, n.weights(3, 1, 1)), [[0, 0], [0, 1], [2, 0], [0, 0]])
    y = n.op("MUL", n.op("LOGISTIC", x), n.half_weights(4, 1, 5), fusedActivationFunction=RELU)
    return n.op("CONCATENATION", x, y, axis=-3)


def mean(n, x, axes, keep=False, op_type="MEAN", **options):
    return n.op(op_type, x, axes, keepDims=keep, **options)


def cropped(n, begin, size, padding=VALID, read_twice=False, strided=False):
    full = [1, 9, 9, 2] if padding == VALID else [1, 8, 8, 2]
    inputs = full, n.weights(2, 3, 3, 3), n.input(1, 4, 4, 3)
    y = n.op("TRANSPOSE_CONV", *inputs, strideH=2, strideW=2, padding=padding)
    if strided:
        z = n.op("STRIDED_SLICE", y, [0, 1, -8, 5], [1, 8, -1, 0], [1] * 4, beginMask=8, endMask=8)
    else:
        z = n.op("SLICE", y, [0, begin, begin, 0], [-1, size, size, -1])
    return [z, y] if read_twice else z


def siblings(n, other_input=False, read_twice=False, **options):
    x = n.input(2, 6)
    a = n.op("FULLY_CONNECTED", x, n.weights(4, 6), n.weights(4))
    b = n.op(
        "FULLY_CONNECTED", n.input(2, 6) if other_input else x, n.weights(4, 6), None, **options
    )
    y = n.op("ADD", a, b, fusedActivationFunction=RELU)
    return [y, a] if read_twice else y


FC_FC_ADD = "FULLY_CONNECTED FULLY_CONNECTED ADD"
CASES = {
    "fold a chain": (
        lambda n: n.op("ADD", image(n), n.op("EXP", n.op("TRANSPOSE", n.weights(3, 5), [1, 0]))),
        "ADD",
    ),
    "fold a layer": (lambda n: n.op("ADD", n.input(4), conv(n, n.weights(1, 4, 4, 3))), "ADD"),
    "fold to a scalar": (
        lambda n: n.op("PACK", n.input(), n.op("NEG", 2.0), valuesCount=2),
        "PACK",
    ),
    "fold several outputs": (
        lambda n: n.op("ADD_N", n.input(3), *n.op("UNPACK", n.weights(2, 3), count=2, num=2)),
        "ADD_N",
    ),
    "fold a quantized move": (
        lambda n: n.op(
            "ADD",
            n.input(2, 2, **INT8),
            n.op("RESHAPE", n.constant([1, 2, 3, 4], **INT8), [2, 2], out=INT8),
            out=INT8,
        ),
        "ADD",
    ),
    "quantized arithmetic stays": (
        lambda n: then(n, n.op("RELU", n.constant([1, -2], **INT8), out=FINER), **FINER),
        "RELU PACK",
        "rounds",
    ),
    "fold limit": (lambda n: then(n, n.op("FILL", [100, 100], 1.0)), "FILL PACK", "fold limit"),
    "float16 stays": (lambda n: n.op("ADD", n.input(3), n.half_weights(3)), "DEQUANTIZE ADD"),
    "a constant output": (lambda n: n.op("NEG", n.weights(3)), "NEG", "each output"),
    "an empty result": (
        lambda n: n.op("CONCATENATION", n.input(2), n.op("SLICE", n.weights(3), [0], [0])),
        "SLICE CONCATENATION",
        "empty",
    ),
    "fixed sizes": (flattened, "RESHAPE"),
    "one open size": (lambda n: flattened(n, 0), "RESHAPE"),
    "two open sizes": (
        lambda n: flattened(n, 0, 1),
        "SHAPE STRIDED_SLICE MUL STRIDED_SLICE PACK RESHAPE",
        "no constant shape",
    ),
    "equal ops": (lambda n: n.op("ADD", *twice(n, "MUL", (2.0, {}), (2.0, {}))), "MUL PACK ADD"),
    "other constants": (lambda n: twice(n, "MUL", (2.0, {}), (3.0, {})), "MUL MUL PACK PACK"),
    "other options": (
        lambda n: twice(n, "LEAKY_RELU", ({"alpha": 0.1},), ({"alpha": 0.2},)),
        "LEAKY_RELU LEAKY_RELU PACK PACK",
    ),
    "other scales": (
        lambda n: twice(n, "QUANTIZE", ({"out": INT8},), ({"out": FINER},)),
        "QUANTIZE QUANTIZE PACK PACK",
    ),
    "equal outputs": (lambda n: [n.op("EXP", x) for x in [image(n)] * 2], "EXP EXP"),
    "neutral": (lambda n: then(n, n.op("MUL", [1.0] * 3, n.op("ADD", image(n), 0.0))), "PACK"),
    "neutral, quantized": (
        lambda n: then(n, n.op("ADD", image(n, **INT8), n.constant(0, **FINER), out=INT8), **INT8),
        "PACK",
    ),
    "neutral, rescaling": (
        lambda n: then(n, n.op("ADD", image(n, **INT8), n.constant(0, **INT8), out=FINER), **FINER),
        "ADD PACK",
        "rescaled",
    ),
    "neutral, clamping": (
        lambda n: then(n, n.op("ADD", image(n), 0.0, fusedActivationFunction=RELU)),
        "ADD PACK",
    ),
    "neutral, widening": (
        lambda n: then(n, n.op("ADD", n.input(1), [0.0] * 3)),
        "ADD PACK",
        "widen",
    ),
    "zero minus": (lambda n: then(n, n.op("SUB", 0.0, image(n))), "SUB PACK"),
    "idle slices": (
        lambda n: then(n, whole(n, n.op("SLICE", n.input(2, 3, open_axes=[0]), [0, 0], [-1, 3]))),
        "PACK",
    ),
    "a slice of an open size": (
        lambda n: then(n, n.op("SLICE", n.input(2, 3, open_axes=[0]), [0, 0], [2, 3])),
        "SLICE PACK",
    ),
    "a reversing slice": (
        lambda n: then(n, whole(n, n.input(2, 3), (1, -1))),
        "STRIDED_SLICE PACK",
    ),
    "one part": (
        lambda n: then(n, n.op("CONCATENATION", n.op("SPLIT", np.array(1), image(n), numSplits=1))),
        "PACK",
    ),
    "idle cast and padding": (
        lambda n: then(n, n.op("PAD", n.op("CAST", n.input(2)), [[0, 0]])),
        "PACK",
    ),
    "idle QUANTIZE": (
        lambda n: then(
            n,
            n.op(
                "QUANTIZE",
                n.op("DEQUANTIZE", n.op("QUANTIZE", image(n, **INT8), out=INT8)),
                out=INT8,
            ),
            **INT8,
        ),
        "PACK",
    ),
    "QUANTIZE to another scale": (
        lambda n: then(
            n, n.op("QUANTIZE", n.op("DEQUANTIZE", image(n, **INT8)), out=FINER), **FINER
        ),
        "DEQUANTIZE QUANTIZE PACK",
    ),
    "rounding stays": (
        lambda n: then(n, n.op("DEQUANTIZE", n.op("QUANTIZE", image(n), out=INT8))),
        "QUANTIZE DEQUANTIZE PACK",
    ),
    "PADV2 by zero": (lambda n: n.op("PADV2", n.input(2), [[1, 2]], [0.0]), "PAD"),
    "PADV2 by one": (lambda n: n.op("PADV2", n.input(2), [[1, 2]], [1.0]), "PADV2"),
    "even SPLIT_V": (
        lambda n: n.op("SPLIT_V", image(n), [2, -1], np.array(1), count=2, numSplits=2),
        "SPLIT",
    ),
    "uneven SPLIT_V": (
        lambda n: n.op("SPLIT_V", image(n), [1, 3], np.array(1), count=2, numSplits=2),
        "SPLIT_V",
    ),
    "views merge": (
        lambda n: n.op(
            "SQUEEZE",
            n.op(
                "TRANSPOSE",
                n.op(
                    "PACK",
                    whole(n, n.input(1, 3, 4, open_axes=[1]), shrinkAxisMask=1),
                    valuesCount=1,
                ),
                [1, 0, 2],
            ),
            squeezeDims=[1],
        ),
        "RESHAPE",
    ),
    "views cancel": (
        lambda n: then(
            n, n.op("SQUEEZE", n.op("PACK", n.input(2, 3), valuesCount=1), squeezeDims=[0])
        ),
        "PACK",
    ),
    "a view alone": (lambda n: n.op("TRANSPOSE", n.input(1, 3), [1, 0]), "TRANSPOSE"),
    "a real transpose": (
        lambda n: n.op("RESHAPE", n.op("TRANSPOSE", n.input(2, 3), [1, 0]), [6]),
        "TRANSPOSE RESHAPE",
    ),
    "views of two open sizes": (
        lambda n: n.op(
            "PACK", n.op("EXPAND_DIMS", n.input(2, 3, open_axes=[0, 1]), [0]), valuesCount=1
        ),
        "EXPAND_DIMS PACK",
        "no constant shape",
    ),
    "reshapes meet": (
        lambda n: n.op(
            "RESHAPE", n.op("TANH", n.op("MUL", 2.0, n.op("RESHAPE", image(n), [-1]))), [2, 60]
        ),
        "MUL TANH RESHAPE",
    ),
    "an activation meets its host": (
        lambda n: n.op("RELU", n.op("SQUEEZE", conv(n), squeezeDims=[0])),
        "CONV_2D RESHAPE",
    ),
    "nothing to meet": (lambda n: n.op("TANH", n.op("RESHAPE", image(n), [-1])), "RESHAPE TANH"),
    "a vector between reshapes": (
        lambda n: n.op(
            "RESHAPE", n.op("MUL", n.op("RESHAPE", image(n), [-1, 2]), [1.0, 2.0]), [-1]
        ),
        "RESHAPE MUL RESHAPE",
    ),
    "transposes cancel": (
        lambda n: sandwich(n, lambda x: from_onnx(n, x)),
        "PRELU PAD LOGISTIC DEQUANTIZE MUL CONCATENATION",
    ),
    "quantized transposes cancel": (
        lambda n: sandwich(
            n, lambda x: n.op("ADD", x, n.constant(np.arange(5), **FINER), out=INT8), **INT8
        ),
        "ADD",
    ),
    "an op that minds the layout": (
        lambda n: sandwich(n, lambda x: n.op("SOFTMAX", x, beta=1.0)),
        "TRANSPOSE SOFTMAX TRANSPOSE",
    ),
    "no transpose fewer": (
        lambda n: n.op("TRANSPOSE", n.op("ADD", image(n), image(n)), TO_NCHW),
        "ADD TRANSPOSE",
    ),
    "an operand of lower rank": (
        lambda n: sandwich(n, lambda x: n.op("ADD", x, n.input(5))),
        "TRANSPOSE ADD TRANSPOSE",
    ),
    "two transposed outputs": (
        lambda n: [
            n.op("TRANSPOSE", y, TO_NHWC)
            for y in [n.op("EXP", n.op("TRANSPOSE", image(n), TO_NCHW))] * 2
        ],
        "TRANSPOSE EXP TRANSPOSE TRANSPOSE",
        "two outputs",
    ),
    "means merge": (lambda n: mean(n, mean(n, image(n), [1]), [-2]), "MEAN"),
    "kept means merge": (lambda n: mean(n, mean(n, image(n), [1], True), [2], True), "MEAN"),
    "one keeps": (lambda n: mean(n, mean(n, image(n), [1], True), [2]), "MEAN MEAN", "only one"),
    "quantized means": (
        lambda n: mean(n, mean(n, image(n, **INT8), [1], out=INT8), [1], out=INT8),
        "MEAN MEAN",
        "rounded",
    ),
    "means before a step": (
        lambda n: n.op("FLOOR", mean(n, mean(n, image(n), [1]), [1])),
        "MEAN MEAN FLOOR",
        "magnify",
    ),
    "a mean read twice": (
        lambda n: [y := mean(n, image(n), [1]), mean(n, y, [1])],
        "MEAN MEAN",
        "elsewhere",
    ),
    "mean of a transpose": (
        lambda n: mean(n, n.op("TRANSPOSE", image(n), TO_NCHW), [2, 3]),
        "MEAN",
    ),
    "the transpose moves on": (
        lambda n: mean(n, n.op("TRANSPOSE", image(n), TO_NCHW), [-1], op_type="SUM"),
        "SUM TRANSPOSE",
    ),
    "a global pool from ONNX": (lambda n: sandwich(n, lambda x: mean(n, x, [2, 3], True)), "MEAN"),
    "a transpose read twice": (
        lambda n: [y := n.op("TRANSPOSE", image(n), TO_NCHW), mean(n, y, [3])],
        "TRANSPOSE MEAN",
        "elsewhere",
    ),
    "crop as SAME": (lambda n: cropped(n, 0, 8), "TRANSPOSE_CONV"),
    "crop both ends": (lambda n: cropped(n, 1, 7, strided=True), "TRANSPOSE_CONV"),
    "crop otherwise": (lambda n: cropped(n, 1, 8), "TRANSPOSE_CONV SLICE", "otherwise"),
    "crop too much": (lambda n: cropped(n, 0, 6), "TRANSPOSE_CONV SLICE", "otherwise"),
    "crop after SAME": (lambda n: cropped(n, 0, 7, SAME), "TRANSPOSE_CONV SLICE"),
    "crop of an output": (
        lambda n: cropped(n, 0, 8, read_twice=True),
        "TRANSPOSE_CONV SLICE",
        "elsewhere",
    ),
    "sibling layers": (siblings, "FULLY_CONNECTED"),
    "layers on two inputs": (lambda n: siblings(n, other_input=True), FC_FC_ADD),
    "a sibling clamps": (lambda n: siblings(n, fusedActivationFunction=RELU), FC_FC_ADD),
    "a sibling read twice": (lambda n: siblings(n, read_twice=True), FC_FC_ADD, "elsewhere"),
}


@pytest.mark.parametrize("case", CASES)
def test_case(case):
    build, ops, *reason = CASES[case]
    net = Net()
    check(net.finish(*np.atleast_1d(build(net)).tolist()), ops, declined=next(iter(reason), None))


def test_an_open_size_stays_open():
    net = Net()
    check(net.finish(flattened(net, 0)), "RESHAPE", sizes=[(1, 4, 5, 3), (7, 4, 5, 3)])


def test_new_tensors_have_their_shapes():
    """Runtimes for small devices take them from the file."""
    net, shape = Net(), {"shape": [2, 3, 4, 5]}
    y = sandwich(net, lambda x: net.op("EXP", net.op("ABS", x, out=shape), out=shape))
    graph = unpack(check(net.finish(y), "ABS EXP")).subgraphs[0]
    assert graph.tensors[graph.operators[0].outputs[0]].shape.tolist() == [2, 4, 5, 3]


def sparse_weights(n):
    dense = n.table("DimensionMetadata", denseSize=2)
    indices = {"arraySegmentsType": 1, "arraySegments": n.table("Int32Vector", values=[0, 1, 2])}
    indices |= {"arrayIndicesType": 1, "arrayIndices": n.table("Int32Vector", values=[2, 0])}
    rows = n.table("DimensionMetadata", format=1, **indices)
    sparsity = n.table("SparsityParameters", traversalOrder=[0, 1], dimMetadata=[dense, rows])
    return n.op(
        "DENSIFY", n.constant([1.0, 2.0], shape=[2, 3], sparsity=sparsity), out={"shape": [2, 3]}
    )


ON_REQUEST = {
    "fold_tflite_dequantize": (lambda n: n.op("ADD", n.input(9000), n.half_weights(9000)), "ADD"),
    "fold_tflite_densify": (lambda n: n.op("ADD", n.input(2, 3), sparse_weights(n)), "ADD"),
    "write_tflite_pack_as_reshape": (lambda n: n.op("PACK", image(n), valuesCount=1), "RESHAPE"),
    "write_tflite_squeeze_as_reshape": (lambda n: n.op("SQUEEZE", n.input(1, 3)), "RESHAPE"),
    "write_tflite_strided_slice_as_reshape": (
        lambda n: whole(n, n.input(1, 3), shrinkAxisMask=1),
        "RESHAPE",
    ),
    "write_tflite_transpose_as_reshape": (CASES["a view alone"][0], "RESHAPE"),
}


@pytest.mark.parametrize("name", ON_REQUEST)
def test_rules_that_act_only_on_request(name):
    net, (build, ops) = Net(), ON_REQUEST[name]
    data = net.finish(build(net))
    check(data, " ".join(op_names(data)))
    netweld.rewrite.rewrite(model := formats.load(data), requested=[name])
    optimized, inputs = formats.tflite.write(model, ".tflite"), random_inputs(data)
    assert op_names(optimized) == [ops]
    assert_agrees(run_litert(optimized, inputs), run_litert(data, inputs), 0)
