"""Spelled-out attention, RMS normalization and rotary embeddings become one op each."""

import numpy as np
import pytest

import netweld
from tests.oracle import assert_agrees, run_ort
from tests.rewrite.checks import becomes, model_of, r, stays, verified

LOWEST = np.finfo(np.float32).min
QKV = "float[B,2,S,8] q, float[B,2,8,T] k, float[B,2,T,4] v"
SIZES = {"B": 2, "S": 5, "T": 7, "P": 3, "M": 2}


def attention(scores, inputs=QKV, after="p = Softmax(s)", opset=23, rank=4, outputs="y", **weights):
    body = f"{scores}; {after}; y = MatMul(p, v)"
    weights = {name: np.asarray(w, getattr(w, "dtype", np.float32)) for name, w in weights.items()}
    return model_of(inputs, body, rank, outputs, opset=opset, **weights)


def feeds_of(model, **given):
    """Each bool mask hides all of its first row, and about half of the others."""
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        data = r(*(SIZES.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim))
        if tensor.elem_type == 9:
            data = data > 0
            data.reshape(-1, data.shape[-1])[0] = False
        feeds[value.name] = data
    return feeds | given


def fuses(model, **given):
    """In a file, and in the compiler."""
    feeds = feeds_of(model, **given)
    result = verified(model, feeds=[feeds])
    assert result.ops_after["Attention"] == 1 and "Softmax" not in result.ops_after, str(result)
    session = netweld.compile(model, threads=1)
    assert "Attention" in session.summary.op_counts and not session.summary.numpy_ops
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), 1e-5)
    return result


def is_left(model, reason=None):
    stays(model, "fuse_attention", reason, feeds=[feeds_of(model)])


def test_scales_and_a_soft_cap_are_taken_in():
    scores = (
        "a = Mul(q, half); b = Div(k, three); c = MatMul(a, b); d = Div(c, three);"
        " e = Tanh(d); s = Mul(three, e)"
    )
    result = fuses(attention(scores, half=0.5, three=3.0))
    assert set(result.ops_after) == {"Attention", "Transpose"}


GUARDED = "w = Softmax(s); n = IsNaN(w); p = Where(n, zero, w)"


@pytest.mark.parametrize("dims", ["B,1,S,T", "B,1,1,T", "S,T", "S,1"])
@pytest.mark.parametrize(
    ("fill", "after"),
    [(LOWEST, "p = Softmax(s)"), (-np.inf, "p = Softmax(s)"), (-np.inf, GUARDED)],
    ids=["mean", "nan", "zeros"],
)
def test_a_hidden_row_keeps_its_result(dims, fill, after):
    scores = "c = MatMul(q, k); m = Where(keep, zero, fill); s = Add(m, c)"
    fuses(attention(scores, f"{QKV}, bool[{dims}] keep", after, zero=0.0, fill=fill))


@pytest.mark.parametrize(
    ("masking", "fill"),
    [
        ("s = Where(keep, c, fill)", -1e9),
        ("n = Not(keep); s = Where(n, fill, c)", -np.inf),
        ("d = Where(keep, c, fill); e = Add(d, bias); s = Max(e, fill)", LOWEST),
        ("d = Sub(c, bias); e = Mul(d, half); s = Where(keep, e, fill)", LOWEST),
    ],
)
def test_masks_are_combined(masking, fill):
    inputs = f"{QKV}, bool[S,T] keep, float[2,S,T] bias"
    fuses(attention(f"c = MatMul(q, k); {masking}", inputs, fill=fill, half=0.5))


def test_a_mask_that_is_an_input_may_hide_a_row_in_either_way():
    mask = r(2, 1, 5, 7)
    mask[0, 0, 1], mask[1, 0, 2] = -np.inf, LOWEST
    fuses(attention("c = MatMul(q, k); s = Add(c, m)", f"{QKV}, float[B,1,S,T] m"), m=mask)


def test_operands_of_a_smaller_batch_are_broadcast():
    inputs = "float[1,2,S,8] q, float[B,1,8,T] k, float[1,1,T,4] v, float[M,1,S,T] m"
    fuses(attention("c = MatMul(q, k); s = Add(c, m)", inputs))


