"""Loops that make no trip, and float16 that would overflow between two ops."""

import numpy as np
import pytest

import netweld
from netweld.evaluate import run_model
from tests.cases.building import build
from tests.evaluate.single import i64, normal
from tests.oracle import assert_agrees, run_ort

LARGE = (normal(2, 64) * 300).astype(np.float16)
NORM = "p = Mul(v, v); m = ReduceMean(p); s = Sqrt(m); o = Div(v, s)"


def assert_like_ort(model, feeds, tolerance=2e-3):
    expected = run_ort(model, feeds)
    assert all(np.isfinite(array).all() for array in expected)
    assert_agrees(run_model(model, feeds), expected, tolerance)
    assert_agrees(netweld.compile(model, threads=1).run(None, feeds), expected, tolerance)


@pytest.mark.parametrize("declared", ["[a, b]", "[]"])
@pytest.mark.parametrize("trips", [0, 2])
def test_a_loop_takes_its_shapes_from_inference(declared, trips):
    model = build(
        "(double[2, 3, w] x, int64 n) => (double[#3] y)",
        f"""y = Loop(n, "") <body = b (int64 i, bool c) => (bool d, double{declared} row) {{
            d = Identity(c); row = Gather(x, i) }}>""",
    )
    assert_like_ort(model, {"x": normal(2, 3, 4).astype(float), "n": i64(trips)})


def test_a_loop_counts_in_the_rank_that_its_body_declares():
    model = build(
        "(int64[1] n) => (double[#2] y)",
        """y = Loop(n, "") <body = b (int64[1] i, bool[1] c) => (bool[1] d, double[1] row) {
            d = Identity(c); row = Cast<to = 11>(i) }>""",
    )
    assert_like_ort(model, {"n": i64([3])})


def test_a_scan_of_nothing_keeps_the_other_sizes():
    model = build(
        "(double[k, 3, w] x) => (double[#3] y)",
        """y = Scan<num_scan_inputs = 1, scan_output_axes = [-1],
            body = b (double[] v) => (double[] row) { row = Neg(v) }>(x)""",
    )
    feeds = {"x": np.zeros((0, 3, 4))}
    assert run_model(model, feeds)[0].shape == (3, 4, 0)
    assert netweld.compile(model, threads=1).run(None, feeds)[0].shape == (3, 4, 0)


@pytest.mark.parametrize(
    "body",
    [
        f"""y = Loop(one, "", x) <body = b (int64 i, bool c, float16[2, 64] v)
            => (bool d, float16[2, 64] o) {{ d = Identity(c); {NORM} }}>""",
        f"""y = Scan<num_scan_inputs = 1,
            body = b (float16[64] v) => (float16[64] o) {{ {NORM} }}>(x)""",
        "p = Mul(large, large); r = Sqrt(p); y = Add(x, r)",
    ],
    ids=["loop", "scan", "folded"],
)
def test_float16_stays_wide_between_ops(body):
    model = build("(float16[2, 64] x) => (float16[2, 64] y)", body, one=i64(1), large=LARGE)
    assert_like_ort(model, {"x": LARGE})


def test_float16_stays_wide_between_kernels_and_numpy():
    model = build(
        "(float16[2, 2] x) => (float16 y)", "p = Mul(x, x); d = Det(p); r = Sqrt(d); y = Sqrt(r)"
    )
    assert_like_ort(model, {"x": np.float16([[400, 1], [2, 400]])})
