"""Every rule holds on a session's first run, and after it has seen good feeds of the same form."""

from types import MappingProxyType

import numpy as np
import pytest

import netweld
from tests.cli.models import save_model
from tests.oracle import assert_agrees, run_ort

X, Y = np.random.default_rng(0).standard_normal((2, 4, 6), np.float32)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(
        tmp_path_factory.mktemp("feeds") / "m.onnx",
        """(float[n, 6] x, float[n, 6] y) => (float[n, 6] sum, float[n, 6] twin, float[n, 6] x,
            float[6] w, float[?] flat, int64[2] shape) {
            sum = Add(x, y)
            twin = Identity(sum)
            flat = Reshape(y, everything)
            shape = Shape(x)
        }""",
        w=np.arange(6, dtype=np.float32),
        everything=np.array([-1]),
    )


@pytest.fixture(params=["fresh", "used"])
def session(request, model):
    session = netweld.compile(model)
    if request.param == "used":
        session.run(None, {"x": X, "y": Y})
    return session


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": X}, "'y' is missing"),
        ({"x": X, "y": Y, "z": Y}, "no input 'z'; its inputs are 'x', 'y'"),
        ({"x": X, "Y": Y}, "no input 'Y'"),
        ({"x": X, "y": Y.astype(np.float64)}, "'y' is float64, but must be float32"),
        ({"x": X, "y": Y.view(np.int32)}, "'y' is int32"),
        ({"x": X, "y": Y.ravel()}, "'y' has shape .24., but must have rank 2"),
        ({"x": X, "y": Y[:, :5]}, "'y' .* axis 1 must be 6"),
        ({"x": X, "y": Y[:3]}, r"'y' .* axis 0 must be 4 \(n\)"),
        ({"x": X, "y": None}, "'y' must be an array, not NoneType"),
        ({"x": X, "y": "text"}, "'y' must be an array, not str"),
        ({"x": X, "y": [[1], [2, 3]]}, "'y' is no float32 tensor"),
        ([X, Y], "must map input names"),
    ],
)
def test_bad_feeds_are_named_and_spoil_nothing(session, feeds, message):
    for _ in range(2):
        with pytest.raises(netweld.NetweldError, match=message):
            session.run(None, feeds)
    np.testing.assert_array_equal(session.run(["sum"], {"x": X, "y": Y}), [X + Y])


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda array: np.repeat(array, 2, axis=1)[:, ::2],
        lambda array: array[::-1].copy()[::-1],
        lambda array: np.broadcast_to(array, array.shape),
        lambda array: array.astype(">f4"),
        misaligned,
        np.ma.array,
        np.ndarray.tolist,
    ],
)
def test_any_layout_gives_the_same_answer(session, model, disguise):
    for _ in range(2):
        results = session.run(None, MappingProxyType({"y": disguise(Y), "x": disguise(X)}))
        assert_agrees(results, run_ort(model, {"x": X, "y": Y}), tolerance=0)


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_other_sizes(session, model, rows):
    feeds = {"x": np.resize(X, (rows, 6)), "y": np.resize(Y, (rows, 6))}
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), tolerance=0)


def test_results_belong_to_the_caller(session, model):
    feeds = {"x": X.copy(), "y": Y.copy()}
    first, second = session.run(None, feeds), session.run(None, feeds)
    for number, result in enumerate(first):
        others = [*first[:number], *second, *feeds.values()]
        assert not any(np.shares_memory(result, other) for other in others)
        assert result.flags.c_contiguous
        result[...] = -1
    expected = run_ort(model, {"x": X, "y": Y})
    assert_agrees(session.run(None, feeds), expected, tolerance=0)
    session.close()
    assert_agrees(second, expected, tolerance=0)


def test_outputs_by_name(session):
    feeds = {"x": X, "y": Y}
    assert_agrees(session.run(("x", "sum"), feeds), [X, X + Y], tolerance=0)
    assert len(session.run([], feeds)) == len(session.get_outputs())
    for names, message in [(["z"], "no output 'z'"), ("sum", "a list"), ([["x"]], "strings")]:
        with pytest.raises(netweld.NetweldError, match=message):
            session.run(names, feeds)


def test_a_signature_is_the_callers_to_change(session):
    session.get_inputs()[0].shape[0] = 1
    assert session.get_inputs()[0].shape == ["n", 6]


def test_an_index_out_of_range_is_an_error_for_that_run_alone(tmp_path):
    text = "(float[4, 6] x, int64[1] at) => (float[1, 6] y) { y = Gather(x, at) }"
    session = netweld.compile(save_model(tmp_path / "m.onnx", text))
    for _ in range(2):
        with pytest.raises(netweld.NetweldError, match="out of range in Gather"):
            session.run(None, {"x": X, "at": np.array([4])})
        np.testing.assert_array_equal(session.run(None, {"x": X, "at": np.array([3])}), [X[3:]])


def test_sizes_that_break_an_assumption_get_a_variant(tmp_path):
    text = "(float[n, 6] x, float[m, 6] y) => (float[?, 6] z) { z = Add(x, y) }"
    session = netweld.compile(save_model(tmp_path / "m.onnx", text))
    for x, y in [(X, Y), (X[:1], Y), (X, Y[:1])] * 2:
        np.testing.assert_array_equal(session.run(None, {"x": x, "y": y}), [x + y])
    with pytest.raises(netweld.NetweldError):
        session.run(None, {"x": X, "y": Y[:3]})


@pytest.mark.filterwarnings("error")
def test_float16_overflows_to_infinity_without_a_warning(tmp_path):
    text = "(float16[2] x) => (float16[2] y) { y = Mul(x, x) }"
    session = netweld.compile(save_model(tmp_path / "m.onnx", text))
    for _ in range(2):
        results = session.run(None, {"x": np.array([3, 300], np.float16)})
        assert_agrees(results, [np.array([9, np.inf], np.float16)], tolerance=0)