def test_heads_that_are_merged_with_the_batch():
    inputs = "float[6,5,8] q, float[6,8,7] k, float[6,7,4] v, float[2,1,5,7] m"
    scores = "c = MatMul(q, k); d = Reshape(c, apart); e = Add(d, m); s = Reshape(e, merged)"
    shapes = {"apart": np.int64([2, 3, 5, 7]), "merged": np.int64([6, 5, 7])}
    fuses(attention(scores, inputs, rank=3, **shapes))
    inputs = "float[B,S,8] q, float[B,8,T] k, float[B,T,4] v, float[B,S,T] m"
    fuses(attention("c = MatMul(q, k); s = Add(c, m)", inputs, rank=3))


def test_guards_of_attention():
    plain = "s = MatMul(q, k)"
    is_left(attention(plain, opset=22), "needs opset 23")
    is_left(attention(plain, outputs="y p"), "read elsewhere")
    is_left(attention(plain, outputs="y s"), "read elsewhere")
    is_left(attention(plain, after="p = Softmax<axis=2>(s)"))
    is_left(attention(plain, after=GUARDED, zero=1.0))
    is_left(attention(plain, QKV.replace("B,2,S", "B,1,S")), "differ in their heads")
    is_left(attention("c = MatMul(q, k); s = Mul(c, minus)", minus=-1.0))
    masked = f"{QKV}, bool[S,T] keep, float[S,T] m"
    is_left(attention("c = MatMul(q, k); s = Where(keep, c, fill)", masked, fill=-2.0))
    twice = "c = MatMul(q, k); d = Where(keep, c, fill); s = Add(d, m)"
    is_left(attention(twice, masked, fill=-1e9), "show through")
    is_left(attention("c = MatMul(q, k); d = Add(c, m); s = Tanh(d)", masked))


def decoder(repeat, outputs="y keys values", **weights):
    inputs = (
        "float[2,6,S,8] q, float[2,2,S,8] k, float[2,2,S,8] v, float[2,2,P,8] pk, float[2,2,P,8] pv"
    )
    body = "keys = Concat<axis=2>(pk, k); values = Concat<axis=-2>(pv, v);"
    body += "".join(repeat.replace("X", name) + ";" for name in ("keys", "values"))
    body += " t = Transpose<perm=[0,1,3,2]>(keys6); s = MatMul(q, t);"
    body += " p = Softmax(s); y = MatMul(p, values6)"
    weights = {name: np.int64(numbers) for name, numbers in weights.items()}
    return model_of(inputs, body, 4, outputs, opset=23, **weights)


EXPANDED = "X5 = Unsqueeze(X, axis); Xe = Expand(X5, times); X6 = Reshape(Xe, six)"


@pytest.mark.parametrize(
    "model",
    [
        decoder(EXPANDED, axis=[2], times=[3, 1, 1], six=[2, 6, -1, 8]),
        decoder("X6 = Gather<axis=1>(X, heads)", heads=[0, 0, 0, 1, 1, 1]),
    ],
    ids=["expand", "gather"],
)
def test_grouped_heads_and_a_past_are_taken_in(model):
    assert fuses(model).ops_after == {"Attention": 1}


@pytest.mark.parametrize(
    "model",
    [
        decoder(EXPANDED, axis=[1], times=[3, 1, 1, 1], six=[2, 6, -1, 8]),
        decoder("X6 = Gather<axis=1>(X, heads)", heads=[0, 1, 0, 1, 0, 1]),
    ],
    ids=["expand", "gather"],
)
def test_heads_that_take_turns_are_not_a_group(model):
    assert "share_attention_heads" not in fuses(model).rule_counts()


def test_a_past_stays_outside_if_it_is_read_or_would_move_the_edge():
    inputs = "float[1,2,S,8] q, float[1,2,S,8] k, float[1,2,P,8] past"
    joined = "a = Concat<axis=2>(past, k); b = Concat<axis=2>(past, q);"
    causal = model_of(inputs, f"{joined} y = Attention<is_causal=1>(q, a, b)", 4, opset=23)
    stays(causal, "fuse_attention_past", "causal edge")
    read = model_of(inputs, f"{joined} z = Neg(a); y = Attention(q, a, b)", 4, "y z", opset=23)
    stays(read, "fuse_attention_past")


