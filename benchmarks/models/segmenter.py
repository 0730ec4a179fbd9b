"""A segmenter in the style of DeepLabV3+ on a dilated MobileNetV2."""

from benchmarks.models.layers import cat, conv, conv_bn, interpolate, relu, relu6
from benchmarks.models.tracer import Tracer

# Expansion, stride, dilation, channels and depth.
_STAGES = [
    (1, 1, 1, 16, 1),
    (6, 2, 1, 24, 2),
    (6, 2, 1, 32, 3),
    (6, 2, 1, 64, 4),
    (6, 1, 1, 96, 3),
    (6, 1, 2, 160, 3),
    (6, 1, 2, 320, 1),
]
_SMALL_STAGES = [(1, 1, 1, 8, 1), (3, 2, 1, 12, 2), (3, 2, 1, 16, 1), (3, 1, 2, 24, 1)]


def deeplab(case, small):
    tracer = Tracer(case)
    width, classes = (24, 3) if small else (256, 21)
    x = relu6(conv_bn(tracer.input, 32, 3, 2))
    stages = []
    for expansion, stride, dilation, channels, depth in _SMALL_STAGES if small else _STAGES:
        for block in range(depth):
            wide = x.channels * expansion
            y = relu6(conv_bn(x, wide)) if expansion > 1 else x
            y = conv_bn(y, wide, 3, 1 if block else stride, dilation=dilation, groups=wide)
            y = conv_bn(relu6(y), channels)
            x = x + y if block else y
        stages.append(x)

    detail = relu(conv_bn(stages[1], width * 3 // 16))
    x = cat([detail, _resized_like(_atrous_pyramid(x, width), detail)])
    x = conv(relu(conv_bn(x, width, 3)), classes)
    return tracer.finish(_resized_like(x, tracer.input))


def _atrous_pyramid(x, width):
    branches = [relu(conv_bn(x, width))]
    branches += [relu(conv_bn(x, width, 3, dilation=rate)) for rate in (6, 12, 18)]
    branches.append(_resized_like(relu(conv_bn(x.op("GlobalAveragePool"), width)), x))
    return relu(conv_bn(cat(branches), width))


def _resized_like(x, other):
    return interpolate(x, other.size(2), other.size(3), "linear")
