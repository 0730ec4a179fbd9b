"""What a model may hold besides layers, and what a caller may feed it."""

import platform

import numpy as np
import pytest

import netweld
from tests.cases.building import Data, build, f32, i64
from tests.codegen.guards import HUGE, guarded
from tests.oracle import assert_agrees, run_ort

r = Data("whole models")


def checked(model, *all_feeds, tolerance=1e-5):
    with guarded() as guards:
        session = netweld.compile(model)
        for feeds in all_feeds:
            assert_agrees(guards.run(session, feeds), run_ort(model, feeds), tolerance)
    return session.summary


@pytest.mark.parametrize(
    "body",
    [
        "t = Conv <pads=[1,1,1,1]> (x, w); u = Relu(t); y = MaxPool <kernel_shape=[2,2]> (u)",
        "t = Conv(x, w); u = GlobalAveragePool(t); y = Flatten(u)",
        "y = ConvTranspose <strides=[2,2]> (x, w)",
        'y = Resize <mode="linear"> (x, , scales)',
        "y = ReduceSum(x, zero)",
        "y = Softmax <axis=1> (x)",
        "t = Conv <pads=[1,1,1,1]> (x, w); y = Concat <axis=1> (t, x)",
        "t = Transpose <perm=[1,2,3,0]> (x); u = Transpose <perm=[1,2,0,3]> (x); y = MatMul(t, u)",
        "y = CumSum(x, zero)",
        "y = Pad(x, pads)",
    ],
)
def test_an_empty_batch(body):
    constants = {
        "w": r(20, 20, 3, 3),
        "scales": f32([1, 1, 2, 2]),
        "zero": i64([0]),
        "pads": i64([1, 0, 0, 1] * 2),
    }
    model = build("(float[N,20,5,6] x) => (float[] y)", body, **constants)
    assert not checked(model, *r.xs((0, 20, 5, 6), (2, 20, 5, 6))).numpy_ops
    fixed, feeds = netweld.compile(model, input_shapes={"x": [0, 20, 5, 6]}), {"x": r(0, 20, 5, 6)}
    assert_agrees(fixed.run(None, feeds), run_ort(model, feeds))


def test_sizes_that_depend_on_data_may_be_zero():
    body = "m = Greater(x, z); i = NonZero(m); t = Transpose(i); g = GatherND(x, t); y = Exp(g)"
    model = build("(float[N,3] x) => (float[?] y)", body, z=f32(0))
    summary = checked(model, {"x": r(9, 3)}, {"x": -r.pos(4, 3)})
    assert not summary.numpy_ops


@pytest.mark.parametrize("index", [4, -5, 2**31, 2**62, -(2**63)])
@pytest.mark.parametrize("op", ["Gather", "Gather <axis=1>", "GatherElements", "GatherND"])
def test_an_index_out_of_range_is_an_error_that_names_the_node(op, index):
    model = build("(float[4,4] x, int64[N,2] i) => (float[] picked)", f"picked = {op} (x, i)")
    indices = np.zeros((4, 2), np.int64)
    session, feeds = netweld.compile(model), {"x": r(4, 4), "i": indices}
    indices[-1, -1] = index
    with pytest.raises(netweld.NetweldError, match=r"out of range.*picked"):
        session.run(None, feeds)
    indices[-1, -1] = -4
    assert_agrees(session.run(None, feeds), run_ort(model, feeds))


@pytest.mark.parametrize("indices", [7, [7], [0, 7], [-9]])
@pytest.mark.parametrize("rows", ["N", "4"])
def test_a_constant_index_out_of_range_is_an_error(rows, indices):
    model = build(f"(float[{rows},3] x) => (float[] y)", "y = Gather(x, i)", i=i64(indices))
    with pytest.raises(netweld.NetweldError, match="Gather"):
        netweld.compile(model).run(None, {"x": r(4, 3)})


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_wild_sampling_positions_read_nothing_stray(padding):
    model = build(
        "(float[1,2,3,3] x, float[1,1,3,2] g) => (float[] y)",
        f'y = GridSample <padding_mode="{padding}"> (x, g)',
    )
    grid = f32([np.nan, np.inf, -np.inf, 1e30, -3e9, 3e9]).reshape(1, 1, 3, 2)
    feeds = {"x": r(1, 2, 3, 3), "g": grid}
    with guarded() as guards:
        session = netweld.compile(model)
        assert_agrees(guards.run(session, feeds), guards.run(session, feeds, HUGE), 0)


