"""Compiled code keeps the last bit where it decides, and its speed everywhere else."""

import numpy as np
import pytest

import netweld
from netweld.runtime.host import runnable_isas
from tests.cases.building import BN, Data, build, f32
from tests.lower.scheduling import algorithms, compiled
from tests.oracle import assert_agrees, run_ort

r = Data("last bit")
ROWS = f32(np.arange(1, 50)[:, None] / 10 * np.ones(4))
# The statements that give y from x, and x.
FORMULAS = [
    ("a = Mul(x, s); b = Add(a, s); y = Cast <to=2> (b)", f32(np.arange(256)) / f32(127.5) - 1),
    (
        """m = ReduceMean <axes=[1]> (x); q = Mul(x, x); e = ReduceMean <axes=[1]> (q)
           p = Mul(m, m); v = Sub(e, p); y = Sqrt(v)""",
        ROWS,
    ),
    ("a = Mul(x, s); b = Abs(x); c = Mul(b, s); y = Sub(a, c)", ROWS),
    (f"a = {BN}(x, gain, zeros, means, gain); y = Sign(a)", f32([[0.1, 0.7, 1.3, 47.6]])),
    ("p = Pow(x, third); y = Floor(p)", f32(np.arange(40) ** 3)),
    ("p = Pow(x, root); y = Floor(p)", f32(1 / np.arange(1, 100) ** 2)),
    ("l = Log(x); d = Div(l, log2); y = Floor(d)", f32(2.0 ** np.arange(-20, 30))),
]
CONSTANTS = {
    "s": f32(127.5),
    "gain": r.pos(4),
    "zeros": f32([0] * 4),
    "means": f32([0.1, 0.7, 1.3, 47.6]),
    "third": f32(1 / 3),
    "root": f32(-0.5),
    "log2": np.log(f32(2)),
}


@pytest.mark.parametrize(("body", "x"), FORMULAS, ids=range(len(FORMULAS)))
def test_a_formula_rounds_as_written(body, x):
    kind = "uint8" if "to=2" in body else "float"
    model = build(f"(float{list(x.shape)} x) => ({kind}[] y)", body, **CONSTANTS)
    for isa in runnable_isas():
        actual = netweld.compile(model, threads=1, isa=isa).run(None, {"x": x})
        assert_agrees(actual, run_ort(model, {"x": x}), 0)


def test_a_constant_row_is_normalized_to_zero():
    body = "y = LayerNormalization <epsilon=1e-12> (x, gain)"
    model = build("(float[49,41] x) => (float[] y)", body, gain=r(41))
    assert not netweld.compile(model).run(None, {"x": ROWS[:, :1].repeat(41, 1)})[0].any()


def with_hole():
    x = np.abs(np.rint(3 * r(1, 32, 32, 32)))
    x[..., 7:25, 5:27] = 0
    return {"x": x}


CONV, SHAPE = "c = Conv <pads=[1,1,1,1]> (x, w)", (32, 32, 3, 3)
COUNT = "m = Sign(x); n = Conv <pads=[1,1,1,1]> (m, one); e = Add(n, tiny)"


@pytest.mark.parametrize(
    ("body", "weight", "uses_winograd"),
    [
        (f"{CONV}; y = Sqrt(c)", r.pos(*SHAPE), False),
        (f"{CONV}; p = MaxPool <kernel_shape=[2,2]> (c); y = Sign(p)", np.ones(SHAPE), False),
        ("c = ConvTranspose(x, w); y = Sqrt(c)", np.ones(SHAPE), False),
        (f"{CONV}; {COUNT}; y = Div(c, e)", r(*SHAPE), False),
        (f"{CONV}; {COUNT}; i = Reciprocal(e); y = Mul(c, i)", r(*SHAPE), False),
        (f"{CONV}; y = Relu(c)", np.ones(SHAPE), True),
        (f"{CONV}; y = InstanceNormalization(c, gain, gain)", r(*SHAPE), True),
    ],
)
def test_winograd_stays_away_from_exact_zeros(body, weight, uses_winograd):
    constants = {"one": f32(np.ones((1, 32, 3, 3))), "tiny": f32(1e-8), "gain": r(32)}
    model = build("(float[1,32,32,32] x) => (float[] y)", body, w=f32(weight), **constants)
    feeds = with_hole()
    found = algorithms(compiled(model, feeds, l2=1 << 20), feeds)
    assert any("winograd" in name for name in found) == uses_winograd


def test_a_pointwise_convolution_stays_on_its_side_of_a_pool():
    body = "c = Conv(x, w); p = AveragePool <kernel_shape=[3,3], strides=[2,2]> (c); y = Floor(p)"
    model = build("(float[1,32,32,32] x) => (float[] y)", body, w=f32(np.ones((32, 32, 1, 1))))
    compiled(model, with_hole(), tolerance=0)


def test_a_signal_is_convolved_in_short_tiles():
    model = build("(float[1,96,600] x) => (float[] y)", "y = Conv(x, w)", w=r(96, 96, 3))
    feeds = {"x": r(1, 96, 600)}
    found = algorithms(compiled(model, feeds, tolerance=1.5e-6, l2=1 << 20), feeds)
    assert any("F(1x4,1x3)" in name for name in found)
