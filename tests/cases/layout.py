"""Small graphs that pin down what the blocked-layout (NCHWc) compiler must do.

The shapes and ceilings are facts taken from ONNX Runtime's NCHWc optimizer tests of October 2019.
A ceiling is the most nodes of a kind that may remain, so doing better passes. All data are small
integers: float32 sums stay exact, whatever their order.
"""

from itertools import product

import numpy as np

from tests.cases.nets import Net


class Case(Net):
    """`unfused` allows standalone nodes, by op. `weight_bytes` is set where weights are shared."""

    def __init__(self, name, reorders_in, reorders_out, unfused=None, weight_bytes=None, opset=11):
        super().__init__(opset=opset, exact=True)
        self.name, self.reorders_in, self.reorders_out = name, reorders_in, reorders_out
        self.unfused, self.weight_bytes = unfused or {}, weight_bytes

    def returns(self, *outputs, **sizes):
        self.proto, self.sizes = self.model(*outputs), sizes
        return self


def single_convs():
    """Every kind of convolution takes its activation in; a 3-channel stem reads NCHW directly."""
    kinds = {
        "stem": (0, (16, 3, 112, 112), (130, 3, 3, 3), {"pads": [1] * 4, "strides": [2, 2]}),
        "dense": (1, (16, 64, 28, 28), (127, 64, 3, 3), {}),
        "grouped": (1, (16, 48, 28, 28), (192, 16, 3, 3), {"group": 3}),
        "depthwise": (1, (16, 96, 28, 28), (96, 1, 3, 3), {"group": 96}),
        "pointwise": (1, (16, 64, 28, 42), (128, 64, 1, 1), {}),
    }
    for kind, activation in product(kinds, ["None", "Relu", "LeakyRelu", "Clip"]):
        reorders_in, x, w, attributes = kinds[kind]
        c = Case(f"{kind}_{activation}", reorders_in, 1)
        yield c.returns(c.activation(c.conv(c.input(*x), *w, **attributes), activation))


def pools():
    """Pooling after a convolution stays in the blocked layout."""
    same = {"kernel_shape": [4, 4], "auto_pad": "SAME_UPPER"}
    for name, op_type, size, attributes in [
        ("max_padded", "MaxPool", (34, 34), {"kernel_shape": [5, 5], "pads": [1] * 4}),
        ("max_dilated", "MaxPool", (66, 77), {"kernel_shape": [3, 3], "dilations": [2, 2]}),
        ("average", "AveragePool", (34, 34), same),
        ("average_with_pad", "AveragePool", (34, 34), {**same, "count_include_pad": 1}),
    ]:
        c = Case(f"pool_{name}", 1, 1)
        yield c.returns(c.op(op_type, c.conv(c.input(1, 48, *size), 160, 48, 5, 5), **attributes))
    for op_type in ["GlobalMaxPool", "GlobalAveragePool"]:
        c = Case(f"pool_{op_type}", 1, 1)
        y = c.conv(c.input(1, 96, 54, 54), 160, 96, 3, 3, dilations=[2, 2])
        yield c.returns(c.op(op_type, y))


def residuals():
    """A sum of two convolutions goes into one of them, unless both end in an activation."""
    for op_type, opset, after in product(["Add", "Sum"], [7, 10, 11], ["None", "Relu"]):
        c = Case(f"residual_{op_type}_{opset}_{after}", 1, 1, opset=opset)
        x = c.input(1, 32, 28, 28)
        total = c.op(op_type, c.conv(x, 32, 32, 3, 3), c.conv(x, 32, 32, 3, 3))
        yield c.returns(c.activation(total, after))
    c = Case("residual_no_bias", 1, 1)
    x = c.input(1, 32, 28, 28)
    yield c.returns(c.op("Add", *(c.conv(x, 32, 32, 3, 3, bias=False) for _ in range(2))))
    for pair in product(["None", "Relu"], repeat=2):
        c = Case(f"residual_of_{'_'.join(pair)}", 1, 1, {"Add": int("None" not in pair)})
        x = c.input(1, 32, 28, 28)
        yield c.returns(c.op("Add", *(c.activation(c.conv(x, 32, 32, 3, 3), a) for a in pair)))


