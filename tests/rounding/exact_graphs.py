"""Random graphs on which the last bit decides, and has one right value.

Sums run over whole numbers, so their order cannot matter. Then come means, scales and shifts that
round, and readers whose edge lies on a value that the graph really reaches.
"""

import numpy as np
from onnx import TensorProto, helper

from netweld.check.inputs.patterns import PATTERNS
from tests.oracle import run_ort
from tests.rewrite import random_moves as moves
from tests.rewrite.random_graphs import RandomGraph, Tensor

AWKWARD = (3, 7, 9, 10, 20, 25, 41, 49, 127.5, 255)


class ExactGraph(RandomGraph):
    def __init__(self, seed):
        super().__init__(seed)
        self.layers = 0
        self.unit = self.pick(1, 1, *AWKWARD)
        self.all_feeds = [
            {name: self.patterned(noise) * np.float32(self.unit) for name, noise in feeds.items()}
            for feeds in self.feeds()
        ]

    def patterned(self, noise):
        pattern = self.pick(*PATTERNS.values())
        return np.rint(pattern(2 * noise, self.data).astype(np.float32)) + 0

    def normal(self, *shape):
        """Hand-made weights, wherever a move asks for trained ones."""
        low, high = self.pick((1, 1), (1, 1), (0, 1), (-1, 1), (0, 3), (-3, 3))
        return self.constant(self.data.integers(low, high + 1, shape).astype(np.float32))

    def positive(self, *shape):
        return self.constant(np.asarray(self.data.integers(1, 4, shape), np.float32))

    def awkward(self, x):
        shape = (x.fixed(-1),) if x.rank and x.fixed(-1) and self.chance(0.2) else ()
        numbers = np.asarray(self.data.choice(AWKWARD, shape), np.float32)
        return self.constant(1 / numbers if self.chance(0.3) else numbers)

    def reached(self, x):
        """One of the values that the tensor takes."""
        (values,) = run_ort(self.finished([x]), self.pick(*self.all_feeds))
        return self.scalar(self.data.choice(values.ravel()))

    def finished(self, results):
        tensors, self.tensors = self.tensors, [*self.tensors[:2], results[0]]
        model, self.tensors = self.model(), tensors
        for x in results[1:]:
            info = helper.make_tensor_value_info(x.name, TensorProto.FLOAT, [None] * x.rank)
            model.graph.output.append(info)
        return model


def layer(g, x):
    if g.layers == 2:  # a third could pass 2**24
        return None
    g.layers += 1
    return g.pick(moves.convolution, wide_convolution, moves.matrix_product)(g, x)


