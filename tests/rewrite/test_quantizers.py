"""Quantized graphs: what goes, what stays, and that ONNX Runtime fuses what it fused before."""

from collections import Counter

import numpy as np
import onnx
import pytest

from tests.cases.building import f32
from tests.oracle import onnxruntime
from tests.rewrite.checks import becomes, model_of, r, stays

Q, DQ = "QuantizeLinear", "DequantizeLinear"
SCALES = f32([0.1, 0.02, 3.0])


def every_code(dtype):
    limits = np.iinfo(dtype)
    codes = np.arange(limits.min, limits.max + 1).astype(dtype)
    return [{"x": np.broadcast_to(codes, (3, 3, len(codes))).copy()}]


def round_trip(first, second, codes="int8", out=None, opset=21, **constants):
    body = f"d = {DQ} {first}; q = {Q} {second}; y = Transpose(q)"
    constants = {"s": f32(0.1), "z": np.dtype(codes).type(3)} | constants
    outputs = f"{out or codes}[#3] y"
    return model_of(f"{codes}[3,3,N] x", body, 3, outputs, opset=opset, ir=10, **constants)


@pytest.mark.parametrize(
    ("first", "second", "codes", "constants"),
    [
        ("(x, s, z)", "(d, s, z)", "int8", {}),
        ("(x, s, z)", "(d, s, z)", "uint16", {}),
        ("(x, s, z)", "(d, s, z)", "int16", {"s": f32(1e-30)}),
        ("(x, s, z)", "(d, s, z)", "uint8", {"s": np.float16(0.37)}),
        ("(x, s)", "(d, t, z)", "uint8", {"t": f32([0.1]), "z": np.uint8([0])}),
        ("(x, s)", "<output_dtype=3> (d, s)", "int8", {}),
        ("(x, s, z)", "<axis=-2> (d, s, z)", "int8", {"s": SCALES, "z": np.int8([0, -9, 127])}),
    ],
)
def test_a_round_trip_through_floats_goes(first, second, codes, constants):
    becomes(round_trip(first, second, codes, **constants), "Transpose", feeds=every_code(codes))


@pytest.mark.parametrize(
    ("model", "codes", "reason"),
    [
        (round_trip("(x, s, z)", "(d, t, z)", t=f32(0.1001)), "int8", "one type"),
        (round_trip("(x, s, z)", "(d, s, u)", u=np.int8(4)), "int8", "one type"),
        (round_trip("(x, s)", "(d, s)", out="uint8"), "int8", "one type"),
        (round_trip("(x, s)", "<axis=0> (d, s)", "uint8", s=SCALES), "uint8", "one type"),
        (round_trip("(x, s, z)", "(d, s, z)", s=f32(0)), "int8", "underflow"),
        (round_trip("(x, s, z)", "(d, s, z)", s=f32(1e37)), "int8", "overflow"),
        (round_trip("(x, s, z)", "(d, s, z)", s=f32(np.nan)), "int8", "one type"),
        (round_trip("(x, s, z)", "(d, s, z)", s=np.float16(900)), "int8", "overflow"),
        (round_trip("(x, s, z)", "(d, s, z)", "int16", s=np.float16(0.1)), "int16", "round"),
    ],
)
def test_a_round_trip_that_may_change_a_code_stays(model, codes, reason):
    stays(model, "remove_quantizer_round_trip", reason, feeds=every_code(codes))


def test_a_round_trip_with_a_scale_that_a_caller_may_override_stays():
    model = round_trip("(x, s, z)", "(d, t, z)", t=f32(0.1))
    model.graph.input.append(onnx.helper.make_tensor_value_info("t", onnx.TensorProto.FLOAT, []))
    feeds = [every_code("int8")[0] | {"t": f32(0.3)}]
    stays(model, "remove_quantizer_round_trip", "not known", feeds=feeds)


def test_rounding_twice_is_rounding_once():
    body = f"a = {Q}(x, s, z); b = {DQ}(a, s, z); c = {Q}(b, s, z); y = {DQ}(c, s, z)"
    becomes(model_of("N,3", body, 2, s=f32(0.1), z=np.int8(3)), f"{Q} {DQ}", tolerance=0)