def test_an_input_that_breaks_a_constraint_is_told_the_constraint():
    model = build("(float[1,3,H,W] x) => (float[] y)", "y = Conv(x, w)", w=r(8, 3, 5, 5))
    with pytest.raises(netweld.NetweldError, match=r"H must be at least 5.*H is 4"):
        netweld.compile(model).run(None, {"x": r(1, 3, 4, 9)})


def test_a_skip_connection_that_does_not_fit_is_an_error():
    body = """d = MaxPool <kernel_shape=[2,2], strides=[2,2]> (x); u = Resize(d, , scales)
              y = Concat <axis=1> (x, u)"""
    model = build("(float[1,3,H,W] x) => (float[] y)", body, scales=f32([1, 1, 2, 2]))
    with pytest.raises(netweld.NetweldError, match=r"H must be a multiple of 2.*H is 7"):
        netweld.compile(model).run(None, {"x": r(1, 3, 7, 8)})


def test_the_branches_of_an_if_are_compiled():
    body = """t = Conv(x, w)
        y = If (c) <then_branch = a () => (float[] p) { p = Conv(t, w) },
                    else_branch = b () => (float[] q) { q = Relu(t) }>
        z = Neg(y)"""
    model = build("(float[1,16,H,W] x, bool c) => (float[] z)", body, w=r(16, 16, 3, 3))
    feeds = [
        {"x": r(1, 16, n, 7), "c": np.array(c)} for n, c in ((6, True), (9, False), (3, False))
    ]
    summary = checked(model, *feeds)
    assert not summary.numpy_ops
    assert summary.op_counts["nchwc.Conv"] == 2


def test_loop_and_scan_are_compiled():
    body = """t = Relu(x)
        last, all = Loop (n, , t) <body = a (int64 i, bool c, float[N,3] s)
            => (bool d, float[N,3] u, float[N,3] v) { d = Identity(c); u = Add(s, t); v = Neg(s) }>
        total, sums = Scan (last, all) <num_scan_inputs = 1, body = b (float[N,3] p, float[N,3] q)
            => (float[N,3] k, float[N,3] l) { k = Add(p, q); l = Abs(k) }>
        y = Mul(sums, total)"""
    model = build("(float[N,3] x, int64 n) => (float[] y)", body)
    summary = checked(model, {"x": r(2, 3), "n": i64(3)}, {"x": r(5, 3), "n": i64(1)})
    assert not summary.numpy_ops


def test_float16_runs_on_the_float32_kernels():
    body = "t = Conv(x, w); u = Sigmoid(t); v = MatMul(u, m); y = Softmax(v)"
    weights = {"w": r(20, 3, 3, 3).astype(np.float16), "m": r(4, 7).astype(np.float16)}
    model = build("(float16[N,3,6,6] x) => (float16[] y)", body, **weights)
    feeds = {"x": r(2, 3, 6, 6).astype(np.float16)}
    assert not checked(model, feeds, tolerance=5e-3).numpy_ops


def test_an_overridable_initializer_can_be_fed():
    signature = "(float[1,3,6,6] x, float[20,3,3,3] w, float[20] b) => (float[] y)"
    model, x = build(signature, "y = Conv(x, w, b)", w=r(20, 3, 3, 3), b=r(20)), r(1, 3, 6, 6)
    checked(model, {"x": x}, {"x": x, "w": r(20, 3, 3, 3)}, {"x": x, "b": r(20)}, {"x": x})


def test_what_depends_only_on_sizes_is_not_numpy_work():
    body = """s = Shape(x); n = Gather(s, one); steps = Range(zero, n, one); f = Cast <to=1> (steps)
              wave = Atan(f); ones = ConstantOfShape <value = float[1] {1}> (s)
              t = Mul(x, wave); y = Add(t, ones)"""
    model = build("(float[N,T] x) => (float[] y)", body, zero=i64(0), one=i64(1))
    assert not checked(model, *r.xs((1, 5), (3, 40))).numpy_ops


@pytest.mark.parametrize("op", ["acme.Frobnicate", "Frobnicate"])
@pytest.mark.parametrize("inside_a_branch", [False, True])
def test_an_op_that_nothing_can_run_is_refused_by_name(op, inside_a_branch):
    body = f"y = {op}(x)"
    if inside_a_branch:
        body = f"""y = If (c) <then_branch = a () => (float[2] p) {{ p = {op}(x) }},
                               else_branch = b () => (float[2] q) {{ q = Relu(x) }}>"""
    model = build("(float[2] x, bool c) => (float[2] y)", body, domains=', "acme" : 1')
    with pytest.raises(netweld.NetweldError, match="Frobnicate"):
        netweld.compile(model)