@pytest.mark.parametrize(
    ("diagonal", "hidden", "is_causal"), [(1, LOWEST, True), (2, LOWEST, False), (1, -3, False)]
)
def test_only_a_hiding_triangle_is_causal(diagonal, hidden, is_causal):
    mask = np.triu(np.full((5, 7), hidden, np.float32), diagonal)
    model = attention(
        "c = MatMul(q, k); s = Add(c, m)", QKV.replace("S", "5").replace("T", "7"), m=mask
    )
    assert ("fuse_causal_mask" in fuses(model).rule_counts()) == is_causal


@pytest.mark.parametrize(("order", "ops"), [("0,2,1,3", "Attention"), ("0,2,3,1", None)])
def test_the_op_splits_and_merges_its_own_heads(order, ops):
    body = "".join(
        f"{x}4 = Reshape({x}, apart); {x}t = Transpose<perm=[0,2,1,3]>({x}4);" for x in "qkv"
    )
    body += f"a = Attention(qt, kt, vt); b = Transpose<perm=[{order}]>(a); y = Reshape(b, merged)"
    shapes = {"apart": np.int64([0, 0, 2, 4]), "merged": np.int64([0, 0, 8])}
    model = model_of("float[B,S,8] q, float[B,T,8] k, float[B,T,8] v", body, 3, opset=23, **shapes)
    becomes(model, ops) if ops else stays(model, "merge_attention_heads")


def rms(ending="n = Div(x, root); y = Mul(gain, n)", dims="B,S,8", axis=-1, opset=23, outputs="y"):
    body = f"a = Mul(x, x); m = ReduceMean(a, axes); e = Add(m, eps); root = Sqrt(e); {ending}"
    weights = {"axes": np.int64([axis]), "eps": np.float32(0.01), "gain": r(8)}
    return model_of(dims, body, 3, outputs, opset=opset, **weights)


def test_rms_normalization():
    becomes(rms(), "RMSNormalization")
    becomes(rms("i = Reciprocal(root); y = Mul(i, x)"), "RMSNormalization")
    becomes(rms("z = Div(x, root); y = Mul(gain, z)", outputs="y z"), "RMSNormalization Mul")
    becomes(rms("n = Div(x, root); y = Add(n, gain)"), "RMSNormalization Add")
    rule = "fuse_rms_normalization"
    stays(rms(opset=22), rule, "needs opset 23")
    stays(rms(axis=1), rule, "last axes")
    stays(rms("y = Div(x, root)", "B,S,D"), rule, "not known")
    stays(rms(outputs="y root"), rule, "read elsewhere")
    stays(rms("n = Neg(x); y = Div(n, root)"), rule)


def rotary(angles="f, f", turn="n, low", dims="1,1,S,4", opset=23, outputs="y"):
    body = (
        f"a = Concat<axis=-1>({angles}); cos = Cos(a); sin = Sin(a);"
        " low = Slice(x, zero, four, last); high = Slice(x, four, end, last); n = Neg(high);"
        f" t = Concat<axis=-1>({turn}); b = Mul(t, sin); c = Mul(cos, x); y = Add(b, c)"
    )
    bounds = {"zero": [0], "four": [4], "end": [99], "last": [-1]}
    inputs = f"float[B,2,S,8] x, float[{dims}] f, float[{dims}] g"
    weights = {name: np.int64(bound) for name, bound in bounds.items()}
    return model_of(inputs, body, 4, outputs, opset=opset, **weights)


def test_rotary_embedding():
    for dims in ("1,1,S,4", "B,1,S,4", "S,4"):
        assert verified(rotary(dims=dims)).ops_after["RotaryEmbedding"] == 1
    rule = "fuse_rotary_embedding"
    stays(rotary(opset=22), rule, "needs opset 23")
    stays(rotary(angles="f, g"), rule, "may differ")
    stays(rotary(turn="low, n"), rule)
    stays(rotary(dims="1,2,S,4"), rule, "for all heads")
    stays(rotary(dims="M,1,1,4"), rule, "widen", feeds=[feeds_of(rotary(dims="M,1,1,4"))])
    stays(rotary(outputs="y t"), rule, "read elsewhere")
