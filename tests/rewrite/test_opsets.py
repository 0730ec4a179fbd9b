"""Ops whose meaning, defaults or allowed ranks changed between opsets, with edge values."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import netweld
from tests.cases.building import I64_MIN, Data, build, f32, i64
from tests.oracle import assert_agrees, run_ort
from tests.rewrite.checks import verified

r = Data("opsets")
NOISE, EMPTY = r(2, 4, 5, 6), r(2, 4, 0, 6)
EDGES = np.resize(f32([np.inf, -np.inf, 0, -0.0, 2.5, -1.5, 1]), NOISE.shape)
CONSTANTS = {
    **r.bn(4),
    **{f"{name}_each": r.pos(4, 5, 6) for name in "somv"},
    "zero": f32(0),
    "half": f32(0.5),
    "minus_half": f32(-0.5),
    "pair": r(2),
    "mixed": f32([1, 1, 0.6, 2.5]),
    "nothing": f32([]),
    "hollow": r(7, 0, 1, 1),
    "last": i64([-1]),
    "first": i64([I64_MIN]),
    "three": i64([3]),
}
TF_NEAREST = 'coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor"'
OPAQUE_SCALES = "a = ReduceMax <keepdims=0> (x); b = Mul(a, zero); k = Add(b, mixed)"

CASES = [
    ("y = Clip <min=0.5> (x)", 7, [EDGES]),
    ("y = Clip(x, zero)", 11, [EDGES]),
    ('y = Clip(x, "", zero)', 13, [EDGES]),
    ("h = Cast <to=10> (x); c = Clip(h); y = Cast <to=1> (c)", 13, [EDGES]),
    ("y = Pow(x, half)", 12, [EDGES]),
    ("y = Pow(x, minus_half)", 12, [EDGES]),
    ("y = Softmax(x)", 11, [NOISE, EMPTY]),
    ("y = ReduceMean <axes=[2]> (x)", 11, [NOISE, EMPTY]),
    ("t, y = Dropout(x)", 7, [NOISE]),
    ("t, b = Dropout(x); y = Cast <to=1> (b)", 10, [NOISE]),
    ("t, b = Dropout(x); y = Cast <to=1> (b)", 12, [NOISE]),
    ("y = BatchNormalization <spatial=0> (x, s_each, o_each, m_each, v_each)", 7, [NOISE]),
    ("y = GroupNormalization <num_groups=2> (x, pair, pair)", 18, [NOISE]),
    ("y = Resize(x, mixed)", 10, [NOISE]),
    (f"{OPAQUE_SCALES}; y = Resize(x, k)", 10, [NOISE]),
    (f"y = Resize <{TF_NEAREST}> (x, nothing, mixed)", 11, [NOISE]),
    ("y = Slice(x, last, first, three, last)", 13, [NOISE, EMPTY]),
    ("y = Concat <axis=1> (hollow, x)", 13, [NOISE]),
    (
        "y = AveragePool <kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1]> (x)",
        19,
        [r(1, 4, 1, 3)],
    ),
    ("t = Affine <alpha=2.0, beta=1.0> (x); y = Scale <scale=3.0> (t)", 7, [NOISE]),
    ("t = ImageScaler <bias=[1.0,2.0,3.0,4.0]> (x); y = Crop <border=[1,2,0,1]> (t)", 9, [NOISE]),
    ("t = DynamicSlice(x, last, last, three); y = Concat <axis=3> (t, x)", 9, [NOISE]),
    ("y = Crop <border=[1,2,0,0], scale=[2,3]> (x)", 9, [NOISE]),
    ("y = ScaledTanh <alpha=3.0, beta=0.5> (x)", 9, [NOISE, EDGES]),
    ("t = ParametricSoftplus <alpha=3.0, beta=0.5> (x); y = ThresholdedRelu(t)", 9, [NOISE]),
    ("y = MeanVarianceNormalization <across_channels=1> (x)", 8, [NOISE]),
    ("y = MeanVarianceNormalization <normalize_variance=0> (x)", 8, [NOISE]),
]


@pytest.mark.parametrize(("body", "opset", "inputs"), CASES, ids=[case[0] for case in CASES])
def test_compiling_and_upgrading_follow_onnx_runtime(body, opset, inputs):
    used = {name: array for name, array in CONSTANTS.items() if name in body}
    model = build("(float[N,C,H,W] x) => (float[#4] y)", body, opset=opset, **used)
    feeds = [{"x": x} for x in inputs]
    upgraded = verified(model, feeds=feeds, opset=21).to_proto()
    assert not any(node.metadata_props for node in upgraded.graph.node)
    session = netweld.compile(model, threads=1)
    for given in feeds:
        assert_agrees(session.run(None, given), run_ort(model, given))


def test_a_backward_slice_of_a_tensor_that_is_known_to_be_empty():
    model = build(
        "(float[0,5] x) => (float[0,5] y)", "y = Slice(x, s, e, s, s)", s=i64([-1]), e=i64([-99])
    )
    assert netweld.compile(model, threads=1).run(None, {"x": r(0, 5)})[0].shape == (0, 5)


@pytest.mark.parametrize("place", ["constant", "branch", "loop"])
def test_a_gelu_that_the_compiler_makes_runs_in_any_opset_and_place(place):
    gelu = "d = Div(u, root); e = Erf(d); a = Add(e, one); p = Mul(u, a); g = Mul(p, half)"
    branch = f"b () => (float[?] g) {{ u = Abs(x); {gelu} }}"
    trip = f"b (int64 i, bool c, float[?] u) => (bool k, float[?] g) {{ k = Identity(c); {gelu} }}"
    positions = "n = Size(x); t = Range(zero, n, step); u = Cast <to=1> (t)"
    other = "o () => (float[?] z) { z = Neg(x) }"
    body = {
        "constant": f"{positions}; {gelu}; y = Add(g, x)",
        "branch": f"y = If(on) <then_branch={branch}, else_branch={other}>",
        "loop": f"n = Size(x); y = Loop(n, on, x) <body={trip}>",
    }[place]
    numbers = {"root": f32(2**0.5), "one": f32(1), "half": f32(0.5), "zero": i64(0), "step": i64(1)}
    model = build("(float[N] x, bool on) => (float[?] y)", body, opset=13, **numbers)
    feeds = {"x": r(3), "on": np.array(True)}
    assert_agrees(netweld.compile(model, threads=1).run(None, feeds), run_ort(model, feeds))


needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="onnx is too old")


def _agrees_with_the_reference(model, feeds, **options):
    expected = ReferenceEvaluator(model).run(None, feeds)
    optimized = netweld.optimize(model, **options).to_proto()
    assert_agrees(ReferenceEvaluator(optimized).run(None, feeds), expected)
    for each in (model, optimized):
        assert_agrees(netweld.compile(each, threads=1).run(None, feeds), expected)
    return optimized


@needs_opset_29
@pytest.mark.parametrize(
    ("shape", "body", "folds"),
    [
        ("2,4,4", "t = Gemm(x, w); y = BatchNormalization(t, s, o, m, v)", False),
        ("2,4,4", "t = BatchNormalization(x, s, o, m, v); y = Gemm(t, w)", False),
        ("2,4,4", "t = BatchNormalization(x, s, o, m, v); y = Gemm <transA=1> (t, w, o)", True),
        ("2,4,4", "t = Gemm <transA=1> (x, w, o); y = Mul(t, s)", True),
        ("4", "t = Mul(x, s); y = Gemm <transA=1> (t, w, o)", True),
    ],
)
def test_gemm_takes_any_rank_from_opset_29(shape, body, folds):
    model = build(f"(float[{shape}] x) => (float[{shape}] y)", body, opset=29, w=r(4, 4), **r.bn(4))
    optimized = _agrees_with_the_reference(model, {"x": r(*map(int, shape.split(",")))})
    assert (len(optimized.graph.node) == 1) == folds


@needs_opset_29
@pytest.mark.parametrize(
    ("opset", "attributes"), [(17, ""), (29, ""), (29, "<alpha=0.7, beta=0.2>")]
)
def test_hamming_window_has_other_coefficients_from_opset_29(opset, attributes):
    body = f"n = Size(x); w = HammingWindow {attributes} (n); y = Mul(x, w)"
    model = build("(float[N] x) => (float[N] y)", body, opset=opset)
    _agrees_with_the_reference(model, {"x": np.ones(7, "f4")}, opset=29)
