"""Multi-head attention with padding masks, as ONNX's Attention."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from netweld.expand.body import Body, Optional, Value
from netweld.expand.ops.dynamic_quantization import scaled_matmul
from netweld.expand.registry import expansion

_FILTER = -10000.0
_LOWEST = float(np.finfo(np.float32).min)


def heads_apart(b: Body, x: Value, heads: int) -> Value:
    """[batch, positions, heads * size] as [batch, heads, positions, size]."""
    return b.Transpose(b.Reshape(x, [0, 0, heads, -1]), perm=[0, 2, 1, 3])


def heads_joined(b: Body, x: Value) -> Value:
    return b.Reshape(b.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])


def for_each_query(b: Body, mask: Value, query: Value) -> Value:
    """ONNX's definition of Attention makes its causal mask as large as the given one."""
    return b.Expand(mask, b.Concat(b.Shape(query, start=1, end=2), [1], axis=0))


def _within_bounds(b: Body, bounds: Value, query: Value, keys: Value) -> Value:
    """`bounds` has each sample's end, and may then have each one's start."""
    positions = b.Cast(b.Range(0, keys, 1), to=b.dtype(bounds))
    if b.same_size(bounds, query, axis=0):
        return b.Less(positions, b.Unsqueeze(bounds, [1]))
    batch = b.Shape(query, end=1)
    twice, offsets = b.Add(batch, batch), b.Unsqueeze(b.Range(0, b.scalar(batch), 1), [1])
    has_starts = b.Equal(b.Shape(bounds), twice)
    starts = b.Gather(bounds, b.Add(offsets, b.Where(has_starts, batch, 0)))
    has_begun = b.Or(b.Not(has_starts), b.GreaterOrEqual(positions, starts))
    return b.And(has_begun, b.Less(positions, b.Gather(bounds, offsets)))


def _additive(b: Body, mask: Value, query: Value, keys: Value, filtered: float) -> Value:
    rank = b.rank(mask)
    b.refuse_if(rank > 3, "a mask of rank 4")
    is_seen = _within_bounds(b, mask, query, keys) if rank == 1 else b.Greater(mask, np.int32(0))
    return b.Unsqueeze(b.Where(is_seen, 0.0, float(filtered)), [1] if rank == 3 else [1, 2])


def _causal(b: Body, query: Value, keys: Value, before: Optional) -> Value:
    """With more new keys than queries, ONNX Runtime still shows the last query all of them."""
    count = b.length(query, 1)
    rows = b.Unsqueeze(b.Range(0, count, 1), [1])
    is_earlier = b.LessOrEqual(b.Range(0, keys, 1), b.plus(rows, before))
    return b.Or(is_earlier, b.Equal(rows, b.Sub(count, 1)))


def _attend(
    b: Body,
    projections: Sequence[Value],
    mask: Optional,
    bias: Optional,
    past: Sequence[Optional],
    *,
    query: Value,
    heads: int,
    scale: float,
    is_causal: int,
    filtered: float,
    are_apart: bool = False,
    is_across: bool = False,
) -> Sequence[Value]:
    """The result, the present keys and values, and the scores.

    `query` gives the batch size and the number of queries, and `is_across` says that the number of
    new keys may differ from that.
    """
    before = past[0] and b.length(past[0], 2)
    keys = b.plus(b.length(projections[1], -2), before)
    if mask is not None and b.shape(mask)[1:] == (1,):
        mask = None  # it would move all scores of a row alike
    padding = mask and _additive(b, mask, query, keys, filtered)
    # Where the two masks are equally low, a row of padding spreads over later keys too.
    if is_causal and (is_across or (padding and filtered <= _LOWEST)):
        lowest = b.Cast(np.float32(_LOWEST), to=b.float_type)
        padding, is_causal = b.Where(_causal(b, query, keys, before), padding or 0.0, lowest), 0
    if padding is not None:
        bias = b.plus(padding, bias)
        bias = for_each_query(b, bias, query) if is_causal else bias
    outputs = 4 if b.wants(3) else 3 if past[0] or b.wants(1) or b.wants(2) else 1
    return b.node(
        "Attention",
        *projections,
        bias,
        *past,
        outputs=outputs,
        q_num_heads=None if are_apart else heads,
        kv_num_heads=None if are_apart else heads,
        scale=scale or None,
        is_causal=is_causal,
        qk_matmul_output_mode=2 if b.wants(3) else None,
    ).outputs


def _self_attention(
    b: Body,
    x: Value,
    projected: Value,
    mask: Optional,
    past: Optional,
    bias: Optional = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _FILTER,
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
) -> Sequence[Value]:
    """The past and the present are keys and values in one tensor."""
    b.refuse_if(do_rotary, "do_rotary")
    b.refuse_if(past_present_share_buffer, "past_present_share_buffer")
    if qkv_hidden_sizes:
        projections = b.split(projected, qkv_hidden_sizes, axis=2)
    else:
        projections = b.node("Split", projected, outputs=3, axis=2, num_outputs=3).outputs
    y, *present = _attend(
        b,
        projections,
        mask,
        bias,
        [past and b.Gather(past, half) for half in range(2)],
        query=x,
        heads=num_heads,
        scale=scale,
        is_causal=unidirectional,
        filtered=mask_filter_value,
    )
    if not b.wants(1):
        return [y]
    return y, b.Concat(*(b.Unsqueeze(half, [0]) for half in present), axis=0)


@expansion("Attention")
def attention(
    b: Body,
    x: Value,
    weights: Value,
    bias: Optional,
    mask: Optional,
    past: Optional,
    score_bias: Optional,
    **attributes: Any,
) -> Sequence[Value]:
    projected = b.plus(b.MatMul(x, weights), bias)
    return _self_attention(b, x, projected, mask, past, score_bias, **attributes)


@expansion("QAttention")
def quantized_attention(
    b: Body,
    x: Value,
    weights: Value,
    bias: Optional,
    x_scale: Value,
    w_scale: Value,
    mask: Optional,
    x_zero: Optional,
    w_zero: Optional,
    past: Optional,
    **attributes: Any,
) -> Sequence[Value]:
    projected = scaled_matmul(b, x, weights, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attention(b, x, projected, mask, past, **attributes)


@expansion("MultiHeadAttention")
def multi_head_attention(
    b: Body,
    query: Value,
    key: Optional,
    value: Optional,
    bias: Optional,
    mask: Optional,
    score_bias: Optional,
    past_key: Optional,
    past_value: Optional,
    *,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = _FILTER,
) -> Sequence[Value]:
    """Keys and values of rank 4 are an encoder's cached ones, which have their bias already."""
    b.refuse_if(key is None or value is None, "a packed query or key")
    assert key is not None and value is not None
    are_apart, projections = b.rank(key) == 4, [query, key, value]
    if bias is not None:
        width = b.Shape(query, start=2)
        edges = [[0], width, b.Add(width, width), b.Shape(bias)]
        for n in range(1 if are_apart else 3):
            projections[n] = b.Add(projections[n], b.Slice(bias, edges[n], edges[n + 1]))
    if are_apart:
        projections[0] = heads_apart(b, projections[0], num_heads)
    y, *rest = _attend(
        b,
        projections,
        mask,
        score_bias,
        [past_key, past_value],
        query=query,
        heads=num_heads,
        scale=scale,
        is_causal=unidirectional,
        filtered=mask_filter_value,
        are_apart=are_apart,
        is_across=are_apart or not b.same_size(query, key, axis=1),
    )
    return heads_joined(b, y) if are_apart else y, *rest
