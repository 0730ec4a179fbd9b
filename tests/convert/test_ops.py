"""Each op's conversion, run on ONNX Runtime against LiteRT.

Every case runs twice: on the input itself, and after a pool that leaves it channels-first.
"""

import numpy as np
import onnx
import pytest

from netweld import convert, formats
from netweld.convert.registry import CONVERTERS
from tests.cases import typed_ops
from tests.cases.flatbuffer_models import (
    RELU6,
    RELU_N1_TO_1,
    SAME,
    VALID,
    Net,
    op_names,
    random_inputs,
    run_litert,
)
from tests.oracle import assert_agrees, run_ort

BOOL, INT32 = {"dtype": "bool"}, {"dtype": "int32"}
PADS = [[0, 0], [1, 2], [2, 0], [0, 3]]


def scalar(number):
    return np.array(number)


def simple(op_type, *inputs, **options):
    return lambda net, x: net.op(op_type, x, *inputs, **options)


def positive(net, x):
    return net.op("EXP", x)


def whole(net, x):
    return net.op("CAST", net.op("MUL", x, 9.0), out=INT32)


def above(net, x, limit=0.0):
    return net.op("GREATER", x, limit, out=BOOL)


def pooling(op_type, size, stride, padding):
    window = {"filterHeight": size, "filterWidth": size - 1, "strideH": stride, "strideW": stride}
    return simple(op_type, padding=padding, **window)


def strided(starts, ends, steps, **masks):
    return simple("STRIDED_SLICE", starts, ends, steps, **({"beginMask": 0} | masks))


def transposed(size, kernel, stride, padding):
    return lambda net, x: net.op(
        "TRANSPOSE_CONV",
        [2, *size, 3],
        net.weights(3, kernel, kernel, 4),
        x,
        net.weights(3),
        version=4,
        strideH=stride,
        strideW=stride,
        padding=padding,
        fusedActivationFunction=RELU6,
    )


def volume(net, x):
    return net.op("RESHAPE", x, [2, 3, 2, 8, 4])


UNARY = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1"
UNARY += " RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"

