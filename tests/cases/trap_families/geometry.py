"""Pad, pooling and Conv geometry."""

from tests.cases.building import (
    BN,
    PAD1,
    blocked,
    build,
    f32,
    i64,
    static_and_dynamic,
    then_conv,
    trap,
)


@trap
def pad_nonzero_conv(r):
    """Merges a Pad of 1.5 into Conv; Conv only pads with zero."""
    return then_conv(r, "t = Pad(x, p, k)", p=PAD1, k=f32(1.5))


@trap
def pad_nonzero_attribute_conv(r):
    """Looks for the pad value only among inputs; before opset 11 it is an attribute."""
    return then_conv(r, "t = Pad <pads=[0,0,1,1,0,0,1,1], value=1.5> (x)", opset=10)


@trap
def pad_negative_conv(r):
    """Merges a cropping Pad into Conv; Conv pads cannot be negative."""
    return then_conv(r, "t = Pad(x, p)", p=i64([0, 0, -1, 1, 0, 0, 0, -2]))


@trap
def pad_reflect_conv(r):
    """Merges a reflecting Pad into Conv; only constant zero may merge."""
    return then_conv(r, 't = Pad <mode="reflect"> (x, p)', p=PAD1)


@trap
def pad_batch_axis_conv(r):
    """Keeps only the spatial part of a Pad; the batch axis grows too."""
    return then_conv(r, "t = Pad(x, p)", p=i64([1, 0, 1, 1, 0, 0, 1, 1]))


@trap
def pad_axes_input_conv(r):
    """Ignores Pad's axes input; here the amounts are listed in the order W, H, C, N."""
    return then_conv(
        r,
        't = Pad(x, p, "", axes)',
        opset=18,
        p=i64([0, 0, 0, 0, 2, 1, 0, 0]),
        axes=i64([3, 2, 1, 0]),
    )


@trap
def pad_valid_conv(r):
    """Writes pads but leaves auto_pad=VALID, so they are ignored; auto_pad must go."""
    return then_conv(r, "t = Pad(x, p)", '<auto_pad="VALID">', p=PAD1)


@trap
def pad_same_conv(r):
    """Replaces SAME padding by the Pad's amounts; the two add up."""
    return then_conv(r, "t = Pad(x, p)", '<auto_pad="SAME_UPPER", strides=[2,2]>', p=PAD1)


@trap
def pad_runtime_amounts(r):
    """Assumes Pad amounts are constant and batch is known; here both arrive at run time."""
    model = build(
        "(float[N,2,5,5] x, int64[8] p) => (float[#4] y)",
        "t = Pad(x, p); y = Conv(t, w)",
        w=r(2, 2, 3, 3),
    )
    return model, [{"x": r(n, 2, 5, 5), "p": n * PAD1} for n in (1, 2)]


@trap
def pad_maxpool_negative_data(r):
    """Merges a zero Pad into MaxPool; MaxPool ignores its padding, so zeros would never win."""
    return build(
        "(float[1,2,4,4] x) => (float[#4] y)",
        "t = Pad(x, p); y = MaxPool <kernel_shape=[3,3]> (t)",
        p=PAD1,
    ), [{"x": -r.pos(1, 2, 4, 4)}]


@trap
def pad_avgpool(r):
    """Merges a Pad into AveragePool leaving count_include_pad=0; the zeros must be counted."""
    return build(
        "(float[1,2,4,4] x) => (float[#4] y)",
        "t = Pad(x, p); y = AveragePool <kernel_shape=[3,3]> (t)",
        p=PAD1,
    ), r.xs((1, 2, 4, 4))


@trap
def pad_avgpool_end_only(r):
    """Merges a bottom-and-right Pad but miscounts end padding; those zeros enter the divisor."""
    return build(
        "(float[1,2,3,3] x) => (float[#4] y)",
        "t = Pad(x, p); y = AveragePool <kernel_shape=[2,2]> (t)",
        opset=21,
        ir=10,
        p=i64([0, 0, 0, 0, 0, 0, 1, 1]),
    ), r.xs((1, 2, 3, 3))


