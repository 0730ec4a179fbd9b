import itertools

import numpy as np
import pytest

from netweld.graph.origins import origins
from tests.cases.building import BN, f32, i64
from tests.oracle import assert_agrees, ort_session
from tests.rewrite.checks import becomes, model_of, r, rewritten, stays

INTO, BEFORE, DISTANT = (
    f"fold_affine_{where}_layer" for where in ("into", "before", "into_distant")
)
STEPS = ["Add($, k)", "Sub(k, $)", "Mul(k, $)", "Div($, k)", f"{BN}($, s, o, m, v)"]


def conv(body, shape="N,4,H,W", rank=4, outputs="y", **constants):
    return model_of(shape, body, rank, outputs, **{"w": r(4, 4, 3, 3), "b": r(4), **constants})


def half(array):
    return np.asarray(array, np.float16)


@pytest.mark.parametrize("spatial", [1, 2, 3])
@pytest.mark.parametrize("bias", ["", ", b"])
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_chain_folds_into_a_grouped_convolution(spatial, bias, op):
    chain = [f"t{i + 1} = " + step.replace("$", f"t{i}") for i, step in enumerate(STEPS)]
    model = model_of(
        "N,4," + ",".join("DHW"[:spatial]),
        f"t0 = {op} <group=2> (x, w{bias});" + ";".join(chain),
        spatial + 2,
        "t5",
        w=r(*((6, 2) if op == "Conv" else (4, 3)), *[2] * spatial),
        b=r(6),
        k=r.pos(6, *[1] * spatial),
        **r.bn(6),
    )
    becomes(model, op)


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(STEPS, 2)))
def test_any_order_folds(first, second):
    body = f"t = Conv(x, w); u = {first.replace('$', 't')}; y = {second.replace('$', 'u')}"
    becomes(conv(body, k=f32(1.5), **r.bn(4)), "Conv")


def test_a_constant_folds_on_its_way_to_the_pattern_and_origins_are_kept():
    body = "t = Conv(x, w); k3 = Unsqueeze(k, axes); u = Mul(t, k3); y = Add(u, k3)"
    result = becomes(conv(body, k=r(4), axes=i64([1, 2])), "Conv")
    assert origins(result.model.graph[0]) == result.applied[-2].origins == ("t", "u", "y")


@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("bias", [(), (4,), (4, 1), (4, 4)])
def test_both_sides_fold_into_gemm(trans_a, trans_b, bias):
    body = f"""p = Mul(x, j); q = Add(p, j)
        t = Gemm <alpha=0.5, beta=3.0, transA={trans_a}, transB={trans_b}> (q, w, b)
        y = {BN}(t, s, o, m, v)"""
    j = r.pos(4, 1) if trans_a else r.pos(4)
    becomes(model_of("4,4", body, 2, w=r(4, 4), b=r(*bias), j=j, **r.bn(4)), "Gemm")


@pytest.mark.parametrize(
    ("shape", "ops"), [("N,3", "Gemm"), ("N,L,3", "MatMul Add"), ("3", "MatMul Add")]
)
def test_a_matmul_and_its_bias_are_one_layer(shape, ops):
    body = "t = MatMul(x, w); u = Add(t, k); p = Mul(u, j); y = Sub(p, k)"
    becomes(model_of(shape, body, shape.count(",") + 1, w=r(3, 4), k=r(4), j=r(4)), ops)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (conv("t = Conv(x, w); y = Mul(t, k)", "1,4,6,6", k=r(4)), "per-channel"),
        (conv("t = Conv(x, w); y = Mul(t, k)", rank=5, k=r(1, 1, 1, 1, 1)), "per-channel"),
        (conv("t = Conv(x, w); y = Mul(t, k)", outputs="y t", k=r()), "read elsewhere"),
        (conv("t = Conv(x, w); y = Div(k, t)", k=r()), "not a scale and shift"),
        (conv("t = Conv(x, w); y = Div(t, k)", k=f32(0)), "finite"),
        (
            conv("t = Conv(x, w); y = Mul(t, k)", "float[1,4,5,5] x, float[1] k", k=r(1)),
            "overrides",
        ),
        (
            conv("t = Conv(x, w); y = Mul(t, k)", "float[1,4,5,5] x, float[4,4,3,3] w", k=r()),
            "override",
        ),
        (conv("t = Conv(x, w, c); y = Mul(t, k)", "float[1,4,5,5] x, float[4] c", k=r()), "bias"),
        (
            model_of(
                "N,4,4",
                f"t = MatMul(x, w); u = Add(t, o); y = {BN}(u, s, o, m, v)",
                3,
                w=r(4, 4),
                **r.bn(4),
            ),
            "per-channel",
        ),
        (
            model_of(
                "int32[2,2] x",
                "t = MatMul(x, w); y = Div(t, w)",
                2,
                "int32[2,2] y",
                w=np.full((2, 2), 3, np.int32),
            ),
            "floating-point",
        ),
    ],
)
def test_what_does_not_fold_into_a_layer(model, reason):
    stays(model, INTO, reason)