def concats():
    """Aligned channel concatenation stays blocked; the others may leave the layout."""
    for axis, middle, reorders_out in [(1, 96, 1), (1, 98, 3), (0, 64, 3)]:
        c = Case(f"concat_axis{axis}_{middle}", 1, reorders_out, {"Concat": 1})
        x = c.input(1, 48, 17, 34)
        yield c.returns(
            c.op("Concat", *(c.conv(x, n, 48, 5, 5) for n in (64, middle, 64)), axis=axis)
        )


def shared_weights():
    """A weight that several convolutions use is packed once."""
    c = Case("shared_dense", 3, 3, weight_bytes=int(1.5 * 4 * 64 * 64 * 9))
    w, b = c.weights(60, 64, 3, 3), c.weights(60)
    yield c.returns(*(c.op("Conv", c.input(1, 64, 7, 7), w, b) for _ in range(3)))
    c = Case("shared_depthwise_and_stem", 2, 4, weight_bytes=int(2.5 * 4 * 64 * 10))
    w, b = c.weights(64, 1, 3, 3), c.weights(64)
    yield c.returns(*(c.op("Conv", c.input(1, n, 7, 7), w, b, group=n) for n in (64, 64, 1, 1)))


def dynamic_sizes():
    """The Add fuses only if symbolic shapes prove its two inputs equal for every image size."""
    c = Case("dynamic_same_padding", 0, 1)
    stem = c.conv(c.input(1, 3, "H", "W"), 48, 3, 3, 3, pads=[1] * 4)
    left = c.op("MaxPool", stem, kernel_shape=[3, 3], pads=[1] * 4)
    right = c.op("MaxPool", stem, kernel_shape=[3, 3], auto_pad="SAME_LOWER")
    left = c.conv(left, 64, 48, 3, 3, pads=[1] * 4)
    yield c.returns(
        c.op("Add", left, c.conv(right, 64, 48, 3, 3, auto_pad="SAME_UPPER")), H=50, W=100
    )
    c = Case("dynamic_stride_two", 0, 1)
    stem = c.conv(c.input(1, 1, "H", "W"), 16, 1, 1, 1)
    left = c.conv(stem, 16, 16, 2, 2, pads=[1, 1, 0, 0], strides=[2, 2])
    left = c.conv(left, 16, 16, 2, 2, auto_pad="SAME_UPPER")
    yield c.returns(c.op("Add", left, c.conv(stem, 16, 16, 1, 1, strides=[2, 2])), H=49, W=98)


def mixed_and_unaligned():
    """One tensor serves both layouts; channel counts that fill no block still run natively."""
    c = Case("mixed_consumers", 0, 2, {"Neg": 1, "Add": 1})
    stem = c.conv(c.input(6, 5, 11, 11), 96, 5, 2, 2)
    yield c.returns(
        c.op("Add", c.conv(stem, 96, 96, 3, 3, auto_pad="SAME_LOWER"), c.op("Neg", stem))
    )
    c = Case("unaligned_channels", 4, 4, {"Conv": 3, "MaxPool": 1})
    yield c.returns(
        c.conv(c.input(1, 60, 28, 42), 128, 60, 1, 1),
        c.conv(c.input(1, 48, 28, 42), 128, 12, 3, 3, group=4),
        c.conv(c.input(1, 64, 28, 42), 48, 16, 3, 3, group=4),
        c.op("MaxPool", c.input(1, 60, 12, 12), kernel_shape=[2, 2]),
    )


def volumes():
    """A 3-D convolution takes in a per-channel Add and a per-channel or scalar Mul."""
    for name, scale in [("per_channel", (32, 1, 1, 1)), ("scalar", ())]:
        c = Case(f"conv3d_add_mul_{name}", 1, 1)
        y = c.conv(c.input(1, 16, 6, 14, 14), 32, 16, 3, 3, 3, pads=[1] * 6)
        y = c.op("Add", y, c.weights(32, 1, 1, 1))
        yield c.returns(c.op("Mul", y, c.constant(np.full(scale, 2, np.float32))))


_FAMILIES = (
    single_convs,
    pools,
    residuals,
    concats,
    shared_weights,
    dynamic_sizes,
    mixed_and_unaligned,
    volumes,
)
CASES = {case.name: case for family in _FAMILIES for case in family()}
