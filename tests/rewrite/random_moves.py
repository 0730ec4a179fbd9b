"""The steps from which random graphs grow. Each returns a new tensor, or None if it cannot."""

import math

import numpy as np
from onnx import TensorProto, helper

from tests.rewrite.random_graphs import Tensor

MOVES = []


def move(weight):
    def register(function):
        MOVES.extend([function] * weight)
        return function

    return register


def replaced(sizes, axis, size):
    return [*sizes[:axis], size, *sizes[axis + 1 :]]


@move(8)
def constant_arithmetic(g, x):
    shape = [1] * g.pick(0, *range(x.rank + 1), x.rank, min(x.rank + 1, 5))
    for _ in range(g.pick(0, 1, 1, 2) if shape else 0):
        axis = -g.random.randint(1, len(shape))
        size = x.fixed(axis) if -axis <= x.rank else 1
        shape[axis] = g.pick(1, 1, 2) if size == 1 else size or 1
    op = g.pick("Add", "Sub", "Mul", "Div")
    neutral = np.full(shape, op in ("Mul", "Div"), np.float32)
    operands = [x.name, g.constant(neutral) if g.chance(0.2) else g.positive(*shape)]
    name = g.op(op, *(operands[::-1] if op != "Div" and g.chance(0.4) else operands))
    return x.reshaped(name, lambda sizes: np.broadcast_shapes(tuple(sizes), tuple(shape)))


@move(3)
def tensor_arithmetic(g, x):
    other = g.pick(*g.tensors[-4:], g.pick(*g.tensors))
    try:
        shapes = list(map(np.broadcast_shapes, x.shapes, other.shapes))
    except ValueError:
        return None
    name = x.name
    if g.chance(0.3):
        name = g.op("Expand", name, g.op("Shape", g.pick(x, other).name))
    return Tensor(g.op(g.pick("Add", "Sub", "Mul"), name, other.name), shapes)


@move(3)
def batch_normalization(g, x):
    if x.rank < 2 or not (c := x.fixed(1)):
        return None
    parameters = g.positive(c), g.normal(c), g.normal(c), g.positive(c)
    name = g.op("BatchNormalization", x.name, *parameters, epsilon=g.pick(1e-5, 0.1))
    return Tensor(name, x.shapes)


