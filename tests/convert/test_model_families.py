"""Small kin of MediaPipe's and Keras's models, op for op as TensorFlow's converter writes them."""

import math

import numpy as np
import pytest

import netweld
from tests.cases.flatbuffer_models import RELU, RELU6, SAME, VALID, Net, random_inputs, run_litert
from tests.oracle import assert_agrees, run_ort

INT32 = {"dtype": "int32"}


class Layers(Net):
    """Follows each tensor's channels, and scales weights so that activations stay near 1."""

    def __init__(self):
        super().__init__()
        self.channels = {}

    def image(self, size, open_axes=()):
        return self.having(3, self.input(1, size, size, 3, open_axes=open_axes))

    def having(self, channels, x):
        self.channels[x] = channels
        return x

    def then(self, op_type, x, *inputs, **options):
        return self.having(self.channels[x], self.op(op_type, x, *inputs, **options))

    def filters(self, shape, fan_in):
        return self.constant(self.random.normal(size=shape) / math.sqrt(fan_in))

    def dense(self, x, outputs, kernel=1, **options):
        shape = (outputs, kernel, kernel, self.channels[x])
        weights = self.filters(shape, math.prod(shape[1:]))
        return self.having(outputs, self.conv(x, weights, self.weights(outputs), **options))

    def depthwise(self, x, kernel=3, **options):
        count = self.channels[x]
        weights = self.filters((1, kernel, kernel, count), kernel**2), self.weights(count)
        y = self.conv(x, *weights, "DEPTHWISE_CONV_2D", depthMultiplier=1, **options)
        return self.having(count, y)

    def pool(self, x, kind="MAX", size=2, stride=2, padding=VALID):
        window = {"filterHeight": size, "filterWidth": size, "strideH": stride, "strideW": stride}
        return self.then(f"{kind}_POOL_2D", x, padding=padding, **window)

    def pad(self, x, before, after):
        return self.then("PAD", x, [[0, 0], [before, after], [before, after], [0, 0]])

    def more_channels(self, x, count):
        return self.having(count, self.op("PAD", x, [[0, 0]] * 3 + [[0, count - self.channels[x]]]))

    def join(self, *parts):
        total = sum(self.channels[part] for part in parts)
        return self.having(total, self.op("CONCATENATION", *parts, axis=-1))

    def prelu(self, x):
        return self.then("PRELU", x, self.weights(1, 1, self.channels[x]))

    def batch_norm(self, x, activation=RELU):
        x = self.then("MUL", x, self.weights(self.channels[x]))
        shift = self.weights(self.channels[x])
        return self.then("ADD", x, shift, fusedActivationFunction=activation)

    def swish(self, x):
        return self.then("MUL", x, self.op("LOGISTIC", x))

    def keras_reshape(self, x, *dims):
        shape = self.op("SHAPE", x, out=INT32, outType=2)
        batch = self.op("STRIDED_SLICE", shape, [0], [1], [1], out=INT32, shrinkAxisMask=1)
        entries = [batch, *map(np.array, dims)]
        target = self.op("PACK", *entries, out=INT32, valuesCount=len(entries))
        return self.having(dims[-1], self.op("RESHAPE", x, target))

    def average(self, x, keep=False):
        return self.then("MEAN", x, [1, 2], keepDims=keep)

    def classify(self, x):
        weights = self.filters((10, self.channels[x]), self.channels[x]), self.weights(10)
        return self.finish(self.op("SOFTMAX", self.op("FULLY_CONNECTED", x, *weights), beta=1.0))


def iris(net):
    x = net.prelu(net.dense(net.image(16), 24, 3, stride=2))
    inner = net.dense(net.depthwise(net.prelu(net.dense(x, 16, 2, stride=2))), 40)
    x = net.prelu(net.then("ADD", inner, net.more_channels(net.pool(x), 40)))
    heads = [net.dense(x, outputs, 4, padding=VALID) for outputs in (15, 21)]
    return net.finish(*(net.op("RESHAPE", head, [1, -1]) for head in heads))


def pose(net):
    fine = net.dense(net.pad(net.image(16), 1, 1), 24, 3, stride=2, padding=VALID, activation=RELU6)
    coarse = net.dense(net.depthwise(net.pad(fine, 1, 2), 5, stride=2, padding=VALID), 96)
    shuffled = net.having(24, net.op("DEPTH_TO_SPACE", coarse, blockSize=2))
    grown = net.then("RESIZE_BILINEAR", net.dense(coarse, 24), [8, 8], halfPixelCenters=True)
    x = net.then("ADD", net.then("ADD", fine, grown), shuffled, fusedActivationFunction=RELU)
    boxes = [net.op("RESHAPE", net.dense(level, 12), [1, -1, 6]) for level in (x, coarse)]
    mask = net.op("LOGISTIC", net.dense(x, 1, 3))
    return net.finish(net.op("CONCATENATION", *boxes, axis=1), mask, net.dense(x, 39))


def mobilenet_v3(net):
    x = net.then("ADD", net.then("MUL", net.image(16, [0]), 1 / 127.5), -1.0)
    x = net.then("HARD_SWISH", net.dense(x, 16, 3, stride=2))
    x = net.depthwise(net.pad(net.dense(x, 72, activation=RELU), 1, 2), 5, stride=2, padding=VALID)
    gate = net.dense(net.dense(net.average(x, keep=True), 24, activation=RELU), 72)
    gate = net.then("MUL", net.then("ADD", gate, 3.0, fusedActivationFunction=RELU6), 1 / 6)
    x = net.dense(net.average(net.then("MUL", x, gate), keep=True), 10)
    return net.finish(net.op("SOFTMAX", net.keras_reshape(x, 10), beta=1.0))