# The input is [2, 6, 8, 4].
CASES = {
    **{op: simple(op) for op in UNARY.split()},
    **{op: lambda n, x, op=op: n.op(op, positive(n, x)) for op in ("LOG", "SQRT", "RSQRT")},
    **{op: lambda n, x, op=op: n.op(op, x, n.weights(4)) for op in BINARY.split()},
    **{op: lambda n, x, op=op: n.op(op, whole(n, x), [2], out=BOOL) for op in COMPARISONS.split()},
    **{
        f"{op} of integers": lambda n, x, op=op: n.op(op, whole(n, x), [3, -3, 2, -2], out=INT32)
        for op in ("FLOOR_DIV", "FLOOR_MOD", "DIV")
    },
    **{
        op: lambda n, x, op=op: n.op(op, above(n, x), above(n, n.op("NEG", x), -1.0), out=BOOL)
        for op in ("LOGICAL_AND", "LOGICAL_OR")
    },
    "LOGICAL_NOT": lambda n, x: n.op("LOGICAL_NOT", above(n, x), out=BOOL),
    "LOGISTIC inside": lambda n, x: n.op("MUL", x, n.op("LOGISTIC", x)),
    "LOGISTIC near zero": lambda n, x: n.op("LOGISTIC", n.op("SUB", n.op("TANH", x), 8.0)),
    "LOGISTIC near zero, reshaped": lambda n, x: n.op(
        "RESHAPE", CASES["LOGISTIC near zero"](n, x), [-1]
    ),
    "POW": lambda n, x: n.op("POW", positive(n, x), 1.5),
    "ADD_N": lambda n, x: n.op("ADD_N", x, positive(n, x), x),
    "ADD of a lower rank": lambda n, x: n.op("ADD", n.input(8, 1), x),
    "ADD of a higher rank": lambda n, x: n.op("ADD", x, n.weights(2, 1, 1, 1, 4)),
    "ADD with activation": simple("ADD", 0.5, fusedActivationFunction=RELU_N1_TO_1),
    "SELECT": lambda n, x: n.op("SELECT", n.constant([1, 0], "bool"), x, positive(n, x)),
    "SELECT_V2": lambda n, x: n.op("SELECT_V2", above(n, x), x, 7.0),
    "LEAKY_RELU": simple("LEAKY_RELU", alpha=0.3),
    "GELU": simple("GELU", approximate=False),
    "GELU by tanh": simple("GELU", approximate=True),
    "SOFTMAX": simple("SOFTMAX", beta=0.5),
    "L2_NORMALIZATION": simple("L2_NORMALIZATION", fusedActivationFunction=0),
    "LRN": simple("LOCAL_RESPONSE_NORMALIZATION", radius=1, bias=2.0, alpha=0.3, beta=0.7),
    **{
        f"{op} {size} by {stride} padding {padding}": pooling(op, size, stride, padding)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
        for size, stride, padding in ((3, 2, SAME), (4, 1, SAME), (3, 2, VALID))
    },
    **{
        f"CONV_2D {options}": lambda n, x, options=options: n.conv(
            x, n.weights(6, 3, 2, 4), n.weights(6), **options
        )
        for options in (
            {"stride": 2, "activation": RELU6},
            {"stride": 5},
            {"strideH": 2, "padding": VALID},
            {"dilationHFactor": 2, "dilationWFactor": 3},
        )
    },
    "grouped CONV_2D": lambda n, x: n.conv(x, n.weights(6, 3, 3, 2), n.weights(6)),
    "float16 CONV_2D": lambda n, x: n.conv(x, n.half_weights(6, 3, 3, 4), n.half_weights(6)),
    "computed filter": lambda n, x: n.conv(x, n.input(6, 3, 2, 4), n.weights(6)),
    "DEPTHWISE_CONV_2D": lambda n, x: n.conv(
        x, n.weights(1, 3, 2, 8), n.weights(8), "DEPTHWISE_CONV_2D", stride=2, depthMultiplier=2
    ),
    "CONV_3D": lambda n, x: n.conv(
        volume(n, x), n.weights(2, 1, 3, 4, 5), n.weights(5), "CONV_3D", strideW=2
    ),
    "CONV_3D_TRANSPOSE": lambda n, x: n.op(
        "CONV_3D_TRANSPOSE",
        [2, 6, 2, 16, 5],
        n.weights(3, 1, 2, 5, 4),
        volume(n, x),
        strideD=2,
        strideH=1,
        strideW=2,
    ),
    "TRANSPOSE_CONV same": transposed((12, 16), 3, 2, SAME),
    "TRANSPOSE_CONV odd": transposed((11, 15), 4, 2, SAME),
    "TRANSPOSE_CONV narrow": transposed((18, 24), 2, 3, SAME),
    "TRANSPOSE_CONV valid": transposed((13, 18), 3, 2, VALID),
    "FULLY_CONNECTED": lambda n, x: n.op("FULLY_CONNECTED", x, n.weights(5, 192), n.weights(5)),
    "FULLY_CONNECTED keeping dims": lambda n, x: n.op(
        "FULLY_CONNECTED", x, n.weights(5, 4), None, keepNumDims=True, version=5
    ),
    "BATCH_MATMUL": lambda n, x: n.op("BATCH_MATMUL", x, x, adjX=True),
    "BATCH_MATMUL by a constant": lambda n, x: n.op("BATCH_MATMUL", x, n.weights(3, 4), adjY=True),
    **{
        f"{op} over {axes} keeping {keep}": simple(op, axes, keepDims=keep)
        for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        for axes, keep in (([1, 2], False), ([2, 1], True), ([-3, 1], False))
    },
    **{
        op: lambda n, x, op=op: n.op(op, above(n, x), [3], out=BOOL, keepDims=False)
        for op in ("REDUCE_ANY", "REDUCE_ALL")
    },
    "ARG_MAX": simple("ARG_MAX", [-1], out=INT32, outputType=2),
    "ARG_MIN": simple("ARG_MIN", [1], out={"dtype": "int64"}, outputType=4),
    "TOPK_V2": lambda n, x: top_k(n, x),
    "CUMSUM": simple("CUMSUM", scalar(2), exclusive=True, reverse=True),
    "PAD": simple("PAD", PADS),
    "PADV2": simple("PADV2", PADS, [2.5]),
    "PAD by computed amounts": lambda n, x: n.op("PAD", x, n.op("ADD", PADS, [1], out=INT32)),
    **{f"MIRROR_PAD {mode}": simple("MIRROR_PAD", PADS, mode=mode) for mode in (0, 1)},
    **{
        f"{op} to {size} {options}": simple(op, size, version=3, **options)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for size in ([12, 24], [9, 5], [1, 14])
        for options in ({"alignCorners": False}, {"alignCorners": True}, {"halfPixelCenters": True})
    },
    "DEPTH_TO_SPACE": lambda n, x: n.op(
        "DEPTH_TO_SPACE", n.op("PAD", x, [*PADS[:3], [1, 3]]), blockSize=2
    ),
    "SPACE_TO_DEPTH": simple("SPACE_TO_DEPTH", blockSize=2),
    "SPACE_TO_BATCH_ND": simple("SPACE_TO_BATCH_ND", [2, 3], [[2, 0], [0, 1]]),
    "BATCH_TO_SPACE_ND": simple("BATCH_TO_SPACE_ND", [2, 1], [[1, 0], [0, 2]]),
    **{
        f"RESHAPE to {shape}": simple("RESHAPE", shape)
        for shape in ([2, -1, 4], [2, 6, 8, 2, 2], [12, 1, 8, 4], [2, 6, 32], [-1], [2, 4, 12, 4])
    },
    "RESHAPE by option": simple("RESHAPE", newShape=[2, 48, 4]),
    "RESHAPE by SHAPE": lambda n, x: n.op(
        "RESHAPE", n.op("RESHAPE", x, [-1]), n.op("SHAPE", x, out=INT32, outType=2)
    ),
    "EXPAND_DIMS": simple("EXPAND_DIMS", scalar(-2)),
    "SQUEEZE": lambda n, x: n.op("SQUEEZE", n.op("SUM", x, [1], keepDims=True), squeezeDims=[]),
    "TRANSPOSE": simple("TRANSPOSE", [2, 0, 3, 1]),
    "CONCATENATION": lambda n, x: n.op("CONCATENATION", x, n.weights(2, 6, 3, 4), x, axis=-2),
    "PACK": lambda n, x: n.op("PACK", x, positive(n, x), valuesCount=2, axis=-2),
    "UNPACK": simple("UNPACK", count=6, num=6, axis=1),
    "SPLIT": lambda n, x: n.op("SPLIT", scalar(-1), x, count=2, numSplits=2),
    "SPLIT_V": simple("SPLIT_V", [1, -1, 3], scalar(2), count=3, numSplits=3),
    "RANK": simple("RANK", out=INT32),
    "FILL": lambda n, x: n.op("FILL", n.op("SHAPE", x, out=INT32, outType=2), 1.5),
    "RANGE": lambda n, x: n.op(
        "RANGE", n.op("REDUCE_MIN", x, [0, 1, 2, 3], keepDims=False), 3.0, 0.5
    ),
    "BROADCAST_TO": simple("BROADCAST_TO", [3, 2, 6, 8, 4], version=2),
    "TILE": simple("TILE", [1, 2, 1, 3]),
    "SLICE": simple("SLICE", [0, 1, 2, 0], [-1, 3, -1, 2]),
    "REVERSE_V2": simple("REVERSE_V2", [1]),
    "STRIDED_SLICE": strided([0, 5, 1, -3], [9, 0, -1, 4], [1, -2, 3, 1]),
    "STRIDED_SLICE masked": strided([1, 1, 1], [1, 1, 1], [1, -1, 2], beginMask=3, endMask=6),
    "STRIDED_SLICE shrinking": strided([0, -1, 2], [2, 0, 3], [1, 1, 1], shrinkAxisMask=6),
    "STRIDED_SLICE ellipsis": strided([0, 0, 1], [0, 0, 3], [1] * 3, ellipsisMask=1, newAxisMask=2),
    "STRIDED_SLICE offset": strided([0, 2, 1, 1], [2, 2, 3, 2], [1] * 4, offset=True),
    "GATHER": simple("GATHER", [3, 0, 3], axis=-1),
    "GATHER by a matrix": simple("GATHER", [[3, 0], [1, 1]], axis=1),
    "GATHER_ND": simple("GATHER_ND", [[1, 5], [0, 2]]),
    "EMBEDDING_LOOKUP": lambda n, x: n.op("EMBEDDING_LOOKUP", [1, 0, 1], x),
    "ONE_HOT": lambda n, x: n.op("ONE_HOT", whole(n, x), scalar(5), 2.0, -1.0, axis=1),
    "DEQUANTIZE of int8": lambda n, x: n.op(
        "MUL", x, n.op("DEQUANTIZE", n.constant([3, -7, 90, 1], "int8", scale=0.25), version=2)
    ),
    "DEQUANTIZE of an input": lambda n, x: n.op(
        "ADD", x, n.op("DEQUANTIZE", n.input(8, 4, dtype="int8", scale=0.5), version=2)
    ),
}


