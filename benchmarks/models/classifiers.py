"""Image classifiers in the styles of Inception v3, ResNeXt-50 and EfficientNet-B0."""

from benchmarks.models.layers import (
    average_pool,
    cat,
    classifier,
    conv_bn,
    conv_bn_gated,
    max_pool,
    relu,
    silu,
    squeeze_excite,
)
from benchmarks.models.tracer import Tracer


def inception(case, small):
    tracer = Tracer(case)
    narrowing = 8 if small else 1

    def unit(x, channels, kernel=1, stride=1, pad=None):
        return relu(conv_bn(x, channels // narrowing, kernel, stride, pad=pad))

    def chain(x, *layers):
        for layer in layers:
            x = unit(x, *layer)
        return x

    def pooled(x, channels):
        return unit(average_pool(x, 3, 1, pad=1), channels)

    def forked(x):
        return cat([unit(x, 384, (1, 3)), unit(x, 384, (3, 1))])

    across, down = (1, 7), (7, 1)
    x = max_pool(chain(tracer.input, (32, 3, 2, 0), (32, 3, 1, 0), (64, 3)), 3, 2)
    x = max_pool(chain(x, (80,), (192, 3, 1, 0)), 3, 2)
    for width in (32,) if small else (32, 64, 64):
        five, three = chain(x, (48,), (64, 5)), chain(x, (64,), (96, 3), (96, 3))
        x = cat([unit(x, 64), five, three, pooled(x, width)])
    x = cat([unit(x, 384, 3, 2, 0), chain(x, (64,), (96, 3), (96, 3, 2, 0)), max_pool(x, 3, 2)])
    for width in (128,) if small else (128, 160, 160, 192):
        once = chain(x, (width,), (width, across), (192, down))
        twice = chain(x, (width,), (width, down), (width, across), (width, down), (192, across))
        x = cat([unit(x, 192), once, twice, pooled(x, 192)])
    seven = chain(x, (192,), (192, across), (192, down), (192, 3, 2, 0))
    x = cat([chain(x, (192,), (320, 3, 2, 0)), seven, max_pool(x, 3, 2)])
    for _ in range(1 if small else 2):
        deep = forked(chain(x, (448,), (384, 3)))
        x = cat([unit(x, 320), forked(unit(x, 384)), deep, pooled(x, 192)])
    return tracer.finish(classifier(x, 10 if small else 1000))


def resnext(case, small):
    tracer = Tracer(case)
    groups, depths = (8, (2, 1, 1)) if small else (32, (3, 4, 6, 3))
    x = max_pool(relu(conv_bn(tracer.input, 2 * groups, 7, 2)), 3, 2, pad=1)
    for stage, depth in enumerate(depths):
        width = 4 * groups << stage
        for block in range(depth):
            stride = 2 if stage and not block else 1
            y = relu(conv_bn(x, width))
            y = conv_bn(relu(conv_bn(y, width, 3, stride, groups=groups)), 2 * width)
            x = relu(y + (x if block else conv_bn(x, 2 * width, 1, stride)))
    return tracer.finish(classifier(x, 10 if small else 1000))


# Expansion, kernel, stride, channels and depth.
_EFFICIENTNET_STAGES = [
    (1, 3, 1, 16, 1),
    (6, 3, 2, 24, 2),
    (6, 5, 2, 40, 2),
    (6, 3, 2, 80, 3),
    (6, 5, 1, 112, 3),
    (6, 5, 2, 192, 4),
    (6, 3, 1, 320, 1),
]


def efficientnet(case, small):
    tracer = Tracer(case)
    x = conv_bn_gated(silu, tracer.input, 32, 3, 2)
    for expansion, kernel, stride, channels, depth in _EFFICIENTNET_STAGES[: 3 if small else None]:
        for block in range(depth):
            wide = x.channels * expansion
            y = conv_bn_gated(silu, x, wide) if expansion > 1 else x
            y = conv_bn_gated(silu, y, wide, kernel, 1 if block else stride, groups=wide)
            y = squeeze_excite(y, x.channels // 4, silu, lambda gate: gate.op("Sigmoid"))
            y = conv_bn(y, channels, gain=0.3 if block else 1)
            x = y + x if block else y
    return tracer.finish(classifier(conv_bn_gated(silu, x, 4 * x.channels), 10 if small else 1000))