def efficientnet(net):
    x = net.then("SUB", net.then("MUL", net.image(17, [0]), 1 / 255), net.weights(1, 1, 1, 3))
    x = net.pad(net.then("MUL", x, net.weights(1, 1, 1, 3)), 1, 1)
    x = net.swish(net.dense(x, 32, 3, stride=2, padding=VALID))
    wide = net.swish(net.depthwise(x))
    gate = net.dense(net.swish(net.dense(net.keras_reshape(net.average(wide), 1, 1, 32), 8)), 32)
    x = net.then("ADD", net.dense(net.then("MUL", wide, net.op("LOGISTIC", gate)), 32), x)
    return net.classify(net.average(x))


def densenet(net):
    x = net.dense(net.pad(net.image(24, [0]), 3, 3), 16, 7, stride=2, padding=VALID)
    x = net.pool(net.pad(net.then("RELU", x), 1, 1), size=3)
    for _ in range(2):
        x = net.join(x, net.dense(net.dense(net.batch_norm(x), 32, activation=RELU), 16, 3))
    x = net.pool(net.dense(net.batch_norm(x), 24), "AVERAGE")
    return net.classify(net.average(net.batch_norm(x)))


def inception(net):
    x = net.dense(net.image(15, [0]), 16, 3, padding=VALID, activation=RELU)
    pooled = net.dense(net.pool(x, "AVERAGE", 3, 1, SAME), 8, activation=RELU)
    dilated = net.depthwise(x, dilationHFactor=2, dilationWFactor=2)
    x = net.join(net.dense(x, 24, activation=RELU), pooled, dilated)
    return net.classify(net.average(net.pool(x, size=3, padding=SAME)))


def vgg(net):
    x = net.pool(net.dense(net.image(16, [0]), 16, 3, activation=RELU))
    x = net.pool(net.dense(x, 32, 3, activation=RELU))
    return net.classify(net.having(512, net.op("RESHAPE", x, [-1, 512])))


def nasnet(net):
    """Its reduction cell shifts the image by one pixel, and samples every other one."""
    x = net.dense(net.image(16, [0]), 16, 3, activation=RELU)
    masks = {"beginMask": 9, "endMask": 15}
    shifted = net.then("STRIDED_SLICE", net.pad(x, 0, 1), [0, 1, 1, 0], [0] * 4, [1] * 4, **masks)
    paths = [net.dense(net.pool(path, "AVERAGE", size=1), 16) for path in (x, shifted)]
    return net.classify(net.average(net.batch_norm(net.join(*paths))))


def convnext(net):
    x = net.dense(net.image(16), 32, 4, stride=4, padding=VALID)
    y = net.depthwise(x, 7)
    mean = net.op("MEAN", y, [3], keepDims=True)
    variance = net.op("MEAN", net.op("SQUARED_DIFFERENCE", y, mean), [3], keepDims=True)
    scale = net.op("MUL", net.op("RSQRT", net.op("ADD", variance, 1e-6)), net.weights(32))
    shift = net.op("SUB", net.weights(32), net.op("MUL", mean, scale))
    y = net.op("ADD", net.op("MUL", y, scale), shift)
    wide = net.filters((64, 32), 32), net.weights(64)
    y = net.op("GELU", net.op("FULLY_CONNECTED", y, *wide, keepNumDims=True, version=5))
    narrow = net.filters((32, 64), 64), net.weights(32)
    y = net.op("FULLY_CONNECTED", y, *narrow, keepNumDims=True, version=5)
    x = net.then("ADD", x, net.op("MUL", y, net.weights(32)))
    return net.classify(net.average(net.dense(x, 48, 2, stride=2)))


def unet(net):
    skip = net.dense(net.image(16, [0]), 16, 3, activation=RELU)
    x = net.dense(net.pool(net.dense(net.pool(skip), 16, 3)), 32, 3, activation=RELU)
    x = net.then("RESIZE_NEAREST_NEIGHBOR", x, [8, 8], halfPixelCenters=True, version=3)
    shape = net.op("SHAPE", x, out=INT32, outType=2)
    batch = net.op("STRIDED_SLICE", shape, [0], [1], [1], out=INT32, shrinkAxisMask=1)
    target = net.op("PACK", batch, *map(np.array, (16, 16, 16)), out=INT32, valuesCount=4)
    x = net.op("TRANSPOSE_CONV", target, net.filters((16, 3, 3, 32), 72), x, strideH=2, strideW=2)
    x = net.join(net.batch_norm(net.having(16, x)), skip)
    return net.finish(net.op("SOFTMAX", net.dense(x, 3, 3), beta=1.0))


# The most Transposes in each converted model: one for the input, and one for each map
# that is output or flattened.
FAMILIES = {
    iris: 1,
    pose: 4,
    mobilenet_v3: 1,
    efficientnet: 1,
    densenet: 1,
    inception: 1,
    vgg: 2,
    nasnet: 1,
    convnext: 1,
    unet: 2,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_compiled_and_converted_agree_with_litert(family):
    data = family(Layers())
    session, proto = netweld.compile(data, threads=1), netweld.optimize(data).to_proto()
    (image,) = session.get_inputs()
    batch, *sizes = image.shape
    for count in (1,) if batch == 1 else (1, 3):
        (x,) = random_inputs(data, [(count, *sizes)])
        expected = run_litert(data, [x])
        assert_agrees(session.run(None, {image.name: x}), expected)
        assert_agrees(run_ort(proto, {image.name: x}), expected)
    assert not session.summary.numpy_ops
    ops = [node.op_type for node in proto.graph.node]
    assert ops.count("Transpose") <= FAMILIES[family]
    assert ops[0] == "Transpose"
