"""Every scheme of Winograd's algorithm, and when it is chosen."""

import itertools

import numpy as np
import pytest

from netweld.lower.schedule import winograd
from netweld.program.winograd import MAX_POINTS, Scheme, transforms
from tests.cases.building import Data, build
from tests.lower.scheduling import algorithms, compiled, rule_out_direct
from tests.oracle import assert_agrees, run_ort

r = Data("winograd")
SCHEMES = [
    scheme
    for window, stride in [(2, 1), (3, 1), (5, 1), (7, 1), (3, 2), (4, 2), (7, 2)]
    for size in range(2, MAX_POINTS)
    if (scheme := Scheme(size, window, stride)).points <= MAX_POINTS
]


def convolution(shape, kernel, strides=(1, 1), channels=20, filters=35):
    pads = [size // 2 for size in kernel] * 2
    return build(
        f"(float[{shape}] x) => (float[] y)",
        f"t = Conv <pads={pads}, strides={list(strides)}> (x, w); y = Relu(t)",
        w=r(filters, channels, *kernel),
    )


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_matrices_compute_a_correlation(scheme):
    inputs, _, outputs = transforms(scheme)
    x, g = r(scheme.points * scheme.stride).astype(float), r(scheme.window).astype(float)
    phases = inputs @ x.reshape(scheme.points, scheme.stride)
    sums = [(m @ g) @ row[: len(m)] for m, row in zip(scheme.weights(), phases, strict=True)]
    expected = np.correlate(x, g)[:: scheme.stride][: scheme.size]
    np.testing.assert_allclose(outputs @ sums, expected, atol=1e-12)
    assert sum(map(len, scheme.weights())) == scheme.products


@pytest.mark.parametrize("scheme", SCHEMES, ids=str)
def test_the_kernel_of_each_scheme_agrees(scheme, monkeypatch):
    """Along the height for even sizes and along the width for odd ones, beside F(2,3)."""
    order = 1 if scheme.size % 2 == 0 else -1
    schemes = (scheme, Scheme(2, 3, 1))[::order]
    offered = itertools.cycle(schemes)
    monkeypatch.setattr(winograd, "_schemes_along", lambda *_: [next(offered)])
    monkeypatch.setattr(winograd, "_estimate", lambda *_: 0)
    monkeypatch.setattr(winograd, "_late_schemes", lambda *_: [])
    rule_out_direct(monkeypatch)
    model = convolution("2,20,31,33", [s.window for s in schemes], [s.stride for s in schemes])
    feeds = {"x": r(2, 20, 31, 33)}
    name = f"winograd F({schemes[0].size}x{schemes[1].size},"
    assert any(name in found for found in algorithms(compiled(model, feeds), feeds))


@pytest.mark.parametrize(
    ("down", "across", "shape", "depth"),
    [
        (Scheme(1, 3, 1), Scheme(4, 3, 1, late=32), "1,64,7,7", ()),
        (Scheme(3, 3, 1), Scheme(5, 3, 1, late=16), "N,48,H,W", ()),
        (Scheme(2, 3, 2), Scheme(4, 3, 2, late=32), "1,32,17,19", ()),
        (Scheme(2, 5, 1), Scheme(3, 7, 2, late=16), "2,16,31,33", ()),
        (Scheme(2, 3, 2), Scheme(2, 3, 1, late=16), "1,32,3,9,9", (3,)),
    ],
    ids=str,
)
def test_weights_that_are_transformed_late_agree(down, across, shape, depth, monkeypatch):
    monkeypatch.setattr(winograd, "_late_schemes", lambda *_: [(down, across)])
    monkeypatch.setattr(winograd, "_schemes_along", lambda *_: [])
    monkeypatch.setattr(winograd, "_FEWEST_USES", 1)
    rule_out_direct(monkeypatch)
    feeds = {"x": r(*(int(size) if size.isdigit() else 13 for size in shape.split(",")))}
    strides = [1] * len(depth) + [down.stride, across.stride]
    model = convolution(shape, (*depth, down.window, across.window), strides, feeds["x"].shape[1])
    assert any("late" in name for name in algorithms(compiled(model, feeds, 2), feeds))


def test_it_is_chosen_for_a_large_map_unless_turned_off():
    model, feeds = convolution("1,64,40,40", (3, 3), channels=64), {"x": r(1, 64, 40, 40)}
    for wanted in (True, False):
        found = algorithms(compiled(model, feeds, l2=1 << 20, winograd=wanted), feeds)
        assert any("winograd" in name for name in found) == wanted


def test_binding_picks_the_direct_sum_for_a_small_map():
    model = convolution("N,128,H,W", (3, 3), channels=128, filters=128)
    large, small = {"x": r(1, 128, 24, 24)}, {"x": r(1, 128, 2, 3)}
    session = compiled(model, large, l2=256 << 10)
    kernels = session.summary.kernels_compiled
    assert_agrees(session.run(None, small), run_ort(model, small), 1e-5)
    assert [name.split()[0] for name in algorithms(session, large)][1:-1] == ["winograd"]
    assert [name.split()[0] for name in algorithms(session, small)][1:-1] == ["direct"]
    assert session.summary.kernels_compiled == kernels


def test_binding_picks_larger_tiles_for_a_large_batch():
    model = convolution("N,256,7,7", (3, 3), channels=256, filters=256)
    one, many = ({"x": r(batch, 256, 7, 7)} for batch in (1, 8))
    session = compiled(model, many, l2=256 << 10)
    assert_agrees(session.run(None, one), run_ort(model, one), 1e-5)
    assert algorithms(session, one)[1] != algorithms(session, many)[1]


def pooled(shape, pool, outputs="float[] y", activation="Relu", dilation=1, size=4):
    """Whether the pool is part of the convolution's step."""
    model = build(
        f"(float[{shape}] x) => ({outputs})",
        f"c = Conv <pads=[1,1,1,1], dilations=[{dilation},{dilation}]> (x, w); t = {activation}(c);"
        f"y = {pool} (t)",
        w=r(35, 32, 3, 3) / 17,
    )
    sizes = [int(size) if size.isdigit() else 23 for size in shape.split(",")]
    feeds = {"x": r(*sizes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "_schemes_along", lambda *_: [Scheme(size, 3, 1)])
        steps = compiled(model, feeds, 2, l2=1 << 20).profile(feeds, 1)
    assert any("winograd" in step.algorithm for step in steps)
    return any("winograd" in step.algorithm and "Pool" in step.op for step in steps)


HALVING = "MaxPool <kernel_shape=[2,2], strides=[2,2]>"


@pytest.mark.parametrize("shape", ["2,32,32,32", "1,32,31,47", "2,32,H,W"])
@pytest.mark.parametrize(
    ("outputs", "activation"), [("float[] y", "Relu"), ("float[] y, float[] t", "Sigmoid")]
)
def test_a_halving_pool_joins_the_step(shape, outputs, activation):
    assert pooled(shape, HALVING, outputs, activation)


@pytest.mark.parametrize(
    ("pool", "options"),
    [
        ("MaxPool <kernel_shape=[2,2], strides=[2,2], ceil_mode=1>", {}),
        ("MaxPool <kernel_shape=[2,2], strides=[2,2], pads=[1,1,0,0]>", {}),
        ("AveragePool <kernel_shape=[2,2], strides=[2,2]>", {}),
        (HALVING, {"dilation": 2}),
        (HALVING, {"size": 3}),
    ],
)
def test_other_pools_stay_apart(pool, options):
    assert not pooled("1,32,31,47", pool, **options)


@pytest.mark.parametrize(
    ("shape", "sizes", "kernel", "pads"),
    [
        ("1,3,40,48", (1, 3, 40, 48), (7, 7), [3, 3, 3, 3]),
        ("2,4,41,38", (2, 4, 41, 38), (6, 7), [2, 0, 1, 3]),
        ("N,1,H,W", (2, 1, 1, 33), (7, 8), [3, 1, 3, 4]),
        ("1,3,2,30,31", (1, 3, 2, 30, 31), (3, 7, 7), [1, 3, 3, 1, 3, 3]),
    ],
)
def test_a_strided_stem_takes_its_phases_as_channels(shape, sizes, kernel, pads):
    model = build(
        f"(float[{shape}] x) => (float[] y)",
        f"y = Conv <pads={pads}, strides={[1, 2, 2][-len(kernel) :]}> (x, w)",
        w=r(64, sizes[1], *kernel),
    )
    feeds = {"x": r(*sizes)}
    assert "SpaceToDepth" in [step.op for step in compiled(model, feeds).profile(feeds, 1)]


@pytest.mark.parametrize(
    ("others", "allowed", "is_kept"), [(1, True, False), (1, False, True), (1e-30, True, True)]
)
def test_subnormal_weights_beside_ordinary_ones_count_as_zero(others, allowed, is_kept):
    weights, bias = r(4, 8, 1, 1) * np.float32(others), r(4) * np.float32(others)
    weights[0], weights[1], bias[:2] = 2.0**-140, 0, (0, -(2.0**-140))
    model = build("(float[1,8,3,3] x) => (float[] y)", "y = Conv(x, w, b)", w=weights, b=bias)
    feeds = {"x": np.ones((1, 8, 3, 3), np.float32)}
    (y,) = compiled(model, feeds, winograd=allowed).run(None, feeds)
    assert y[0, :2, 0, 0].tolist() == [is_kept * 2.0**-137, is_kept * -(2.0**-140)]
