"""TFLite ops for any element type, with inputs on the edges of that type."""

import numpy as np

from tests.cases.flatbuffer_models import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Net

ENCODINGS = {
    "quantized int8": {"dtype": "int8", "scale": 0.043, "zero": -11},
    "quantized uint8": {"dtype": "uint8", "scale": 0.043, "zero": 140},
    "quantized int16": {"dtype": "int16", "scale": 0.00017},
}
PLAIN = "float32 float16 float64 int8 uint8 int16 int32 uint32 int64 bool"
KINDS = {**{name: {"dtype": name} for name in PLAIN.split()}, **ENCODINGS}

BOOL, INT32, INT64 = {"dtype": "bool"}, {"dtype": "int32"}, {"dtype": "int64"}
PADS = [[0, 0], [1, 2], [2, 0], [0, 3]]
IMAGE = (2, 6, 8, 4)
_FLOATS = [0, -0.0, 1, -1, 0.1, -0.1, 0.3, 0.5, -0.5, 1.5, 2.5, -2.5, 3, 6, 7, -7, 0.7, 1e-3, 20]


class Typed:
    """Adds inputs and ops of one kind to a net, and keeps an array for each input."""

    def __init__(self, kind, *, open_sizes=False):
        self.net, self.kind, self.open_sizes = Net(), KINDS[kind], open_sizes
        self.dtype, self.random = np.dtype(self.kind["dtype"]), np.random.default_rng(0)
        self.is_quantized, self.inputs = "scale" in self.kind, []

    def elements(self, shape, small=False):
        if self.dtype.kind == "f":
            return self.random.choice(_FLOATS, shape).astype(self.dtype)
        if self.dtype.kind == "b":
            return self.random.random(shape) < 0.5
        limits = np.iinfo(self.dtype)
        low, high = (max(limits.min, -9), 9) if small else (limits.min, limits.max)
        if self.dtype.itemsize > 2 and not small:  # overflow of these is undefined
            low, high = max(low, -(2**24) - 9), 2**24 + 9
        edges = np.array([low, high, low + 1, high - 1, 0, 1, 2, 3, max(low, -1), max(low, -2)])
        drawn = self.random.integers(low, high, shape, endpoint=True)
        mixed = np.where(self.random.random(shape) < 0.3, self.random.choice(edges, shape), drawn)
        return mixed.astype(self.dtype)

    def fed(self, array, **fields):
        self.inputs.append(np.asarray(array))
        return self.net.input(*np.shape(array), **{"dtype": self.inputs[-1].dtype.name} | fields)

    def x(self, *shape, small=False, low=None, **fields):
        """`low` is the smallest real number that it may hold."""
        array = self.elements(shape or IMAGE, small and not self.is_quantized)
        if low is not None and self.dtype.kind != "b":
            least = low / self.kind.get("scale", 1) + self.kind.get("zero", 0)
            array = np.maximum(array, np.ceil(least) if self.dtype.kind != "f" else least)
        axes = [1, 2] if self.open_sizes and array.ndim == 4 else []
        return self.fed(array.astype(self.dtype), open_axes=axes, **self.kind | fields)

    def nonzero(self, *shape):
        array = self.elements(shape)
        array[array == self.kind.get("zero", 0)] = 5
        return self.fed(array, **self.kind)

    def number(self, value):
        return self.net.constant(np.array(value), **self.kind)

    def other(self, factor):
        """The same type on another scale."""
        if not self.is_quantized:
            return self.kind
        shift = 0 if self.dtype == np.int16 else 23
        zero = self.kind.get("zero", 0) + shift
        return self.kind | {"scale": self.kind["scale"] * factor, "zero": zero}

    def spanning(self, low, high):
        """The encoding that LiteRT prescribes for a result in this range."""
        if not self.is_quantized:
            return self.kind
        if self.dtype == np.int16:
            return self.kind | {"scale": max(-low, high) / 32768}
        scale = (high - low) / 256
        zero = min(np.iinfo(self.dtype).min - round(low / scale), np.iinfo(self.dtype).max)
        return self.kind | {"scale": scale, "zero": zero}

    def op(self, op_type, *inputs, out=None, **options):
        return self.net.op(op_type, *inputs, out=out or self.kind, **options)

    def layer(self, shape, axis, per_channel=True):
        """Weights and a bias."""
        net, count = self.net, shape[axis]
        if not self.is_quantized:
            return [net.constant(self.elements(s, True), self.dtype) for s in (shape, (count,))]
        is_signed = self.dtype != np.uint8
        scale = self.random.uniform(0.001, 0.004, count if per_channel and is_signed else 1)
        steps = self.random.integers(-127, 128, shape) + (0 if is_signed else 128)
        stored = {"dtype": "int8"} if is_signed else {"dtype": "uint8", "zero": 120}
        sums = self.random.integers(-9000, 9000, count)
        bias_type = "int64" if self.dtype == np.int16 else "int32"
        bias = net.constant(sums, bias_type, scale=scale * self.kind["scale"])
        return [net.constant(steps, scale=scale, axis=axis, **stored), bias]