def top_k(net, x):
    values, indices = net.op("TOPK_V2", x, scalar(2), count=2)
    net.graph.tensors[indices].type = 2
    return [values, indices]


def build(case, *, after_pool):
    net = Net()
    x = net.input(2, 6, 8, 4)
    if after_pool:
        x = net.op("MAX_POOL_2D", x, filterHeight=1, filterWidth=1, strideH=1, strideW=1)
    return net.finish(*np.atleast_1d(CASES[case](net, x)).tolist())


@pytest.mark.parametrize("after_pool", [False, True], ids=["nhwc", "nchw"])
@pytest.mark.parametrize("case", CASES)
def test_agrees_with_litert(case, after_pool):
    data = build(case, after_pool=after_pool)
    proto = formats.to_proto(convert.to_onnx(formats.load(data)))
    onnx.checker.check_model(proto, full_check=True)
    inputs = random_inputs(data)
    feeds = {entry.name: array for entry, array in zip(proto.graph.input, inputs, strict=True)}
    assert_agrees(run_ort(proto, feeds), run_litert(data, inputs))


def test_every_conversion_has_a_case():
    tested = {op for case in CASES for op in op_names(build(case, after_pool=False))}
    for build_typed in typed_ops.CASES.values():
        build_typed(typed := typed_ops.Typed("float32"))
        tested.update(op_names(typed.net.finish()))
    left = {op for _, op in CONVERTERS if "_SEQUENCE_" not in op and "SUPPRESSION" not in op}
    assert left - tested == {  # which have tests of their own, as those two families have
        *("Convolution2DTransposeBias", "TFLite_Detection_PostProcess", "DENSIFY", "IF", "WHILE"),
        *("INSTANCE_NORM", "RMS_NORM", "STABLEHLO_COMPOSITE", "Erf", "FlexErf"),
    }
