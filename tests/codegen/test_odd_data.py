"""The kernels that follow their data, on empty, equal, infinite, NaN and out-of-range inputs."""

import numpy as np
import pytest

import netweld
from tests.cases.building import Data, build, f32, i64
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, ort_session

r = Data("odd data")
ODD = f32([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1, -1, 1e-45])


@pytest.fixture
def native():
    """Compiles a model to a function that runs it inside guard zones."""
    with guarded() as guards:

        def compiled(model):
            session = netweld.compile(model, threads=1)
            assert not session.summary.numpy_ops
            return lambda **feeds: guards.run(session, feeds)

        yield compiled


def agree(native, model, *all_feeds, tolerance=1e-5):
    run, oracle = native(model), ort_session(model)
    for feeds in all_feeds:
        assert_agrees(run(**feeds), oracle.run(None, feeds), tolerance)
    return run


def refuses(run, message, **feeds):
    with pytest.raises(netweld.NetweldError, match=message):
        run(**feeds)


@pytest.mark.parametrize("largest", [0, 1])
def test_top_puts_nan_last_and_equal_values_in_order(native, largest):
    body = f"k = Shape(z); y, at = TopK <largest={largest}> (x, k)"
    run = native(build("(float[A,B] x, float[K] z) => (float[] y, int64[] at)", body))
    for rows, size, count in [
        (2, 40, 37),
        (1, 300, 299),
        (2, 3000, 100),
        (0, 4, 2),
        (3, 4, 0),
        (2, 0, 0),
    ]:
        for x in (r.rng.choice(ODD, (rows, size)), np.ones((rows, size), "f")):
            y, at = run(x=x, z=r(count))
            order = np.argsort(-x if largest else x, kind="stable")[:, :count]
            np.testing.assert_array_equal(at, order)
            assert y.tobytes() == np.take_along_axis(x, order, 1).tobytes()
    refuses(run, "TopK|axis", x=r(1, 3), z=r(4))


def test_scatters_check_every_index_and_take_none(native):
    model = build(
        "(float[A,9] x, int64[B,1] i, float[B,9] u) => (float[] y, float[] z)",
        """y = ScatterND <reduction="add"> (x, i, u); s = Shape(u); e = Expand(i, s)
        z = ScatterElements(x, e, u)""",
        opset=18,
    )
    cases = [(3, []), (1, [0] * 20), (4, [-4, 3, -1])]
    all_feeds = [
        {"x": r(rows, 9), "i": i64(places).reshape(-1, 1), "u": r.rng.choice(ODD, (len(places), 9))}
        for rows, places in cases
    ]
    run = agree(native, model, *all_feeds)
    for rows, wrong in [(3, 3), (3, -4), (3, 2**62), (3, -(2**63)), (0, 0)]:
        refuses(run, "out of range", x=r(rows, 9), i=i64([[0], [wrong]]), u=r(2, 9))


def test_unpooling_checks_its_indices(native):
    body = "y = MaxUnpool <kernel_shape=[2], strides=[2]> (x, i)"
    run = native(build("(float[1,1,2] x, int64[1,1,2] i) => (float[] y)", body))
    assert_agrees(run(x=f32([[[5, 6]]]), i=i64([[[3, 3]]])), [f32([[[0, 0, 0, 6]]])])
    refuses(run, "out of range", x=r(1, 1, 2), i=i64([[[0, 4]]]))


def test_a_window_of_equal_values_or_nan_gives_its_first(native):
    body = "y, at = MaxPool <kernel_shape=[3], pads=[1,1]> (x)"
    run = native(build("(float[1,1,4] x) => (float[] y, int64[] at)", body))
    assert run(x=f32([[[-np.inf] * 4]]))[1].tolist() == [[[0, 0, 1, 2]]]
    x = f32([1, np.nan, np.nan, 0])
    y, at = run(x=x[None, None])
    np.testing.assert_array_equal(x[at], y)


@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_any_size_stay_inside_their_image(native, mode):
    model = build(
        "(float[2,9,5,6] x, float[K,4] b, int64[K] i) => (float[] y)",
        f'y = RoiAlign <output_height=2, output_width=2, mode="{mode}"> (x, b, i)',
    )
    x, boxes = r(2, 9, 5, 6), [[2, 2, 2, 2], [4, 4, 1, 1], [-90, -70, 130, 150], [50, 50, 60, 60]]
    all_feeds = [{"x": x, "b": f32(b).reshape(-1, 4), "i": i64([1] * len(b))} for b in (boxes, [])]
    run = agree(native, model, *all_feeds)
    wild = r.rng.choice(f32([*ODD, 1e9, -1e9, 3e38]), (300, 4))
    assert np.abs(run(x=x, b=wild, i=i64([0] * 300))[0]).max() <= np.abs(x).max()
    refuses(run, "out of range", x=x, b=r(1, 4), i=i64([2]))


def test_samples_at_wild_offsets_are_zero(native):
    model = build(
        "(float[1,8,4,4] x, float[1,2,4,4] o) => (float[] y)",
        "y = DeformConv(x, w, o)",
        opset=19,
        w=r(3, 8, 1, 1),
    )
    offsets = r.rng.choice(f32([np.nan, np.inf, -np.inf, 1e30, -5, 4]), (1, 2, 4, 4))
    assert not native(model)(x=np.full((1, 8, 4, 4), np.inf, "f"), o=offsets)[0].any()


