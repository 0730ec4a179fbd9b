"""The blocked (NCHWc) layout."""

from tests.cases.building import blocked, build, f32, trap


@trap
def nchwc_filler_lanes_nan(r):
    """Runs 1/x over zero filler lanes, then 0*inf poisons the next Conv; fillers must stay zero."""
    return blocked(
        r,
        "a = Mul(t, t); e = Add(a, one); u = Reciprocal(e); q = Div(t, t); p = Mul(u, q); "
        "y = Conv(p, w2)",
        channels=20,
        one=f32(1),
        w2=r(16, 20, 1, 1),
    )


@trap
def nchwc_residual_broadcast(r):
    """Fuses a residual Add as an in-place sum; the other side is [N,C,1,1] and broadcasts."""
    return blocked(
        r,
        "g = GlobalAveragePool(t); u = Conv(g, w2); a = Add(u, t); y = Relu(a)",
        w2=r(16, 16, 1, 1),
    )


@trap
def nchwc_residual_still_live(r):
    """Accumulates into the residual's buffer; the residual is read again afterwards."""
    return blocked(
        r, "u = Conv(t, w2); a = Add(u, t); p = Relu(a); y = Mul(p, t)", w2=r(16, 16, 1, 1)
    )


@trap
def nchwc_resize_rounding(r):
    """Lowers any whole-factor nearest Resize to pixel repetition; nearest_mode=ceil shifts it."""
    return blocked(
        r,
        'y = Resize <mode="nearest", coordinate_transformation_mode="asymmetric", '
        'nearest_mode="ceil"> (t, "", k)',
        k=f32([1, 1, 2, 3]),
    )


@trap
def nchwc_maxpool_indices(r):
    """Blocks a MaxPool whose indices are read; they refer to the plain layout."""
    return blocked(r, "y, at = MaxPool <kernel_shape=[2,2]> (t)", out="float[#4] y, int64[#4] at")


@trap
def conv_clip_runtime_bound(r):
    """Bakes a Clip into the Conv with default bounds; the upper one arrives at run time."""
    model = build(
        "(float[1,16,3,3] x, float hi) => (float[#4] y)",
        't = Conv(x, w); y = Clip(t, "", hi)',
        w=r(16, 16, 1, 1),
    )
    return model, [{"x": r(1, 16, 3, 3), "hi": f32(hi)} for hi in (0.5, -1)]
