"""Seeded generators of models that compute with shapes."""

import random

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

INT64_MAX, INT64_MIN = 2**63 - 1, -(2**63)


class Program:
    def __init__(self, seed, opset):
        self.random = random.Random(seed)
        self.opset = opset
        self.nodes, self.constants = [], []

    def pick(self, *options):
        return self.random.choice(options)

    def between(self, low, high, count=None):
        if count is None:
            return self.random.randint(low, high)
        return [self.random.randint(low, high) for _ in range(count)]

    def constant(self, value, dtype=np.int64):
        name = f"k{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Add a node. Inputs that are not names become int64 constants."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def listed(self, op_type, data, since, outputs=1, attributes=None, **lists):
        """An op whose lists were attributes before the opset `since`."""
        if self.opset < since:
            return self.op(op_type, data, outputs=outputs, **lists, **attributes or {})
        return self.op(op_type, data, *lists.values(), outputs=outputs, **attributes or {})

    def model(self, shape, result):
        source = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        graph = helper.make_graph(
            self.nodes, "g", [source], [onnx.ValueInfoProto(name=result)], self.constants
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def _through_float(p, a, b):
    dtype, code = p.pick(*[(np.float32, TensorProto.FLOAT)] * 3, (np.float64, TensorProto.DOUBLE))
    number = p.op("Cast", a, to=code)
    for _ in range(p.between(1, 3)):
        constant = p.constant(p.pick(2, 3, 7, 32, 0.5, 1.5, 0.7, 0.1, -2, -0.25, 1 / 3), dtype)
        other = p.pick(constant, constant, None) or p.op("Cast", _positive(p, b), to=code)
        number = p.op(p.pick("Add", "Sub", "Mul", "Div", "Div", "Min", "Max"), number, other)
        if unary := p.pick("Floor", "Ceil", "Neg", "Abs", "Round", None, None, None):
            number = p.op(unary, number)
    return p.op("Cast", number, to=TensorProto.INT64)


def _positive(p, a):
    return p.op("Add", p.op("Abs", a), 1)


def _divisor(p, b):
    return p.pick(2, 3, 4, -2, -3, [1, 8, -5], None) or _positive(p, b)


def _test(p, a, b):
    compare = p.pick("Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual")
    first = p.op(compare, a, p.pick(b, p.between(-1, 6)))
    if logic := p.pick("And", "Or", "Xor", None, None):
        return p.op(logic, first, p.op("Not", p.op("Cast", b, to=TensorProto.BOOL)))
    return first


def _shuffled(p, a, b):
    grid = p.op("Transpose", p.op("Reshape", p.op("Concat", a, b, axis=0), [-1, 2]))
    backwards = p.op("Slice", grid, [p.pick(-1, INT64_MAX)], [INT64_MIN], [p.pick(0, -1)], [-1])
    return p.op("Split", p.op("Reshape", backwards, [-1]), [3, 3], outputs=2)[p.between(0, 1)]


def _reduced(p, a, b):
    total = p.op(p.pick("ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin"), a)
    return p.op("Expand", total, [3])


# Each takes two int64 vectors of length 3, and gives another.
_VECTOR_STEPS = [
    lambda p, a, b: p.op(p.pick("Add", "Sub", "Mul", "Min", "Max"), a, b),
    lambda p, a, b: p.op(p.pick("Add", "Sub", "Mul", "Min", "Max"), p.between(-5, 5, 3), a),
    lambda p, a, b: p.op(p.pick("Neg", "Abs", "Sign", "Identity"), a),
    lambda p, a, b: p.op("Div", a, _divisor(p, b)),
    lambda p, a, b: p.op("Mod", a, _divisor(p, b), fmod=p.between(0, 1)),
    lambda p, a, b: p.op("Gather", a, p.between(-3, 2, 3)),
    lambda p, a, b: p.op("Where", _test(p, a, b), a, b),
    lambda p, a, b: p.op("Clip", a, p.between(-3, 3), p.between(2, 9)),
    lambda p, a, b: p.op("Cast", _test(p, a, b), to=TensorProto.INT64),
    lambda p, a, b: p.op("Cast", p.op("Cast", a, to=p.pick(2, 3, 6, 12)), to=TensorProto.INT64),
    _through_float,
    _through_float,
    _shuffled,
    _reduced,
]


def shape_program(seed):
    """Arithmetic on the shape of x[a, b, c], whose results then size tensors."""
    p = Program(seed, 18)
    vectors = [p.op("Shape", "x")]
    for _ in range(p.between(1, 5)):
        vectors.append(p.pick(*_VECTOR_STEPS)(p, vectors[-1], p.pick(*vectors)))
    last, other = (p.op("Clip", v, -12, 12) for v in (vectors[-1], p.pick(*vectors)))
    p.op("Slice", "x", last, other, [0, -2, 2], [p.pick(1, 1, 2, -1, -3) for _ in range(3)])
    p.op("Range", p.op("Gather", last, 0), p.op("Gather", other, -1), p.pick(1, 2, -1, -3))
    filled = p.op("ConstantOfShape", p.op("Abs", last))
    return p.model(["a", "b", "c"], filled)


def _window(p, *, dilates):
    kernel = p.between(1, 3, 2)
    attributes = {"kernel_shape": kernel, "strides": p.between(1, 3, 2)}
    if dilates and p.pick(True, False):
        attributes["dilations"] = p.between(1, 2, 2)
    if auto_pad := p.pick("VALID", "SAME_UPPER", "SAME_LOWER", None, None, None):
        return attributes | {"auto_pad": auto_pad}
    return attributes | {"pads": [p.between(0, size - 1) for size in kernel * 2]}


def _convolution(p, x):
    window = _window(p, dilates=True)
    weight = p.constant(np.ones((4, 2, *window["kernel_shape"])), np.float32)
    if p.pick(True, False):
        return p.op("Conv", x, weight, group=2, **window)
    extra = [p.between(0, stride - 1) for stride in window["strides"]]
    return p.op("ConvTranspose", x, weight, group=2, output_padding=extra, **window)


def _pool(p, x):
    op_type, dilates_since = p.pick(("MaxPool", 10), ("AveragePool", 19))
    window = _window(p, dilates=p.opset >= dilates_since)
    if "dilations" in window and window.get("auto_pad", "").startswith("SAME"):
        del window["dilations"]  # ONNX Runtime is not the oracle for these
    if p.opset >= 10:
        window["ceil_mode"] = p.between(0, 1)
    return p.op(op_type, x, **window)


def _resize(p, x):
    scales = [1.0, 1.0, *(p.pick(1.0, 2.0, 1.5, 1.1, 2.3, 3.0) for _ in range(2))]
    if p.opset < 9:
        return p.op("Upsample", x, scales=scales)
    if p.opset < 10:
        return p.op("Upsample", x, p.constant(scales, np.float32))
    scales[3] = p.pick(0.5, 0.7, 0.9, 0.25, 2.0)
    region = [p.constant([], np.float32)] if p.opset >= 11 else []
    return p.op("Resize", x, *region, p.constant(scales, np.float32))


def _slice(p, x):
    start, end = (p.pick(*range(-9, 10), 0, 0, INT64_MAX, INT64_MIN, 10**9) for _ in range(2))
    lists = {"starts": [start], "ends": [end], "axes": [p.pick(2, 3)]}
    if p.opset >= 10:
        lists["steps"] = [p.pick(1, 1, 2, 3, -1, -2)]
    return p.listed("Slice", x, 10, **lists)


def _split_and_join(p, x):
    attributes = {"num_outputs": 2} if p.opset >= 18 else {}
    parts = p.op("Split", x, outputs=2, axis=p.pick(2, 3), **attributes)
    return p.op("Concat", *parts, axis=p.pick(2, 3))


def _skip_connection(p, x):
    other = p.pick(_pool, _resize, _slice, _convolution)(p, x)
    return p.op("Concat", x, other, axis=p.pick(2, 3)) if p.pick(0, 1) else p.op("Add", x, other)


_LAYERS = [
    _convolution,
    _pool,
    _pool,
    _resize,
    _slice,
    _split_and_join,
    _skip_connection,
    lambda p, x: p.listed("Pad", x, 11, pads=[0, 0, *p.between(-1, 2, 2)] * 2),
    lambda p, x: p.op("Reshape", x, p.pick([0, 0, -1, 2], [0, 4, 1, -1], [-1, 4, 0, 3])),
    lambda p, x: p.op("Add", x, p.op("Transpose", x, perm=[0, 1, 3, 2])),
    lambda p, x: p.op("MatMul", x, p.op("Transpose", x, perm=[0, 1, 3, 2])),
    lambda p, x: p.op("Tile", x, [1, 1, *p.between(1, 2, 2)]),
    lambda p, x: p.op("DepthToSpace", p.op("SpaceToDepth", x, blocksize=2), blocksize=2),
    lambda p, x: p.listed("ReduceMax", x, 18, axes=[p.pick(0, 2, 3)]),
    lambda p, x: p.listed("Squeeze", p.listed("Unsqueeze", x, 13, axes=[2]), 13, axes=[2]),
]


def layer_program(seed, shape=("n", 4, "h", "w")):
    """A few layers with random geometry at a random opset. It may not run at every size."""
    p = Program(seed, random.Random(-seed).choice([7, 9, 10, 11, 13, 17, 19, 22]))
    x = "x"
    for _ in range(p.between(1, 3)):
        x = p.pick(*_LAYERS)(p, x)
    return p.model(shape, x)
