"""torch's layers, with seeded weights scaled so that each output has a magnitude near 1."""

import math

import numpy as np


def _pair(value):
    return [value, value] if isinstance(value, int) else list(value)


def _rms(array):
    return np.sqrt(np.mean(np.square(array)))


def _affine_parameters(tracer, count, gain=1):
    return (
        tracer.weight(tracer.rng.uniform(0.5, 1.2, count) * gain),
        tracer.weight(tracer.rng.normal(0.5, 0.3, count) * gain),
    )


def conv(x, channels, kernel=1, stride=1, *, pad=None, dilation=1, groups=1, bias=True, gain=1):
    """Without `pad`, the output is as large as the input divided by the stride."""
    tracer, kernel = x.tracer, _pair(kernel)
    pads = [dilation * (k // 2) for k in kernel] if pad is None else _pair(pad)
    attributes = {
        "kernel_shape": kernel,
        "strides": _pair(stride),
        "pads": pads * 2,
        "dilations": _pair(dilation),
        "group": groups,
    }
    weight = tracer.rng.standard_normal((channels, x.channels // groups, *kernel), np.float32)
    unscaled = tracer.preview("Conv", x.sample, weight, **attributes)
    scale = gain / _rms(unscaled)
    parameters = [tracer.weight(weight * scale)]
    if bias:
        # Taking out most of the mean, as a folded BatchNorm does, keeps the input's signal alive.
        mean = unscaled.mean((0, 2, 3)) * scale
        parameters.append(tracer.weight(tracer.rng.normal(0.1, 0.2, channels) - 0.7 * mean))
    return x.op("Conv", *parameters, **attributes)


def batch_norm(x, gain):
    mean, variance = x.sample.mean((0, 2, 3)), x.sample.var((0, 2, 3))
    # A floor, so that a channel that hardly varies does not amplify rounding.
    variance = variance + 0.3 * _rms(x.sample) ** 2
    statistics = x.tracer.weight(mean), x.tracer.weight(variance)
    parameters = _affine_parameters(x.tracer, x.channels, gain)
    return x.op("BatchNormalization", *parameters, *statistics, epsilon=1e-5, momentum=0.9)


def conv_bn(x, *arguments, gain=1, **options):
    return batch_norm(conv(x, *arguments, bias=False, **options), gain)


def conv_bn_gated(activation, x, *arguments, **options):
    """Near 0, SiLU and HardSwish square their input, so a deep stack of them amplifies rounding."""
    return activation(conv_bn(x, *arguments, gain=3, **options))


def linear(x, features):
    tracer = x.tracer
    weight = tracer.rng.standard_normal((x.sample.shape[-1], features), np.float32)
    weight /= _rms(tracer.preview("MatMul", x.sample, weight))
    bias = tracer.weight(tracer.rng.normal(0, 0.1, features))
    if x.sample.ndim == 2:
        return x.op("Gemm", tracer.weight(weight.T), bias, alpha=1.0, beta=1.0, transB=1)
    return bias + x @ tracer.weight(weight)


def classifier(x, classes):
    return linear(x.op("GlobalAveragePool").op("Flatten", axis=1), classes)


def layer_norm(x):
    parameters = _affine_parameters(x.tracer, x.sample.shape[-1])
    return x.op("LayerNormalization", *parameters, axis=-1, epsilon=1e-6)


def spelled_out_layer_norm(x):
    """As exported below opset 17."""
    scale, shift = _affine_parameters(x.tracer, x.sample.shape[-1])
    centred = x - x.op("ReduceMean", axes=[-1])
    variance = centred.op("Pow", 2.0).op("ReduceMean", axes=[-1])
    return centred / (variance + 1e-5).op("Sqrt") * scale + shift


def relu(x):
    return x.op("Relu")


def relu6(x):
    return x.op("Clip", 0.0, 6.0)


def silu(x):
    return x * x.op("Sigmoid")


def hard_swish(x):
    return x.op("HardSwish")


def gelu(x):
    return x * ((x / math.sqrt(2)).op("Erf") + 1.0) * 0.5


def max_pool(x, kernel, stride, pad=0):
    return x.op("MaxPool", kernel_shape=_pair(kernel), strides=_pair(stride), pads=[pad] * 4)


def average_pool(x, kernel, stride, pad=0):
    sizes = {"kernel_shape": _pair(kernel), "strides": _pair(stride), "pads": [pad] * 4}
    return x.op("AveragePool", count_include_pad=1, **sizes)


def cat(tensors, axis=1):
    return tensors[0].op("Concat", *tensors[1:], axis=axis)


def interpolate(x, height, width, mode):
    leading = x.op("Shape").op("Slice", [0], [2], [0])
    sizes = cat([leading, x.tracer.vector(height, width).op("Cast", to=7)], axis=0)
    return x.op("Resize", None, None, sizes, mode=mode, coordinate_transformation_mode="half_pixel")


def squeeze_excite(x, hidden, activation, gate):
    squeezed = activation(conv(x.op("GlobalAveragePool"), hidden))
    return gate(conv(squeezed, x.channels, gain=0.4)) * x


def self_attention(x, heads):
    batch, tokens, width = x.size(0), x.size(1), x.sample.shape[-1]
    packed = linear(x, 3 * width).view(batch, tokens, 3, heads, width // heads)
    parts = packed.permute(2, 0, 3, 1, 4).op("Split", [1, 1, 1], axis=0, outputs=3)
    query, key, value = (part.op("Squeeze", [0]) for part in parts)
    scores = query * (width // heads) ** -0.5 @ key.permute(0, 1, 3, 2)
    mixed = scores.op("Softmax", axis=-1) @ value
    return linear(mixed.permute(0, 2, 1, 3).view(batch, tokens, width), width)


def transformer_block(x, heads, hidden, norm, activation):
    x = x + self_attention(norm(x), heads)
    return x + linear(activation(linear(norm(x), hidden)), x.sample.shape[-1])