@trap
def pad_wider_than_pool(r):
    """Merges a Pad as wide as the pool window; runtimes reject such pool pads."""
    return build(
        "(float[1,2,4,4] x) => (float[#4] y)",
        "t = Pad(x, p); y = AveragePool <kernel_shape=[2,2], count_include_pad=1> (t)",
        p=2 * PAD1,
    ), r.xs((1, 2, 4, 4))


@trap
def pad_avgpool_ceil(r):
    """Merges a Pad into a ceil_mode pool; a window may start in real zeros, not in padding."""
    return build(
        "(float[1,2,5,5] x) => (float[#4] y)",
        "t = Pad(x, p); "
        "y = AveragePool <kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1> (t)",
        opset=19,
        ir=9,
        p=PAD1,
    ), r.xs((1, 2, 5, 5))


def ceil_pool(r, opset):
    return static_and_dynamic(
        r,
        "y$ = MaxPool <kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1> ($); "
        "s$ = Shape(y$)",
        "float[#4] y$, int64[4] s$",
        [(1, 2, 5, 5), (1, 2, 6, 3)],
        opset=opset,
        ir=10,
    )


@trap
def ceil_mode_last_window_opset17(r):
    """Folds Shape using the plain ceil formula; runtimes drop a window that starts in padding."""
    return ceil_pool(r, 17)


@trap
def ceil_mode_last_window_opset22(r):
    """Counts a window that starts in the end padding; opset 22 says to drop it."""
    return ceil_pool(r, 22)


@trap
def same_lower_stride(r):
    """Freezes SAME_LOWER pads or puts the odd one at the end; it goes first and depends on size."""
    return static_and_dynamic(
        r,
        'y$ = Conv <auto_pad="SAME_LOWER", strides=[2,3]> ($, w)',
        "float[#4] y$",
        [(1, 16, 6, 7), (2, 16, 7, 9)],
        w=r(16, 16, 3, 2) / 10,
    )


@trap(oracle="reference")
def same_lower_stride_dilation(r):
    """Sizes SAME_LOWER pads from the raw kernel; the dilated extent is what counts."""
    return static_and_dynamic(
        r,
        'y$ = Conv <auto_pad="SAME_LOWER", strides=[2,2], dilations=[2,3]> ($, w)',
        "float[#4] y$",
        [(1, 2, 8, 9), (1, 2, 9, 12)],
        w=r(2, 2, 3, 2),
    )


@trap(oracle="reference")
def same_lower_dilated_pool(r):
    """Leaves dilation out of a SAME_LOWER pool's pads, as ORT does; the size is ceil(n / s)."""
    return static_and_dynamic(
        r,
        'y$ = MaxPool <auto_pad="SAME_LOWER", kernel_shape=[3,2], strides=[2,2], '
        "dilations=[2,3]> ($); s$ = Shape(y$)",
        "float[#4] y$, int64[4] s$",
        [(1, 2, 8, 9), (1, 2, 9, 12)],
    )


@trap
def depthwise_multiplier(r):
    """Treats group == Cin as one filter per channel; output o reads input o // 2."""
    return blocked(
        r,
        f"u = Conv <group=16, pads=[1,0,0,1], strides=[2,1]> (t, d); y = {BN}(u, s, o, m, v)",
        d=r(32, 1, 3, 3),
        **r.bn(32),
    )


@trap
def scale_before_depthwise(r):
    """Pushes an input scale onto weight axis 1; a depthwise Conv needs it on axis 0, repeated."""
    return build(
        "(float[1,4,5,5] x) => (float[#4] y)",
        "t = Mul(x, k); y = Conv <group=4> (t, w)",
        k=r(1, 4, 1, 1),
        w=r(8, 1, 3, 3),
    ), r.xs((1, 4, 5, 5))
