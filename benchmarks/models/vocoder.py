"""A vocoder in the style of Vocos: an STFT, ConvNeXt blocks, and an inverse by overlap-add."""

import numpy as np

from benchmarks.models.layers import cat, conv, gelu, layer_norm, linear
from benchmarks.models.tracer import Tracer


def vocoder(case, small):
    tracer = Tracer(case, ["batch", "samples"], opset=18)
    length, width, depth = (64, 16, 1) if small else (1024, 256, 4)
    step, bins = length // 4, length // 2 + 1
    window = tracer.weight(np.hanning(length + 1)[:-1])

    padded = tracer.input.op("Pad", [0, length // 2] * 2, mode="reflect").op("Unsqueeze", [2])
    spectrum = padded.op("STFT", step, window, length, onesided=1)
    power = (spectrum * spectrum).op("ReduceSum", [3], keepdims=0)
    x = linear((power + 1.0).op("Log"), width)
    for _ in range(depth):
        x = x + _block(x)
    gain, phase = (linear(layer_norm(x), bins).op("Unsqueeze", [3]) for _ in range(2))
    half = gain.op("Exp") * cat([phase.op("Cos"), phase.op("Sin")], axis=3)

    mirrored = half.op("Slice", [-2], [0], [2], [-1]) * tracer.weight([1, -1])
    frames = cat([half, mirrored], axis=2).op("DFT", axis=2, inverse=1).op("Gather", 0, axis=3)
    total = frames.size(1) * step + (length - step)
    columns = (frames * window).permute(0, 2, 1)
    signal = columns.op("Col2Im", tracer.vector(1, total), [1, length], strides=[1, step])
    trimmed = signal.op("Slice", [length // 2], [-length // 2], [3]).op("Squeeze", [1, 2])
    return tracer.finish(trimmed, ["batch", "output_samples"])


def _block(x):
    rows = x.permute(0, 2, 1).op("Unsqueeze", [2])
    mixed = conv(rows, rows.channels, (1, 7), groups=rows.channels).op("Squeeze", [2])
    return linear(
        gelu(linear(layer_norm(mixed.permute(0, 2, 1)), 3 * rows.channels)), rows.channels
    )