def test_a_batch_normalization_in_training_mode_stays():
    body = f"t = Conv(x, w); y, mean, variance = {BN} <training_mode=1> (t, s, o, m, v)"
    stays(conv(body, **r.bn(4)), INTO, "not a scale and shift")


@pytest.mark.parametrize(
    ("weight", "bias", "factor", "reason"),
    [(400, 0, 300, "overflow"), (1e-3, 0, 1e-3, "underflow"), (1, 4e4, 2, "bias")],
)
def test_float16_constants_must_stay_in_range(weight, bias, factor, reason):
    model = model_of(
        "float16[1,1,2] x",
        "t = Conv(x, w, b); y = Mul(t, k)",
        3,
        "float16[1,1,2] y",
        w=half([[[weight]]]),
        b=half([bias]),
        k=half(factor),
    )
    stays(model, INTO, reason, feeds=[{"x": half([[[0.1, -0.2]]])}])


def test_a_bias_per_row_is_not_widened_past_the_fold_limit():
    body = "t = Gemm(x, w, b); y = Mul(t, k)"
    stays(model_of("99,2", body, 2, w=r(2, 99), b=r(99, 1), k=r(99)), INTO, "bias would grow")


def test_a_large_shared_weight_is_not_copied():
    body = "t = MatMul(x, w); u = Mul(t, k); p = Tanh(u); y = MatMul(p, w)"
    stays(model_of("2,300", body, 2, w=r(300, 300), k=r(300)), INTO, "shared weight")


@pytest.mark.parametrize("attributes", ["", "<group=2>", '<auto_pad="VALID", strides=[2,1]>'])
def test_scale_and_shift_fold_before_an_unpadded_conv(attributes):
    weight = r(6, 2 if "group" in attributes else 4, 3, 3)
    body = f"t = {BN}(x, s, o, m, v); y = Conv {attributes} (t, w)"
    becomes(conv(body, w=weight, **r.bn(4)), "Conv")


@pytest.mark.parametrize(
    "layer", ["Conv <pads=[1,0,0,0]>", 'Conv <auto_pad="SAME_LOWER">', "ConvTranspose"]
)
def test_only_a_scale_folds_before_a_layer_that_reads_padding(layer):
    becomes(conv(f"t = Mul(x, k); y = {layer} (t, w)", k=r(4, 1, 1)), layer.split()[0])
    stays(conv(f"t = Add(x, k); y = {layer} (t, w)", k=r(4, 1, 1)), BEFORE, "padding")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (conv("t = Mul(x, k); y = Conv(t, w)", "1,1,5,5", k=r(4, 1, 1)), "widen"),
        (conv("t = Mul(x, k); y = Conv(t, w)", "1,4,4,4", k=r(4)), "per-channel"),
        (conv("t = Mul(x, k); y = Conv(t, w)", outputs="y t", k=r()), None),
        (conv("t = Sub(x, k); y = Conv(t, w)", k=f32(1e6)), "cancel"),
        (model_of("N,L,4", "t = Add(x, k); y = MatMul(t, w)", 3, w=r(4, 4), k=r(4)), None),
        (
            model_of(
                "N,4",
                "e = Erf(x); a = Add(e, k); p = Mul(x, a); t = Mul(p, h); y = MatMul(t, w)",
                2,
                w=r(4, 4),
                k=f32(1),
                h=f32(0.5),
            ),
            "Gelu",
        ),
    ],
)
def test_what_does_not_fold_before_a_layer(model, reason):
    stays(model, BEFORE, reason)


