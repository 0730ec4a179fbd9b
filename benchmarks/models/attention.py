"""Models with attention, at any size: a ViT-S/16, and a text recogniser in the style of PP-OCR."""

from onnx import TensorProto

from benchmarks.models.layers import (
    average_pool,
    cat,
    conv,
    conv_bn,
    conv_bn_gated,
    gelu,
    hard_swish,
    interpolate,
    layer_norm,
    linear,
    relu,
    silu,
    spelled_out_layer_norm,
    squeeze_excite,
    transformer_block,
)
from benchmarks.models.tracer import Tracer

_PATCH = 16
_INT64_MAX = 2**63 - 1


def vit(case, small):
    tracer = Tracer(case, ["batch", 3, "height", "width"])
    width, heads, depth, classes = (48, 3, 2, 10) if small else (384, 6, 12, 1000)
    image = tracer.input
    class_token = tracer.weight(tracer.rng.normal(0, 1, (1, 1, width)))
    patches = _tokens(conv(image, width, _PATCH, _PATCH, pad=0))
    x = cat([class_token.expand(image.size(0), -1, -1), patches]) + _positions(image, width)
    for _ in range(depth):
        x = transformer_block(x, heads, 4 * width, layer_norm, gelu)
    return tracer.finish(linear(layer_norm(x).op("Gather", 0, axis=1), classes), ["batch", classes])


def _tokens(x):
    """`x.flatten(2).transpose(1, 2)`"""
    leading = x.op("Shape").op("Slice", [0], [2], [0])
    return x.op("Reshape", leading.op("Concat", [-1], axis=0)).permute(0, 2, 1)


def _positions(image, width, side=14):
    """Embeddings learned for one grid of patches, resized to the image's."""
    tracer = image.tracer
    learned = tracer.weight(tracer.rng.normal(0, 0.3, (1, 1 + side * side, width)))
    grid = learned.op("Slice", [1], [_INT64_MAX], [1], [1]).view(1, side, side, width)
    rows, columns = (
        (image.size(axis) / _PATCH).op("Cast", to=TensorProto.INT64) for axis in (2, 3)
    )
    grid = interpolate(grid.permute(0, 3, 1, 2), rows, columns, "cubic")
    first = learned.op("Slice", [0], [1], [1], [1])
    return cat([first, grid.permute(0, 2, 3, 1).view(1, -1, width)])


# Kernel, stride, channels, and whether squeeze-excite follows.
_RECOGNISER_BLOCKS = [
    (3, 1, 32, False),
    (3, 1, 64, False),
    (3, 1, 64, False),
    (3, (2, 1), 128, False),
    (3, 1, 128, False),
    (3, (1, 2), 240, False),
    *[(5, 1, 240, False)] * 4,
    (5, (2, 1), 480, True),
    (5, 1, 480, True),
    (5, (2, 1), 480, False),
    (5, 1, 480, False),
]


def recogniser(case, small):
    tracer = Tracer(case, ["batch", 3, 48, "width"])
    narrowing, width, heads, characters = (8, 24, 2, 37) if small else (1, 120, 8, 6625)
    x = conv_bn(tracer.input, 16, 3, 2)
    for kernel, stride, channels, excited in _RECOGNISER_BLOCKS:
        if small and stride == 1:
            continue
        x = conv_bn_gated(hard_swish, x, x.channels, kernel, stride, groups=x.channels)
        if excited:
            x = squeeze_excite(x, x.channels // 4, relu, _hard_sigmoid)
        x = conv_bn_gated(hard_swish, x, channels // narrowing)
    line = average_pool(x, (3, 2), (3, 2))

    x = _tokens(silu(conv_bn(silu(conv_bn(line, line.channels // 8, (1, 3))), width)))
    for _ in range(1 if small else 2):
        x = transformer_block(x, heads, 2 * width, spelled_out_layer_norm, silu)
    x = spelled_out_layer_norm(x).view(line.size(0), 1, line.size(3), width).permute(0, 3, 1, 2)
    x = cat([line, silu(conv_bn(x, line.channels))])
    x = silu(conv_bn(silu(conv_bn(x, line.channels // 8, (1, 3))), width))

    scores = linear(x.op("Squeeze", [2]).permute(0, 2, 1), characters)
    return tracer.finish(scores.op("Softmax", axis=2), ["batch", "steps", characters])


def _hard_sigmoid(x):
    return x.op("HardSigmoid", alpha=1 / 6)
