"""The flags of `netweld optimize`, its own and its peers'."""

import json

import onnx
import pytest

from tests.cases.building import BN, Data, build, count, i64
from tests.oracle import assert_agrees, run_ort

r = Data("optimize command")
MODEL = build(
    "(float[N,3,H,W] x, float[M] z) => (float[#4] y, float[#2] wide)",
    f"t = Conv(x, w); u = {BN}(t, s, o, m, v); y = Relu(u); k = Expand(c, n); wide = Max(z, k)",
    opset=13,
    w=r(4, 3, 3, 3),
    c=r(100, 1),
    n=i64([100, 10]),
    **r.bn(4),
)


@pytest.fixture
def optimize(cli, tmp_path):
    def run(*flags, model=MODEL):
        onnx.save(model, tmp_path / "in.onnx")
        return cli("optimize", tmp_path / "in.onnx", tmp_path / "out.onnx", *flags)

    return run


@pytest.fixture
def optimized(optimize, tmp_path):
    def run(*flags, **options):
        outcome = optimize("--no-check", *flags, **options)
        assert outcome.code == 0, outcome.err
        return onnx.load(tmp_path / "out.onnx")

    return run


def sizes(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_it_reports_and_checks(optimize, tmp_path):
    run = optimize("3", "--test-input-shape", "x:5,3,7,9", "z:10")
    assert run.code == 0
    assert "fold_affine_into_layer" in run.out
    assert "Check passed" in run.err
    assert "x: 5x3x7x9" in run.err
    feeds = {"x": r(2, 3, 5, 6), "z": r(10)}
    assert_agrees(run_ort(tmp_path / "out.onnx", feeds), run_ort(MODEL, feeds))


@pytest.mark.parametrize("flag", ["--input-shape", "--overwrite-input-shape", "--input-shapes"])
def test_input_shapes(flag, optimized):
    x, z = optimized(flag, "x:1x3x8x8", "z:10").graph.input
    assert (sizes(x), sizes(z)) == ([1, 3, 8, 8], [10])


@pytest.mark.parametrize(
    "flags",
    [
        "--skip fold_constants,fold_affine_into_layer",
        "--skip-fuse-bn",
        "--skip-optimization",
        "--skip-optimization fuse_bn_into_conv",
        "--skip-optimizations graph_fusion",
        "--skip-fusion-patterns FusionConvBN FusionGemm",
    ],
)
def test_ways_to_keep_batch_normalization(flags, optimized):
    assert count(optimized(), BN) == 0
    assert count(optimized(*flags.split()), BN) == 1


@pytest.mark.parametrize(
    "flags",
    ["--fold-limit 1000", "--no-large-tensor", "--size-threshold 1000", "--skip-constant-folding"],
)
def test_ways_to_limit_folding(flags, optimized):
    assert count(optimized(), "Expand") == 0
    assert count(optimized(*flags.split()), "Expand") == 1


@pytest.mark.parametrize("flag", ["--opset", "--target-opset"])
def test_opset(flag, optimized):
    assert optimized(flag, "18").opset_import[0].version == 18


def test_an_opset_that_the_runtime_may_lack_is_still_checked(optimize):
    assert "Check passed" in optimize("--opset", onnx.defs.onnx_opset_version()).err


def test_outputs(optimized):
    assert [value.name for value in optimized("--unused-output", "wide").graph.output] == ["y"]
    assert [node.op_type for node in optimized("--outputs", "u").graph.node] == ["Conv"]


def test_freezing_is_offered_and_works(optimize, optimized):
    model = build("(float[2] x, float[2] k) => (float[2] y)", "y = Add(x, k)", k=r(2))
    assert "--freeze-initializers" in optimize("--no-check", model=model).out
    assert len(optimized("--freeze-initializers", model=model).graph.input) == 1


def test_flags_may_come_first(cli, tmp_path):
    onnx.save(MODEL, tmp_path / "in.onnx")
    paths = tmp_path / "in.onnx", tmp_path / "out.onnx"
    assert cli("optimize", "--O1", "--fuse_batchnorm_with_conv", "--no-check", *paths).code == 0


@pytest.mark.parametrize(
    "flag", ["--custom-lib", "--dtype", "--cuda", "--quantize_with_minmax", "--nonsense"]
)
def test_an_unsupported_flag_is_refused_by_name(flag, optimize, tmp_path):
    run = optimize(flag)
    assert run.code == 2
    assert flag in run.err
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("--skip fold_constant", 1, "did you mean 'fold_constants'"),
        ("--skip-optimization fuse_kvq", 1, "'fuse_kvq'"),
        ("--unused-output nope", 1, "'nope'"),
        ("--fold-limit lots", 1, "'lots'"),
        ("--no-check --model-check", 2, "contradicts"),
        ("third.onnx", 2, "third.onnx"),
    ],
)
def test_wrong_arguments(flags, code, cause, optimize):
    run = optimize(*flags.split())
    assert run.code == code
    assert cause in run.err


def test_list_rules_needs_no_model(cli):
    assert "fold_pad_into_conv" in cli("optimize", "--list-rules").out


def test_explain_prints_names_as_text(optimize):
    model = build(
        "(float[1,3,6,6] x) => (float[#4] y)",
        "t = Conv(x, w); y = Add(t, k)",
        w=r(4, 3, 3, 3),
        k=r(4),
    )
    model.graph.node[1].name = "[red]\x1b[2J"
    out = optimize("--no-check", "--explain", model=model).out
    assert "[red]" in out
    assert "per-channel" in out
    assert "\x1b" not in out


def test_json_and_report(optimize, tmp_path):
    run = optimize("--no-check", "--json", "--report", tmp_path / "r.html")
    assert json.loads(run.out)["check"]["status"] == "unchecked"
    assert "fold_affine_into_layer" in (tmp_path / "r.html").read_text()
