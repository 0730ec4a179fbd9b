"""Control flow, functions and randomness."""

import numpy as np

from tests.cases.building import BN, build, count, i64, trap


@trap
def if_captures_conv_output(r):
    """Misses a reader inside an If branch and fuses; the branch needs the raw Conv output."""
    model = build(
        "(float[1,3,4,4] x, bool c) => (float[#4] y, float[#4] y2)",
        f"""t = Conv(x, w); y = {BN}(t, s, o, m, v)
                      y2 = If(c) <then_branch = a () => (float[#4] p) {{ p = Neg(t) }},
                             else_branch = b () => (float[#4] q) {{ q = Mul(t, only_here) }}>""",
        w=r(4, 3, 3, 3),
        only_here=r(4, 1, 1),
        **r.bn(4),
    )
    return model, [{"x": r(1, 3, 4, 4), "c": np.array(c)} for c in (True, False)]


@trap
def loop_carried_shape_grows(r):
    """Gives a loop-carried value its initial shape; it doubles every trip."""
    return build(
        "(float[2] x) => (float[#1] y, int64[1] s)",
        """y = Loop(n, go, x)
            <body = b (int64 i, bool c, float[#1] acc) => (bool c2, float[#1] more) {
                        c2 = Identity(c); more = Concat <axis=0> (acc, acc) }>
                    s = Shape(y)""",
        n=i64(2),
        go=np.array(True),
    ), r.xs((2,))


@trap
def constant_if_name_clash(r):
    """Inlines two constant Ifs without renaming; both branches use the local names k and t."""

    def branch(out, value):
        return (
            f"{out} = If(c) <then_branch = a () => (float[3] p) <float[1] k = {{{value}}}> "
            f"{{ t = Add(x, k); p = Tanh(t) }},"
            " else_branch = b () => (float[3] q) { q = Neg(x) }>"
        )

    return build(
        "(float[3] x) => (float[3] y)",
        f"{branch('u', 1.0)}; {branch('v', -2.0)}; y = Sub(u, v)",
        c=np.array(True),
    ), r.xs((3,))


@trap
def twin_ifs_different_bodies(r):
    """Merges two Ifs on the same condition; their bodies differ."""

    def branch(out, op):
        return (
            f"{out} = If(c) <then_branch = a () => (float[3] p) {{ p = {op}(x) }}, "
            f"else_branch = b () => (float[3] q) {{ q = Neg(x) }}>"
        )

    model = build(
        "(float[3] x, bool c) => (float[3] y)",
        f"{branch('u', 'Tanh')}; {branch('v', 'Exp')}; y = Sub(u, v)",
    )
    return model, [{"x": r(3), "c": np.array(c)} for c in (True, False)]


@trap
def local_function_named_like_builtin(r):
    """Matches on op_type alone; mine.Identity is a function that negates."""
    function = '<domain: "mine", opset_import: ["" : 17]> Identity (a) => (out) { out = Neg(a) }'
    return build(
        "(float[4] x) => (float[4] y)",
        "t = Tanh(x); u = mine.Identity(t); y = Exp(u)",
        domains=', "mine" : 1',
        functions=function,
    ), r.xs((4,))


@trap(
    oracle="none",
    keeps=lambda m: (
        count(m, "Mystery") == 1
        and count(m, "Shape") == 1
        and any(o.domain == "vendor" for o in m.opset_import)
    ),
)
def unknown_custom_op(r):
    """Crashes on an unknown op, or guesses its shape; keep it, its opset and the Shape after it."""
    return build(
        "(float[2,3] x) => (int64[#1] y)",
        "t = vendor.Mystery <level=3> (x, k); y = Shape(t)",
        domains=', "vendor" : 1',
        k=r(3),
    ), r.xs((2, 3))


@trap(oracle="random")
def random_not_folded(r):
    """Folds an input-less random op into a constant; every run must draw afresh."""
    return build(
        "(float[16] x) => (float[16] y)", "n = RandomNormal <shape=[16]> (); y = Add(x, n)"
    ), r.xs((16,))


@trap(oracle="random")
def random_like_not_folded(r):
    """Folds Bernoulli because its input is constant; every run must draw afresh."""
    return build(
        "(float[64] x) => (float[64] y)",
        "n = Bernoulli(p); y = Add(x, n)",
        p=np.full(64, 0.5, np.float32),
    ), r.xs((64,))


@trap(oracle="random")
def random_not_merged(r):
    """Merges two identical random nodes, making a - b zero; the draws are independent."""
    return build(
        "(float[16] x) => (float[16] y)",
        "a = RandomUniformLike(x); b = RandomUniformLike(x); y = Sub(a, b)",
    ), r.xs((16,))
