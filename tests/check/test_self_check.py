"""The check of `netweld optimize`: wrong results are caught and right ones pass."""

import sys

import numpy as np
import onnx
import pytest

from netweld import formats
from netweld.check import engines
from netweld.check.comparison import Comparison
from netweld.check.inputs.feeds import FeedMaker
from netweld.rewrite import Replacement, all_rules, rule
from netweld.rewrite.engine import registry
from tests.cases.building import BN, Data, build, f32, i64
from tests.cases.traps import TRAPS

r = Data("self check")


@pytest.fixture
def optimize(cli, tmp_path):
    def run(model, *flags):
        onnx.save(model, tmp_path / "in.onnx")
        outcome = cli("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)
        assert (tmp_path / "out.onnx").exists() == (outcome.code == 0)
        return outcome

    return run


@pytest.fixture
def add_rule(monkeypatch):
    monkeypatch.setattr(registry, "RULES", all_rules())
    return rule


@pytest.fixture
def no_ort(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)


def network(tail="y = Neg(p)"):
    return build(
        "(float[N,3,H,W] x) => (float[#4] y)",
        f"""i = Identity(x); t = Conv(i, w); u = {BN}(t, s, o, m, v); culprit = Softsign(u)
            j = Identity(culprit); p = Conv(j, w2); {tail}""",
        w=r(4, 3, 3, 3),
        w2=r(2, 4, 1, 1),
        low=f32(-200),
        **r.bn(4),
    )


def likeliest_feeds(model):
    maker = FeedMaker(formats.load(model))
    return [next(maker.candidates(trial, {})) for trial in range(maker.trials)]


def test_indices_stay_inside_the_tables_of_a_fused_embedding():
    model = build(
        "(int32[N,T] ids, int32[N,T] kinds) => (float[N,T,4] y)",
        "y, count = com.microsoft.EmbedLayerNormalization(ids, kinds, words, places, two, g, g)",
        words=r(50, 4),
        places=r(512, 4),
        two=r(2, 4),
        g=r(4),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    feeds = likeliest_feeds(model)[0]
    assert (feeds["kinds"].max(), 8 < feeds["ids"].max() < 50) == (1, True)


def break_softsign(add_rule, factor=1.002):
    @add_rule("Softsign")
    def nearly_softsign(node, context):
        """Deliberately wrong."""
        (x,) = node.inputs
        below = context.op("Add", context.op("Abs", x), context.constant(f32(factor)))
        return Replacement.of(node, context.op("Div", x, below))


@pytest.mark.parametrize("engine", ["ONNX Runtime", "the reference evaluator"])
def test_a_broken_rule_is_caught_and_named(engine, optimize, add_rule, request):
    if engine != "ONNX Runtime":
        request.getfixturevalue("no_ort")
    break_softsign(add_rule)
    run = optimize(network())
    assert run.code == 1
    assert "The rule nearly_softsign causes it, at Softsign node 'culprit'" in run.err
    assert f"Check passed: 3 runs on {engine}" in optimize(network(), "--skip=nearly_softsign").err


def test_a_saturated_output_hides_nothing(optimize, add_rule, no_ort):
    break_softsign(add_rule, factor=2)
    assert "nearly_softsign" in optimize(network("q = Sub(p, low); y = Sigmoid(q)")).err


def test_a_rule_that_is_right_at_batch_one_only(optimize, add_rule, no_ort):
    @add_rule("ReduceMax")
    def assume_one_row(node, context):
        """Deliberately wrong."""
        return Replacement.of(node, context.op("Identity", node.inputs[0]))

    run = optimize(build("(float[N,4] x) => (float[#2] y)", "y = ReduceMax <axes=[0]> (x)"))
    assert "has shape [2, 4] instead of [1, 4]" in run.err
    assert "assume_one_row" in run.err


def test_a_result_that_does_not_load(optimize, add_rule):
    @add_rule("Softsign")
    def invent_an_op(node, context):
        """Deliberately wrong."""
        return Replacement.of(node, context.op("Invented", node.inputs[0]))

    assert "The rule invent_an_op causes it" in optimize(network()).err


def test_both_branches_of_a_switch_are_tried(optimize, add_rule, no_ort):
    break_softsign(add_rule)
    model = build(
        "(float[8] x, int64 rate) => (float[8] y)",
        """c = Equal(rate, k)
           y = If(c) <then_branch = a () => (float[8] p) { p = Softsign(x) },
                      else_branch = b () => (float[8] q) { q = Neg(x) }>""",
        k=i64(16000),
    )
    assert "nearly_softsign" in optimize(model).err


def test_random_ops_draw_alike_though_others_are_removed(optimize):
    body = "dead = RandomUniformLike(x); n = RandomNormalLike(x); i = Identity(n); y = Add(x, i)"
    assert "Check passed" in optimize(build("(float[N,9] x) => (float[N,9] y)", body)).err


def test_a_model_that_amplifies_rounding(optimize, no_ort):
    body = f"t = MatMul(x, w); u = {BN}(t, s, o, m, v); big = Mul(u, u); y = Sin(big)"
    model = build("(float[64,32] x) => (float[#2] y)", body, w=r(32, 8) * 9, **r.bn(8))
    assert "which rounding alone causes in the original too" in optimize(model).err


def test_token_ids_stay_within_their_table():
    model = build(
        "(int64[N,L] ids, int64[N,L] mask) => (float[#3] y)",
        "y = Gather(table, ids)",
        table=r(5, 2),
    )
    all_feeds = likeliest_feeds(model)
    assert len({feeds["ids"].shape for feeds in all_feeds}) == 3
    for feeds in all_feeds:
        assert set(feeds["ids"].flat) == set(range(5))
        assert set(feeds["mask"].flat) <= {0, 1}
        assert feeds["mask"].shape == feeds["ids"].shape


def test_sizes_meet_the_constraints():
    model = build("(float[N,L] x) => (float[#3] y)", "y = Reshape(x, k)", k=i64([0, -1, 37]))
    assert all(feeds["x"].size % 37 == 0 for feeds in likeliest_feeds(model))


def test_real_data_runs_a_model_that_nothing_else_does(optimize, tmp_path, no_ort):
    model = build("(float[143] x, int64[2] to) => (float[#2] y)", "t = Neg(x); y = Reshape(t, to)")
    assert "unchecked" in optimize(model).err
    np.save(tmp_path / "to.npy", i64([11, 13]))
    assert "Check passed" in optimize(model, "--input", f"to={tmp_path / 'to.npy'}").err


@pytest.mark.parametrize(
    ("data", "cause"), [(np.zeros((1, 3, 5, 5)), "is float64"), (r(1, 3, 1, 1), "does not run")]
)
def test_data_that_does_not_fit(data, cause, optimize, tmp_path, no_ort):
    np.save(tmp_path / "x.npy", data)
    run = optimize(network(), "--input", tmp_path / "x.npy")
    assert run.code == 1
    assert cause in run.err


def test_an_unknown_op_leaves_the_file_written_and_unchecked(optimize):
    run = optimize(TRAPS["unknown_custom_op"]()[0])
    assert run.code == 0
    assert "The result is unchecked" in run.err
    assert "vendor.Mystery" in run.err


def test_a_model_that_gives_only_nan_is_unchecked(optimize, no_ort):
    model = build("(float[4] x) => (float[4] y)", "a = Exp(x); n = Neg(a); y = Sqrt(n)")
    assert "unchecked: on the inputs tried, it gives NaN" in optimize(model).err


def test_amplified_rounding_in_doubles_is_not_refused(optimize):
    body, weight = "t = MatMul(x, w); u = Mul(t, k); y = Sin(u)", r(4, 5).astype(np.float64)
    model = build("(double[N,4] x) => (double[#2] y)", body, w=weight, k=np.float64(3.3e13))
    assert "rounding alone causes" in optimize(model).err


def test_an_input_of_unknown_rank_gets_one_that_fits(optimize):
    model = build("(float[] x) => (float[] y)", "y = Conv(x, w)", w=r(2, 3, 3, 3))
    assert "Check passed: 3 runs" in optimize(model).err


def test_sizes_differ_above_a_large_minimum():
    model = build("(float[1,1,L] x) => (float[#3] y)", "y = Conv(x, w)", w=r(1, 1, 400))
    lengths = {feeds["x"].shape[2] for feeds in likeliest_feeds(model)}
    assert len(lengths) == 3 and min(lengths) >= 400


def test_the_engine_outlives_a_crash_of_its_runtime():
    engine = engines.OnnxRuntime()
    engine.open(formats.load(build("(float[1] x) => (float[1] y)", "y = Neg(x)")))
    engine._worker._process.kill()
    with pytest.raises(engines.RunFailure, match="crashes"):
        engine.run({"x": f32([1])})
    assert engine.run({"x": f32([1])}) == [f32([-1])]
    engine.close()


def test_a_frozen_default_is_noticed(no_ort):
    model = TRAPS["initializer_input_overridable"]()[0]
    frozen = formats.load(model)
    gain = frozen.graph.inputs.pop()
    gain.name = "frozen"
    with Comparison(formats.load(model)) as comparison:
        assert comparison.judge(frozen).status == "failed"


@pytest.mark.parametrize("name", ["unet_dyn", "silero_vad", "ppocr_v2_cls"])
def test_zoo_models_pass(name, zoo, cli, tmp_path):
    assert "Check passed: 3 runs" in cli("optimize", zoo.path(name), tmp_path / "out.onnx").err
