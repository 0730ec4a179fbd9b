"""File size and quantization."""

import numpy as np

from tests.cases.building import build, count, f32, i64, trap


def small(model):
    return model.ByteSize() < 100_000


@trap(keeps=small)
def bloat_constant_of_shape(r):
    """Writes out a 4 MB ConstantOfShape; the recipe is a few bytes."""
    return build(
        "(float[1024] x) => (float[#2] y)",
        "k = ConstantOfShape <value = float[1] {0.5}> (s); y = Max(x, k)",
        s=i64([1024, 1024]),
    ), r.xs((1024,))


@trap(keeps=small)
def bloat_expand(r):
    """Writes out a 4 MB Expand of a 4 kB column; keep the Expand."""
    return build(
        "(float[1024] x) => (float[#2] y)",
        "k = Expand(c, s); y = Max(x, k)",
        c=r(1024, 1),
        s=i64([1024, 1024]),
    ), r.xs((1024,))


@trap(keeps=small)
def bloat_tile(r):
    """Writes out a 4 MB Tile of a small block; keep the Tile."""
    return build(
        "(float[1024] x) => (float[#2] y)",
        "k = Tile(c, s); y = Max(x, k)",
        c=r(8, 8),
        s=i64([128, 128]),
    ), r.xs((1024,))


@trap(keeps=small)
def bloat_broadcast(r):
    """Guards only Tile and Expand; a plain Add of a row and a column also makes 4 MB."""
    return build(
        "(float[1024] x) => (float[#2] y)",
        "k = Add(a, b); y = Max(x, k)",
        a=r(1024, 1),
        b=r(1, 1024),
    ), r.xs((1024,))


@trap(keeps=lambda m: count(m, "DequantizeLinear") == 1)
def qdq_weight_stays_int8(r):
    """Folds DequantizeLinear into float weights; the model must stay quantized."""
    return build(
        "(float[1,3,5,5] x) => (float[#4] y)",
        "w = DequantizeLinear <axis=0> (q, s, zp); y = Conv(x, w)",
        opset=19,
        ir=9,
        q=(r(4, 3, 3, 3) * 30).astype(np.int8),
        s=r.pos(4) / 50,
        zp=np.zeros(4, np.int8),
    ), r.xs((1, 3, 5, 5))


@trap
def qdq_pair_is_lossy(r):
    """Cancels Quantize against Dequantize; the pair rounds and saturates."""
    return build(
        "(float[16] x) => (float[16] y)",
        "t = Neg(x); q = QuantizeLinear(t, s, zp); d = DequantizeLinear(q, s, zp); y = Neg(d)",
        opset=19,
        ir=9,
        s=f32(0.25),
        zp=np.uint8(2),
    ), r.xs((16,))


@trap
def qdq_two_pairs(r):
    """Merges two QDQ pairs into one finer grid; the first pair's coarse rounding must show."""
    return build(
        "(float[32] x) => (float[32] y)",
        "a = QuantizeLinear(x, s, zp); b = DequantizeLinear(a, s, zp); "
        "c = QuantizeLinear(b, s2, zp); y = DequantizeLinear(c, s2, zp)",
        opset=19,
        ir=9,
        s=f32(0.5),
        s2=f32(0.03),
        zp=np.uint8(128),
    ), r.xs((32,))
