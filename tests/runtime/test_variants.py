"""Feeds that break an assumption, and the memory that a session keeps."""

import numpy as np
import pytest

import netweld
from netweld.pipeline.compile import Recipe
from netweld.program.script import Holder, Slot
from tests.cases.building import Data, build
from tests.oracle import assert_agrees, run_ort

r = Data("variants")


@pytest.fixture
def variants(monkeypatch):
    built, real = [], Recipe.build
    monkeypatch.setattr(Recipe, "build", lambda *a, **k: built.append(a[1]) or real(*a, **k))
    return built


def agrees(model, all_feeds):
    session = netweld.compile(model)
    for feeds in all_feeds:
        assert_agrees(session.run(None, feeds), run_ort(model, feeds))


@pytest.mark.parametrize("batch", ["m", "n"])
def test_one_variant_serves_every_size_that_breaks_the_assumption(variants, batch):
    body = "a = Add(x, z); b = MatMul(a, w); y = Softmax(b)"
    model = build(f"(float[n,t,8] x, float[{batch},t,8] z) => (float[] y)", body, w=r(8, 8))
    sizes = [(2, 2, 5), (2, 1, 5), (3, 1, 9), (1, 4, 2), (1, 1, 1)]
    agrees(model, [{"x": r(n, t, 8), "z": r(m, t, 8)} for n, m, t in sizes])
    assert len(variants) == (2 if batch == "m" else 3)


def test_dims_of_one_name_may_differ_where_no_op_needs_them_equal(variants):
    body = "y = Relu(x); s = Shape(z); v = Neg(z)"
    model = build("(float[n,n] x, float[n] z) => (float[] y, int64[] s, float[] v)", body)
    agrees(model, [{"x": r(a, b), "z": r(c)} for a, b, c in [(2, 2, 2), (2, 3, 4), (5, 1, 0)]])
    assert len(variants) == 2


def test_a_branch_assumes_only_while_it_runs_and_needs_no_variant_for_the_others_inputs(variants):
    model = build(
        "(float[E,4] hidden, float[E,4] past, float[K,4] mask, bool cached) => (float[] y)",
        """y = If(cached) <then_branch = a () => (float[] p) { p = Add(past, mask) },
                           else_branch = b () => (float[] q) { q = Relu(hidden) }>""",
    )

    def feeds(past, mask, cached):
        return {
            "hidden": r(7, 4),
            "past": r(past, 4),
            "mask": r(mask, 4),
            "cached": np.array(cached),
        }

    agrees(model, [feeds(0, 3, False), feeds(5, 5, True)])
    assert len(variants) == 1
    agrees(model, [feeds(5, 1, True)])
    assert len(variants) == 3


def held_bytes(session):
    first = session._main.script.first_holder + Holder.CAPACITY
    return sum(
        frame.slots[first + number * len(Holder)]
        for frame in session._main._frames
        for number in range(frame.slots[Slot.HOLDERS])
    )


def test_memory_is_kept_between_large_runs_and_given_up_after_many_small_ones():
    body = "a = Softmax(x); b = Softmax <axis=0> (a); y = ReduceSum(b)"
    session = netweld.compile(build("(float[n,256] x) => (float[] y)", body), 1)
    large, small = ({"x": np.ones((rows, 256), np.float32)} for rows in (8000, 4))
    for feeds in [large, *[small] * 10] * 3:
        session.run(None, feeds)
        assert held_bytes(session) > large["x"].nbytes
    for _ in range(20):
        session.run(None, small)
    assert 0 < held_bytes(session) < 100_000


def test_a_batch_that_runs_in_parts_obeys_the_size_limit():
    body = "a = Conv <pads=[1,1,1,1]> (x, w); y = Resize(a, , s)"
    scales = np.array([1, 1, 8, 8], np.float32)
    model = build("(float[n,1,8,8] x) => (float[] y)", body, w=r(64, 1, 3, 3), s=scales)
    with pytest.raises(netweld.NetweldError, match="20,971,520,000 bytes; the limit"):
        netweld.compile(model).run(None, {"x": np.zeros((20_000, 1, 8, 8), np.float32)})
