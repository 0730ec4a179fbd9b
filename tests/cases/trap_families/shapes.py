"""Shapes and shape arithmetic."""

import onnx
from onnx import helper

from tests.cases.building import (
    I64_MAX,
    I64_MIN,
    build,
    f32,
    i64,
    static_and_dynamic,
    trap,
    unequal_dims,
)


@trap
def reshape_allowzero(r):
    """Drops allowzero when merging Reshapes; the 0 is a real size."""
    return build(
        "(float[3,0,2] x) => (float[#2] y)",
        "t = Reshape <allowzero=1> (x, p); u = Reshape <allowzero=1> (t, q); y = Relu(u)",
        p=i64([2, 3, 0]),
        q=i64([0, 5]),
    ), r.xs((3, 0, 2))


@trap
def reshape_minus_one_empty_batch(r):
    """Rewrites a computed size as -1; with an empty batch -1 cannot be solved."""
    return build(
        "(float[N,L,4] x) => (float[#4] y)",
        "s = Shape <end=2> (x); p = Concat <axis=0> (s, k); y = Reshape(x, p)",
        k=i64([2, 2]),
    ), r.xs((2, 3, 4), (0, 3, 4))


@trap
def reshape_shared_target(r):
    """Rewrites a computed target for one Reshape and deletes it; a second Reshape reads it too."""
    return build(
        "(float[N,6] x, float[M] z) => (float[#3] y, float[#3] y2)",
        "n = Shape <end=1> (x); p = Concat <axis=0> (n, k); y = Reshape(x, p); y2 = Reshape(z, p)",
        k=i64([2, 3]),
    ), r.xzs(((1, 6), (6,)), ((3, 6), (18,)))


@trap
def slice_shape_negative_step(r):
    """Clamps a backward Slice of a shape like a forward one; INT64_MIN reaches element 0."""
    return static_and_dynamic(
        r,
        "s$ = Shape($); p$ = Slice(s$, lo, hi, ax, st); y$ = Reshape($, p$)",
        "float[#3] y$, int64[#1] p$",
        [(2, 3, 4), (5, 1, 2)],
        lo=i64([I64_MAX]),
        hi=i64([I64_MIN]),
        ax=i64([0]),
        st=i64([-1]),
    )


@trap
def slice_shape_int64_max(r):
    """Overflows or narrows INT64_MAX in a strided Slice of a shape; it clamps to the length."""
    return static_and_dynamic(
        r,
        "s$ = Shape($); p$ = Slice(s$, lo, hi, ax, st); y$ = ConstantOfShape(p$)",
        "float[#2] y$",
        [(2, 3, 4, 5), (1, 2, 1, 3)],
        lo=i64([-3]),
        hi=i64([I64_MAX]),
        ax=i64([0]),
        st=i64([2]),
    )


@trap
def slice_full_range_not_noop(r):
    """Drops a Slice that spans the whole axis; a step of -1 reverses and a step of 2 thins."""
    return static_and_dynamic(
        r,
        "a$ = Slice($, m1, low, one, m1); b$ = Slice(a$, zero, top, zero, two); y$ = Neg(b$)",
        "float[#2] y$",
        [(4, 3), (5, 2)],
        m1=i64([-1]),
        low=i64([I64_MIN]),
        top=i64([I64_MAX]),
        zero=i64([0]),
        one=i64([1]),
        two=i64([2]),
    )


@trap
def shape_start_end(r):
    """Folds Shape ignoring start and end; negatives wrap and extremes clamp."""
    return static_and_dynamic(
        r,
        "a$ = Shape <start=-3, end=-1> ($); b$ = Shape <start=2, end=99> ($); "
        "y$ = Concat <axis=0> (a$, b$)",
        "int64[#1] y$",
        [(2, 3, 4, 5), (1, 6, 2, 3)],
    )


@trap
def shape_start_then_gather(r):
    """Reads Gather(Shape(x), 0) as axis 0 of x; Shape starts at axis 1 here."""
    return build(
        "(float[2,3,W] x) => (float[#1] y, float[#3] live)",
        "s = Shape <start=1> (x); n = Gather(s, k); y = ConstantOfShape(n); live = Abs(x)",
        k=i64([0]),
    ), r.xs((2, 3, 4), (2, 3, 7))


@trap
def gather_negative_index(r):
    """Mishandles negative or rank-0 indices on a shape; they wrap, and a scalar stays a scalar."""
    return static_and_dynamic(
        r,
        "s$ = Shape($); a$ = Gather(s$, k); b$ = Gather(s$, j); y$ = Range(one, a$, one)",
        "int64[#1] y$, int64[#1] b$",
        [(2, 3, 5), (4, 1, 3)],
        k=i64(-1),
        j=i64([-3, -1]),
        one=i64(1),
    )


@trap
def int_div_then_mul(r):
    """Cancels (n / 2) * 2 to n; an odd n loses one."""
    return static_and_dynamic(
        r,
        "s$ = Shape($); d$ = Div(s$, two); e$ = Mul(d$, two); c$ = Slice($, zero, e$); "
        "y$ = Shape(c$)",
        "int64[#1] y$, float[#2] c$",
        [(5, 4), (6, 3)],
        two=i64(2),
        zero=i64([0, 0]),
    )


