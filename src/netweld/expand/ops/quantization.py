"""Statically quantized ops, as a QDQ file has them: dequantize, the float op, quantize."""

from typing import Any

import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.registry import expansion

_FLOAT = ir.DataType.FLOAT


def dequantized(b: Body, x: Value, scale: Value, zero: Optional, axis: int = -1) -> Value:
    """In float32. The parameters are single, or run along `axis`, or broadcast against `x`."""
    parameters = [scale] if zero is None else [scale, zero]
    varying = [value for value in parameters if not b.is_single(value)]
    factor = scale if b.dtype(scale) == _FLOAT else b.Cast(scale, to=_FLOAT)
    if not varying:
        return b.DequantizeLinear(x, b.scalar(factor), zero and b.scalar(zero))
    if all(b.rank(value) == 1 for value in varying):
        shape = b.Shape(varying[0])
        factor, zero = b.Expand(factor, shape), zero and b.Expand(zero, shape)
        return b.DequantizeLinear(x, factor, zero, axis=axis)

    def spread(value: Value, given: Value) -> Value:
        return b.Reshape(value, [-1, *[1] * (-1 - axis)]) if b.rank(given) == 1 else value

    steps = b.Cast(x, to=_FLOAT)
    if zero is not None:
        steps = b.Sub(steps, spread(b.Cast(zero, to=_FLOAT), zero))
    return b.Mul(steps, spread(factor, scale))


def _quantized(b: Body, y: Value, scale: Value, zero: Optional, like: Value) -> Value:
    """Without a zero point, the result has the type of `like`."""
    offset = b.constant(0, b.dtype(like)) if zero is None else b.scalar(zero)
    return b.QuantizeLinear(y, b.scalar(b.Cast(scale, to=_FLOAT)), offset)


def _bias(b: Body, bias: Value, x_scale: Value, w_scale: Value, alpha: float = 1.0) -> Value:
    """An int32 bias counts in the steps of the products."""
    scale = b.times(b.Mul(b.scalar(x_scale), w_scale), alpha)
    if b.is_single(w_scale):
        return b.DequantizeLinear(bias, b.scalar(scale))
    if b.shape(bias) == b.shape(w_scale):
        return b.DequantizeLinear(bias, scale, axis=0)
    return b.Mul(b.Cast(bias, to=_FLOAT), scale)


def _channels_first(b: Body, x: Value, channels_last: int) -> Value:
    return b.Transpose(x, perm=[0, b.rank(x) - 1, *range(1, b.rank(x) - 1)]) if channels_last else x


def _laid_out_as(b: Body, y: Value, x: Value, channels_last: int) -> Value:
    return b.Transpose(y, perm=[0, *range(2, b.rank(x)), 1]) if channels_last else y


@expansion("QuantizeLinear")
def quantize(b: Body, x: Value, scale: Value, zero: Optional, *, axis: int = 1) -> Value:
    return b.QuantizeLinear(x, scale, zero, axis=axis)


@expansion("DequantizeLinear")
def dequantize(b: Body, x: Value, scale: Value, zero: Optional, *, axis: int = 1) -> Value:
    return b.DequantizeLinear(x, scale, zero, axis=axis)


@expansion("QLinearConv")
@expansion("QLinearConv", domain="")
def convolution(
    b: Body,
    x: Value,
    x_scale: Value,
    x_zero: Optional,
    w: Value,
    w_scale: Value,
    w_zero: Optional,
    y_scale: Value,
    y_zero: Optional,
    bias: Optional,
    *,
    channels_last: int = 0,
    **geometry: Any,
) -> Value:
    y = b.Conv(
        dequantized(b, _channels_first(b, x, channels_last), x_scale, x_zero),
        dequantized(b, w, w_scale, w_zero, axis=0),
        bias and _bias(b, bias, x_scale, w_scale),
        **geometry,
    )
    return _laid_out_as(b, _quantized(b, y, y_scale, y_zero, x), x, channels_last)


@expansion("QLinearMatMul", domain="")
def matmul(
    b: Body,
    x: Value,
    x_scale: Value,
    x_zero: Optional,
    w: Value,
    w_scale: Value,
    w_zero: Optional,
    y_scale: Value,
    y_zero: Optional,
) -> Value:
    y = b.MatMul(dequantized(b, x, x_scale, x_zero, axis=-2), dequantized(b, w, w_scale, w_zero))
    if b.is_single(y_scale):
        return _quantized(b, y, y_scale, y_zero, x)
    per_row = b.Reshape(y_scale, [-1, 1]) if b.rank(y_scale) == 1 else y_scale
    steps = b.Round(b.Div(y, b.Cast(per_row, to=_FLOAT)))
    if y_zero is not None:
        steps = b.Add(steps, b.Reshape(b.Cast(y_zero, to=_FLOAT), b.Shape(per_row)))
    return _quantized(b, steps, b.constant(1.0), None, y_zero or x)


