"""BatchNormalization."""

import functools

import numpy as np

from tests.cases.building import (
    BN,
    build,
    conv_then,
    f32,
    then_conv,
    trap,
)


@trap
def shared_weights_two_bn(r):
    """Rescales a shared weight in place or reuses its name; each Conv needs its own copy."""
    return conv_then(
        r,
        f"y = {BN}(t, s, o, m, v); n = Neg(x); u = Conv(n, w, b); y2 = {BN}(u, s2, o2, m2, v2)",
        out="float[#4] y, float[#4] y2",
        **r.bn(4),
        **r.bn(4, "2"),
    )


@trap
def sibling_convs_no_bias(r):
    """Names both new biases after the common input; they differ and need distinct names."""
    return build(
        "(float[1,3,5,5] x) => (float[#4] y)",
        f"t = Conv(x, w); u = Conv(x, w2); p = {BN}(t, s, o, m, v); "
        f"q = {BN}(u, s2, o2, m2, v2); y = Mul(p, q)",
        w=r(4, 3, 1, 1),
        w2=r(4, 3, 1, 1),
        **r.bn(4),
        **r.bn(4, "2"),
    ), r.xs((1, 3, 5, 5))


@trap
def convtranspose_bn_square(r):
    """Scales weight axis 0 because Cin == Cout hides the error; outputs lie on axis 1."""
    return build(
        "(float[1,4,3,3] x) => (float[#4] y)",
        f"t = ConvTranspose <strides=[2,2]> (x, w, b); y = {BN}(t, s, o, m, v)",
        w=r(4, 4, 3, 3),
        b=r(4),
        **r.bn(4),
    ), r.xs((1, 4, 3, 3))


@trap
def convtranspose_bn_grouped(r):
    """Scales a grouped ConvTranspose along one axis; the factor depends on group and axis 1."""
    return build(
        "(float[1,4,3,3] x) => (float[#4] y)",
        f"t = ConvTranspose <group=2> (x, w, b); y = {BN}(t, s, o, m, v)",
        w=r(4, 3, 2, 2),
        b=r(6),
        **r.bn(6),
    ), r.xs((1, 4, 3, 3))


@trap
def bn_epsilon(r):
    """Uses the default epsilon; this node's 0.01 dominates its small variances."""
    return conv_then(
        r, f"y = {BN} <epsilon=0.01> (t, s, o, m, v)", **{**r.bn(4), "v": f32([0, 1e-4, 1e-2, 1])}
    )


@trap(tol=1e-3)
def bn_default_epsilon(r):
    """Reads a missing epsilon as zero or 1e-3; the default is 1e-5."""
    return conv_then(r, f"y = {BN}(t, s, o, m, v)", **{**r.bn(4), "v": f32([0, 1e-5, 1e-3, 1])})


@trap
def bn_before_padded_conv(r):
    """Folds a leading BN into a padded Conv; the zero border must not get BN's shift."""
    return then_conv(r, f"t = {BN}(x, s, o, m, v)", "<pads=[1,1,1,1]>", **r.bn(4))


@trap
def bn_1d_and_3d(r):
    """Reshapes the BN factor for rank 4 only; 1D and 3D weights need their own rank."""
    return build(
        "(float[N,3,L] x, float[N,3,D,3,3] z) => (float[#3] y, float[#5] y2)",
        f"t = Conv(x, w); y = {BN}(t, s, o, m, v); u = Conv(z, w2); y2 = {BN}(u, s, o, m, v)",
        w=r(3, 3, 3),
        w2=r(3, 3, 3, 3, 3),
        **r.bn(3),
    ), r.xzs(((1, 3, 5), (1, 3, 3, 3, 3)), ((2, 3, 8), (2, 3, 5, 3, 3)))


@trap
def gemm_bn_alpha_beta(r):
    """Folds BN into Gemm as if alpha and beta were 1; both enter the new constants."""
    return build(
        "(float[2,4] x) => (float[#2] y)",
        f"t = Gemm <alpha=0.5, beta=3.0, transB=1> (x, w, b); y = {BN}(t, s, o, m, v)",
        w=r(4, 4),
        b=r(4),
        **r.bn(4),
    ), r.xs((2, 4))


@trap
def gemm_mul_add_alpha_beta(r):
    """Adds a constant straight onto Gemm's C; C is multiplied by beta and the addend is not."""
    return build(
        "(float[2,4] x) => (float[#2] y)",
        "t = Gemm <alpha=0.5, beta=3.0> (x, w, b); u = Add(t, k); y = Mul(u, j)",
        w=r(4, 4),
        b=r(4),
        k=r(4),
        j=r(4),
    ), r.xs((2, 4))


@trap(tol=1e-2)
def fp16_bn_overflow(r):
    """Stores weight*scale above 65504 as float16 infinity; the unfused result is finite."""
    half = functools.partial(np.full, 2, dtype=np.float16)
    model = build(
        "(float16[1,2,2,2] x) => (float16[#4] y)",
        f"t = Conv(x, w); y = {BN}(t, s, o, m, v)",
        w=np.full((2, 2, 1, 1), 400, np.float16),
        s=half(30),
        o=half(0),
        m=half(0),
        v=half(0.01),
    )
    return model, [{"x": (r.pos(1, 2, 2, 2) * 1e-3).astype(np.float16)}]
