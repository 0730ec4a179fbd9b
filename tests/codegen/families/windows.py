"""Convolutions and pools."""

from tests.codegen.sweeps import LENGTHS, family


@family
def dense(s):
    return s.convolution(1, s.channels(65), s.channels())


@family
def stem(s):
    rank = s.pick(1, 2, 2, 3)
    inputs, (attributes, least) = s.pick(1, 2, 3, 3, 4), s.window(rank, (2, 3, 3, 4, 7))
    return s.conv(
        s.image(inputs, least), s.channels(65), inputs, *attributes["kernel_shape"], **attributes
    )


@family
def pointwise(s):
    rank, inputs, outputs = s.pick(1, 2, 2, 3), s.pick(s.channels(), 272, 600), s.channels()
    x = s.either_layout(inputs, [1] * rank)
    # Sums near 1, since a Clip would keep the rounding of large ones and drop their size.
    weights = s.floats(s.values([outputs, inputs, *[1] * rank]) / inputs**0.5)
    y = s.op("Conv", x, weights, s.weights(outputs), strides=[s.pick(1, 1, 2)] * rank)
    return s.epilogue(y, outputs, rank)


@family
def even_channels(s):
    """As Strassen's products need them, with a prologue or a window."""
    groups, inputs, outputs = s.pick(1, 1, 2), s.pick(32, 64, 96), s.pick(32, 64, 96, 160, 224)
    rank = s.pick(2, 2, 3)
    window, least = s.window(rank, s.pick((1,), (1, 2, 3)))
    x = s.input(
        1, groups * inputs, *(s.size(LENGTHS[3 : 30 if rank == 2 else 9], n) for n in least)
    )
    source = x = s.blocked(x, groups * inputs, rank) if s.pick(0, 1, 1) else x
    if s.pick(0, 1):
        source = s.op("Relu", s.op("Mul", x, s.weights(groups * inputs, *[1] * rank)))
    # Sums near 1, as in `pointwise`.
    weights = s.values([groups * outputs, inputs, *window["kernel_shape"]])
    y = s.op("Conv", source, s.floats(weights / weights[0].size ** 0.5), group=groups, **window)
    return [s.op("Neg", x), s.epilogue(y, groups * outputs, rank)]


@family
def grouped(s):
    return s.convolution(s.pick(2, 3, 4), s.pick(3, 6, 8, 16, 20, 32), s.pick(1, 5, 8, 16, 24, 32))


@family
def narrow_groups(s):
    width = s.pick(2, 4, 8)
    return s.convolution(s.pick(2, 3, 4, 5, 8, 9), width, width)


@family
def depthwise(s):
    return s.convolution(s.channels(), 1, 1)


