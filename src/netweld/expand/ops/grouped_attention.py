"""GroupQueryAttention and rotary embeddings, as ONNX Runtime's model builder writes decoders."""

import math
from collections.abc import Sequence

import onnx_ir as ir

from netweld.expand.body import Body, Optional, Value
from netweld.expand.ops.attention import for_each_query, heads_apart, heads_joined
from netweld.expand.registry import expansion

_INT64 = ir.DataType.INT64


@expansion("RotaryEmbedding")
def rotary_embedding(
    b: Body,
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """A single position is that of the first token. ONNX Runtime makes no use of `scale`."""
    if b.rank(positions) < 2:
        row = b.Add(b.Range(0, b.length(x, -2), 1), b.scalar(positions))
        positions = b.Expand(row, b.Concat(b.Shape(x, end=1), [1], axis=0))
    heads = None
    if b.rank(x) == 3:
        heads = num_heads or b.size(x, 2) // (2 * b.size(cos, 1))
    options = {"interleaved": interleaved, "rotary_embedding_dim": rotary_embedding_dim}
    return b.RotaryEmbedding(x, cos, sin, positions, num_heads=heads, **options)


def _cached(b: Body, past: Optional, new: Optional, starts: Value, total: Value) -> Optional:
    """Each sample's past up to its start, then the new rows, then zeros."""
    if past is None:
        return new
    rows = b.Unsqueeze(b.Range(0, b.length(past, 2), 1), [1])
    kept = b.Where(b.Less(rows, b.Reshape(starts, [-1, 1, 1, 1])), past, 0.0)
    cache = _lengthened(b, kept, total, 2)
    return cache if new is None else b.TensorScatter(cache, new, starts)


def _lengthened(b: Body, x: Value, least: Value, axis: int) -> Value:
    missing = b.Max(b.Sub(least, b.length(x, axis)), 0)
    return b.Pad(x, b.Concat([0], b.Unsqueeze(missing, [0]), axis=0), None, [axis])


def _projections(
    b: Body, query: Value, key: Optional, value: Optional, heads: int, kv_heads: int
) -> tuple[Value, Optional, Optional]:
    """With their heads apart. A layer that reads another's cache has no new keys and values."""
    if key is None or value is None:
        counts = [heads, kv_heads, kv_heads]
        q, k, v = b.split(heads_apart(b, query, sum(counts)), counts, axis=1)
        return q, k, v
    q = heads_apart(b, query, heads)
    if b.shape(key)[1] == 0:
        return q, None, None
    return q, heads_apart(b, key, kv_heads), heads_apart(b, value, kv_heads)


def _with_sink(b: Body, scores: Value, sink: Optional, query: Value) -> Value:
    """The additive mask, with a first column for a key of zeros that takes weight from the rest."""
    rows = b.Concat(b.Shape(query, end=3), [1], axis=0)
    column = b.Expand(0.0 if sink is None else b.Reshape(sink, [-1, 1, 1]), rows)
    return b.Concat(column, b.Expand(scores, rows), axis=3)


@expansion("GroupQueryAttention")
def grouped_attention(
    b: Body,
    query: Value,
    key: Optional,
    value: Optional,
    past_key: Optional,
    past_value: Optional,
    last_positions: Value,
    total_length: Value,
    cos: Optional,
    sin: Optional,
    given_positions: Optional,
    score_bias: Optional,
    sink: Optional,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 0.0,
) -> Sequence[Optional]:
    """A sample's new tokens end at its last position, unless they are a padded prompt."""
    b.refuse_if(sliding_window_cache, "sliding_window_cache")
    b.refuse_if({k_quant_type, v_quant_type} != {"NONE"}, "a quantized cache")
    b.refuse_if(local_window_size == 0, "an empty window")
    q, k, v = _projections(b, query, key, value, num_heads, kv_num_heads)
    count, total = b.length(query, 1), b.Cast(b.scalar(total_length), to=_INT64)
    lengths = b.Add(b.Cast(b.Reshape(last_positions, b.Shape(query, end=1)), to=_INT64), 1)
    starts, steps = b.Max(b.Sub(lengths, count), 0), b.Range(0, count, 1)
    positions = b.Add(b.Unsqueeze(starts, [1]), steps)
    if do_rotary and cos is not None:
        turns = positions
        if given_positions is not None:
            first = b.Gather(b.Reshape(given_positions, [-1]), 0)
            turns = b.Where(b.Equal(count, total), b.Add(first, positions), given_positions)
        options = {"interleaved": rotary_interleaved, "rotary_embedding_dim": 2 * b.size(cos, 1)}
        q = b.RotaryEmbedding(q, cos, sin, turns, **options)
        k = k and b.RotaryEmbedding(k, cos, sin, turns, **options)
    kept = lengths if k is None else starts
    present = [_cached(b, past_key, k, kept, total), _cached(b, past_value, v, kept, total)]
    if present[0] is None:
        raise ValueError("it has neither new keys nor past ones")

    capacity = b.length(present[0], 2)
    keys, filled, cache = b.Range(0, capacity, 1), b.Add(starts, count), present
    mask = b.Less(keys, b.Reshape(lengths, [-1, 1, 1, 1]))
    has_sink, reach = sink is not None or smooth_softmax == 1, local_window_size - 1
    if reach >= 0 and has_sink:
        newest = b.Min(positions, b.Unsqueeze(b.Sub(lengths, 1), [1]))
        mask = b.And(mask, b.GreaterOrEqual(keys, b.Unsqueeze(b.Sub(newest, reach), [1, 3])))
    if score_bias is not None or has_sink:
        seen = 0.0 if score_bias is None else _lengthened(b, score_bias, capacity, 3)
        mask = b.Where(mask, seen, -math.inf)
    mask = for_each_query(b, mask, query)
    if has_sink:
        mask, filled = _with_sink(b, mask, sink, q), b.Add(filled, 1)
        cache = [b.Pad(x, [1, 0], None, [2]) for x in present]
    window = reach if reach >= 0 and not has_sink else None
    if window is not None:
        b.opset = 25
    settings = {"scale": scale or None, "softcap": softcap, "left_window_size": window}
    y = b.Attention(q, *cache, mask, None, None, filled, is_causal=causal, **settings)
    return heads_joined(b, y), *present
