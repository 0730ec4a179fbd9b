"""Integer ops. Sums go through float64, which holds them exactly and has a fast product."""

from typing import Any

import ml_dtypes
import numpy as np
import onnx

from netweld.evaluate.corrections.convolution import conv
from netweld.evaluate.halves import widened
from netweld.evaluate.registry import Op, normal_axis, replaces
from netweld.graph.query import Array


@replaces("QuantizeLinear")
def quantize_linear(op: Op, x: Array, scale: Array, zero: Array | None = None) -> Any:
    named = onnx.helper.tensor_dtype_to_np_dtype(op.get("output_dtype") or onnx.TensorProto.UINT8)
    dtype = np.dtype(named) if zero is None else zero.dtype
    if op.opset < 23:  # from then on the scale's type sets the precision
        x, scale = widened(x), widened(scale)
    if "int" not in dtype.name or scale.dtype.kind != "f":
        return op.reference(x, scale, zero)
    code = op.get("precision")
    precision = onnx.helper.tensor_dtype_to_np_dtype(code) if code else scale.dtype
    axis = normal_axis(op.get("axis", 1), x.ndim) if scale.size > 1 else 0

    def spread(parameter: Array) -> Any:
        if not op.get("block_size") or parameter.size == 1:
            return _along(parameter, axis, x.ndim)
        return parameter.take(np.arange(x.shape[axis]) // op["block_size"], axis)

    quotients = x.astype(precision) / spread(scale).astype(precision)
    steps = np.rint(widened(np.asarray(quotients)))
    return _saturated(steps if zero is None else steps + spread(zero).astype(steps.dtype), dtype)


@replaces("DynamicQuantizeLinear")
def dynamic_quantize_linear(op: Op, x: Array) -> tuple[Any, ...]:
    low, high = (pick.reduce(x, axis=None, initial=0) for pick in (np.fmin, np.fmax))
    scale = (high - low) / 255 if high > low else np.float32(1)
    zero = _saturated(np.rint(-low / scale), np.dtype(np.uint8))
    return _saturated(np.rint(x / scale) + zero, zero.dtype), scale, zero


@replaces("ConvInteger")
def conv_integer(
    op: Op, x: Array, w: Array, x_zero: Array | None = None, w_zero: Array | None = None
) -> Array:
    return conv(op, _centred(x, x_zero, 1), _centred(w, w_zero, 0)).astype(np.int32)


@replaces("QLinearConv")
def qlinear_conv(op: Op, *inputs: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, *bias = inputs
    sums = conv(op, _centred(x, x_zero, 1), _centred(w, w_zero, 0), *bias)
    factor = _along(x_scale * w_scale / y_scale, 1, x.ndim)
    return _saturated(np.rint(sums.astype(np.float32) * factor) + y_zero, y_zero.dtype)


@replaces("MatMulInteger")
def matmul_integer(
    op: Op, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Any:
    sums = _centred(a, a_zero, a.ndim - 2) @ _centred(b, b_zero, b.ndim - 1)
    return sums.astype(np.int64)  # the schema's int32 then wraps, as the op does


@replaces("QLinearMatMul", widens=True)
def qlinear_matmul(op: Op, *inputs: Array) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = inputs
    sums = matmul_integer(op, a, b, a_zero, b_zero).astype(np.float32)
    factor = _along(a_scale, 0, 2) * _along(b_scale, 0, 1) / _along(y_scale, 0, 2)
    return _saturated(np.rint(sums * factor) + _along(y_zero, 0, 2), y_zero.dtype)


def _along(parameter: Array, axis: int, rank: int) -> Array:
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter if parameter.ndim > 1 else parameter.reshape(-1, *[1] * (rank - 1 - axis))


def _centred(x: Array, zero: Array | None, axis: int) -> Array:
    wide = x.astype(np.float64)
    return wide if zero is None else wide - _along(zero, axis, x.ndim)


def _saturated(values: Array, dtype: np.dtype[Any]) -> Array:
    limits = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
    return np.asarray(np.fmin(np.fmax(values, limits.min), limits.max)).astype(dtype)
