"""Algebra and common subexpressions."""

import numpy as np

from tests.cases.building import build, f32, trap


@trap
def times_zero_nan(r):
    """Rewrites x*0 and x-x as zeros; NaN and infinity give NaN."""
    return build(
        "(float[4] x) => (float[4] y, float[4] y2)", "y = Mul(x, k); y2 = Sub(x, x)", k=f32(0)
    ), [{"x": f32([np.nan, np.inf, -np.inf, 2])}]


@trap
def neutral_constant_broadcasts(r):
    """Drops x+0 and x*1; these constants also widen the shape."""
    return build(
        "(float[1,3] x) => (float[#3] y)",
        "t = Add(x, k); u = Mul(t, j); y = Relu(u)",
        k=np.zeros((2, 3), np.float32),
        j=np.ones((1, 1, 1), np.float32),
    ), r.xs((1, 3))


@trap
def neutral_constant_on_left(r):
    """Drops 0-x and 1/x as no-ops; only x-0 and x/1 are."""
    return build(
        "(float[4] x) => (float[4] y)",
        "t = Sub(k, x); u = Div(j, t); y = Tanh(u)",
        k=f32(0),
        j=f32(1),
    ), r.xs((4,))


@trap
def relu_then_negative_clip(r):
    """Merges Relu and Clip bound by bound; under a negative ceiling, all equals the ceiling."""
    return build(
        "(float[8] x) => (float[8] y)", "t = Relu(x); y = Clip(t, lo, hi)", lo=f32(-3), hi=f32(-1)
    ), r.xs((8,))


@trap
def disjoint_clips(r):
    """Intersects the ranges of two Clips; when they are disjoint the second one decides."""
    return build(
        "(float[8] x) => (float[8] y)",
        "t = Clip(x, a, b); y = Clip(t, c, d)",
        a=f32(0),
        b=f32(1),
        c=f32(2),
        d=f32(3),
    ), r.xs((8,))


@trap
def equal_bytes_different_constants(r):
    """Merges constants by value; 0.0 and -0.0, or equal bytes in another shape, differ."""
    k = r(3)
    return build(
        "(float[3,3] x) => (float[#2] y, float[#2] y2, float[#2] y3)",
        "a = Add(x, row); y = Mul(a, col); y2 = Div(x, pz); y3 = Div(x, nz)",
        row=k.reshape(1, 3),
        col=k.reshape(3, 1),
        pz=f32([0.0]),
        nz=f32([-0.0]),
    ), r.xs((3, 3))


@trap
def lookalike_splits(r):
    """Merges two Splits of one tensor; halves and thirds differ only in the number of outputs."""
    return build(
        "(float[6] x) => (float[#1] p, float[#1] q)",
        "p0, p1 = Split(x); q0, q1, q2 = Split(x); p = Sub(p0, p1); q = Sum(q0, q1, q2)",
    ), r.xs((6,))


@trap
def softmax_old_axis(r):
    """Moves a Transpose across an opset-11 Softmax by remapping its axis; that Softmax flattens."""
    return build(
        "(float[2,3,4] x) => (float[#3] y)",
        "t = Transpose <perm=[1,2,0]> (x); u = Softmax <axis=1> (t); "
        "y = Transpose <perm=[2,0,1]> (u)",
        opset=11,
    ), r.xs((2, 3, 4))