def test_per_channel_constants_pass_through_rearranging_ops():
    body = """t = Conv(x, w); u = Transpose <perm=[0,2,3,1]> (t); p = Reshape(u, to)
        q = Mul(p, k); y = Add(q, k)"""
    becomes(conv(body, rank=3, k=r(4), to=i64([0, -1, 4])), "Conv Transpose Reshape")


ATTENTION = "q = MatMul(x, w); z = Transpose <perm=[0,2,1]> (x); t = MatMul(q, z); y = $(t, k)"


def test_the_scale_of_attention_moves_into_the_projection():
    model = model_of("N,L,4", ATTENTION.replace("$", "Div"), 3, w=r(4, 4), k=f32(8))
    becomes(model, "MatMul Transpose MatMul")


@pytest.mark.parametrize(
    "model",
    [
        model_of("N,L,4", ATTENTION.replace("$", "Add"), 3, w=r(4, 4), k=f32(8)),
        model_of("N,4,4", ATTENTION.replace("$", "Mul"), 3, w=r(4, 4), k=r(4)),
        model_of("N,L,4", ATTENTION.replace("$", "Mul"), 3, "y q", w=r(4, 4), k=r()),
        model_of("N,L,4", ATTENTION.replace("$", "Mul"), 3, "y t", w=r(4, 4), k=r()),
        model_of("N,L,4", ATTENTION.replace("$", "Mul"), 4, w=r(4, 4), k=r(1, 1, 1, 1)),
        conv(
            "t = Conv(x, w); u = Transpose <perm=[0,2,3,1]> (t); y = Mul(u, k)",
            "1,4,6,6",
            k=r(4, 1, 1),
        ),
        conv(
            "t = Conv(x, w); u = Reshape(t, to); y = Mul(u, k)",
            "1,4,6,6",
            k=r(4),
            to=i64([2, 2, 4, 4]),
        ),
        conv(
            "t = Conv(x, w); u = Reshape(t, to); y = Mul(u, k)",
            "1,4,6,6",
            k=r(4, 1, 1),
            to=i64([2, 4, 2, 4]),
        ),
    ],
)
def test_what_does_not_reach_a_distant_layer(model):
    stays(model, DISTANT)


def test_matmul_and_add_become_gemm():
    inputs = "float[N,3] x, float[3,M] z, float[N,M] c"
    becomes(model_of(inputs, "t = MatMul(x, z); y = Add(c, t)", 2), "Gemm")


@pytest.mark.parametrize(
    "model",
    [
        model_of("float[1,3] x, float[3,2] z, float[N,2] c", "t = MatMul(x, z); y = Add(t, c)", 2),
        model_of("float[N,3,3] x", "t = MatMul(x, x); y = Add(t, x)", 3),
        model_of("3,3", "t = MatMul(x, x); y = Add(t, x)", 2, "y t"),
        model_of("int32[3,3] x", "t = MatMul(x, x); y = Add(t, x)", 2, "int32[3,3] y"),
    ],
)
def test_what_does_not_become_gemm(model):
    stays(model, "fuse_matmul_add")


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("a = Mul(x, k); y = Div(a, j)", "Mul"),
        ("a = Add(x, k); y = Sub(a, j)", "Add"),
        ("a = Add(x, k); b = Mul(a, j); c = Sub(k, b); y = Div(c, k)", "Mul Add"),
        (f"a = Mul(x, k); b = {BN}(a, s, o, m, v); y = Add(b, k)", BN),
        (f"a = {BN}(x, s, o, m, v); y = Mul(a, j)", f"{BN} Mul"),
    ],
)
def test_chains_merge_with_no_layer_near(body, ops):
    becomes(model_of("N,4,3", body, 3, k=r.pos(4, 1), j=r.pos(3), **r.bn(4)), ops)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (model_of("N", "a = Add(x, k); y = Sub(a, k)", 1, k=f32(1.5 * 2**23)), "cancel"),
        (model_of("N", "a = Mul(x, k); y = Mul(a, k)", 1, k=f32(1e20)), "range"),
        (model_of("1", "a = Mul(x, k); y = Mul(a, j)", 2, k=r(99, 1), j=r(99)), "larger"),
        (model_of("N", "a = Mul(x, k); y = Mul(a, k)", 1, "y a", k=r()), None),
        (model_of("int64[N] x", "a = Div(x, k); y = Mul(a, k)", 1, "int64[N] y", k=i64(2)), None),
    ],
)
def test_what_chains_do_not_merge(model, reason):
    stays(model, "merge_affine_chain", reason)


