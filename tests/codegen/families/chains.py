"""Short chains of layers, which may be fused, banded or run in place."""

from tests.codegen.sweeps import LENGTHS, family

_MAPS = (1, *range(20, 61))


@family
def inverted_residual(s):
    narrow, wide, size, stride = s.channels(33), s.channels(), s.pick(3, 5), s.pick(1, 1, 2)
    is_large = s.pick(0, 1)
    x = s.blocked(s.image(narrow, lengths=_MAPS), narrow) if is_large else s.either_layout(narrow)
    y = s.activation(s.conv(x, wide, narrow, 1, 1), "Clip")
    y = s.conv(y, wide, 1, size, size, group=wide, pads=[size // 2] * 4, strides=[stride] * 2)
    y = s.activation(y, "Clip")
    if s.pick(0, 1):
        squeezed = s.conv(s.op("GlobalAveragePool", y), wide, wide, 1, 1)
        y = s.op("Mul", y, s.op("HardSigmoid", squeezed))
    s.tolerance, y = 1e-4, s.conv(y, narrow, wide, 1, 1)
    return s.op("Add", x, y) if stride == 1 else y


def _linear(s, x, inputs, outputs):
    weights = s.floats(s.values((inputs, outputs)) / inputs**0.5)
    return s.op("Add", s.op("MatMul", x, weights), s.weights(outputs))


def _layer_norm(s, x, width):
    return s.op("LayerNormalization", x, s.weights(width), s.weights(width))


@family
def layers(s):
    """Any earlier tensor of the same shape may be added in, or be an output too."""
    s.tolerance, channels = 2e-4, s.pick(16, 32, 40, 64)
    y = s.image(channels, lengths=_MAPS)
    earlier, outputs = [(y, channels)], []

    def conv(x, outputs, inputs, size, **options):
        weights = s.floats(s.values((outputs, inputs, size, size)) / (size * inputs**0.5))
        return s.op("Conv", x, weights, s.weights(outputs), pads=[size // 2] * 4, **options)

    for _ in range(s.pick(3, 4, 6)):
        layer = s.pick(
            "depthwise",
            "depthwise",
            "pointwise",
            "pointwise",
            "dense",
            "mlp",
            "pool",
            "concat",
            "halve",
        )
        if layer == "depthwise":
            y = conv(y, channels, 1, s.pick(3, 3, 5, 7), group=channels)
        elif layer == "halve":
            y, earlier = conv(y, channels, 1, 3, group=channels, strides=[2, 2]), []
        elif layer == "pool":
            y = s.op(s.pick("MaxPool", "AveragePool"), y, kernel_shape=[3, 3], pads=[1] * 4)
        elif layer == "concat":
            other, more = s.pick(*earlier)
            y, channels = s.op("Concat", other, y, axis=1), channels + more
        elif layer == "mlp":
            last = _layer_norm(s, s.op("Transpose", y, perm=[0, 2, 3, 1]), channels)
            last = _linear(s, s.op("Gelu", _linear(s, last, channels, 96)), 96, channels)
            y = s.op("Transpose", last, perm=[0, 3, 1, 2])
        else:
            wide = s.pick(channels, channels, 32, 72, 96)
            y, channels = conv(y, wide, channels, 3 if layer == "dense" else 1), wide
        alike = [tensor for tensor, count in earlier if count == channels]
        if alike and s.pick(0, 1):
            y = s.op("Add", y, s.pick(*alike))
        y = s.activation(y, s.pick("None", "Relu", "HardSwish"))
        earlier.append((y, channels))
        outputs += [y] * s.pick(0, 0, 0, 0, 1)
    return list(dict.fromkeys([*outputs, y]))


@family
def encoder(s):
    s.tolerance, heads, depth = 1e-4, s.pick(1, 2, 3), s.pick(8, 16, 26, 32, 64)
    batch, tokens, width = s.size((1, 1, 2)), s.size((*LENGTHS, 64, 130, 197, 300)), heads * depth
    if s.pick(0, 1):
        x = s.input(batch, tokens, width)
    else:
        x = s.op("Transpose", s.conv(s.input(batch, 5, tokens), width, 5, 1), perm=[0, 2, 1])
    normal, split = _layer_norm(s, x, width), s.integers(0, 0, heads, depth)
    query, key, value = (
        s.op("Transpose", s.op("Reshape", _linear(s, normal, width, width), split), perm=order)
        for order in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    )
    scores = s.op("Mul", s.op("MatMul", query, key), s.floats(0.25 / depth**0.5))
    mask = s.pick("none", "added", "where")
    if mask == "added":
        scores = s.op("Add", scores, s.input(batch, 1, s.pick(1, tokens), tokens))
    elif mask == "where":
        keep = s.input(tokens, tokens, dtype="bool", draw=lambda shape: s.values(shape) < 1)
        scores = s.op("Where", keep, scores, s.floats(-1e9))
    weights = s.op("Softmax", scores)
    mixed = s.op("Transpose", s.op("MatMul", weights, value), perm=[0, 2, 1, 3])
    y = s.op("Add", x, _linear(s, s.op("Reshape", mixed, s.integers(0, 0, width)), width, width))
    hidden = s.op("Gelu", _linear(s, _layer_norm(s, y, width), width, 2 * width))
    y = s.op("Add", y, _linear(s, hidden, 2 * width, width))
    return [y, weights] if s.pick(0, 0, 0, 1) else y
