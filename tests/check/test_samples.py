"""What the check feeds a model, and when it admits to having seen nothing."""

import sys

import numpy as np
import pytest

from netweld import formats
from netweld.check.comparison import Comparison
from netweld.check.inputs.feeds import FeedMaker
from tests.cases.building import Data, build, f32, i64

r = Data("samples")


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def judged(original, candidate=None):
    with Comparison(formats.load(original)) as comparison:
        return comparison.judge(formats.load(candidate or original))


@pytest.mark.parametrize(
    ("before", "after", "pattern"),
    [
        ("s = Div(x, k); t = Mul(s, k); y = Floor(t)", "y = Floor(x)", "masks"),
        ("y = Sign(x)", "t = Add(x, tiny); y = Sign(t)", "blank regions"),
        ("t = Sub(x, seven); y = Sign(t)", "t = Sub(x, near); y = Sign(t)", "whole numbers"),
        (
            "t = Sub(x, half); y = Sign(t)",
            "u = Sub(x, half); t = Sub(u, tiny); y = Sign(t)",
            "rows",
        ),
    ],
)
def test_a_moved_step_that_noise_never_shows(before, after, pattern):
    constants = {"k": f32(41), "tiny": f32(1e-9), "half": f32(2.5)}
    constants |= {"seven": f32(7), "near": f32(7.0000005)}
    models = (build("(float[32,32] x) => (float[] y)", b, **constants) for b in (before, after))
    verdict = judged(*models)
    assert verdict.status == "failed"
    assert pattern in verdict.message


def test_ties_among_trained_results_are_still_put_down_to_rounding():
    body = "t = MatMul(x, w); u = Add(t, b); y = ArgMax <axis=0> (u)"
    weight, bias = r(32, 16), r(16)
    signature = "(float[32,32] x) => (int64[] y)"
    jitter = 1 + f32(np.arange(32)[:, None] * 1.2e-7 % 3e-7)
    other = build(
        signature,
        body.replace("u =", "v =").replace("y =", "u = Mul(v, j); y ="),
        w=weight,
        b=bias,
        j=jitter,
    )
    verdict = judged(build(signature, body, w=weight, b=bias), other)
    assert verdict.status == "passed"
    assert "rounding alone" in verdict.message


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("m = Greater(x, far); y = Compress <axis=0> (x, m)", "float[] y"),
        ("m = Greater(x, far); y = Compress <axis=0> (x, m); n = Shape(x)", "float[] y, int64[] n"),
        ("t = Sub(x, far); y = Relu(t)", "float[] y"),
        ("t = Sub(x, far); u = Relu(t); y = Add(u, b)", "float[] y"),
    ],
)
def test_empty_or_constant_outputs_are_unchecked(body, outputs):
    verdict = judged(build(f"(float[16] x) => ({outputs})", body, far=f32(1000), b=r(16)))
    assert verdict.status == "unchecked"
    assert "empty or constant (--input" in verdict.message


@pytest.mark.parametrize("body", ["y = ReduceSum(x)", "n = Shape(x); y = Cast <to=1> (n)"])
def test_one_number_can_be_checked(body):
    assert judged(build("(float[16] x) => (float[] y)", body)).status == "passed"


def likeliest(model, given=None):
    maker = FeedMaker(formats.load(model))
    return [next(maker.candidates(trial, given or {})) for trial in range(maker.trials)]


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("a + b", lambda a, b: a + b),
        ("2*a - 1", lambda a, b: 2 * a - 1),
        ("floor(a/2) + Max(a, b)", lambda a, b: a // 2 + max(a, b)),
    ],
)
def test_a_dim_name_that_is_a_formula_holds(name, formula):
    model = build(f'(float[a] x, float[b] z, float["{name}"] m) => (float[] y)', "y = Neg(m)")
    for feeds in likeliest(model) + likeliest(model, {"x": r(5)}):
        assert len(feeds["m"]) == formula(len(feeds["x"]), len(feeds["z"]))


def test_a_formula_is_solved_for_a_given_input_and_dropped_where_it_is_false():
    signature = '(float[a] x, float[b] z, float["a + b"] m) => (float[] y)'
    for feeds in likeliest(build(signature, "y = Neg(m)"), {"m": r(200)}):
        assert len(feeds["x"]) + len(feeds["z"]) == 200
    assert judged(build(signature, "y = Mul(x, m)")).status == "passed"


def decoder(past, length="Shape <start=1, end=2> (all)"):
    return build(
        f'(int64[B,S] ids, float[B,"{past} + S"] mask, float[B,{past},4] cache)'
        "=> (float[] y, float[] all)",
        f"""e = Gather(table, ids); all = Concat <axis=1> (cache, e); n = {length}
            m = Slice(mask, zero, n, one); u = Unsqueeze(m, two); p = Mul(all, u)
            y = ReduceSum(p, one)""",
        table=r(9, 4),
        zero=i64([0]),
        one=i64([1]),
        two=i64([2]),
    )


@pytest.mark.parametrize("past", ["past_length", "P"])
def test_a_decoder_is_run_at_its_first_step_and_at_later_ones(past):
    steps = [(f["cache"].shape[1], f["ids"].shape[1]) for f in likeliest(decoder(past))]
    assert steps == [(37, 1), (0, 7), (11, 3)]
    verdict = judged(decoder(past))
    assert verdict.status == "passed"
    assert "first step" in verdict.message and "later step" in verdict.message
