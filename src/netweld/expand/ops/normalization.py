"""Layer normalizations that include the sum in front of them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.ops.experimental import layer_norm
from netweld.expand.ops.quantization import dequantized
from netweld.expand.registry import expansion

_EPSILON = 1e-12


def _inverse_rms(b: Body, x: Value, axes: Sequence[int], epsilon: float) -> Value:
    wide = b.Cast(x, to=ir.DataType.FLOAT)
    mean = b.ReduceMean(b.Mul(wide, wide), list(axes))
    return b.Reciprocal(b.Sqrt(b.Add(mean, np.float32(epsilon))))


@expansion("SimplifiedLayerNormalization", domain="")
def rms_norm(
    b: Body, x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Sequence[Value]:
    y = b.RMSNormalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    if not b.wants(1):
        return [y]
    return y, _inverse_rms(b, x, range(axis % b.rank(x), b.rank(x)), epsilon)


@expansion("SkipLayerNormalization")
def skip_layer_norm(
    b: Body,
    x: Value,
    skip: Value,
    scale: Value,
    shift: Optional,
    bias: Optional,
    *,
    epsilon: float = _EPSILON,
) -> Sequence[Optional]:
    total = b.Add(b.plus(x, bias), skip)
    y, *statistics = layer_norm(b, total, scale, shift, epsilon=epsilon)
    return y, *(statistics or (None, None)), total


@expansion("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    b: Body, x: Value, skip: Value, scale: Value, bias: Optional, *, epsilon: float = _EPSILON
) -> Sequence[Optional]:
    total = b.Add(b.plus(x, bias), skip)
    y = b.RMSNormalization(total, scale, epsilon=epsilon)
    if not (b.wants(1) or b.wants(2)):
        return y, None, None, total
    inverse = _inverse_rms(b, total, [-1], epsilon)
    return y, b.ConstantOfShape(b.Shape(inverse)), inverse, total


def _positions(b: Body, tokens: Value) -> Value:
    return b.Range(0, b.length(tokens, 1), 1)


def _token_counts(b: Body, tokens: Value, mask: Optional) -> Optional:
    if not b.wants(1):
        return None
    if mask is None:
        return b.Expand(np.int32(0), b.Shape(tokens, end=1))
    return b.ReduceSum(b.Cast(b.Equal(mask, np.int32(1)), to=ir.DataType.INT32), [1], keepdims=0)


@expansion("EmbedLayerNormalization")
def embedding(
    b: Body,
    tokens: Value,
    segments: Optional,
    token_table: Value,
    position_table: Value,
    segment_table: Optional,
    scale: Value,
    shift: Value,
    mask: Optional,
    positions: Optional,
    *,
    epsilon: float = _EPSILON,
    mask_index_type: int = 1,
) -> Sequence[Optional]:
    placed = b.Gather(position_table, positions or _positions(b, tokens))
    total = b.Add(b.Gather(token_table, tokens), placed)
    total = b.plus(total, segments and b.Gather(segment_table, segments))
    y = b.LayerNormalization(total, scale, shift, epsilon=epsilon)
    return y, _token_counts(b, tokens, mask), total


@expansion("QEmbedLayerNormalization")
def quantized_embedding(
    b: Body, tokens: Value, segments: Optional, *rest: Value, epsilon: float = _EPSILON
) -> Sequence[Optional]:
    """`rest` is three tables, the norm's two vectors, the mask, their scales and zero points."""
    stored, mask, scales, zeros = rest[:5], rest[5], rest[6:11], rest[11:]

    def restored(index: int, rows: Optional = None) -> Value:
        steps = stored[index] if rows is None else b.Gather(stored[index], rows)
        return dequantized(b, steps, scales[index], zeros[index])

    total = b.Add(restored(0, tokens), restored(1, _positions(b, tokens)))
    total = b.plus(total, segments and restored(2, segments))
    y = b.LayerNormalization(total, restored(3), restored(4), epsilon=epsilon)
    return y, _token_counts(b, tokens, mask)