@pytest.mark.parametrize(
    ("tail", "kind"),
    [
        ("y = Floor(c)", "float"),
        ("t = Relu(c); y = Cast <to=7> (t)", "int64"),
        ("t = Cast <to=11> (c); u = Round(t); y = Cast <to=1> (u)", "float"),
        ("y = Less(c, one)", "bool"),
    ],
)
def test_a_chain_stays_where_its_last_bit_decides(tail, kind):
    body = f"a = Add(x, one); b = Div(a, k); c = Sub(b, one); {tail}"
    model = model_of("N", body, 1, f"{kind}[N] y", one=f32(1), k=f32(41))
    feeds = [{"x": f32(np.arange(40, 41000, 41))}]
    stays(model, "merge_affine_chain", "magnify", feeds=feeds, tolerance=0)


def test_a_scale_stays_between_a_layer_and_its_rounding():
    body = "t = MatMul(x, w); u = Div(t, k); y = Floor(u)"
    model = model_of("N,2", body, 2, w=f32([[3, 7], [38, 34]]), k=f32(41))
    feeds = [{"x": f32(np.arange(500).repeat(2).reshape(-1, 2))}]
    stays(model, INTO, "magnify", feeds=feeds, tolerance=0)


@pytest.mark.parametrize(
    ("scale", "shift", "tail"), [(-1e9, [0.3, 2], "Identity"), (0.5, 1e-9, "Log")]
)
def test_a_small_shift_is_not_merged_into_a_large_one(scale, shift, tail):
    body = f"a = Sub(one, x); b = Mul(a, k); c = Add(b, j); y = {tail}(c)"
    model = model_of("2", body, 1, one=f32(1), k=f32(scale), j=f32(shift))
    stays(model, "merge_affine_chain", "cancel", feeds=[{"x": f32([1, 1])}])


def test_scales_fold_into_a_stack_of_matrices_and_shifts_do_not():
    constants = {"w": r(2, 4, 4), "k": r(4), "j": r(4)}
    body = "a = {}(x, k); b = MatMul(a, w); y = Mul(b, j)"
    becomes(model_of("2,N,4", body.format("Mul"), 3, **constants), "MatMul")
    becomes(model_of("2,N,4", body.format("Add"), 3, **constants), "Add MatMul")
    stays(model_of("4", body.format("Mul"), 2, **constants), INTO)


def test_onnx_runtimes_fusion_models(test_data):
    paths = sorted((test_data / "ort_fusion").glob("*.onnx"))
    assert paths
    for path in paths:
        result, original, is_half = rewritten(path), ort_session(path), "16" in path.name
        feeds = {
            given.name: r(*(size if isinstance(size, int) else 2 for size in given.shape)).astype(
                np.float16 if is_half else np.float32
            )
            for given in original.get_inputs()
        }
        actual = ort_session(result.to_proto()).run(None, feeds)
        assert_agrees(actual, original.run(None, feeds), 1e-2 if is_half else 1e-5)
        if path.name.startswith("fuse-conv-") and not is_half:
            assert not {BN, "Add", "Mul", "Unsqueeze"} & set(result.ops_after), path.name
