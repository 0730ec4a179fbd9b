"""Conv with Add, Mul, Sub and Div."""

from tests.cases.building import BN, blocked, build, conv_then, trap


@trap
def add_over_width(r):
    """Takes a [C]-long addend for a bias when W == C; it broadcasts over width."""
    return conv_then(r, "y = Add(t, k)", k=r(4))


@trap
def mul_add_over_height(r):
    """Takes [C,1] constants for per-channel ones; they broadcast over height."""
    return conv_then(r, "u = Mul(t, k); y = Add(u, j)", k=r(4, 1), j=r(1, 1, 4, 1))


@trap
def add_over_batch(r):
    """Takes a [C,1,1,1] addend for a bias when N == C; it broadcasts over batch."""
    return conv_then(r, "y = Add(t, k)", batch=4, k=r(4, 1, 1, 1))


@trap
def mul_over_batch(r):
    """Multiplies weights by a [C,1,1,1] factor since it fits them; it broadcasts over batch."""
    return conv_then(r, "y = Mul(t, k)", batch=4, k=r(4, 1, 1, 1))


@trap
def add_higher_rank(r):
    """Folds a rank-5 addend and loses an axis; the result is rank 5."""
    return build(
        "(float[1,3,6,6] x) => (float[#5] y)",
        "t = Conv(x, w); y = Add(t, k)",
        w=r(4, 3, 3, 3),
        k=r(1, 1, 4, 1, 1),
    ), r.xs((1, 3, 6, 6))


@trap
def mul_higher_rank_scalar(r):
    """Folds a one-element rank-5 factor as a scalar; the result is rank 5."""
    return conv_then(r, "y = Mul(t, k)", out="float[#5] y", k=r(1, 1, 1, 1, 1))


@trap
def add_widens_channels(r):
    """Gives a one-filter Conv a four-long bias; the Add widens one channel to four."""
    return build(
        "(float[1,3,6,6] x) => (float[#4] y)",
        "t = Conv(x, w); y = Add(t, k)",
        w=r(1, 3, 3, 3),
        k=r(1, 4, 1, 1),
    ), r.xs((1, 3, 6, 6))


@trap
def constant_on_left(r):
    """Assumes the constant is operand 1; Add and Mul commute, and the bias scales too."""
    return conv_then(r, "u = Mul(k, t); y = Add(j, u)", k=r(4, 1, 1), j=r(1, 4, 1, 1))


@trap
def sub_constant_on_left(r):
    """Folds k - conv as conv - k; the weights must change sign."""
    return conv_then(r, "y = Sub(k, t)", k=r(1, 4, 1, 1))


@trap
def div_constant_on_left(r):
    """Folds k / conv as conv / k; it is not linear and must stay."""
    return conv_then(r, "y = Div(k, t)", k=r.pos(1, 4, 1, 1))[0], [{"x": r(1, 3, 6, 6) * 0.01}]


@trap
def conv3d_rank_rule(r):
    """Applies the 2D [1,C,1,1] rule to a 3D Conv; there it broadcasts over depth."""
    return build(
        "(float[1,2,5,3,3] x) => (float[#5] y)",
        "t = Conv(x, w, b); u = Mul(t, k); y = Add(u, j)",
        w=r(4, 2, 2, 2, 2),
        b=r(4),
        k=r(1, 4, 1, 1),
        j=r(4, 1, 1),
    ), r.xs((1, 2, 5, 3, 3))


@trap
def grouped_conv_full_addend(r):
    """Drops a full-size addend while fusing it into a grouped Conv; it must be added."""
    return build(
        "(float[1,24,3,3] x) => (float[#4] y)",
        "t = Conv <group=4> (x, w, b); y = Add(t, k)",
        w=r(24, 6, 1, 1),
        b=r(24),
        k=r(1, 24, 3, 3),
    ), r.xs((1, 24, 3, 3))


@trap
def affine_after_relu(r):
    """Folds Mul and Add into a Conv that already absorbed a Relu; order matters."""
    return blocked(r, "u = Relu(t); p = Mul(u, k); y = Add(p, j)", k=r(16, 1, 1), j=r(16, 1, 1))


@trap
def conv_is_graph_output(r):
    """Fuses through a Conv output that the caller also reads; t must stay unscaled."""
    return conv_then(r, f"y = {BN}(t, s, o, m, v)", out="float[#4] y, float[#4] t", **r.bn(4))


@trap
def conv_two_consumers(r):
    """Fuses BN into a Conv with a second reader; that reader needs the raw output."""
    return conv_then(r, f"u = {BN}(t, s, o, m, v); p = Relu(t); y = Add(u, p)", **r.bn(4))


@trap
def matmul_add_higher_rank(r):
    """Turns MatMul+Add into Gemm with a rank-3 addend; Gemm cannot raise the rank."""
    return build(
        "(float[2,3] x) => (float[#3] y)",
        "t = MatMul(x, w); y = Add(t, k)",
        w=r(3, 4),
        k=r(5, 1, 4),
    ), r.xs((2, 3))