def wide_convolution(g, x):
    """Wide enough for Winograd, and for a pointwise one to move past a pool or a Resize."""
    if x.rank != 4 or not (channels := x.fixed(1)):
        return None
    size, filters = g.pick(1, 3, 3), g.pick(4, 8, 12)
    doubled = g.op("Concat", x.name, x.name, axis=1) if channels < 8 else x.name
    weight = g.normal(filters, channels * (2 if channels < 8 else 1), size, size)
    name = g.op("Conv", doubled, weight, pads=[size // 2] * 4)
    return x.reshaped(name, lambda s: [s[0], filters, *s[2:]])


def enlargement(g, x):
    if x.rank != 4 or g.opset < 13:
        return None
    scales = g.constant(np.array([1, 1, 2, 2], np.float32))
    name = g.op(
        "Resize",
        x.name,
        "",
        scales,
        mode=g.pick("nearest", "linear") if g.layers < 2 else "nearest",
    )
    g.layers = max(g.layers, 1)
    return x.reshaped(name, lambda s: [*s[:2], 2 * s[2], 2 * s[3]])


def transposition(g, x):
    order = g.random.sample(range(x.rank), x.rank)
    name = g.op("Transpose", x.name, perm=order) if order else g.op("Identity", x.name)
    return x.reshaped(name, lambda sizes: [sizes[axis] for axis in order])


def exact_function(g, x):
    return Tensor(g.op(g.pick("Relu", "Abs", "Neg", "Identity"), x.name), x.shapes)


def mean(g, x):
    if 3 <= x.rank <= 4 and min(min(s[2:]) for s in x.shapes) >= 3 and g.chance(0.6):
        stride, spatial = g.pick(1, 2), x.rank - 2
        name = g.op("AveragePool", x.name, kernel_shape=[3] * spatial, strides=[stride] * spatial)
        return x.reshaped(name, lambda s: [*s[:2], *((n - 3) // stride + 1 for n in s[2:])])
    if x.rank < 1:
        return None
    name = g.op_with_list("ReduceMean", 18, x.name, axes=[-1])
    return x.reshaped(name, lambda s: [*s[:-1], 1])


def affine(g, x):
    op = g.pick("Add", "Sub", "Mul", "Mul", "Div", "Div")
    operands = [x.name, g.awkward(x)]
    return Tensor(
        g.op(op, *(operands[::-1] if op != "Div" and g.chance(0.3) else operands)), x.shapes
    )


def normalization(g, x):
    if x.rank < 2 or not (channels := x.fixed(1)):
        return None
    parameters = (g.positive(channels) for _ in "somv")
    return Tensor(g.op("BatchNormalization", x.name, *parameters), x.shapes)


def ramp(g, x):
    top = g.pick(*AWKWARD)
    clipped = g.op("Clip", x.name, g.scalar(0), g.scalar(top))
    return Tensor(g.op("Div", clipped, g.scalar(top)), x.shapes)


def products(g, x):
    """Sums of products that cancel to the bit, unless one of them is not rounded."""
    factor = g.awkward(x)
    first, second = g.op("Mul", x.name, factor), g.op("Mul", g.op("Abs", x.name), factor)
    return Tensor(g.op(g.pick("Add", "Sub"), first, second), x.shapes)


def _subgraph(g, x, step, inputs=(), outputs=()):
    outer, g.nodes = g.nodes, []
    result = step(g, x)
    info = helper.make_tensor_value_info(result.name, TensorProto.FLOAT, None)
    graph = helper.make_graph(g.nodes, g.name(), inputs, [*outputs, info])
    g.nodes = outer
    return graph


def branch(g, x, step=affine):
    graphs = {f"{side}_branch": _subgraph(g, x, step) for side in ("then", "else")}
    condition = g.op("Greater", g.size_of(g.tensors[0], 2), g.ints([4]))
    return Tensor(g.op("If", condition, **graphs), x.shapes)


def loop(g, x, step=affine):
    kinds = TensorProto.INT64, TensorProto.BOOL, TensorProto.FLOAT
    inputs = [
        helper.make_tensor_value_info(g.name(), kind, shape)
        for kind, shape in zip(kinds, ([], [], None), strict=True)
    ]
    body = _subgraph(g, Tensor(inputs[2].name, x.shapes), step, inputs, inputs[1:2])
    return Tensor(g.op("Loop", g.ints(g.pick(1, 2)), "", x.name, body=body), x.shapes)


def as_float(g, name):
    return g.op("Cast", name, to=TensorProto.FLOAT)


def read(g, x, edge):
    """An op that turns the last bit of the tensor, where it equals the edge, into the answer."""
    kind = g.pick("compare", "compare", "step", "step", "integer", "quantize", "root", "divisor")
    if kind == "compare":
        name = as_float(g, g.op(g.pick("Less", "Greater", "Equal"), x.name, edge))
    elif kind == "step":
        op = g.pick("Floor", "Ceil", "Round", "Sign")
        name = g.op(op, g.op("Sub", x.name, edge) if op == "Sign" or g.chance(0.5) else x.name)
    elif kind == "integer":
        name = as_float(g, g.op("Cast", x.name, to=TensorProto.INT64))
    elif kind == "quantize":
        name = as_float(g, g.op("QuantizeLinear", x.name, g.scalar(2), g.constant(np.int8(0))))
    else:
        offset = g.op("Sub", x.name, edge)
        if kind == "root" and g.chance(0.5):
            return Tensor(g.op("Sqrt", offset), x.shapes)
        small = g.op("Add", g.op("Abs", offset), g.scalar(1e-8))
        name = g.op("Log" if kind == "root" else "Reciprocal", small)
    return Tensor(name, x.shapes)


MOVING = [transposition, moves.view, moves.slices, moves.concatenation, exact_function]
SUMMING = [*[layer] * 6, enlargement, *MOVING]
ROUNDING = [*[affine] * 8, normalization, ramp, products, branch, loop, *MOVING]


def exact_case(seed):
    g = ExactGraph(seed)
    x = g.tensors[0]
    g.tensors.append(Tensor(g.op("Div", x.name, g.scalar(g.unit)), x.shapes))
    results = []
    for steps, choices in ((g.pick(0, 1, 2, 4), SUMMING), (g.pick(0, 0, 1), [mean])):
        for _ in range(steps):
            g.extend(g.pick(*choices)(g, g.tensors[-1]))
    for _ in range(g.pick(1, 2)):
        for _ in range(g.pick(1, 2, 3)):
            g.extend(g.pick(*ROUNDING)(g, g.tensors[-1]))
        x = g.tensors[-1]
        edge = g.reached(x)

        def reader(g, x, edge=edge):
            return read(g, x, edge)

        results.append(branch(g, x, reader) if g.chance(0.15) else reader(g, x))
    return g.finished(results), g.all_feeds