def twins(second, third="(b, s)", **constants):
    body = f"a = {Q}(x, s); b = {Q} {second}; c = {DQ}(a, s); d = {DQ} {third}; y = Mul(c, d)"
    return model_of("3,3,N", body, 3, opset=21, ir=10, **{"s": f32(0.1)} | constants)


@pytest.mark.parametrize(
    "model",
    [
        twins("(x, s)"),
        twins("<axis=0> (x, t, z)", "(b, s, u)", t=f32([0.1]), z=np.uint8([0]), u=np.uint8(0)),
        twins("<axis=-2> (x, s, z)", "<axis=1> (b, s)", s=SCALES, z=np.zeros(3, np.uint8)),
    ],
)
def test_equal_quantizers_merge(model):
    becomes(model, f"{Q} {DQ} Mul", tolerance=0)


@pytest.mark.parametrize(
    "model",
    [
        twins("(x, t)", t=f32(0.2)),
        twins("(x, s, z)", z=np.uint8(1)),
        twins("(x, s, z)", z=np.int8(0)),
        twins("<axis=0> (x, s)", s=SCALES),
    ],
)
def test_quantizers_that_differ_stay_apart(model):
    becomes(model, f"{Q} {Q} {DQ} {DQ} Mul", tolerance=0)


def fused_by_onnxruntime(model, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def quantized(shape, body, **constants):
    """`d` is the rounded input, and `w` comes from the codes `k`."""
    head = f"q = {Q}(x, s, z); d = {DQ}(q, s, z); w = {DQ}(k, s);"
    tail = f"; e = {Q}(t, u, z); y = {DQ}(e, u, z)"
    grids = {"s": f32(2**-4), "u": f32(2**-2), "z": np.uint8(128)}
    rank = shape.count(",") + 1
    return model_of(shape, head + body + tail, rank, **grids, **constants)


def codes(*shape):
    return (9 * r(*shape)).astype(np.int8)


NORM = {f"n{name}": array for name, array in r.bn(4).items()}
PATTERNS = {
    "a norm after a layer": (
        "c = Conv(d, w); t = BatchNormalization(c, ns, no, nm, nv)",
        "Conv BatchNormalization",
    ),
    "a norm between layers": (
        f"""c = Conv(d, w); f = {Q}(c, u, z); g = {DQ}(f, u, z)
        h = BatchNormalization(g, ns, no, nm, nv); i = {Q}(h, u, z); j = {DQ}(i, u, z)
        t = Conv(j, w)""",
        f"Conv {Q} {DQ} BatchNormalization {Q} {DQ} Conv",
    ),
    "a second pair": (
        f"f = {Q}(d, s, z); g = {DQ}(f, s, z); c = Conv(g, w); t = Identity(c)",
        "Conv",
    ),
    "a pair for each reader": (
        f"""f = {Q}(x, s, z); g = {DQ}(f, s, z); c = Conv(g, w)
        h = {Q}(c, u, z); i = {DQ}(h, u, z); t = Add(i, d)""",
        f"Conv {Q} {DQ} Add",
    ),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_runtime_fuses_as_much_as_before(name, tmp_path):
    body, ops = PATTERNS[name]
    model = quantized("1,4,5,5", body, k=codes(4, 4, 1, 1), **NORM)
    result = becomes(model, f"{Q} {DQ} {DQ} {ops} {Q} {DQ}", tolerance=0).to_proto()
    before, after = (fused_by_onnxruntime(m, tmp_path / "fused.onnx") for m in (model, result))
    assert after["Conv"] == (name == "a norm after a layer")  # the others are QLinearConvs
    assert not after - before


def test_a_norm_says_why_it_stays():
    model = quantized("1,4,5,5", PATTERNS["a norm after a layer"][0], k=codes(4, 4, 1, 1), **NORM)
    stays(model, "fold_affine_into_layer", "is quantized")


def test_a_quantized_matmul_does_not_become_a_gemm():
    model = quantized("N,4", "c = MatMul(d, w); t = Add(c, b)", k=codes(4, 3), b=r(3))
    stays(model, "fuse_matmul_add", "runtimes fuse")