def scalar(number):
    return np.array(number)


def simple(op_type, *inputs, **options):
    return lambda t: t.op(op_type, t.x(), *inputs, **options)


def rescaling(op_type, *inputs, factor=0.7, low=None, **options):
    return lambda t: t.op(
        op_type, t.x(low=low, small=True), *inputs, out=t.other(factor), **options
    )


def bounded(op_type, low, high, **options):
    return lambda t: t.op(op_type, t.x(), out=t.spanning(low, high), **options)


def binary(op_type, factor=1.7, small=False, **options):
    return lambda t: t.op(
        op_type,
        t.x(small=small),
        t.x(8, 1, small=small, **t.other(0.6)),
        out=t.other(factor),
        **options,
    )


def pool(op_type, size, stride, padding, activation=0):
    window = {"filterHeight": size, "filterWidth": size - 1, "strideH": stride, "strideW": stride}
    return simple(op_type, padding=padding, fusedActivationFunction=activation, **window)


def strided(starts, ends, steps, **masks):
    return simple("STRIDED_SLICE", starts, ends, steps, **({"beginMask": 0} | masks))


def convolution(op_type, shape, axis, per_channel=True, **options):
    return lambda t: t.net.conv(
        t.x(), *t.layer(shape, axis, per_channel), op_type, out=t.other(1.3), **options
    )


def transposed(size, kernel, stride, padding):
    def build(t):
        weights, bias = t.layer((3, kernel, kernel, 4), 0)
        window = {"strideH": stride, "strideW": stride, "padding": padding}
        inputs = [2, *size, 3], weights, t.fed(t.elements(IMAGE), **t.kind), bias
        return t.op("TRANSPOSE_CONV", *inputs, out=t.other(1.3), version=3, **window)

    return build


def padded_convolution(t):
    x = t.op("PAD", t.x(), [[0, 0], [1, 2], [2, 0], [0, 0]])
    return t.net.conv(x, *t.layer((5, 3, 3, 4), 0), padding=VALID, stride=2, out=t.other(1.3))


