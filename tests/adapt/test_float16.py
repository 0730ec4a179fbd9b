"""ONNX Runtime computes most float16 ops in float32, so these run on `onnx.reference`, which
computes in the type that the model says."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from netweld import NetweldError
from netweld.check.outputs import measure
from netweld.compat import slim
from tests.cases.building import BN, Data, build, count, f32
from tests.oracle import run_ort

r = Data("float16")
HALF, SINGLE = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
ROWS = "(float[n,64] x) => (float[n,64] y)"
W = r(64, 64) / 8
NORM = "s = Mul(h, h); m = ReduceMean<axes=[1]>(s); e = Add(m, eps); q = Sqrt(e); y = Div(h, q)"


def run_as_typed(model, feeds):
    onnx.checker.check_model(model, full_check=True)
    types = {v.name: v.type.tensor_type.elem_type for v in model.graph.input}
    typed = {n: x.astype(onnx.helper.tensor_dtype_to_np_dtype(types[n])) for n, x in feeds.items()}
    run_ort(model, typed)
    return [y.astype(np.float32) for y in ReferenceEvaluator(model).run(None, typed)]


def assert_close(model, converted, feeds):
    expected = [y.astype(np.float32) for y in run_ort(model, feeds)]
    assert measure.error(run_as_typed(converted, feeds), expected) <= 1e-2


def test_a_network_is_all_float16_and_converts_back():
    model = build(
        "(float[1,8,6,6] x) => (float[1,16,4,4] y)",
        f"t = Conv(x, w); u = {BN}(t, s, o, m, v); y = Relu(u)",
        w=r(16, 8, 3, 3),
        **r.bn(16),
    )
    feeds, half = {"x": r(1, 8, 6, 6)}, slim(model, dtype="fp16")
    assert [node.op_type for node in half.graph.node] == ["Conv", "Relu"]
    assert {tensor.data_type for tensor in half.graph.initializer} == {HALF}
    assert_close(model, half, feeds)
    single = slim(half, dtype="fp32", model_check=True)
    assert single.graph.input[0].type.tensor_type.elem_type == SINGLE
    assert_close(model, single, feeds)


def test_casts_and_constants_inside_are_widened():
    body = "c = Cast<to=10>(x); s = Shape(c); k = ConstantOfShape<value=float16[1]{15360}>(s)"
    model = build(ROWS, f"{body}; a = Add(c, k); y = Cast<to=1>(a)")
    single = slim(model, dtype="fp32", model_check=True)
    assert count(single, "Cast") == 0
    x = r(2, 64)
    np.testing.assert_array_equal(run_ort(single, {"x": x})[0], x + 1)


CASES = {
    "a product that overflows": (
        "h = MatMul(x, big); g = Relu(h); y = MatMul(g, small)",
        {"big": W * 1e5, "small": W / 1e5},
        r(3, 64),
    ),
    "squares that overflow only on larger input": (
        f"h = MatMul(x, w); {NORM}",
        {"w": W, "eps": f32(1e-5)},
        r(3, 64) * 500,
    ),
    "an epsilon that underflows": (
        f"h = MatMul(x, w); {NORM}",
        {"w": W, "eps": f32(1e-20)},
        r(3, 64) * f32([[1], [0], [1]]),
    ),
    "a mask's lowest number": (
        "h = MatMul(x, w); c = Greater(x, far); k = Cast<to=1>(c); m = Mul(k, lowest);"
        "a = Add(h, m); y = Softmax(a)",
        {"w": W, "far": f32(50), "lowest": f32(-3e38)},
        r(3, 64) + 60 * (np.arange(64) < 3).astype(np.float32),
    ),
    "a large angle": (
        "a = Mul(x, k); s = Sin(a); y = MatMul(s, w)",
        {"w": W, "k": f32(777.7)},
        r(3, 64),
    ),
    "a sum that cancels": (
        "h = MatMul(x, w); a = Add(h, k); g = Abs(a); y = Sub(g, k)",
        {"w": W, "k": f32(1000)},
        r(3, 64),
    ),
    "a subgraph": (
        "m = ReduceMax<keepdims=0>(x); c = Greater(m, zero); h = Neg(x); y = If(c) <"
        "then_branch = a () => (float[n,64] p) { p = MatMul(h, w) },"
        "else_branch = b () => (float[n,64] q) { q = Abs(h) }>",
        {"w": W, "zero": f32(0)},
        r(3, 64),
    ),
}


@pytest.mark.filterwarnings("error:overflow encountered in cast")
@pytest.mark.parametrize("case", CASES)
def test_what_float16_cannot_hold_stays_in_float32(case):
    body, weights, x = CASES[case]
    model = build(ROWS, body, **weights)
    half = slim(model, dtype="fp16")
    assert_close(model, half, {"x": x})
    assert all(t.data_type == HALF for t in half.graph.initializer if t.name == "w")


def test_weights_that_lose_the_answer_are_kept_or_refused():
    """Each of the five pairs cancels to a thousandth, which float16 weights cannot express."""
    pairs = {f"{n}{k}": W * (k + 1) + (n == "a") * W.T / 1e3 for k in range(5) for n in "ab"}
    body = "".join(
        f"p{k} = MatMul(x, a{k}); q{k} = MatMul(x, b{k}); d{k} = Sub(p{k}, q{k});" for k in range(5)
    )
    model = build(ROWS, f"{body} y = Sum(d0, d1, d2, d3, d4)", **pairs)
    with pytest.raises(NetweldError, match="float16 loses the answer"):
        slim(model, dtype="fp16")


def test_the_command_may_keep_the_interface(cli, tmp_path):
    model = build(ROWS, "y = MatMul(x, w)", w=W)
    source, result = tmp_path / "m.onnx", tmp_path / "half.onnx"
    onnx.save(model, source)
    code, out, _ = cli("optimize", source, result, "--dtype", "fp16", "--keep-io-types")
    assert code == 0 and "Float16 is checked at 1e-2" in out
    assert result.stat().st_size < 0.55 * source.stat().st_size
    feeds = {"x": r(2, 64)}
    assert measure.error(run_ort(result, feeds), run_ort(model, feeds)) <= 1e-2


def test_an_output_that_is_read_again_has_both_types():
    body = "s = Mul(x, x); z = Add(s, x); y = MatMul(x, w); u = Pow(y, two)"
    outputs = "float[n,64] y, float[n,64] z, float[n,64] u"
    model = build(f"(float[n,64] x) => ({outputs})", body, w=W, two=f32(2))
    half = slim(model, dtype="fp16")
    assert [value.name for value in half.graph.output] == ["y", "z", "u"]
    assert half.graph.output[0].type.tensor_type.elem_type == HALF
    assert_close(model, half, {"x": r(2, 64)})