def test_an_isa_that_the_cpu_lacks_is_a_clear_error():
    foreign = "neon" if platform.machine() == "x86_64" else "avx2"
    with pytest.raises(netweld.NetweldError, match=f"cannot run {foreign}"):
        netweld.compile(build("(float[2] x) => (float[2] y)", "y = Relu(x)"), isa=foreign)


@pytest.mark.parametrize(
    "body",
    [
        "y = LayerNormalization <axis=1> (t, all)",
        "y = InstanceNormalization(t, each, each)",
        "y = GroupNormalization <num_groups=4> (t, each, each)",
        "y = Softmax <axis=1> (t)",
        "y = LogSoftmax(t)",
    ],
)
def test_norms_keep_their_digits_far_from_zero(body):
    weights = {"w": np.ones((24, 1, 1, 1), np.float32), "all": r(24, 9, 9), "each": r(24)}
    signature = "(float[1,24,9,9] x) => (float[] y)"
    model = build(
        signature, f"u = Conv <group=24> (x, w); t = Relu(u); {body}", opset=21, **weights
    )
    x = np.round(r.pos(1, 24, 9, 9) * 64) / 16
    assert_agrees(netweld.compile(model).run(None, {"x": x + 1000}), run_ort(model, {"x": x}))


@pytest.mark.parametrize("pads", [(-4, 2), (2, -4), (-1, -2), (-2, 1)])
@pytest.mark.parametrize("length", ["3", "N"])
def test_a_pad_may_crop_into_its_own_padding(length, pads):
    model = build(f"(float[{length}] x) => (float[] y)", "y = Pad(x, p, v)", p=i64(pads), v=f32(7))
    grown = np.pad(x := r(3), np.maximum(pads, 0), constant_values=7)
    expected = grown[max(-pads[0], 0) : len(grown) + min(pads[1], 0)]
    assert_agrees(netweld.compile(model).run(None, {"x": x}), [expected], 0)


@pytest.mark.parametrize(
    ("split", "restored", "stays_blocked"),
    [
        ([0, 4, -1], [2, 24, 3, 5], True),
        ([1, 4, -1], [2, 24, 3, 5], False),
        ([0, 4, -1], [2, 24, 5, 3], False),
        ([0, 9, -1], [2, 24, 3, 5], False),
    ],
)
def test_only_a_true_group_norm_is_taken_for_one(split, restored, stays_blocked):
    body = """t = Conv(x, w); u = Reshape(t, split); v = InstanceNormalization(u, s, b)
              y = Reshape(v, restored)"""
    constants = {"w": r(24, 3, 1, 1), "s": r(split[1]), "b": r(split[1])}
    model = build(
        "(float[2,3,3,5] x) => (float[] y)",
        body,
        split=i64(split),
        restored=i64(restored),
        **constants,
    )
    counts = checked(model, *r.xs((2, 3, 3, 5))).op_counts
    assert ("nchwc.InstanceNormalization" in counts) == stays_blocked


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_a_resize_by_scales_computed_from_sizes_is_native(mode, opset):
    body = f"""s = Shape(x); f = Cast <to=1> (s); hw = Gather(f, last); q = Div(target, hw)
        k = Concat <axis=0> (ones, q); y = Resize <mode="{mode}"> (x, {", " * (opset > 10)} k)"""
    constants = {"last": i64([2, 3]), "target": f32([20, 13]), "ones": f32([1, 1])}
    model = build("(float[1,2,H,W] x) => (float[] y)", body, opset=opset, **constants)
    assert not checked(model, *r.xs((1, 2, 7, 9), (1, 2, 41, 30), (1, 2, 20, 3))).numpy_ops


@pytest.mark.parametrize(
    "indices",
    [
        [[0, 0], [1, 1]],
        [[0, 1], [0, 0]],
        [[0, 0], [0, 1], [1, 0], [2, 1]],
        [[0, 0], [0, 1], [0, 3]],
        [[-1, 0]],
    ],
)
def test_a_scatter_that_is_no_slice_is_not_taken_for_one(indices):
    constants = {"i": i64(indices), "u": r(len(indices))}
    model = build("(float[3,4] x) => (float[] y)", "y = ScatterND(x, i, u)", **constants)
    assert not checked(model, *r.xs((3, 4))).numpy_ops
