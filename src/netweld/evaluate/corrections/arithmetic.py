"""Elementwise ops and matrix products."""

import functools
import math
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, check_size, replaces, require
from netweld.graph.query import Array

_BINARY = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_ERF_STEP = 1 / 256
_ERF_SATURATES = 6


@replaces(*_BINARY, widens=True)
def binary(op: Op, a: Array, b: Array) -> Any:
    if a.size * b.size > 1 << 24:
        check_size(np.broadcast_shapes(a.shape, b.shape), a.dtype)
    return _BINARY[op.op_type](a, b)


@replaces("Div", "Mod", widens=True)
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


@replaces("Softsign", widens=True)
def softsign(op: Op, x: Array) -> Any:
    return x / (1 + np.abs(x))


@replaces("Clip", widens=True)
def clip(op: Op, x: Array, low: Array | None = None, high: Array | None = None) -> Any:
    """An absent bound is the largest finite number, and one that is NaN does nothing."""
    limits: Any = np.iinfo(x.dtype) if x.dtype.kind in "iu" else np.finfo(x.dtype)
    least = op.get("min", limits.min) if low is None else low.reshape(())
    most = op.get("max", limits.max) if high is None else high.reshape(())
    raised = np.where(x < least, least, x)
    return np.where(raised > most, most, raised)


@replaces("MatMul", widens=True)
def matmul(op: Op, a: Array, b: Array) -> Any:
    return np.matmul(a, b)


@replaces("Gemm", widens=True)
def gemm(op: Op, a: Array, b: Array, c: Array | None = None) -> Any:
    require(op.opset >= 29 or a.ndim == b.ndim == 2, "it needs two matrices")
    return op.reference(a, b, c)


@replaces("Attention", widens=True)
def attention(op: Op, q: Array, *others: Any) -> Any:
    results = op.reference(q, *others)
    if op.outputs < 4 or op["qk_matmul_output_mode"] or not op["softcap"]:
        return results
    # It gives the capped products, where the plain ones are asked for.
    y, keys, values, _ = results
    if q.ndim == 3:
        q = q.reshape(*q.shape[:2], op["q_num_heads"], keys.shape[3]).swapaxes(1, 2)
    products = q @ keys.repeat(q.shape[1] // keys.shape[1], axis=1).swapaxes(2, 3)
    return y, keys, values, products * op.get("scale", q.shape[3] ** -0.5)
