"""Ops whose activations are quantized by their own range, and whose results are floats."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.ops.quantization import dequantized
from netweld.expand.registry import expansion


@expansion("DynamicQuantizeLinear", domain="")
def quantize_by_range(b: Body, x: Value) -> tuple[Value, Value, Value]:
    low = b.Min(b.ReduceMin(x, keepdims=0), 0.0)
    high = b.Max(b.ReduceMax(x, keepdims=0), 0.0)
    scale = b.Where(b.Equal(high, low), 1.0, b.Div(b.Sub(high, low), 255.0))
    zero = b.QuantizeLinear(b.Neg(low), scale, np.uint8(0))
    return b.QuantizeLinear(x, scale, zero), scale, zero


@expansion("MatMulIntegerToFloat")
def scaled_matmul(
    b: Body,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Optional,
    w_zero: Optional,
    bias: Optional,
) -> Value:
    """A scale that is not the tensor's, nor the weight's per column, multiplies the product."""
    fits = b.is_single(x_scale), b.is_single(w_scale) or b.shape(w_scale) == b.shape(w)[-1:]
    one = b.constant(np.float32(1))
    y = b.MatMul(
        dequantized(b, x, x_scale if fits[0] else one, x_zero, axis=-2),
        dequantized(b, w, w_scale if fits[1] else one, w_zero),
    )
    y = b.Cast(y, to=b.dtype(w_scale))
    for scale, is_applied in zip((x_scale, w_scale), fits, strict=True):
        y = y if is_applied else b.Mul(y, scale)
    return b.plus(y, bias)


def scaled_convolution(
    b: Body,
    x: Value,
    w: Value,
    x_scale: Value,
    w_scale: Value,
    x_zero: Optional,
    w_zero: Optional,
    **geometry: Any,
) -> Value:
    """ConvInteger times two single scales, for which ONNX Runtime has no op."""
    weights = dequantized(b, w, w_scale, w_zero, axis=0)
    return b.Conv(dequantized(b, x, x_scale, x_zero), weights, **geometry)


@expansion("DynamicQuantizeMatMul")
def dynamic_matmul(
    b: Body, x: Value, w: Value, w_scale: Value, w_zero: Optional, bias: Optional
) -> Value:
    rounded = b.DequantizeLinear(*quantize_by_range(b, x))
    return b.plus(b.MatMul(rounded, dequantized(b, w, w_scale, w_zero)), bias)


@expansion("MatMulInteger16")
def wide_integer_matmul(b: Body, x: Value, w: Value) -> Value:
    is_signed = b.dtype(x).is_signed() or b.dtype(w).is_signed()
    dtype = ir.DataType.INT32 if is_signed else ir.DataType.UINT32
    return b.MatMul(b.Cast(x, to=dtype), b.Cast(w, to=dtype))


@expansion("DynamicQuantizeLSTM")
def lstm(
    b: Body,
    x: Value,
    w: Value,
    r: Value,
    bias: Optional,
    lengths: Optional,
    hidden: Optional,
    cell: Optional,
    peepholes: Optional,
    w_scale: Value,
    w_zero: Value,
    r_scale: Value,
    r_zero: Value,
    **attributes: Any,
) -> Sequence[Value]:
    """Only the weights are rounded: ONNX Runtime also rounds the input, and the state each step."""

    def weights(stored: Value, scale: Value, zero: Value) -> Value:
        steps = b.Cast(b.Transpose(stored, perm=[0, 2, 1]), to=ir.DataType.FLOAT)
        offset = b.Reshape(b.Cast(zero, to=ir.DataType.FLOAT), [0, -1, 1])
        return b.Mul(b.Sub(steps, offset), b.Reshape(scale, [0, -1, 1]))

    matrices = weights(w, w_scale, w_zero), weights(r, r_scale, r_zero)
    states = lengths, hidden, cell, peepholes
    return b.node("LSTM", x, *matrices, bias, *states, outputs=3, **attributes).outputs
