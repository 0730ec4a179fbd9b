"""A large batch runs in parts only where samples are proved apart."""

from collections import defaultdict

import pytest

from tests.cases.building import Data, build, f32, i64
from tests.lower.scheduling import compiled

r = Data("batches")
CONSTANTS = {
    "w": r(8, 8, 3, 3) / 8,
    "zero": i64([0]),
    "one": i64([1]),
    "last": i64([-1]),
    "before": i64([-99]),
    "shift": i64([1, 0, 0, 0, -1, 0, 0, 0]),
    "ring": i64([0, 0, 1, 1] * 2),
    "twice": f32([1, 1, 2, 2]),
}


def parts(body, outputs="float[] y"):
    """The sizes in which a batch of five runs."""
    model = build(
        f"(float[N,8,H,W] x) => ({outputs})",
        f"a = Conv(x, w); b = Relu(a); t = Conv(b, w); {body}",
        **CONSTANTS,
    )
    feeds, work = {"x": r(5, 8, 24, 24)}, defaultdict(list)
    session = compiled(model, feeds, l2=4 << 10, winograd=False)
    session._run(feeds, lambda step, seconds, flops: work[id(step)].append(flops))
    passes = next(flops for flops in work.values() if any(flops))
    return [5 * flops // sum(passes) for flops in passes]


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax <axis=1> (t)",
        "p = Pad(t, ring); y = Resize(p, , twice)",
        "s = Shape(t); n = Gather(s, zero); to = Concat <axis=0> (n, last); y = Reshape(t, to)",
        "p = GlobalAveragePool(t); y = Mul(t, p)",
    ],
)
def test_samples_run_apart(body):
    assert parts(body) == [1] * 5


def test_parts_are_even_and_the_profile_adds_them_up():
    model = build(
        "(float[N,8,24,24] x) => (float[] y)", "a = Conv(x, w); y = Conv(a, w)", **CONSTANTS
    )
    session = compiled(model, {"x": r(7, 8, 24, 24)}, l2=16 << 10, winograd=False)
    one, seven = (session.profile({"x": r(n, 8, 24, 24)}, 2) for n in (1, 7))
    assert [7 * step.flops for step in one] == [step.flops for step in seven]


@pytest.mark.parametrize(
    "body",
    [
        "y = Softmax <axis=0> (t)",
        "m = ReduceMean <axes=[0]> (t); y = Sub(t, m)",
        "y = Slice(t, last, before, zero, last)",
        "y = Pad(t, shift)",
        "y = CumSum(t, zero)",
        "y = Transpose <perm=[1,0,2,3]> (t)",
        "s = Shape(t); n = Gather(s, zero); f = Cast <to=1> (n); y = Div(t, f)",
        "f = Flatten(t); g = Transpose(f); y = MatMul(f, g)",
        "m = ReduceMax <axes=[1,2,3], keepdims=0> (t); i = Cast <to=7> (m); k = Mul(i, zero);"
        "y = Gather(t, k)",
    ],
)
def test_samples_that_meet_run_together(body):
    assert parts(body) == [5]


def test_an_output_that_is_not_per_sample_keeps_the_batch_whole():
    assert parts("y = Relu(t); s = Shape(t)", "float[] y, int64[] s") == [5]