@trap
def int_reciprocal_mul(r):
    """Rewrites (1 / n) * x as x / n; in integers 1 / n is 0."""
    return build(
        "(int64[3] x, int64[3] z) => (int64[3] y)", "d = Div(one, z); y = Mul(d, x)", one=i64(1)
    ), [{"x": i64([10, 20, 30]), "z": i64([2, 1, 7])}]


@trap
def mod_sign(r):
    """Uses one remainder rule for both; fmod=0 has the divisor's sign, fmod=1 the dividend's."""
    return static_and_dynamic(
        r,
        "s$ = Shape($); n$ = Neg(s$); a$ = Mod(n$, k); b$ = Mod <fmod=1> (n$, k)",
        "int64[#1] a$, int64[#1] b$",
        [(5, 7), (2, 8)],
        k=i64([4]),
    )


@trap
def cast_round_trip(r):
    """Collapses float->int->float and float->int->bool; the integer step truncates."""
    return build(
        "(float[8] x) => (float[8] y, bool[8] y2)",
        "i = Cast <to=6> (x); y = Cast <to=1> (i); j = Cast <to=7> (x); y2 = Cast <to=9> (j)",
    ), r.xs((8,))


@trap(tol=1e-6)
def cast_half_round_trip(r):
    """Collapses float->float16->float; the narrow step rounds and overflows."""
    return build("(float[3] x) => (float[3] y)", "h = Cast <to=10> (x); y = Cast <to=1> (h)"), [
        {"x": f32([1.0004, 7e4, 3.14159])}
    ]


@trap
def resize_scale_floor(r):
    """Rounds size*scale to nearest; Resize floors it (5 * 1.5 gives 7, 7 * 0.5 gives 3)."""
    return static_and_dynamic(
        r,
        'y$ = Resize($, "", k); s$ = Shape(y$)',
        "float[#4] y$, int64[4] s$",
        [(1, 1, 5, 7), (1, 1, 3, 9)],
        k=f32([1, 1, 1.5, 0.5]),
    )


@trap
def resize_scale_float32(r):
    """Folds Shape with 10 * 0.7f in double (6) while the kernel uses float (7); they must agree."""
    return static_and_dynamic(
        r,
        'y$ = Resize($, "", k); s$ = Shape(y$)',
        "float[#4] y$, int64[4] s$",
        [(1, 1, 10, 10), (1, 1, 20, 4)],
        k=f32([1, 1, 0.7, 0.9]),
    )


@trap
def symbolic_dim_against_constant(r):
    """Concludes A == 3 from a broadcast with 3; A may be 1."""
    return build(
        "(float[A,4] x) => (float[#2] y, int64[2] s)",
        "y = Add(x, k); n = Neg(x); s = Shape(n)",
        k=r(3, 4),
    ), r.xs((1, 4), (3, 4))


@trap
def symbolic_slice_may_clamp(r):
    """Gives x[:5] length 5; a shorter input clamps it."""
    return build(
        "(float[A] x) => (int64[1] s, float[#1] y)",
        "y = Slice(x, lo, hi); s = Shape(y)",
        lo=i64([0]),
        hi=i64([5]),
    ), r.xs((8,), (3,))


@trap
def unnamed_dims_differ(r):
    """Equates two dims because both are unnamed; nothing links them."""
    return unequal_dims(r)


@trap
def minus_one_dims_differ(r):
    """Equates or folds two dims written as -1; exporters use -1 for 'unknown'."""
    return unequal_dims(r, dim_value=-1)


@trap
def empty_name_dims_differ(r):
    """Equates two dims whose name is the empty string; that is no name."""
    return unequal_dims(r, dim_param="")


@trap
def stale_value_info(r):
    """Trusts a batch-1 annotation left from before the input became dynamic; infer afresh."""
    model = build(
        "(float[N,2,3] x) => (float[#2] y)",
        "t = Relu(x); n = Shape <end=1> (t); p = Concat <axis=0> (n, k); y = Reshape(t, p)",
        k=i64([-1]),
    )
    model.graph.value_info.append(
        helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, [1, 2, 3])
    )
    return model, r.xs((1, 2, 3), (4, 2, 3))


@trap
def squeeze_without_axes(r):
    """Fixes the rank after an axis-less Squeeze; a symbolic dim of 1 vanishes as well."""
    return build("(float[N,1,3] x) => (int64[#1] y)", "t = Squeeze(x); y = Shape(t)"), r.xs(
        (2, 1, 3), (1, 1, 3)
    )


@trap
def zero_sized_concat(r):
    """Reads a dim of 0 as unknown, or drops every empty input; Concat keeps one and its shape."""
    return build(
        "(float[0,3] x, float[N,3] z) => (float[#2] y, float[#2] y2, int64[2] s)",
        "y = Concat <axis=0> (x, z, e); y2 = Concat <axis=1> (x, e); s = Shape(y2)",
        e=r(0, 3),
    ), r.xzs(((0, 3), (2, 3)), ((0, 3), (0, 3)))
