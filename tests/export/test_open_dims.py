"""Exports whose sizes come with each run."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.cases.building import Data, i64
from tests.cases.building import build as parsed
from tests.export.examples import (
    assert_example_agrees,
    call,
    needs,
    needs_arm,
    needs_c,
    run_example,
)

r = Data("open dims")


def saved(folder, *model, **constants):
    onnx.save(parsed(*model, **constants), folder / "m.onnx")
    return folder / "m.onnx"


@pytest.fixture
def network(tmp_path):
    body = """a = Conv <pads=[1,1,1,1]> (x, w); p = MaxPool <kernel_shape=[2,2], strides=[2,2]> (a)
        u = Resize <mode="linear"> (p, , twice); s = Add(u, a); m = Mul(s, k); y = Erf(m)
        total = ReduceMax <keepdims=0> (x)"""
    signature = "(float[n,3,h,w] x, float k) => (float[] y, float[] total)"
    return saved(tmp_path, signature, body, w=r(20, 3, 3, 3), twice=np.float32([1, 1, 2, 2]))


@pytest.mark.parametrize(
    ("flags", "emulator"),
    [
        pytest.param([], [], marks=needs_c, id="host"),
        pytest.param(["--isa", "neon"], ["qemu-aarch64"], marks=needs_arm, id="neon"),
    ],
)
def test_a_network_agrees_at_any_size(build, network, flags, emulator):
    folder = build(network, *flags)
    for shape in [(1, 3, 8, 8), (3, 3, 34, 18), (2, 3, 2, 50)]:
        assert_example_agrees(folder, network, {"x": r(*shape), "k": r()}, emulator, shaped=True)
    for shapes, words in [
        ([(1, 3, 7, 8), ()], "break a constraint"),
        ([(1, 4, 8, 8), ()], "break a constraint"),
        ([(-1, 3, 8, 8), ()], "break a constraint"),
        ([(2**40, 3, 2**40, 8), ()], "break a constraint"),
        ([(1, 3, 8), ()], "rank"),
        ([(1, 3, 8, 8)], "usage"),
    ]:
        outcome = run_example(folder, [r(1, 3, 8, 8), r()], emulator, shapes)
        assert outcome.returncode in (1, 2) and words in outcome.stderr


@needs("make", "musl-gcc")
@pytest.mark.parametrize("flags", [[], ["--isa", "generic"]])
def test_it_links_against_musl(cli, tmp_path, flags):
    body = "a = MatMul(x, w); b = Round(x); c = Floor(x); d = Pow(b, b); z = Add(c, d)"
    model = saved(tmp_path, "(float[n,64] x) => (float[] a, float[] z)", body, w=r(64, 64))
    assert cli("export", model, tmp_path, *flags).code == 0
    made = call("make", "-C", tmp_path, "CC=musl-gcc", "LDFLAGS=-static")
    assert made.returncode == 0, made.stderr
    assert_example_agrees(tmp_path, model, {"x": r(300, 64)}, shaped=True)


@needs_c
def test_wrong_shapes_and_small_buffers_get_error_codes(build, tmp_path):
    signature = "(float[n,4] x, float[m,4] z) => (float[] s, int64[] places, float[] x)"
    folder = build(saved(tmp_path, signature, "s = Add(x, z); p = Relu(s); places = NonZero(p)"))
    source = Path(__file__).with_name("shaped.c")
    made = call("cc", "-I.", source, "nw_m.o", "-pthread", "-lm", cwd=folder)
    assert made.returncode == 0, made.stderr
    outcome = call("./a.out", cwd=folder)
    assert outcome.returncode == 0, outcome.stderr


@needs_c
def test_a_result_without_a_bound_outgrows_the_examples_guess(build, tmp_path):
    body = """y = Loop(n, , x) <body = b (int64 i, bool c, float[?,256] h) => (bool d, float[] o) {
        d = Identity(c); p = Neg(h); o = Concat <axis=0> (h, p) }>"""
    model = saved(tmp_path, "(float[1,256] x, int64 n) => (float[] y)", body)
    folder = build(model)
    for trips in (0, 3, 14):
        assert_example_agrees(folder, model, {"x": r(1, 256), "n": i64(trips)}, shaped=True)


def three_sizes(zoo, name):
    """The two that the zoo lists, and the first two samples of the second, cut shorter."""
    first, second = zoo.feeds(name)
    if name == "silero_vad":
        third = second | {"input": second["input"][:2], "state": second["state"][:, :2].copy()}
    else:
        third = {key: x[:2, ..., : x.shape[-1] // 64 * 32 or 8].copy() for key, x in second.items()}
    return first, second, third


@needs_c
@pytest.mark.parametrize(
    "name", ["resnet18_dyn", "unet_dyn", "ppocr_v6_det", "minilm_l6", "silero_vad"]
)
def test_zoo_models_agree(build, zoo, name):
    folder = build(zoo.path(name))
    for feeds in three_sizes(zoo, name):
        assert_example_agrees(folder, zoo.path(name), feeds, shaped=True)


@needs_arm
def test_a_zoo_model_agrees_with_neon(build, zoo):
    folder = build(zoo.path("silero_vad"), "--isa", "neon")
    for feeds in three_sizes(zoo, "silero_vad"):
        assert_example_agrees(folder, zoo.path("silero_vad"), feeds, ["qemu-aarch64"], shaped=True)
