"""Elementwise ops and matrix products."""

import functools
import math
from typing import Any

import numpy as np
import onnx

from netweld.evaluate.registry import Op, check_size, replaces, require
from netweld.graph.query import Array

_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_ERF_STEP = 1 / 256
_ERF_SATURATES = 6


@replaces(*_BINARY)
def binary(op: Op, a: Array, b: Array) -> Any:
    if a.size * b.size > 1 << 24:
        check_size(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    return _BINARY[op.op_type](a, b)


@replaces("Div", "Mod")
def divide(op: Op, a: Array, b: Array) -> Any:
    if a.dtype.kind in "iu":
        require(b.all() or not a.size, "an integer is divided by zero")
    return op.reference(a, b)


@replaces("Pow", widens=True)
def power(op: Op, base: Array, exponent: Array) -> Any:
    if base.dtype.kind in "iu" and exponent.dtype.kind == "i" and (exponent < 0).any():
        fractions = np.power(base.astype(np.float64), exponent).astype(base.dtype)
        return np.where(exponent < 0, fractions, np.power(base, np.maximum(exponent, 0)))
    return np.power(base, exponent)


@replaces("Sigmoid", widens=True)
def sigmoid(op: Op, x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


@replaces("Erf", widens=True)
def erf(op: Op, x: Array) -> Any:
    """NumPy has none. A Taylor step from a table of math.erf is within 1e-12."""
    if x.dtype != np.float32:
        return np.vectorize(math.erf, otypes=[np.float64])(x)
    clipped = np.minimum(np.abs(x), _ERF_SATURATES).astype(np.float64)
    index = np.rint(np.nan_to_num(clipped) / _ERF_STEP).astype(np.intp)
    knot = index * _ERF_STEP
    step = clipped - knot
    values, slopes = _erf_table()
    series = step * (1 + step * (step * (2 * knot * knot - 1) / 3 - knot))
    return np.copysign(values[index] + slopes[index] * series, x)


@functools.cache
def _erf_table() -> tuple[Array, Array]:
    knots = np.arange(0, _ERF_SATURATES + _ERF_STEP, _ERF_STEP)
    return np.array([math.erf(k) for k in knots]), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)


@replaces("Gelu", widens=True)
def gelu(op: Op, x: Array) -> Any:
    if op["approximate"] == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + erf(op, np.asarray(x * math.sqrt(0.5))))


@replaces("Cast")
def cast(op: Op, x: Array) -> Any:
    if op["to"] == onnx.TensorProto.STRING and x.dtype.kind in "fb":
        special = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
        texts = [f"{value:.8g}" for value in x.ravel().tolist()]
        return np.array([special.get(text, text) for text in texts], object).reshape(x.shape)
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(op["to"]))
    if x.dtype.kind == "c" and dtype.kind not in "cO":
        x = x != 0 if dtype.kind == "b" else x.real  # NumPy would warn as it does the same
    if x.dtype.kind in "fiub" and dtype.kind in "fiub" and dtype.isbuiltin == 1:
        return x.astype(dtype, copy=False)
    return op.reference(x)


@replaces("MatMul", widens=True)
def matmul(op: Op, a: Array, b: Array) -> Any:
    return np.matmul(a, b)


@replaces("Gemm", "Einsum", "CumSum", "ReduceSum", "ReduceMean", "GlobalAveragePool", widens=True)
def accumulate(op: Op, x: Array, *others: Any) -> Any:
    """Sums of 16-bit floats are kept in float32, as runtimes keep them."""
    if op.op_type == "CumSum":
        others = (others[0].reshape(()),)
    if op.op_type == "Gemm" and op.opset < 29:
        require(x.ndim == others[0].ndim == 2, "it needs two matrices")
    return op.reference(x, *others)
