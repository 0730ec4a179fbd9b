"""Draws integer and quantized layers, with sizes on both sides of every tile."""

import itertools
import random
import zlib

import numpy as np

from tests.cases.nets import Net
from tests.codegen.sweeps import Sweep

TYPES = ("uint8", "int8")


def convolved(x, w, group, strides, dilations, pads):
    """In int64, with padding of zeros."""
    rank = len(strides)
    x = np.pad(x, [(0, 0), (0, 0), *zip(pads[:rank], pads[rank:], strict=True)])
    steps = list(zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True))
    sizes = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in steps]
    x = x.reshape(len(x), group, -1, *x.shape[2:])
    w = w.reshape(group, -1, *w.shape[1:])
    total = 0
    for tap in itertools.product(*map(range, w.shape[3:])):
        along = zip(tap, sizes, strides, dilations, strict=True)
        part = x[(..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, n, s, d in along))]
        total = total + np.einsum("ngi...,goi->ngo...", part, w[(..., *tap)])
    return total.reshape(len(x), -1, *sizes)


class Layers(Sweep):
    """One model of many layers, each with inputs of its own. Odd seeds have symbolic sizes."""

    def __init__(self, draws, seed):
        Net.__init__(self, [zlib.crc32(draws[0].__name__.encode()), seed])
        self.random = random.Random(f"{draws[0].__name__} {seed}")
        self.symbolic, self.ranges, self.exact_sums = seed % 2 == 1, {}, []
        self.proto = self.model(*(draw(self) for draw in draws))

    def all_feeds(self):
        return itertools.islice(super().all_feeds(), 3)

    def codes(self, shape, dtype, kind=None):
        """Anything, both extremes or one of them, mostly low as after a Relu, or of 7 bits."""
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        kind = kind or self.pick("any", "any", "ends", "low", "high", "rectified")
        if kind in ("any", "small"):
            shrink = 2 if kind == "small" else 1
            return self.rng.integers(low // shrink, high // shrink + 1, shape).astype(dtype)
        if kind == "rectified":
            return np.array(np.minimum(low + self.rng.exponential(30, shape), high), dtype)
        options = {"ends": [low, high], "low": [low], "high": [high]}[kind]
        return self.rng.choice(options, shape).astype(dtype)

    def zero(self, dtype, *shape):
        return self.pick(np.zeros(shape, dtype), self.codes(shape, dtype))

    def coded_input(self, *dims, dtype, kind=None):
        return self.input(*dims, dtype=dtype, draw=lambda shape: self.codes(shape, dtype, kind))

    def geometry(self, rank, sizes=(1, 1, 2, 3, 3, 3, 5), strides=(1, 1, 1, 2, 2, 3)):
        """The kernel, attributes, and the least input that they fit."""
        kernel, dilations = self.several(rank, *sizes), self.several(rank, 1, 1, 1, 1, 2)
        pads = [self.random.randrange(size) for size in kernel * 2]
        spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
        least = [max(span - pads[a] - pads[a + rank], 1) for a, span in enumerate(spans)]
        attributes = {"strides": self.several(rank, *strides), "dilations": dilations, "pads": pads}
        return kernel, attributes, least

    def dims_of_image(self, channels, least):
        lengths = range(1, 10) if len(least) > 2 else (*range(1, 16), 28, 29, 33)
        return [self.size((1, 1, 2)), channels, *(self.size(lengths, n) for n in least)]

    def source_zero(self, dtype):
        """Its name, and what finds its value among the feeds."""
        if self.pick(0, 0, 1):
            name = self.coded_input(dtype=dtype)
            return name, lambda feeds: feeds[name]
        zero = self.pick(
            self.zero(dtype), self.codes((), dtype, "rectified"), self.codes((), dtype, "low")
        )
        return self.constant(zero), lambda feeds: zero

    def integer_convolution(self, group, inputs, outputs, rank=None, weights=None, **window):
        rank = rank or self.pick(1, 2, 2, 2, 3)
        kernel, attributes, least = self.geometry(rank, **window)
        dims, (ours, theirs) = self.dims_of_image(group * inputs, least), self.several(2, *TYPES)
        order = self.pick(list(range(rank + 2)), [0, *range(2, rank + 2), 1])
        name = self.coded_input(*(dims[axis] for axis in order), dtype=ours)
        x = self.op("Transpose", name, perm=np.argsort(order).tolist())
        w = self.codes((group * outputs, inputs, *kernel), "int8" if weights else theirs, weights)
        w_zero = np.zeros((), "int8") if weights else self.zero(theirs, *self.pick([], [len(w)]))
        zero, zero_in = self.source_zero(ours)

        def sums(feeds):
            source = feeds[name].transpose(np.argsort(order)).astype(int) - zero_in(feeds)
            filters = w.astype(int) - w_zero.reshape(-1, *[1] * (rank + 1))
            return convolved(source, filters, group, **attributes)

        self.exact_sums.append(sums)
        operands = x, self.constant(w), zero, self.constant(w_zero)
        return self.op("ConvInteger", *operands, group=group, **attributes)

    def grid(self, dtype, scale):
        limits = np.iinfo(dtype)
        zero = self.pick(limits.min, *self.rng.integers(limits.min // 2, limits.max // 2, 2))
        return self.floats(scale * self.rng.uniform(0.7, 1.4)), self.constant(zero, dtype)

    def real(self, *dims, dtype=None):
        """A dequantized input of about unit size."""
        dtype = dtype or self.pick(*TYPES)
        codes = self.coded_input(*dims, dtype=dtype, kind="any")
        return self.op("DequantizeLinear", codes, *self.grid(dtype, 2 / np.ptp(_ends(dtype))))

    def stored(self, *shape, axis=0):
        dtype, sizes = self.pick("int8", *TYPES), self.pick([], [shape[axis]])
        scales = self.rng.uniform(0.5, 1.5, sizes) / 74 / np.sqrt(np.prod(shape) / shape[axis])
        middle = 128 * (dtype == "uint8") + self.pick(0, 1) * self.rng.integers(-9, 9, sizes)
        parameters = self.floats(scales), self.constant(middle, dtype)
        codes = self.constant(self.codes(shape, dtype, "any"))
        return self.op("DequantizeLinear", codes, *parameters, axis=axis)

    def bias(self, count):
        codes = self.constant(self.rng.integers(-3000, 3000, count), np.int32)
        return self.op("DequantizeLinear", codes, self.floats(1e-4))

    def quantized(self, y):
        dtype = self.pick(*TYPES)
        y = self.activation(y, self.pick("None", "None", "Relu", "Clip"))
        return self.op("QuantizeLinear", y, *self.grid(dtype, 1 / 50))

    def rounded(self, y, grid=None):
        grid = grid or self.grid(self.pick(*TYPES), 1 / 50)
        return self.op("DequantizeLinear", self.op("QuantizeLinear", y, *grid), *grid)

    def quantized_convolution(self, group, inputs, outputs, **window):
        kernel, attributes, least = self.geometry(self.pick(1, 2, 2, 2), **window)
        x = self.real(*self.dims_of_image(group * inputs, least))
        weights, bias = self.stored(group * outputs, inputs, *kernel), self.bias(group * outputs)
        return self.quantized(self.op("Conv", x, weights, bias, group=group, **attributes))


def _ends(dtype):
    return [np.iinfo(dtype).min, np.iinfo(dtype).max]


def dense_sums(net):
    return net.integer_convolution(1, net.channels(65), net.channels(96))


def pointwise_sums(net):
    return net.integer_convolution(1, net.channels(), net.channels(), sizes=[1], strides=[1])


def stem_sums(net):
    return net.integer_convolution(1, net.pick(1, 2, 3, 4, 7), net.channels(48), sizes=(1, 3, 4, 7))


def winograd_sums(net):
    shape = net.pick(24, 33, 64), net.pick(17, 32, 48)
    return net.integer_convolution(1, *shape, 2, sizes=(2, 3, 3, 3, 3, 5), strides=(1, 1, 1, 2))


def padded_sums(net):
    return net.integer_convolution(1, net.channels(96), net.channels(65), 2, sizes=(3, 3, 4, 5))


def seven_bit_sums(net):
    return net.integer_convolution(1, net.channels(65), net.channels(48), weights="small")


def depthwise_sums(net):
    return net.integer_convolution(net.pick(2, 7, 16, 33), 1, net.pick(1, 1, 1, 2))


def signed_depthwise_sums(net):
    return net.integer_convolution(net.pick(3, 16, 33), 1, 1, 2, "any", sizes=(2, 3, 3, 5, 7))


def grouped_sums(net):
    inputs, outputs = net.pick((2, 2), (4, 4), (3, 5), (16, 16), (8, 24), (17, 9))
    return net.integer_convolution(net.pick(2, 3), inputs, outputs)


def narrow_sums(net):
    return net.integer_convolution(net.pick(4, 8), *net.pick((4, 4), (8, 8)))


def product_sums(net):
    depth, columns, (ours, theirs) = net.channels(), net.channels(), net.several(2, *TYPES)
    name = net.coded_input(*net.pick([], [2]), net.size(), depth, dtype=ours)
    w, w_zero = net.codes((depth, columns), theirs), net.zero(theirs, *net.pick([], [columns]))
    zero, zero_in = net.source_zero(ours)
    net.exact_sums.append(
        lambda feeds: (feeds[name].astype(int) - zero_in(feeds)) @ (w.astype(int) - w_zero)
    )
    return net.op("MatMulInteger", name, net.constant(w), zero, net.constant(w_zero))


def dense(net):
    return net.quantized_convolution(1, net.channels(48), net.channels(65))


def depthwise(net):
    return net.quantized_convolution(net.pick(2, 7, 16, 33), 1, net.pick(1, 1, 2))


def grouped(net):
    return net.quantized_convolution(net.pick(2, 3), *net.pick((4, 4), (3, 5), (16, 16)))


def transposed(net):
    group, inputs, outputs = net.pick((1, 16, 2), (1, 9, 17), (1, 32, 16), (8, 1, 1), (2, 5, 3))
    kernel, strides = net.pick(([2, 2], [2, 2]), ([4, 4], [2, 2]), ([3, 1], [1, 2]))
    x = net.real(*net.dims_of_image(group * inputs, [2, 2]))
    weights, bias = net.stored(group * inputs, outputs, *kernel, axis=1), net.bias(group * outputs)
    return net.quantized(net.op("ConvTranspose", x, weights, bias, group=group, strides=strides))


def matrix_product(net):
    depth, columns, kind = net.channels(), net.channels(), net.pick("MatMul", "Gemm", "turned")
    x = net.real(net.size(), depth, dtype=net.pick(*TYPES, *TYPES, "int16"))
    if kind == "Gemm":
        y = net.op("Gemm", x, net.stored(columns, depth), net.bias(columns), transB=1, alpha=0.7)
    elif kind == "MatMul":
        y = net.op(
            "Add", net.op("MatMul", x, net.stored(depth, columns, axis=1)), net.bias(columns)
        )
    else:
        y = net.op("MatMul", x, net.op("Transpose", net.stored(columns, depth)))
    return net.quantized(y)


def pool(net):
    kind, dims = net.pick("MaxPool", "AveragePool", "GlobalAveragePool"), [3, 3]
    window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
    x = net.real(*net.dims_of_image(net.channels(48), dims))
    return net.quantized(net.op(kind, x, **({} if kind.startswith("Global") else window)))


def tabulated(net):
    x = net.real(*net.pick([], [net.size()]), net.channels(), dtype=net.pick(*TYPES))
    return net.quantized(net.op(net.pick("Sigmoid", "Elu", "LeakyRelu", "Exp"), x))


def elementwise(net):
    dims = net.dims_of_image(net.channels(48), [1, 1])
    return net.quantized(net.op(net.pick("Add", "Sub", "Mul"), net.real(*dims), net.real(*dims)))


SUMS = (dense_sums, pointwise_sums, stem_sums, winograd_sums, seven_bit_sums)
SUMS += (depthwise_sums, signed_depthwise_sums, grouped_sums, narrow_sums, product_sums)
STAGED = (dense_sums, pointwise_sums, stem_sums, padded_sums, grouped_sums, product_sums)
QUANTIZED = (dense, depthwise, grouped, transposed, matrix_product, pool, elementwise, tabulated)