@family
def depthwise_square(s):
    channels, size, stride = s.channels(), s.pick(3, 3, 3, 5, 5, 7, 13), s.pick(1, 1, 2)
    window = {"pads": [size // 2] * 4, "strides": [stride] * 2}
    y = s.conv(s.either_layout(channels), channels, 1, size, size, group=channels, **window)
    return s.epilogue(y, channels, 2)


@family
def depth_multiplier(s):
    return s.convolution(s.channels(33), 1, s.pick(2, 3, 4, 8))


@family
def audio(s):
    inputs, size, stride = s.pick(1, 16, 24), s.pick(3, 7, 10, 31), s.pick(1, 1, 2, 5)
    x = s.image(inputs, [size], lengths=(1, 2, 100, 255, 256, 257, 1000, 3001))
    return s.conv(
        x, s.channels(65), inputs, size, strides=[stride], pads=s.several(2, 0, size // 2)
    )


@family
def winograd(s):
    s.tolerance, rank, groups = 1e-4, s.pick(2, 2, 2, 2, 3), s.pick(1, 1, 1, 2)
    inputs, outputs = s.pick(32, 33, 48, 64, 72, 128), s.pick(31, 32, 48, 64, 80, 130)
    dilation, same = s.pick(1, 1, 1, 2), s.pick(0, 1, 1)
    pads = [dilation] * 2 * rank if same else s.several(2 * rank, 0, 1, 2)
    least = [max(2 * dilation + 1 - pads[a] - pads[a + rank], 1) for a in range(rank)]
    x = s.image(groups * inputs, least, LENGTHS if s.symbolic else LENGTHS[6:])
    window = {"pads": pads, "dilations": [dilation] * rank}
    y = s.conv(x, groups * outputs, inputs, *[3] * rank, group=groups, **window)
    if same and s.pick(0, 1):
        y = s.op("Add", y, s.input(s.dims[0], groups * outputs, *s.dims[2:]))
    return s.epilogue(y, groups * outputs, rank)


@family
def transposed(s):
    rank = s.pick(1, 2, 2, 3)
    groups, inputs, outputs = s.pick(
        (1, s.channels(48), s.channels(48)), (2, 6, 16), (s.channels(33), 1, 1)
    )
    kernel = s.several(rank, 1, 2, 3, 4)
    strides = s.several(rank, 1, 2, 2, 3) if rank < 3 else [1, 2, s.pick(1, 2)]
    window = {
        "strides": strides,
        "dilations": s.several(rank, 1, 1, 1, 2),
        "pads": [s.random.randrange((size + 1) // 2) for size in kernel * 2],
        "output_padding": [s.random.randrange(stride) for stride in strides],
    }
    if s.pick(0, 0, 0, 1):
        window = {
            "strides": list(map(min, strides, kernel)),
            "auto_pad": s.pick("SAME_UPPER", "SAME_LOWER"),
        }
    x, weights = (
        s.either_layout(groups * inputs, [1] * rank),
        s.weights(groups * inputs, outputs, *kernel),
    )
    y = s.op("ConvTranspose", x, weights, s.weights(groups * outputs), group=groups, **window)
    return s.epilogue(y, groups * outputs, rank)


@family
def fed_weights(s):
    inputs, outputs, (attributes, least) = s.channels(33), s.channels(65), s.window(2)
    x, weights = s.image(inputs, least), s.input(outputs, inputs, *attributes["kernel_shape"])
    return s.op("Conv", x, weights, s.input(outputs), **attributes)


@family
def pool(s):
    rank, op = s.pick(1, 2, 2, 2, 3), s.pick("MaxPool", "AveragePool")
    attributes, least = s.window(rank, dilated=op == "MaxPool")
    if "pads" in attributes:
        attributes["ceil_mode"] = s.pick(0, 0, 1)
        # A dilated window could otherwise hold nothing but padding.
        least = list(map(max, least, attributes["dilations"]))
    if op == "AveragePool":
        attributes["count_include_pad"] = s.pick(0, 1)
    return s.op(op, s.either_layout(s.channels(65), least), **attributes)


@family
def wide_layers(s):
    """Other kernels and strides, on maps large enough for a transform to pay."""
    s.tolerance, inputs, outputs = 1e-4, s.pick(32, 40, 64, 96), s.pick(32, 48, 64, 70)
    kernel = s.pick(
        [2, 2], [3, 3], [3, 3], [4, 4], [5, 5], [7, 7], [1, 7], [7, 1], [1, 3], [3], [5], [7], [11]
    )
    rank, stride = len(kernel), s.pick(1, 1, 2)
    lengths = range(20, 61) if rank == 2 else range(200, 900, 7)
    x = s.image(inputs, [1] * rank, (12, *lengths))
    window = {
        "strides": [stride] * rank,
        "pads": [s.pick(n // 2, (n - 1) // 2, (n - 1) // 2, 0) for n in kernel * 2],
    }
    if s.pick(0, 0, 1):
        y = s.op(
            "ConvTranspose", x, s.weights(inputs, outputs, *kernel), s.weights(outputs), **window
        )
    else:
        y = s.conv(x, outputs, inputs, *kernel, **window)
    return s.epilogue(y, outputs, rank)
