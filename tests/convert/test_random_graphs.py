"""Random graphs of ops that move axes about, optimized, converted and compiled, against LiteRT."""

import os

import numpy as np
import pytest

import netweld
from tests.cases.flatbuffer_models import VALID, Net, random_inputs, run_litert
from tests.oracle import assert_agrees, run_ort
from tests.rewrite.tflite import test_tflite_fusions as fusions


class Grower:
    """Each step takes a tensor and its shape, and gives a new pair."""

    def __init__(self, seed):
        self.net = Net("circle" if seed % 2 else "tflite")
        self.random = np.random.default_rng(seed)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def conv(self, x, shape):
        if len(shape) != 4:
            return self.reshape(x, shape)
        net, (batch, *sizes, channels) = self.net, shape
        stride, group_size = self.pick(1, 2), self.pick(1, channels)
        outputs = channels * self.pick(1, 2) if group_size == 1 and channels < 9 else channels
        pair = self.pick([0, 2], [1, 1], [2, 1])
        x = net.op("PAD", x, [[0, 0], pair, pair, [0, 0]])
        weights = net.constant(self.random.normal(size=(outputs, 3, 3, group_size)) / 3)
        x = net.conv(x, weights, net.weights(outputs), stride=stride, padding=VALID)
        return x, [batch, *((size + sum(pair) - 3) // stride + 1 for size in sizes), outputs]

    def arithmetic(self, x, shape):
        dims = [self.pick(1, 1, dim) for dim in shape][self.random.integers(len(shape)) :]
        other = self.pick(self.net.weights, self.net.weights, self.net.input)(*dims)
        operands = self.pick((x, other), (other, x))
        op_type, activation = self.pick("ADD", "SUB", "MUL"), self.pick(0, 0, 1, 3)
        return self.net.op(op_type, *operands, fusedActivationFunction=activation), shape

    def activation(self, x, shape):
        return self.net.op(self.pick("RELU", "RELU6", "TANH"), x), shape

    def transpose(self, x, shape):
        order = self.random.permutation(len(shape))
        return self.net.op("TRANSPOSE", x, order), [shape[axis] for axis in order]

    def other_layout(self, x, shape):
        """As a converter from ONNX leaves it."""
        order = self.random.permutation(len(shape))
        x, dims = self.net.op("TRANSPOSE", x, order), [shape[axis] for axis in order]
        for _ in range(2):
            x, dims = self.pick(self.activation, self.arithmetic, self.concatenate)(x, dims)
        back = np.argsort(order)
        return self.net.op("TRANSPOSE", x, back), [dims[axis] for axis in back]

    def reshape(self, x, shape):
        axis, dims = self.random.integers(len(shape)), list(shape)
        if len(shape) > 4 or (len(shape) > 2 and self.pick(True, False)):
            axis = min(axis, len(shape) - 2)
            dims[axis : axis + 2] = [shape[axis] * shape[axis + 1]]
        else:
            factor = self.pick(*(n for n in (1, 2, 3) if shape[axis] % n == 0))
            dims[axis : axis + 1] = [factor, shape[axis] // factor]
        return self.net.op("RESHAPE", x, dims), dims

    def mean(self, x, shape):
        axis, keep = self.random.integers(len(shape)), len(shape) < 4 or self.pick(True, False)
        dims = [*shape[:axis], *[1] * keep, *shape[axis + 1 :]]
        return self.net.op("MEAN", x, [axis], keepDims=keep), dims

    def concatenate(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        dims = [dim * 2 if index == axis else dim for index, dim in enumerate(shape)]
        return self.net.op("CONCATENATION", x, self.net.op("LOGISTIC", x), axis=axis), dims

    def spelled_out(self, x, shape):
        net, slopes = self.net, self.random.normal(size=shape[-1]).tolist()
        axes = self.pick([1, 2], [2]) if len(shape) > 2 else [0]
        forms = [
            lambda: fusions.hard_swish(net, x, self.pick(3.0, 3.0, 2.0)),
            lambda: fusions.gelu(net, x),
            lambda: fusions.prelu(net, x, slopes),
            lambda: net.op("MAXIMUM", x, net.op("MUL", x, self.pick(0.2, 1.5))),
            lambda: net.op(
                "MINIMUM", net.op("MAXIMUM", x, self.pick(0.0, -1.0)), self.pick(1.0, 6.0)
            ),
            lambda: net.op("ADD", fusions.as_written(net, x, axes), slopes),
        ]
        return self.pick(*forms)(), shape

    def normalization(self, x, shape):
        if len(shape) == 4 and self.pick(True, False):
            return fusions.as_written(self.net, x), shape
        return fusions.rms(self.net, x, gamma=self.net.weights(shape[-1])), shape

    def idle(self, x, shape):
        net, zeros = self.net, [0] * len(shape)
        forms = [
            lambda: net.op(self.pick("ADD", "SUB", "MUL", "DIV"), x, 1.0),
            lambda: net.op("ADD", 0.0, x),
            lambda: net.op("SLICE", x, zeros, shape),
            lambda: net.op("STRIDED_SLICE", x, zeros, shape, [1] * len(shape)),
            lambda: net.op("SPLIT", np.array(0), x, numSplits=1),
            lambda: net.op("RESHAPE", x, net.op("SHAPE", x, out={"dtype": "int32"}, outType=2)),
            lambda: net.op("SQUEEZE", net.op("PACK", x, valuesCount=1), squeezeDims=[0]),
            lambda: net.op("ADD", net.op("ABS", x), net.op("ABS", x)),
            lambda: net.op("MUL", x, net.op("TANH", net.weights(shape[-1]))),
        ]
        return self.pick(*forms)(), shape

    def pad_and_split(self, x, shape):
        axis = int(self.random.integers(len(shape)))
        amounts = [[0, size * (index == axis)] for index, size in enumerate(shape)]
        x = self.net.op("PADV2", x, amounts, [self.pick(0.0, 1.0)])
        halves = self.net.op("SPLIT_V", x, [shape[axis], -1], np.array(axis), count=2, numSplits=2)
        return self.net.op("SUB", *halves), shape

    def layers(self, x, shape):
        net, (batch, *sizes, channels) = self.net, shape
        if len(shape) != 4 or max(sizes) > 6:
            weights = (self.random.normal(size=(3, channels)) / channels for _ in range(2))
            pair = (net.op("FULLY_CONNECTED", x, w, None, keepNumDims=True) for w in weights)
            return net.op("ADD", *pair), [*shape[:-1], 3]
        full = [batch, *(2 * size + 1 for size in sizes), 2]
        window = {"strideH": 2, "strideW": 2, "padding": VALID}
        x = net.op("TRANSPOSE_CONV", full, net.weights(2, 3, 3, channels), x, **window)
        begin, lost = self.pick((0, 1), (1, 1), (1, 2))
        kept = [batch, *(size - lost for size in full[1:3]), 2]
        return net.op("SLICE", x, [0, begin, begin, 0], kept), kept

    def model(self):
        shape = [self.pick(1, 2), self.pick(4, 5), 6, self.pick(1, 3, 4)]
        made = [(self.net.input(*shape), shape)]
        steps = [self.conv, self.arithmetic, self.transpose, self.reshape] * 2
        steps += [self.activation, self.mean, self.mean, self.concatenate, self.transpose]
        steps += [self.spelled_out, self.idle] * 2 + [self.pad_and_split, self.layers]
        steps += [self.other_layout, self.normalization]
        for _ in range(10):
            x, shape = self.pick(*made[-1:] * 5, *made[-2:])
            made.append(self.pick(*steps)(x, [int(dim) for dim in shape]))
        return self.net.finish(made[-1][0], self.pick(*made[1:-1])[0])


@pytest.mark.parametrize("seed", range(int(os.environ.get("NETWELD_SEEDS", 60))))
def test_optimized_and_converted_agree_with_litert(seed, tmp_path):
    data = Grower(seed).model()
    inputs = random_inputs(data)
    expected = run_litert(data, inputs)

    result = netweld.optimize(data)
    result.save(tmp_path / "model.tflite")
    assert_agrees(run_litert((tmp_path / "model.tflite").read_bytes(), inputs), expected)
    proto = result.to_proto()
    feeds = {entry.name: array for entry, array in zip(proto.graph.input, inputs, strict=True)}
    assert_agrees(run_ort(proto, feeds), expected)
    if seed < 10:
        assert_agrees(netweld.compile(data, threads=1).run(None, feeds), expected)