def test_a_nan_spoils_only_its_own_transform(native):
    run = native(build("(float[B,N,1] x) => (float[] y)", "y = DFT(x)"))
    for size in (1, 2, 12, 4099):
        x = np.ones((11, size, 1), "f")
        x[3, -1], x[4] = np.nan, r(size, 1)
        (y,), expected = run(x=x), np.fft.fft(np.float64(np.delete(x, 3, 0)[..., 0]))
        assert np.isnan(y[3]).any()
        assert_agrees(np.delete(y, 3, 0), f32(np.stack([expected.real, expected.imag], -1)), 1e-6)
    assert run(x=r(0, 5, 1))[0].shape == (0, 5, 2)
    refuses(run, "length", x=r(2, 0, 1))


def test_compaction_of_nothing_of_everything_and_of_nan(native):
    model = build(
        "(float[A,B] x, bool[C] c) => (int64[] n, float[] y, float[] z)",
        "n = NonZero(x); y = Compress(x, c); z = Compress <axis=1> (x, c)",
    )
    arrays = [r(0, 3), r(3, 0), r(2, 19) * 0, r(2, 19), r.rng.choice(ODD, (3, 30))]
    flags = [np.zeros(0, bool), np.zeros(19, bool), np.ones(99, bool)]
    agree(native, model, *({"x": x, "c": c} for x in arrays for c in flags))


def test_all_nan_are_one_value_and_so_are_both_zeros(native):
    outputs = "float[] y, int64[] first, int64[] group, int64[] count"
    run = native(build(f"(float[N] x) => ({outputs})", "y, first, group, count = Unique(x)"))
    for x in (r(0), np.ones(50, "f"), r.rng.choice(ODD, 200), r(5000)):
        assert_agrees(run(x=x), list(np.unique(x, True, True, True)), 0)


def test_long_integers_are_sorted_by_all_their_bits(native):
    x = r.rng.integers(-(2**63), 2**63 - 1, 900) >> r.rng.integers(0, 64, 900)
    agree(native, build("(int64[N] x) => (int64[] y)", "y = Unique(x)"), {"x": x})


def test_suppression_of_equal_flat_and_nan_boxes(native):
    model = build(
        "(float[B,N,4] b, float[B,C,N] s, float[1] least) => (int64[] y)",
        "y = NonMaxSuppression(b, s, most, overlap, least)",
        most=i64([50]),
        overlap=f32([0.5]),
    )
    same, ties, low = np.tile(f32([0, 0, 1, 1]), (1, 20, 1)), np.ones((1, 2, 20), "f"), f32([0])
    cases = [
        (same, ties),
        (same * 0, ties),
        (same, -ties),
        (same, ties * np.nan),
        (r(1, 0, 4), r(1, 2, 0)),
        (r(0, 5, 4), r(0, 2, 5)),
    ]
    run = agree(native, model, *({"b": b, "s": s, "least": low} for b, s in cases))
    (rows,) = run(b=r.rng.choice(ODD, (1, 99, 4)), s=r.rng.choice(ODD, (1, 2, 99)), least=low)
    assert len(np.unique(rows, axis=0)) == len(rows) > 0
    assert (rows < [1, 2, 99]).all()


def test_the_empty_bins_of_a_steady_signal_have_a_phase(native):
    model = build(
        "(float[1,N,1] x) => (float[] y, float[] phase)",
        """y = STFT(x, step, window); a = Gather <axis=3> (y, zero); b = Gather <axis=3> (y, one)
        slope = Div(b, a); phase = Atan(slope)""",
        step=i64(20),
        window=f32(np.hanning(21)[:-1]),
        zero=i64(0),
        one=i64(1),
    )
    run, x = native(model), np.repeat(r(1, 300, 1), 20, 1)
    (y, phase), expected = run(x=x), ort_session(model).run(None, {"x": x})
    assert_agrees(y, expected[0], 1e-5)
    assert np.isfinite([phase, expected[1]]).all()
    # As in PyTorch, where a negative real number has the phase pi.
    assert (y[:, :, 0, 1] > 0).all()
    assert not run(x=x * 0)[0].any()


def test_region_maxima_take_any_box_and_check_its_image(native):
    body = "y = MaxRoiPool <pooled_shape=[2,3]> (x, b)"
    model, x = build("(float[2,5,H,W] x, float[B,5] b) => (float[] y)", body), r(2, 5, 6, 7)
    boxes = f32([[0, -9, -9, -3, -3], [1, 5, 5, 1, 1], [1, -900, -900, 900, 900]])
    run = agree(native, model, {"x": x, "b": boxes}, {"x": x * 0, "b": boxes})
    assert run(x=x, b=boxes[:0])[0].shape == (0, 5, 2, 3)
    (y,) = run(x=x, b=np.hstack([np.ones((99, 1), "f"), r.rng.choice(ODD, (99, 4))]))
    assert np.isin(y, [0, *x[1].flat]).all()
    for image in (-1, 2, np.nan, np.inf):
        refuses(run, "out of range", x=x, b=f32([[image, 0, 0, 1, 1]]))


def test_a_reversal_checks_its_lengths(native):
    model = build("(float[T,B] x, int64[B] n) => (float[] y)", "y = ReverseSequence(x, n)")
    run = agree(native, model, {"x": r.rng.choice(ODD, (4, 3)), "n": i64([0, 4, 2])})
    for length in (-1, 5, -(2**63), 2**63 - 1):
        refuses(run, "out of range", x=r(4, 2), n=i64([1, length]))
