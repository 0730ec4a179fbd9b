"""Which steps run band by band together, and which must not."""

import pytest

from tests.cases.building import Data, build, i64
from tests.lower.scheduling import compiled

r = Data("chains")
DEPTHWISE = "Conv <pads=[1,1,1,1], group=32>"
WEIGHTS = {"d": r(32, 1, 3, 3), "p": r(32, 32, 1, 1) / 6, "q": r(32, 32, 1, 1) / 6}


def steps(body, outputs="float[] y", shape="1,32,23,29", threads=1, **constants):
    """The ops of each step, between the reorders."""
    model = build(f"(float[{shape}] x) => ({outputs})", body, **WEIGHTS, **constants)
    feeds = {"x": r(1, 32, 23, 29)}
    session = compiled(model, feeds, threads, winograd=False)
    names = [step.op.replace("nchwc.", "") for step in session.profile(feeds, 1)]
    return [name for name in names if "Reorder" not in name]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("shape", ["1,32,23,29", "N,32,H,W"])
def test_depthwise_and_pointwise_layers_are_one_step(shape, threads):
    body = f"a = {DEPTHWISE} (x, d); b = Conv(a, p); c = Relu(b); e = Conv(c, q); y = Add(e, x)"
    assert steps(body, shape=shape, threads=threads) == ["DepthwiseConv + Conv + Conv"]


def test_a_tensor_that_is_read_later_is_written_whole():
    body = f"a = {DEPTHWISE} (x, d); b = Conv(a, p); y = MaxPool <kernel_shape=[2,2]> (a)"
    assert "DepthwiseConv + Conv" in steps(body, "float[] y, float[] b")


def test_a_window_does_not_follow_its_producer():
    assert steps(f"a = Conv(x, p); y = {DEPTHWISE} (a, d)") == ["Conv", "DepthwiseConv"]


@pytest.mark.parametrize(
    "moved", ["Transpose <perm=[0,1,3,2]> (a)", "Slice(a, last, before, columns, last)"]
)
def test_pixels_in_another_order_end_the_run(moved):
    constants = {"last": i64([-1]), "before": i64([-99]), "columns": i64([3])}
    assert steps(f"a = Conv(x, p); b = {moved}; y = Conv(b, q)", **constants) == ["Conv", "Conv"]


def test_weights_that_overflow_the_cache_end_the_run():
    wide = {"up": r(512, 32, 1, 1) / 6, "down": r(32, 512, 1, 1) / 16}
    assert steps("a = Conv(x, up); b = Relu(a); y = Conv(b, down)", **wide) == ["Conv", "Conv"]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("length", ["131", "T"])
def test_a_softmax_joins_the_products_beside_it(length, threads):
    model = build(
        f"(float[2,3,{length},8] q, float[2,3,8,{length}] k, float[2,3,{length},8] v,"
        f" float[2,1,1,{length}] mask) => (float[] y)",
        "s = MatMul(q, k); m = Add(s, mask); p = LogSoftmax(m); y = MatMul(p, v)",
    )
    shapes = {"q": (2, 3, 131, 8), "k": (2, 3, 8, 131), "v": (2, 3, 131, 8), "mask": (2, 1, 1, 131)}
    feeds = {name: r(*shape) for name, shape in shapes.items()}
    session = compiled(model, feeds, threads, l2=64 << 10)
    assert "MatMul + LogSoftmax + MatMul" in [step.op for step in session.profile(feeds, 1)]
