"""Rules keep the last bit where it decides, and still apply everywhere else."""

import numpy as np
import pytest

from netweld import formats
from netweld.rounding.weights import is_trained_layer
from tests.cases.building import BN, build, f32, i64
from tests.cases.flatbuffer_models import Net, op_names, run_litert
from tests.oracle import assert_agrees
from tests.rewrite.checks import becomes, model_of, r, rewritten, stays, verified

INTO, BEFORE = "fold_affine_into_layer", "fold_affine_before_layer"
VOTES = [{"x": f32(np.arange(41) < np.arange(42)[:, None])}]
ONES = np.ones((41, 1), np.float32)
FUNCTION = '<domain: "local", opset_import: ["": 17]> '

READERS = [
    "y = Floor(s)",
    "c = GreaterOrEqual(s, one); y = Cast <to=1> (c)",
    "c = Cast <to=6> (s); y = Cast <to=1> (c)",
    "d = Sub(s, one); y = Sqrt(d)",
    "d = Sub(one, s); y = Log(d)",
    "d = Sub(s, one); y = Div(one, d)",
    "d = Sub(s, one); y = Pow(d, half)",
    "y = Acos(s)",
    "m = ReduceMax(x); y = Sub(s, m)",
    "d = Sub(s, one); y = Mul(d, huge)",
    "j = Concat <axis=1> (s, x); t = Transpose(j); y = Floor(t)",
    'z = Resize (s, "", twice); y = Floor(z)',
    "p = MatMul(s, whole); y = Floor(p)",
    "k2 = Div(t0, k); y = Floor(k2)",
    """y = If(yes) <then_branch = a () => (float[] p) { p = Floor(s) },
                    else_branch = b () => (float[] q) { q = Neg(s) }>""",
    """v = Loop(two, "", s) <body = b (int64 i, bool go, float[] c) => (bool go, float[] n) {
           n = Identity(c) }>
       y = Floor(v)""",
]


def vote(reader, weight=ONES, **options):
    constants = {"one": f32(1), "half": f32(0.5), "huge": f32(1e9), "whole": f32([[1, 2]])}
    constants |= {"twice": f32([1, 2]), "yes": np.array(True), "two": i64(2)}
    body = f"t0 = MatMul(x, w); s = Div(t0, k); {reader}"
    return model_of("N,41", body, 2, w=weight, k=f32(41), **constants, **options)


@pytest.mark.parametrize("reader", READERS)
def test_a_count_is_divided_as_written(reader):
    assert verified(vote(reader), 0, VOTES).ops_after["Div"] >= 1


def test_a_reader_is_seen_through_calls():
    functions = f"{FUNCTION} step (a) => (b) {{ b = Floor(a) }}"
    model = vote("y = local.step(s)", domains=', "local": 1', functions=functions)
    stays(model, INTO, "Floor that follows", feeds=VOTES, tolerance=0)
    functions = f"""{FUNCTION} share (a) => (b) {{ k = Constant <value_float=41.0> ()
        p = Mul(a, k); b = Div(p, k) }}"""
    body = "s = local.share(x); y = Floor(s)"
    model = model_of("N", body, 1, domains=', "local": 1', functions=functions)
    stays(model, "merge_affine_chain", "Floor that follows")


@pytest.mark.parametrize(
    ("reader", "weight", "ops"),
    [
        ("y = Relu(s)", ONES, "MatMul Relu"),
        ("y = Tanh(s); n = Shape(s); e = Equal(n, two)", ONES, "MatMul Tanh"),
        ("y = Floor(s)", r(41, 3), "MatMul Floor"),
    ],
)
def test_it_folds_where_nothing_is_exact_or_nothing_reads_the_last_bit(reader, weight, ops):
    becomes(vote(reader, weight), ops)


def test_a_trained_layer_hides_what_follows_it():
    body = "a = Mul(x, k); b = Mul(a, j); c = Tanh(b); d = MatMul(c, w); e = Abs(d); y = Sqrt(e)"
    model = model_of("N,8", body, 2, k=f32(3), j=f32(0.1), w=r(8, 8))
    becomes(model, "Mul Tanh MatMul Abs Sqrt")


@pytest.mark.parametrize(("between", "merges"), [("Sin", True), ("Relu", False), ("Round", False)])
def test_noise_is_regrouped_unless_it_has_become_exact_again(between, merges):
    body = f"t = MatMul(x, w); u = {between}(t); a = Add(u, k); b = Add(a, j); y = Floor(b)"
    result = verified(model_of("N,8", body, 2, k=f32(0.3), j=f32(0.7), w=r(8, 8)))
    assert ("merge_affine_chain" in result.rule_counts()) == merges


def test_a_power_of_two_folds_anywhere():
    body = "t = MatMul(x, w); s = Div(t, k); y = Floor(s)"
    model = model_of("N,41", body, 2, w=ONES, k=f32(8))
    becomes(model, "MatMul Floor", feeds=VOTES, tolerance=0)