@move(5)
def convolution(g, x):
    if not 3 <= x.rank <= 5 or not (channels := x.fixed(1)):
        return None
    groups = g.pick(*(n for n in (1, 1, 2, channels) if channels % n == 0))
    filters, spatial = groups * g.pick(1, 2, 4), x.rank - 2
    kernel = g.pick(1, 2, 3) if min(min(shape[2:]) for shape in x.shapes) >= 3 else 1
    bias = [g.normal(filters)] if g.chance(0.6) else []
    if g.chance(0.25):
        weight = g.normal(channels, filters // groups, *[kernel] * spatial)
        name = g.op("ConvTranspose", x.name, weight, *bias, group=groups)
        return x.reshaped(name, lambda s: [s[0], filters, *(n + kernel - 1 for n in s[2:])])
    weight, pad = g.normal(filters, channels // groups, *[kernel] * spatial), g.pick(0, 0, 1)
    padding, growth = {"pads": [pad] * 2 * spatial}, 2 * pad + 1 - kernel
    if g.chance(0.2):
        padding, growth = g.pick(
            ({"auto_pad": "SAME_UPPER"}, 0), ({"auto_pad": "VALID"}, 1 - kernel)
        )
    name = g.op("Conv", x.name, weight, *bias, group=groups, **padding)
    return x.reshaped(name, lambda s: [s[0], filters, *(n + growth for n in s[2:])])


@move(4)
def matrix_product(g, x):
    columns = g.pick(1, 3, 4)
    flip_a, flip_b = x.rank == 2 and g.chance(0.3), g.chance(0.5)
    if not x.rank or not (inner := x.fixed(0 if flip_a else -1)):
        return None
    if x.rank != 2 or (not flip_a and g.chance(0.5)):
        name = g.op("MatMul", x.name, g.normal(inner, columns))
        return x.reshaped(name, lambda sizes: [*sizes[:-1], columns])
    weight = g.normal(columns, inner) if flip_b else g.normal(inner, columns)
    bias = [g.positive(*g.pick((), (columns,), (1, columns)))] if g.chance(0.7) else []
    options = {"alpha": g.pick(1.0, 0.5), "beta": g.pick(1.0, 2.0)}
    name = g.op("Gemm", x.name, weight, *bias, transA=flip_a, transB=flip_b, **options)
    return x.reshaped(name, lambda sizes: [sizes[flip_a], columns])


@move(3)
def pad_and_window(g, x):
    if not 3 <= x.rank <= 4:
        return None
    ends = [[0, g.pick(0, 0, 0, 1), *(g.pick(0, 1, 2) for _ in range(x.rank - 2))] for _ in "be"]
    fill = [g.scalar(g.pick(0, 0, 1))] if g.chance(0.4) else []
    data = g.op("Relu", x.name) if g.chance(0.3) else x.name
    name = g.op("Pad", data, g.ints(ends[0] + ends[1]), *fill)
    x = x.reshaped(name, lambda sizes: map(sum, zip(sizes, *ends, strict=True)))
    if g.chance(0.4) or min(min(shape[2:]) for shape in x.shapes) < 3:
        return convolution(g, x)
    pad, stride = g.pick(0, 0, 1), g.pick(1, 2)
    op, options = g.pick(("MaxPool", {}), ("AveragePool", {"count_include_pad": g.pick(0, 1)}))
    options |= {"kernel_shape": [3] * (x.rank - 2), "strides": [stride] * (x.rank - 2)}
    name = g.op(op, name, pads=[pad] * 2 * (x.rank - 2), **options)
    return x.reshaped(name, lambda s: [*s[:2], *((n + 2 * pad - 3) // stride + 1 for n in s[2:])])


@move(3)
def transposes(g, x):
    if x.rank < 2:
        return None
    order = g.random.sample(range(x.rank), x.rank)
    x = x.reshaped(g.op("Transpose", x.name, perm=order), lambda s: [s[axis] for axis in order])
    if g.chance(0.5):
        return x
    for _ in range(g.pick(0, 1, 2, 3)):
        g.tensors.append(x)
        x = g.pick(constant_arithmetic, tensor_arithmetic, activation, concatenation)(g, x) or x
    if x.rank != len(order):
        return x
    back = [order.index(axis) for axis in range(x.rank)]
    return x.reshaped(g.op("Transpose", x.name, perm=back), lambda s: [s[axis] for axis in back])


@move(4)
def computed_reshape(g, x):
    if x.rank < 2:
        return None
    axis, sizes = g.random.randrange(x.rank - 1), [g.size_of(x, a) for a in range(x.rank)]
    merge = g.chance(0.6)
    if merge:
        merged = g.ints([-1]) if g.chance(0.4) else g.op("Mul", sizes[axis], sizes[axis + 1])
        sizes[axis : axis + 2] = [merged]
    else:
        sizes[axis : axis + 2] = sizes[axis + 1], sizes[axis]
    if axis and g.chance(0.3):
        sizes[0] = g.ints([0])
    name = g.op("Reshape", x.name, g.op("Concat", *sizes, axis=0))

    def change(s):
        middle = [s[axis] * s[axis + 1]] if merge else [s[axis + 1], s[axis]]
        return [*s[:axis], *middle, *s[axis + 2 :]]

    return x.reshaped(name, change)


@move(4)
def view(g, x):
    axis, ones = g.random.randint(0, x.rank), [a for a in range(x.rank) if x.fixed(a) == 1]
    if g.chance(0.25):
        name = g.op("Flatten", x.name, axis=axis)
        return x.reshaped(name, lambda s: [math.prod(s[:axis]), math.prod(s[axis:])])
    if ones and g.chance(0.6):
        gone = g.pick(*ones)
        name = g.op_with_list("Squeeze", 13, x.name, axes=[gone - g.pick(0, x.rank)])
        return x.reshaped(name, lambda s: s[:gone] + s[gone + 1 :])
    if x.rank >= 5:
        return None
    name = g.op_with_list("Unsqueeze", 13, x.name, axes=[axis])
    return x.reshaped(name, lambda s: [*s[:axis], 1, *s[axis:]])


@move(3)
def slices(g, x):
    for _ in range(g.pick(1, 2) if x.rank else 0):
        axis, step = g.random.randrange(x.rank), g.pick(1, 1, 1, 2, -1)
        start, end = g.pick(0, 0, 1, -2), g.pick(2**63 - 1, 2**63 - 1, 3, 4, -1)
        if step < 0:
            start, end = -1, -(2**63)
        bounds = [g.ints([n]) for n in (start, end, axis - g.pick(0, x.rank), step)]
        if end == 2**63 - 1 and g.chance(0.3):
            bounds[1] = g.op("Add", g.size_of(x, axis), g.ints([g.pick(0, 1)]))
        shapes = [tuple(replaced(s, axis, len(range(s[axis])[start:end:step]))) for s in x.shapes]
        x = Tensor(g.op("Slice", x.name, *bounds), shapes)
    return None if x in g.tensors else x


@move(2)
def halves(g, x):
    if not x.rank or (size := x.fixed(axis := g.random.randrange(x.rank)) or 1) % 2:
        return None
    if g.chance(0.5):
        cuts = g.random.sample([(0, size // 2), (size // 2, g.pick(size, 99))], 2)
        parts = [g.op("Slice", x.name, *(g.ints([n]) for n in (*cut, axis))) for cut in cuts]
    else:
        sequence = g.op("SplitToSequence", x.name, g.ints(size // 2), axis=axis)
        parts = [g.op("SequenceAt", sequence, g.ints(i)) for i in g.pick((0, 1), (-1, 0))]
    if g.chance(0.5):
        return Tensor(g.op("Concat", *parts, axis=axis), x.shapes)
    return x.reshaped(g.op("Sub", *parts), lambda s: replaced(s, axis, size // 2))


@move(2)
def concatenation(g, x):
    if not x.rank:
        return None
    axis, names = g.random.randrange(x.rank), [x.name, g.op("Neg", x.name), x.name]
    names = names[: g.pick(1, 2, 3)]
    name = g.op("Concat", *names, axis=axis - g.pick(0, x.rank))
    return x.reshaped(name, lambda s: replaced(s, axis, s[axis] * len(names)))


@move(4)
def activation(g, x):
    op = g.pick("Relu", "Tanh", "Neg", "Identity", "Dropout", "Cast", "HardSwish", "Gelu")
    if op == "Cast":
        wide = g.op("Cast", x.name, to=g.pick(TensorProto.DOUBLE, TensorProto.FLOAT))
        name = g.op("CastLike", wide, "x") if g.opset >= 15 else g.op("Cast", wide, to=1)
    elif op == "HardSwish":
        clip = g.op("Clip", g.op("Add", x.name, g.scalar(g.pick(3, 3, 2))), *map(g.scalar, (0, 6)))
        name = g.op("Div", g.op("Mul", x.name, clip) if g.chance(0.7) else clip, g.scalar(6))
    elif op == "Gelu":
        erf = g.op("Erf", g.op("Div", x.name, g.scalar(g.pick(2**0.5, 2**0.5, 1.5))))
        a, b, c = g.random.sample([x.name, g.scalar(0.5), g.op("Add", erf, g.scalar(1))], 3)
        name = g.op("Mul", g.op("Mul", a, b), c)
    else:
        name = g.op(op, x.name)
    return Tensor(name, x.shapes)


@move(1)
def layer_normalization(g, x):
    if not x.rank:
        return None
    axes = [g.pick(-1, -1, 0)]
    centered = g.op("Sub", x.name, g.op_with_list("ReduceMean", 18, x.name, axes=axes))
    square = (
        g.op("Pow", centered, g.scalar(2)) if g.chance(0.5) else g.op("Mul", centered, centered)
    )
    variance = g.op("Add", g.op_with_list("ReduceMean", 18, square, axes=axes), g.scalar(0.1))
    return Tensor(g.op("Div", centered, g.op("Sqrt", variance)), x.shapes)


@move(2)
def quantizers(g, x):
    """Rounds an input, since a computed value could fall on either side of a tie."""
    source = g.pick(*g.tensors[:2])
    per_channel = g.opset >= 13 and source.fixed(1) == 4 and g.chance(0.3)
    shape, dtype = (4,) * per_channel, g.pick(np.int8, np.uint8)
    scales = g.data.uniform(0.01, 0.1, shape).astype(np.float32)

    def grid():
        zero = np.full(shape, g.pick(0, 0, 0, 9), dtype)
        scale = g.constant(scales * np.float32(g.pick(1, 1, 1, 3)))
        is_implied = dtype is np.uint8 and not zero.any() and g.chance(0.5)
        return [scale] if is_implied else [scale, g.constant(zero)]

    names = [source.name]
    for _ in range(g.pick(2, 3, 4)):
        parameters = grid()
        codes = g.op("QuantizeLinear", g.pick(*names), *parameters)
        names.append(g.op("DequantizeLinear", codes, *g.pick(parameters, parameters, grid())))
    rounded = Tensor(g.op("Sub", names[-1], g.op("Abs", names[-2])), source.shapes)
    return (
        Tensor(g.op("Add", x.name, rounded.name), x.shapes)
        if x.shapes == source.shapes
        else rounded
    )


@move(1)
def twin(g, x):
    """The last node once more."""
    if not g.nodes or g.nodes[-1].output != [x.name] or g.nodes[-1].op_type == "If":
        return None
    g.nodes.append(type(g.nodes[-1]).FromString(g.nodes[-1].SerializeToString()))
    g.nodes[-1].output[0] = g.name()
    return Tensor(g.nodes[-1].output[0], x.shapes)


@move(2)
def branches(g, x):
    outer, visible, graphs = g.nodes, g.tensors, {}
    for branch in ("then_branch", "else_branch"):
        g.nodes, g.tensors, result = [], list(visible), x
        for _ in range(g.pick(1, 2, 3)):
            step = g.pick(activation, batch_normalization, layer_normalization)
            result = step(g, result) or activation(g, result)
        output = helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)
        graphs[branch] = helper.make_graph(g.nodes, branch, [], [output])
    g.nodes, g.tensors = outer, visible
    size = g.size_of(g.tensors[0], g.pick(0, 1, 2))
    return Tensor(g.op("If", g.op("Greater", size, g.ints([g.pick(1, 4)])), **graphs), x.shapes)
