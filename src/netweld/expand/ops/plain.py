"""Small ops of other domains that ONNX has under its own name, or as a line of arithmetic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.registry import expansion


@expansion("ExpandDims")
def expand_dims(b: Body, x: Value, axis: Value) -> Value:
    return b.Unsqueeze(x, b.Reshape(b.Cast(axis, to=ir.DataType.INT64), [1]))


@expansion("GatherND")
def gather_nd(b: Body, x: Value, indices: Value) -> Value:
    return b.GatherND(x, b.Cast(indices, to=ir.DataType.INT64))


@expansion("GridSample")
def grid_sample(b: Body, x: Value, grid: Value, *, mode: str = "bilinear", **rest: Any) -> Value:
    return b.GridSample(x, grid, mode=mode.removeprefix("bi"), **rest)


@expansion("Pad")
def pad(b: Body, x: Value, pads: Value, value: Optional, *, mode: str = "constant") -> Value:
    return b.Pad(x, b.Reshape(pads, [-1]), value and b.scalar(value), mode=mode)


@expansion("Range")
def count(b: Body, start: Value, limit: Value, step: Optional) -> Value:
    return b.Range(*map(b.scalar, (start, limit, step or b.constant(1, b.dtype(start)))))


@expansion("Trilu")
def triangle(b: Body, x: Value, diagonal: Optional, *, upper: int = 1) -> Value:
    return b.Trilu(x, diagonal, upper=upper)


@expansion("CDist")
def distances(b: Body, x: Value, z: Value, *, metric: str = "sqeuclidean") -> Value:
    b.refuse_if(metric not in ("sqeuclidean", "euclidean"), f"the metric {metric!r}")
    lengths = b.Add(b.ReduceSumSquare(x, [1]), b.ReduceSumSquare(z, [1], keepdims=0))
    squares = b.Gemm(x, z, lengths, alpha=-2.0, transB=1)
    return b.Sqrt(b.Relu(squares)) if metric == "euclidean" else squares


@expansion("Scaler", domain="ai.onnx.ml")
def scaler(b: Body, x: Value, *, offset: Sequence[float], scale: Sequence[float]) -> Value:
    """Features lie along the last axis. Only float64 is not rounded to float32 first."""
    dtype = ir.DataType.DOUBLE if b.dtype(x) == ir.DataType.DOUBLE else ir.DataType.FLOAT
    shift, factor = (b.constant(np.array(numbers), dtype) for numbers in (offset, scale))
    return b.Cast(b.Mul(b.Sub(b.Cast(x, to=dtype), shift), factor), to=ir.DataType.FLOAT)