@pytest.mark.parametrize(
    ("rule", "body"),
    [
        (BEFORE, "a = Div(x, k); s = MatMul(a, w)"),
        (INTO, f"t = Gemm(x, w); s = {BN} <epsilon=0.0> (t, one, zero, zero, square)"),
        ("fold_affine_into_distant_layer", "t = MatMul(x, w); u = Transpose(t); s = Div(u, k)"),
        ("fuse_matmul_add", "z = Transpose(x); t = MatMul(x, z); s = Add(t, k)"),
        ("fuse_hard_sigmoid", "t = MatMul(x, w); c = Clip(t, low, k); s = Div(c, k)"),
        ("fold_affine_into_normalization", "t = LayerNormalization(x, gain); s = Div(t, k)"),
    ],
)
def test_each_rule_that_regroups_asks(rule, body):
    constants = {"w": ONES, "k": f32(41), "low": f32(0), "gain": r.pos(41)}
    constants |= {"one": f32([1]), "zero": f32([0]), "square": f32([41 * 41])}
    model = model_of("N,41", f"{body}; y = Floor(s)", 2, **constants)
    stays(model, rule, "magnify", feeds=VOTES, tolerance=0)
    model = model_of("N,41", f"{body}; y = Neg(s)", 2, **constants)
    assert rule in verified(model).rule_counts()


@pytest.mark.parametrize(
    ("mean", "deviation", "size"), [(1, 1e-8, 1), (47.6, 1e-3, 1), (47.6, 1e-3, 1e-3)]
)
def test_the_mean_of_a_steady_feature_stays_out_of_the_bias(mean, deviation, size):
    means, deviations = f32([0, 0, mean, 0]), f32([1, 1, deviation, 1])
    body = "a = Sub(x, m); b = Div(a, s); y = Gemm(b, w)"
    model = model_of("N,4", body, 2, m=means, s=deviations, w=r(4, 3) * size)
    assert verified(model, feeds=[{"x": means + r(9, 4) * deviations}]).ops_after["Sub"] == 1


def test_a_mean_is_judged_on_weights_that_hold_the_scale_already():
    model = model_of("N,4", "a = Sub(x, m); y = Gemm(a, w)", 2, m=f32(47.6), w=r(4, 3) * 1000)
    stays(model, BEFORE, "cancel", feeds=[{"x": 47.6 + r(9, 4) / 1000}])


def test_the_usual_preprocessing_of_images_folds():
    body = "a = Sub(x, m); b = Div(a, s); y = Conv(b, w)"
    constants = {"m": f32([124, 116, 104]).reshape(3, 1, 1), "s": f32(58), "w": r(4, 3, 3, 3)}
    becomes(model_of("1,3,9,9", body, 4, **constants), "Conv")


def test_a_shift_that_rounds_on_purpose_does_not_vanish_in_a_bias():
    body = "t = Conv(x, w); u = Add(t, k); y = Sub(u, k)"
    model = model_of("1,4,9", body, 3, w=r(4, 4, 1), k=f32(1.5 * 2**23))
    assert verified(model).ops_after["Sub"] == 1


def test_a_modest_shift_and_a_modest_scale_cancel_together():
    body = "a = Mul(x, k); b = Sub(a, m); y = Mul(b, s)"
    model = model_of("N", body, 1, k=f32(1.1), m=f32(492.36), s=f32(100))
    stays(model, "merge_affine_chain", feeds=[{"x": 447.6 + r(99) / 100}])


@pytest.mark.parametrize(("reader", "is_folded"), [("FLOOR", False), ("TANH", True)])
def test_tflite_asks_too(reader, is_folded):
    net = Net()
    count = net.op("FULLY_CONNECTED", net.input(42, 41), ONES.T, None)
    data = net.finish(net.op(reader, net.op("DIV", count, 41.0)))
    optimized = formats.tflite.write(rewritten(data).model, ".tflite")
    assert ("DIV" not in op_names(optimized)) == is_folded
    inputs = [VOTES[0]["x"]]
    assert_agrees(run_litert(optimized, inputs), run_litert(data, inputs))


def gabor():
    at = np.arange(-4, 5)
    return np.exp(-(at[:, None] ** 2 + at**2) / 9) * np.sin(at[:, None] * 0.7 + at * 1.1)


@pytest.mark.parametrize(
    ("weight", "is_trained"),
    [
        (r(8, 8, 3, 3), True),
        (r(64, 64, 3, 3).astype(np.float16), True),
        (r(64, 64, 3, 3) * (r(64, 64, 3, 3) > 1), True),
        (np.rint(r(64, 64, 3, 3) * 30) * 0.0013, True),
        (np.sign(r(8, 8, 3, 3)) / 9, False),
        (np.rint(r(8, 8, 3, 3) * 99), False),
        (r.pos(8, 8, 3, 3), False),
        (gabor() * r(8, 8, 1, 1), False),
    ],
)
def test_which_weights_count_as_trained(weight, is_trained):
    model = build("(float[] x) => (float[] y)", "y = Conv(x, w)", w=f32(weight))
    assert is_trained_layer(formats.load(model).graph[0], "Conv") == is_trained
