"""Ops whose sizes are read from data as the model runs."""

import numpy as np
import pytest

import netweld
from tests.cases.building import I64_MAX, I64_MIN, Data, build, f32, i64
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, ort_session

r = Data("measures")
# For each: a node that reads `x` and the input `p`, values of `p`, and values that are refused.
CASES = {
    "Reshape(x, p)": ([[6, 2, 2], [0, -1, 2], [-1, 1, 0]], [[5, 5, 1], [-1, -1, 2], [-2, -6, 2]]),
    "Expand(row, p)": (
        [[3, 1, 1], [0, 2, 4], [1, 5, 1]],
        [[1, 1, 3], [-1, 1, 1], [2**62, 2**62, 4]],
    ),
    "Tile(x, p)": ([[1, 2, 3], [0, 1, 1]], [[1, -1, 1]]),
    "ConstantOfShape(p)": ([[2, 3], [0, 5]], [[-1, 2], [2**40, 2**40]]),
    "Slice(x, p, ends, axes)": ([[0, 1], [-2, -99], [I64_MAX, I64_MIN]], []),
    "Slice(x, ends, p, axes, back)": ([[0, 1], [I64_MIN, -2], [5, -5]], []),
    "Split <axis=2> (x, p)": ([[1, 3], [4, 0]], [[1, 1], [-1, 5]]),
    "Pad(x, p)": ([[0, 1, 2, 1, 0, 3], [0, -1, 2, 0, 0, -3]], [[0, -9, 0, 0, 0, 0]]),
    'Pad <mode="edge"> (x, p)': ([[0, 1, 2, 1, 0, 3], [0] * 6], []),
    "TopK(x, p)": ([[1], [4], [0]], [[5], [-1]]),
    "OneHot(ends, p, pair)": ([[3], [9]], [[0], [-2]]),
    'Resize <mode="linear"> (x, , , p)': ([[2, 7, 5], [2, 1, 9]], [[2, -1, 3]]),
    'Resize <keep_aspect_ratio_policy="not_larger", axes=[1,2]> (x, , , p)': ([[6, 9], [9, 2]], []),
    "Resize(x, , p)": (
        [f32([1, 1.5, 2]), f32([1, 0.7, 0.5])],
        [f32([1, 0, 1]), f32([1, np.nan, 1])],
    ),
    "Range(two, p, three)": ([9, 8, -4], [2**62]),
    "Range(two, seven, p)": ([2, -1, 9], [0]),
    "Range(zero, tenths, p)": ([f32(0.1), f32(-1), f32(0.07)], [f32(0), f32(np.nan), f32(1e-30)]),
    "HannWindow(p)": ([7, 16], [-3]),
    "DFT(signal, p)": ([5, 32], [0]),
    "STFT(signal, p, , seven)": ([1, 5], [0]),
}


@pytest.mark.parametrize("node", CASES)
def test_sizes_from_data(node):
    good, bad = ([np.asarray(p) for p in values] for values in CASES[node])
    kind = "float" if good[0].dtype.kind == "f" else "int64"
    outputs = ["y", "z"][: 1 + node.startswith(("TopK", "Split"))]
    model = build(
        f"(float[N,3,4] x, {kind}{[*good[0].shape] or ''} p) => (float[] y)",
        f"""row = ReduceMax <keepdims=1> (x, first); signal = Reshape(x, long)
        {", ".join(outputs)} = {node}""",
        opset=19,
        **{"first": i64([0, 1]), "long": i64([1, -1, 1]), "pair": f32([0, 1])},
        **{"ends": i64([2, 7]), "axes": i64([1, 2]), "back": i64([-1, -2])},
        **{"two": i64(2), "three": i64(3), "seven": i64(7), "zero": f32(0), "tenths": f32(0.3)},
    )
    model.graph.output[0].ClearField("type")
    oracle, x = ort_session(model), r(2, 3, 4)
    with guarded() as guards:
        session = netweld.compile(model, threads=1)
        assert not session.summary.numpy_ops
        for p in bad:
            with pytest.raises(netweld.NetweldError):
                guards.run(session, {"x": x, "p": p})
        for feeds in ({"x": x, "p": p} for p in good):
            assert_agrees(guards.run(session, feeds), oracle.run(None, feeds), 1e-5)


def steps_of(outputs, body):
    model = build(f"(float[9,5] x, int64[2,1] i, float[2,5] u) => ({outputs})", body)
    feeds = {"x": r(9, 5), "i": i64([[1], [7]]), "u": r(2, 5)}
    with guarded() as guards:
        session = netweld.compile(model, threads=1)
        assert_agrees(guards.run(session, feeds), ort_session(model).run(None, feeds))
        return [step.algorithm for step in session.profile(feeds, 1)]


@pytest.mark.parametrize(
    ("outputs", "rest", "copies"),
    [("float[] y", "", 1), ("float[] y, float[] a", "", 2), ("float[] z", "z = Sub(y, a)", 3)],
)
def test_a_scatter_is_in_place_only_where_its_input_is_dead(outputs, rest, copies):
    body = f'a = ScatterND(x, i, u); y = ScatterND <reduction="add"> (a, i, u); {rest}'
    steps = steps_of(outputs, body)
    assert (steps.count("scatter"), steps.count("loop")) == (2, copies)
