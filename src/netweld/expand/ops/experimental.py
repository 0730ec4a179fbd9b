"""Ops of the default domain that ONNX dropped, never had, or took up late.

Each is written in the first opset that lacks it, so that an upgrade can go on from there.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netweld.expand.body import Body, Optional, Value
from netweld.expand.registry import expansion

_TO_THE_END = 2**63 - 1


@expansion("Affine", domain="", opset=10)
def affine(b: Body, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return b.Add(b.times(x, alpha), beta)


@expansion("Scale", domain="", opset=10)
def scaled(b: Body, x: Value, *, scale: float = 1.0) -> Value:
    return b.times(x, scale)


@expansion("ScaledTanh", domain="", opset=10)
def scaled_tanh(b: Body, x: Value, *, alpha: float, beta: float) -> Value:
    return b.times(b.Tanh(b.times(x, beta)), alpha)


@expansion("ParametricSoftplus", domain="", opset=10)
def parametric_softplus(b: Body, x: Value, *, alpha: float, beta: float) -> Value:
    return b.times(b.Softplus(b.times(x, beta)), alpha)


@expansion("ImageScaler", domain="", opset=10)
def image_scaler(b: Body, x: Value, *, scale: float = 1.0, bias: Sequence[float] = ()) -> Value:
    shift = b.constant(np.reshape(bias, (-1, 1, 1)), b.float_type) if bias else None
    return b.plus(b.times(x, scale), shift)


@expansion("Crop", domain="", opset=10)
def crop(b: Body, x: Value, *, border: Sequence[int], scale: Sequence[int] = ()) -> Value:
    left, top, right, bottom = border
    ends = (
        [top + scale[0], left + scale[1]] if scale else [-n or _TO_THE_END for n in (bottom, right)]
    )
    return b.Slice(x, [top, left], ends, [2, 3])


@expansion("DynamicSlice", domain="", opset=10)
def dynamic_slice(b: Body, x: Value, starts: Value, ends: Value, axes: Optional) -> Value:
    return b.Slice(x, starts, ends, axes)


@expansion("ThresholdedRelu", domain="", opset=10, before=10)
def thresholded_relu(b: Body, x: Value, *, alpha: float = 1.0) -> Value:
    return b.ThresholdedRelu(x, alpha=alpha)


@expansion("MeanVarianceNormalization", domain="", opset=9, before=9)
def standardize(
    b: Body, x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [0, 1, 2, 3] if across_channels else [0, 2, 3]
    centred = b.Sub(x, b.ReduceMean(x, axes=axes))
    if not normalize_variance:
        return centred
    return b.Div(centred, b.Sqrt(b.ReduceMean(b.Mul(centred, centred), axes=axes)))


@expansion("LayerNormalization", domain="", opset=17, before=17)
def layer_norm(
    b: Body, x: Value, scale: Value, bias: Optional, **attributes: Any
) -> Sequence[Value]:
    outputs = 3 if b.wants(1) or b.wants(2) else 1
    return b.node("LayerNormalization", x, scale, bias, outputs=outputs, **attributes).outputs
