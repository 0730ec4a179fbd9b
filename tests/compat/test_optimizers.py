"""`simplify` and `slim`."""

import copy

import numpy as np
import onnx
import pytest

from netweld import NetweldError
from netweld.compat import simplify, slim
from netweld.compat.simplifiers import peer_options
from netweld.rewrite import Replacement, all_rules, rule
from netweld.rewrite.engine import registry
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
        (simplify, "initializers_as_constants", False),
        (simplify, "extra_optimizers", ["split_init"]),
        (slim, "dtype", "int8"),
        (slim, "dump_to_disk", True),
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


TWO = build(
    "(float[n,4] x, float[n,4] z) => (float[n,4] y, float[n,4] u)",
    "t = Sin(x); y = Relu(t); u = Add(t, z)",
)


def ends(model):
    def dims(value):
        return [d.dim_param or d.dim_value for d in value.type.tensor_type.shape.dim]

    graph = model.graph
    return [(v.name, v.type.tensor_type.elem_type, dims(v)) for v in (*graph.input, *graph.output)]


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (MODEL, {"x": [1, 3, 0, 0]}),
        (MODEL, {"x": [-1, -1, 8, 8]}),
        (MODEL, {None: [-2, 3]}),
        (TWO, {"x": [2, 4]}),
    ],
)
def test_input_shapes_are_overwritten_as_onnxsim_does(model, shapes):
    onnxsim, count = pytest.importorskip("onnxsim"), len(model.graph.input)
    theirs, _ = onnxsim.simplify(copy.deepcopy(model), overwrite_input_shapes=dict(shapes))
    assert ends(simplify(model, overwrite_input_shapes=shapes)[0])[:count] == ends(theirs)[:count]


def test_a_dim_of_zero_is_the_models_own():
    result, ok = simplify(MODEL, 1, True, False, {"x": [1, -1, 0]}, {"x": [0, 3, 6, 7]})
    assert ok and ends(result)[0] == ("x", 1, [1, 3, "H", "W"])


@pytest.mark.parametrize(
    "options",
    [
        {"outputs": ["t"]},
        {"outputs": ["u", "y"]},
        {"outputs": ["t:fp32"]},
        {"inputs": ["t"], "outputs": ["y"], "input_shapes": ["t:2,4"]},
    ],
)
def test_a_part_is_cut_out_as_onnxslim_does(options):
    onnxslim = pytest.importorskip("onnxslim")
    theirs = onnxslim.slim(copy.deepcopy(TWO), **options)
    assert ends(slim(TWO, model_check=True, **options)) == ends(theirs)


def test_a_cut_has_shapes_and_types_and_keeps_the_inputs_that_it_needs():
    part = slim(TWO, inputs=["t:fp16"], outputs=["u:int32"], input_shapes=["x:2,4"])
    onnx.checker.check_model(part, full_check=True)
    assert ends(part) == [("t", 10, [2, 4]), ("z", 1, [2, 4]), ("u", 6, [2, 4])]
    t, z = 9 * r(2, 4).astype(np.float16), r(2, 4)
    np.testing.assert_array_equal(run_ort(part, {"t": t, "z": z})[0], (t + z).astype(np.int32))
    with pytest.raises(NetweldError, match="no tensor 'q' to make an input of"):
        slim(TWO, inputs=["q"])


def test_every_tensor_is_annotated_unless_that_is_declined():
    for result in (simplify(TWO)[0], slim(TWO)):
        (note,) = result.graph.value_info
        assert (note.name, note.type) == ("t", TWO.graph.input[0].type)
        assert ends(result) == ends(TWO)
    assert not slim(TWO, no_shape_infer=True).graph.value_info
    assert not simplify(TWO, skip_shape_inference=True)[0].graph.value_info


def test_the_tolerances_are_the_callers(monkeypatch):
    monkeypatch.setattr(registry, "RULES", all_rules())

    @rule("Relu")
    def relu_leaks(node, context):
        """Deliberately wrong, by a little."""
        return Replacement.of(node, context.op("LeakyRelu", node.inputs[0], alpha=1e-3))

    assert simplify(TWO, 1, check_atol=2e-3)[1]
    with pytest.warns(UserWarning, match="relu_leaks"):
        assert not simplify(TWO, 1, check_atol=2e-4)[1]


def test_the_checks_data_may_be_a_list_or_a_file_with_any_name(tmp_path):
    assert simplify(MODEL, 1, input_data={"x": FEEDS["x"].tolist()})[1]
    np.save(tmp_path / "a=b.npy", FEEDS["x"])
    assert slim(MODEL, model_check=True, model_check_inputs=[f"x:{tmp_path}/a=b.npy"])
    entries = ["x:0:a.npy", r"x:C:\a.npy", "x:/a.npy", "a.npz", "x:0:1,2"]
    pairs = [("x:0", "a.npy"), ("x", r"C:\a.npy"), ("x", "/a.npy"), ("", "a.npz")]
    assert peer_options.split_check_inputs(entries) == (pairs, ["x:0:1,2"])


def test_every_pass_of_the_peers_may_be_skipped():
    patterns = pytest.importorskip("onnxslim.core.pattern.registry").DEFAULT_FUSION_PATTERNS
    inner = pytest.importorskip("onnxsim.onnxsim_cpp2py_export")
    pytest.importorskip("onnxsim").simplify(TWO)  # it registers its own passes on first use
    names = [*inner._list_optimizers(), *inner._list_other_optimizers()]
    peer_options.rules_to_skip([*patterns, *names])
    with pytest.raises(NetweldError, match="fuse_bn_into_cnv"):
        peer_options.rules_to_skip(["fuse_bn_into_cnv"])


def test_a_list_of_models_is_inspected(capsys):
    assert slim([MODEL, TWO]) is None
    rows = {line.split("  ")[0]: line.split() for line in capsys.readouterr().out.splitlines()}
    assert rows["Total"] == ["Total", "4", "3"]
    assert rows["Parameters"] == ["Parameters", "124", "0"]
