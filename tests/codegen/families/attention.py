"""The Attention op over its options."""

import numpy as np

from tests.codegen.sweeps import LENGTHS, family

_POSITIONS = (*LENGTHS, 48, 49, 95, 96, 97, 129, 200)
_LOWEST = np.finfo(np.float32).min


def _mask(s, dims):
    """Large runs of it are hidden or clear, as in real masks, and so are some whole rows."""
    hidden = s.pick(False, -np.inf, _LOWEST, -1e4)

    def draw(shape):
        rows, keys = np.indices(shape, sparse=True)[-2:]
        edge = s.pick(
            keys <= rows + s.pick(-2, 0, 40), keys >= s.pick(0, 3, 100), s.values(shape) < 1
        )
        shown = np.broadcast_to(edge, shape)
        if hidden == -1e4:  # or the scores of a hidden row would lose their digits
            shown = shown | (keys == 0)
        return shown if hidden is False else np.where(shown, s.pick(0, s.values(shape)), hidden)

    return s.input(*dims, dtype="bool" if hidden is False else "float32", draw=draw)


def _attention(s, queries, depths):
    s.opset, batch, keys = 25, s.size((1, 1, 2)), s.size(_POSITIONS)
    key_heads, (depth, value_depth) = s.pick(1, 2, 3), s.several(2, *depths)
    heads = key_heads * s.pick(1, 1, 2, 3, 5)
    options = {
        "is_causal": s.pick(0, 1),
        "left_window_size": s.pick(-1, -1, 0, 5, 50),
        "softcap": s.pick(0.0, 0.0, 3.0),
        "scale": s.pick(None, 0.3),
    }
    options["right_window_size"] = -1 if options["is_causal"] else s.pick(-1, -1, 0, 9)
    sizes = [(heads, queries, depth), (key_heads, keys, depth), (key_heads, keys, value_depth)]
    if s.pick(0, 1):
        inputs = [s.input(batch, *size) for size in sizes]
    else:
        inputs = [s.input(batch, length, count * width) for count, length, width in sizes]
        options |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    cache = s.pick("none", "none", "past", "lengths")
    if cache == "past":
        past = s.size(_POSITIONS)
        inputs += ["", *(s.input(batch, key_heads, past, n) for n in (depth, value_depth))]
        return s.op("Attention", *inputs, outputs=3, **options)
    dims = [s.pick(1, batch), s.pick(1, heads), s.pick(1, queries, queries), keys]
    inputs.append(_mask(s, dims[s.pick(0, 0, 2) :]) if s.pick(0, 1, 1) else "")
    if cache == "lengths":
        wanted = s.input(batch, dtype="int64", draw=lambda shape: s.rng.integers(0, 60, shape))
        inputs += ["", "", s.op("Min", wanted, s.op("Shape", inputs[1], start=-2, end=-1))]
    return s.op("Attention", *inputs, **options)


@family
def attention(s):
    return _attention(s, s.size(_POSITIONS), (1, 5, 8, 16, 26, 32, 64))


@family
def attention_by_query(s):
    return _attention(s, s.size((1, 1, 2, 3)), (16, 32, 48, 64, 128))


@family
def cache_update(s):
    s.opset, dims = 24, [s.size((1, 2, 3)), s.pick(1, 3), s.size(least=9), s.channels(64)]
    cache, count = s.input(*dims), s.size((1, 2, 5))
    if s.pick(0, 1):
        cache = s.op("Pad", cache, s.integers(0, 0, 0, 0, 0, 0, s.pick(0, 3), 0))
    mode = s.pick("linear", "circular")
    most = 5 if mode == "linear" else 99
    starts = s.input(dims[0], dtype="int64", draw=lambda shape: s.rng.integers(0, most, shape))
    updates = s.input(*dims[:2], count, dims[3])
    return s.op("TensorScatter", cache, updates, s.pick("", starts, starts), mode=mode)


@family
def rotary(s):
    s.opset, batch, heads, length = 23, s.size((1, 2)), s.pick(1, 3), s.size()
    pairs, rest = s.pick(1, 4, 9, 32), s.pick(0, 0, 6)
    options = {"interleaved": s.pick(0, 1), "rotary_embedding_dim": 2 * pairs * (rest > 0)}
    if s.pick(0, 1):
        x = s.input(batch, heads, length, 2 * pairs + rest)
    else:
        x, options["num_heads"] = s.input(batch, length, heads * (2 * pairs + rest)), heads
    if s.pick(0, 1):
        return s.op("RotaryEmbedding", x, *(s.input(batch, length, pairs) for _ in "cs"), **options)
    places = s.input(batch, length, dtype="int64", draw=lambda shape: s.rng.integers(0, 60, shape))
    return s.op("RotaryEmbedding", x, s.weights(60, pairs), s.weights(60, pairs), places, **options)