def spectra(t, x, lengths):
    pair = {"dtype": "complex64"}
    y = t.op("EXPAND_DIMS", t.op("RFFT2D", x, lengths, out=pair), [0], out=pair)
    phases = t.net.constant(np.exp(1j * np.arange(lengths[1] // 2 + 1)) / 30, "complex64")
    y = t.op("MUL", t.op("MUL", y, phases, out=pair), t.op("CAST", 0.5, out=pair), out=pair)
    return [t.op(op_type, y) for op_type in ("REAL", "IMAG", "COMPLEX_ABS")]


def with_indices(t, op_type, *inputs, **options):
    values, indices = t.op(op_type, *inputs, count=2, **options)
    vars(t.net.graph.tensors[indices]).update(type=2, quantization=None)
    return [values, indices]


def divided(op_type, **options):
    return lambda t: t.op(op_type, t.x(), t.nonzero(*IMAGE), **options)


def ranging(*numbers):
    return lambda t: t.op("RANGE", *(t.fed(np.array(n).astype(t.dtype)) for n in numbers))


_UNARY = "ABS CEIL COS ELU EXP FLOOR GELU HARD_SWISH LEAKY_RELU RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
_COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
_TALL_WINDOW = {"filterHeight": 7, "filterWidth": 1, "strideH": 2, "strideW": 2}
_GRIDS = ({"alignCorners": False}, {"alignCorners": True}, {"halfPixelCenters": True})

CASES = {
    **{op: rescaling(op) for op in _UNARY.split()},
    **{op: simple(op) for op in ("NEG", "ROUND", "SIGN", "SQUARE", "ZEROS_LIKE")},
    **{op: rescaling(op, low=0.1) for op in ("LOG", "SQRT", "RSQRT")},
    "SIN": rescaling("SIN"),
    "ABS of the lowest": simple("ABS"),
    "LEAKY_RELU by 0.3": rescaling("LEAKY_RELU", alpha=0.3),
    "GELU by tanh": rescaling("GELU", approximate=True),
    "LOGISTIC": bounded("LOGISTIC", 0, 1),
    "TANH": bounded("TANH", -1, 1),
    "SOFTMAX": bounded("SOFTMAX", 0, 1, beta=0.7),
    "LOG_SOFTMAX": bounded("LOG_SOFTMAX", -16, 0),
    "L2_NORMALIZATION": bounded("L2_NORMALIZATION", -1, 1, fusedActivationFunction=0),
    "LRN": simple("LOCAL_RESPONSE_NORMALIZATION", radius=5, bias=2.0, alpha=0.3, beta=0.7),
    "LRN, rising": simple("LOCAL_RESPONSE_NORMALIZATION", radius=4, bias=2.0, alpha=0.3, beta=-1),
    "LRN without options": simple("LOCAL_RESPONSE_NORMALIZATION"),
    **{op: binary(op) for op in ("ADD", "SUB")},
    **{op: binary(op, 3, small=True) for op in ("MUL", "SQUARED_DIFFERENCE", "PRELU", "ATAN2")},
    "MUL, overflowing": lambda t: t.op("MUL", t.x(), t.x(small=True)),
    "PRELU by int8": lambda t: t.op("PRELU", t.x(), t.fed(np.int8([9, -128, 0, 77]), scale=0.01)),
    "PRELU of the smaller": lambda t: t.op("PRELU", t.x(8, 1), t.x(**t.other(0.1))),
    **{
        f"{op} with activation {number}": binary(op, small=True, fusedActivationFunction=number)
        for op, number in (("ADD", RELU), ("SUB", RELU6), ("MUL", RELU_N1_TO_1))
    },
    **{op: divided(op) for op in ("DIV", "FLOOR_DIV", "FLOOR_MOD")},
    "DIV with activation": divided("DIV", fusedActivationFunction=RELU6),
    "POW": lambda t: t.op("POW", t.x(small=True, low=0.1), t.x(4, small=True, low=0)),
    "ADD_N": lambda t: t.op("ADD_N", t.x(), t.x(), t.x()),
    **{
        op: lambda t, op=op: t.op(op, t.x(), t.x(4))
        for op in ("MAXIMUM", "MINIMUM", "LOGICAL_AND", "LOGICAL_OR", "BITWISE_XOR")
    },
    "RIGHT_SHIFT": lambda t: t.op("RIGHT_SHIFT", t.x(), t.x(small=True)),
    "LOGICAL_NOT": simple("LOGICAL_NOT"),
    **{
        op: lambda t, op=op: t.op(op, t.x(small=True), t.x(8, 1, small=True), out=BOOL)
        for op in _COMPARISONS.split()
    },
    "LESS on two scales": lambda t: t.op("LESS", t.x(), t.x(**t.other(0.6)), out=BOOL),
    "SELECT": lambda t: t.op("SELECT", t.fed([True, False]), t.x(), t.x()),
    "SELECT by a scalar": lambda t: t.op("SELECT", t.fed(True), t.x(), t.x()),
    "SELECT_V2": lambda t: t.op("SELECT_V2", t.fed([True, False] * 2), t.x(), t.x(8, 1)),
    **{f"CAST to {name}": simple("CAST", out={"dtype": name}) for name in PLAIN.split()},
    **{f"QUANTIZE to {name}": simple("QUANTIZE", out=kind) for name, kind in ENCODINGS.items()},
    "QUANTIZE to int32": simple("QUANTIZE", out={"dtype": "int32", "scale": 1e-5}),
    "DEQUANTIZE": simple("DEQUANTIZE", out={"dtype": "float32"}),
    **{
        f"{op} {size} by {stride}": pool(op, size, stride, padding, activation)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
        for size, stride, padding, activation in (
            (3, 2, SAME, 0),
            (9, 1, SAME, 0),
            (2, 5, SAME, 0),
            (4, 4, SAME, 0),
            (3, 1, VALID, RELU6),
        )
    },
    "CONV_2D": convolution("CONV_2D", (6, 3, 2, 4), 0, stride=2, activation=RELU6),
    "CONV_2D per tensor": convolution("CONV_2D", (6, 2, 2, 4), 0, False, stride=5),
    "CONV_2D, grouped": convolution("CONV_2D", (6, 3, 3, 2), 0, activation=RELU),
    "CONV_2D, dilated": convolution("CONV_2D", (6, 3, 2, 4), 0, stride=2, dilationHFactor=2),
    "CONV_2D of too little": lambda t: t.net.conv(
        t.fed(t.elements(IMAGE), **t.kind), *t.layer((2, 7, 1, 4), 0), padding=VALID, out=t.kind
    ),
    "MAX_POOL_2D of too little": lambda t: t.op(
        "MAX_POOL_2D", t.fed(t.elements(IMAGE), **t.kind), padding=VALID, **_TALL_WINDOW
    ),
    "CONV_2D after PAD": padded_convolution,
    "DEPTHWISE_CONV_2D": convolution("DEPTHWISE_CONV_2D", (1, 3, 2, 8), 3, depthMultiplier=2),
    "TRANSPOSE_CONV same": transposed((11, 15), 4, 2, SAME),
    "TRANSPOSE_CONV valid": transposed((13, 18), 3, 2, VALID),
    **{
        f"FULLY_CONNECTED {options}": lambda t, options=options: t.op(
            "FULLY_CONNECTED", t.x(2, 3, 16), *t.layer((5, 16), 0), out=t.other(1.3), **options
        )
        for options in ({}, {"keepNumDims": True, "fusedActivationFunction": RELU})
    },
    "BATCH_MATMUL": lambda t: t.op(
        "BATCH_MATMUL", t.x(2, 1, 5, 3), t.x(4, 6, 5), out=t.other(9), adjX=True, adjY=True
    ),
    "BATCH_MATMUL to int32": lambda t: t.op("BATCH_MATMUL", t.x(2, 5, 3), t.x(3, 6), out=INT32),
    **{
        f"{op} over {axes}": rescaling(op, axes, factor=factor, keepDims=keep)
        for op, factor in (("MEAN", 0.7), ("SUM", 4))
        for axes, keep in (([1, 2], True), ([-3, 1], False))
    },
    **{op: simple(op, [1, 2]) for op in ("REDUCE_MAX", "REDUCE_MIN", "REDUCE_ANY", "REDUCE_ALL")},
    "MEAN of large numbers": simple("MEAN", [2]),
    "SUM of large numbers": simple("SUM", [2]),
    "REDUCE_PROD": rescaling("REDUCE_PROD", [0], factor=5),
    **{
        f"{op} of nothing": lambda t, op=op: t.op(op, t.x(2, 3, 0), [2])
        for op in ("SUM", "REDUCE_PROD", "REDUCE_ANY", "REDUCE_ALL")
    },
    "SUM of a scalar": lambda t: t.op("SUM", t.fed(t.elements(()), **t.kind), [0]),
    "ARG_MAX": simple("ARG_MAX", [-1], out=INT32, outputType=2),
    "ARG_MIN": simple("ARG_MIN", [1], out=INT64, outputType=4),
    "TOPK_V2": lambda t: with_indices(t, "TOPK_V2", t.x(), scalar(3)),
    "CUMSUM": simple("CUMSUM", [2], exclusive=True, reverse=True),
    "PAD": simple("PAD", PADS),
    "PADV2": lambda t: t.op("PADV2", t.x(), PADS, t.number([1])),
    **{f"MIRROR_PAD {mode}": simple("MIRROR_PAD", PADS, mode=mode) for mode in (0, 1)},
    **{
        f"{op} to {size} {options}": simple(op, size, version=3, **options)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for size in ([12, 32], [246, 5], [1, 14])
        for options in _GRIDS
    },
    "RESIZE_BILINEAR without options": simple("RESIZE_BILINEAR", [9, 9]),
    "DEPTH_TO_SPACE": lambda t: t.op("DEPTH_TO_SPACE", t.x(2, 3, 2, 12), blockSize=2),
    "SPACE_TO_DEPTH": simple("SPACE_TO_DEPTH", blockSize=2),
    "SPACE_TO_BATCH_ND": simple("SPACE_TO_BATCH_ND", [2, 3], [[2, 0], [0, 1]]),
    "BATCH_TO_SPACE_ND": simple("BATCH_TO_SPACE_ND", [2, 1], [[1, 0], [0, 2]]),
    "RESHAPE": simple("RESHAPE", [2, -1, 4]),
    "RESHAPE of nothing": lambda t: t.op("RESHAPE", t.x(2, 0, 3), [0, 5]),
    "EXPAND_DIMS": simple("EXPAND_DIMS", [-2]),
    "SQUEEZE without options": lambda t: t.op("SQUEEZE", t.x(1, 3, 1)),
    "TRANSPOSE": simple("TRANSPOSE", [2, 0, -1, 1]),
    "CONCATENATION": lambda t: t.op("CONCATENATION", t.x(), t.x(2, 6, 0, 4), t.x(), axis=-2),
    "CONCATENATION, rescaling": lambda t: t.op("CONCATENATION", t.x(), t.x(**t.other(0.6))),
    "PACK": lambda t: t.op("PACK", t.x(), t.x(), valuesCount=2, axis=-2),
    "UNPACK": simple("UNPACK", count=4, num=4, axis=-1),
    "SPLIT": lambda t: t.op("SPLIT", scalar(-1), t.x(), count=2, numSplits=2),
    "SPLIT_V": simple("SPLIT_V", [0, -1, 3], scalar(2), count=3, numSplits=3),
    "SHAPE": simple("SHAPE", out=INT64, outType=4),
    "RANK": simple("RANK", out=INT32),
    "FILL": lambda t: t.op("FILL", [2, 3], t.number(1)),
    "RANGE": ranging(3, -20, -4),
    "RANGE by tenths": ranging(0, 0.3, 0.1),
    "RANGE by sevenths": ranging(0, 700, 0.7),
    "BROADCAST_TO": lambda t: t.op("BROADCAST_TO", t.x(3, 1), [2, 3, 4], version=2),
    "BROADCAST_ARGS": lambda t: t.op("BROADCAST_ARGS", t.number([3, 1, 5]), t.number([4, 1])),
    "TILE": simple("TILE", [1, 2, 1, 3]),
    "SLICE": simple("SLICE", [0, 1, 2, 0], [-1, 3, -1, 2]),
    "REVERSE_V2": simple("REVERSE_V2", [-2, 1]),
    "STRIDED_SLICE": strided([0, 5, 1, -3], [9, 0, -1, 4], [1, -2, 3, 1]),
    "STRIDED_SLICE from before the start": strided([0, -7], [2, -9], [1, -1]),
    "STRIDED_SLICE by offsets": strided([0, -2, 9, -9], [2, 2, -3, 2], [1, 1, -1, 1], offset=True),
    "STRIDED_SLICE without options": simple("STRIDED_SLICE", [1], [2], [1]),
    "GATHER": simple("GATHER", [[3, 0], [1, 1]], axis=1),
    "GATHER by batch": simple("GATHER", [[[3], [0]], [[1], [1]]], axis=2, batchDims=1),
    "GATHER_ND": simple("GATHER_ND", [[1, 5], [0, 2]]),
    "EMBEDDING_LOOKUP": lambda t: t.op("EMBEDDING_LOOKUP", [1, 0, 1], t.x(2, 5)),
    "SCATTER_ND": lambda t: t.op(
        "SCATTER_ND", t.fed(np.int32([[[1], [3]], [[1], [0]]])), t.x(2, 2, 3, small=True), [5, 3]
    ),
    "SPARSE_TO_DENSE": lambda t: t.op(
        "SPARSE_TO_DENSE", t.fed(np.int32([[0, 1], [2, 0]])), [3, 2], t.x(2), t.number(1)
    ),
    "SEGMENT_SUM": lambda t: t.op("SEGMENT_SUM", t.x(4, 3), t.fed(np.int32([0, 0, 1, 2]))),
    **{
        op: lambda t, op=op: t.op(op, t.x(4, 3, small=True), t.fed(np.int32([2, -3, 0, 2])), [4])
        for op in (f"UNSORTED_SEGMENT_{name}" for name in ("SUM", "PROD", "MAX", "MIN"))
    },
    "DYNAMIC_UPDATE_SLICE": lambda t: t.op(
        "DYNAMIC_UPDATE_SLICE", t.x(), t.x(1, 2, 3, 4), t.fed(np.int32([-1, 3, 7, 1]))
    ),
    "MATRIX_DIAG": lambda t: t.op("MATRIX_DIAG", t.x(2, 3)),
    "MATRIX_SET_DIAG": lambda t: t.op("MATRIX_SET_DIAG", t.x(2, 4, 3), t.x(2, 3)),
    "REVERSE_SEQUENCE": lambda t: t.op(
        "REVERSE_SEQUENCE", t.x(), t.fed(np.int32([0, 6, 3, 1])), seqDim=1, batchDim=3
    ),
    "WHERE": simple("WHERE", out=INT64),
    "UNIQUE": lambda t: with_indices(t, "UNIQUE", t.x(30, small=True), idxOutType=2),
    "BUCKETIZE": simple("BUCKETIZE", out=INT32, boundaries=[-1.0, 0.5, 0.5, 3.0]),
    "FAKE_QUANT": simple("FAKE_QUANT", min=-1.3, max=5.0, numBits=5),
    "RFFT2D": lambda t: spectra(t, t.x(2, 3, 1, 13), [1, 16]),
    "RFFT2D in both axes": lambda t: spectra(t, t.x(5, 11), [8, 8]),
    "ONE_HOT": lambda t: t.op(
        "ONE_HOT", t.fed(np.int32([[0, -1], [4, 2]])), scalar(4), t.number(1), t.number(0), axis=1
    ),
}