@expansion("QGemm")
def gemm(
    b: Body,
    x: Value,
    x_scale: Value,
    x_zero: Optional,
    w: Value,
    w_scale: Value,
    w_zero: Optional,
    bias: Optional,
    y_scale: Optional,
    y_zero: Optional,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = b.Gemm(
        dequantized(b, x, x_scale, x_zero),
        dequantized(b, w, w_scale, w_zero, axis=0 if transB else 1),
        bias and _bias(b, bias, x_scale, w_scale, alpha),
        alpha=alpha,
        transA=transA,
        transB=transB,
    )
    return y if y_scale is None else _quantized(b, y, y_scale, y_zero, x)


def _register_unary(op_type: str) -> None:
    @expansion(f"QLinear{op_type}")
    def unary(
        b: Body,
        x: Value,
        x_scale: Value,
        x_zero: Optional,
        y_scale: Value,
        y_zero: Optional,
        *,
        channels_last: int = 0,
        **attributes: Any,
    ) -> Value:
        source = dequantized(b, _channels_first(b, x, channels_last), x_scale, x_zero)
        y = _quantized(b, b.op(op_type, source, **attributes), y_scale, y_zero, x)
        return _laid_out_as(b, y, x, channels_last)


def _register_binary(op_type: str) -> None:
    @expansion(f"QLinear{op_type}")
    def binary(
        b: Body,
        x: Value,
        x_scale: Value,
        x_zero: Optional,
        z: Value,
        z_scale: Value,
        z_zero: Optional,
        y_scale: Value,
        y_zero: Optional,
    ) -> Value:
        y = b.op(op_type, dequantized(b, x, x_scale, x_zero), dequantized(b, z, z_scale, z_zero))
        return _quantized(b, y, y_scale, y_zero, x)


for _op_type in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool"):
    _register_unary(_op_type)
for _op_type in ("Add", "Mul"):
    _register_binary(_op_type)


@expansion("QLinearSoftmax")
def softmax(
    b: Body,
    x: Value,
    x_scale: Value,
    x_zero: Optional,
    y_scale: Value,
    y_zero: Optional,
    *,
    opset: int,
    axis: int = -1,
) -> Value:
    """Before opset 13, all axes from `axis` on count as one."""
    flattens = opset < 13 and axis % b.rank(x) != b.rank(x) - 1
    source = dequantized(b, b.Flatten(x, axis=axis) if flattens else x, x_scale, x_zero)
    y = _quantized(b, b.Softmax(source, axis=-1 if flattens else axis), y_scale, y_zero, x)
    return b.Reshape(y, b.Shape(x), allowzero=1) if flattens else y


@expansion("QLinearReduceMean")
def mean(
    b: Body,
    x: Value,
    x_scale: Value,
    x_zero: Optional,
    y_scale: Value,
    y_zero: Optional,
    *,
    axes: list[int],
    keepdims: int,
) -> Value:
    y = b.ReduceMean(dequantized(b, x, x_scale, x_zero), axes, keepdims=keepdims)
    return _quantized(b, y, y_scale, y_zero, x)


def _all_dequantized(b: Body, triples: tuple[Value, ...]) -> list[Value]:
    """From tensors that are each followed by their scale and zero point."""
    starts = range(0, len(triples), 3)
    return [dequantized(b, triples[n], triples[n + 1], triples[n + 2]) for n in starts]


@expansion("QLinearConcat")
def concat(b: Body, y_scale: Value, y_zero: Value, *pieces: Value, axis: int) -> Value:
    y = b.Concat(*_all_dequantized(b, pieces), axis=axis)
    return _quantized(b, y, y_scale, y_zero, y_zero)


@expansion("QLinearWhere")
def where(b: Body, condition: Value, *operands: Value) -> Value:
    y = b.Where(condition, *_all_dequantized(b, operands[:6]))
    return _quantized(b, y, operands[6], operands[7], operands[0])


@expansion("NhwcMaxPool")
def max_pool(b: Body, x: Value, **geometry: Any) -> Value:
    one = b.constant(1.0)
    y = b.MaxPool(dequantized(b, _channels_first(b, x, True), one, None), **geometry)
    return _laid_out_as(b, _quantized(b, y, one, None, x), x, True)
