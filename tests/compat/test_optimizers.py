"""`simplify` and `slim`."""

import onnx
import pytest

from netweld import NetweldError
from netweld.compat import peer_options, simplify, slim
from netweld.rewrite import Replacement, all_rules, registry, rule
from tests.cases.building import BN, Data, build, count
from tests.oracle import assert_agrees, run_ort

r = Data("compat")
FEEDS = {"x": r(1, 3, 5, 5)}
MODEL = build(
    "(float[N,3,H,W] x) => (float[#4] y, float[#4] extra)",
    f"t = Conv(x, w); u = {BN}(t, s, o, m, v); y = Relu(u); extra = Neg(x)",
    w=r(4, 3, 3, 3),
    **r.bn(4),
)


def first_size(model):
    return model.graph.input[0].type.tensor_type.shape.dim[0].dim_value


def test_simplify():
    model, ok = simplify(MODEL, 1, input_data=FEEDS)
    assert ok is True
    assert count(model, BN) == 0
    assert_agrees(run_ort(model, FEEDS), run_ort(MODEL, FEEDS))


def test_the_arguments_of_simplify():
    shapes = {"x": [2, 3, 8, 8]}
    assert first_size(simplify(MODEL, overwrite_input_shapes=shapes)[0]) == 2
    assert first_size(simplify(MODEL, input_shapes=shapes)[0]) == 2
    assert first_size(simplify(MODEL, input_shapes=shapes, dynamic_input_shape=True)[0]) == 0
    assert count(simplify(MODEL, skip_fuse_bn=True)[0], BN) == 1
    assert count(simplify(MODEL, perform_optimization=False)[0], BN) == 1
    assert count(simplify(MODEL, skipped_optimizers=["fuse_bn_into_conv"])[0], BN) == 1
    assert count(simplify(MODEL, unused_output=["extra"])[0], "Neg") == 0


def test_an_overridable_initializer_stays_unless_asked():
    model = build("(float[2] x, float[2] k) => (float[2] y)", "y = Add(x, k)", k=r(2))
    with pytest.warns(UserWarning, match="mutable_initializer=False"):
        assert len(simplify(model)[0].graph.input) == 2
    assert len(simplify(model, mutable_initializer=False)[0].graph.input) == 1


def test_slim(tmp_path):
    assert first_size(slim(MODEL, input_shapes=["x:2,3,8,8"], no_shape_infer=False)) == 2
    assert count(slim(MODEL, skip_fusion_patterns=["FusionConvBN"]), BN) == 1
    onnx.save(MODEL, tmp_path / "in.onnx")
    assert slim(str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")) is None
    assert_agrees(run_ort(tmp_path / "out.onnx", FEEDS), run_ort(MODEL, FEEDS))


def test_a_failed_check(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "RULES", all_rules())

    @rule("Relu")
    def relu_is_abs(node, context):
        """Deliberately wrong."""
        return Replacement.of(node, context.op("Abs", node.inputs[0]))

    with pytest.warns(UserWarning, match="relu_is_abs"):
        assert simplify(MODEL, check_n=1)[1] is False
    with pytest.warns(UserWarning, match="relu_is_abs"):
        assert slim(MODEL, tmp_path / "out.onnx", model_check=True) is None
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("function", "name", "value"),
    [
        (simplify, "custom_lib", "ops.so"),
        (simplify, "skip_shape_inference", True),
        (simplify, "check_rtol", 0.1),
        (slim, "dtype", "fp16"),
        (slim, "outputs", ["y:fp16"]),
        (slim, "made_up", None),
    ],
)
def test_what_is_unsupported_is_refused_by_name(function, name, value):
    with pytest.raises(NetweldError, match=name):
        function(MODEL, **{name: value})


def test_every_peer_pass_names_real_rules():
    meant = {name for names in peer_options.PASSES.values() for name in names}
    real = {name for r in all_rules() for name in (r.name, r.module.rpartition(".")[2])}
    assert meant <= real


def test_none_names_the_only_input():
    model = build("(float[N] x) => (float[N] y)", "y = Abs(x)")
    fixed, _ = simplify(model, overwrite_input_shapes={None: [4]})
    assert fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 4
