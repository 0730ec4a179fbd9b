"""Random ops: their distributions, their seeds and their generator."""

import ctypes
import math

import numpy as np
import pytest

import netweld
from netweld.codegen.builder.function import Function
from netweld.codegen.builder.values import Value
from netweld.codegen.formulas.random import threefry
from netweld.codegen.target import compile_object
from netweld.runtime import host
from netweld.runtime.native import LoadedCode
from tests.cases.building import build, f32
from tests.codegen.guards import guarded

COUNT = 200_003


def noise(seed=""):
    return build(
        "(float[N] x) => (float[] u, float[] n, float[] m)",
        f"""u = RandomUniformLike <low=-1.0, high=3.0{seed}> (x)
        n = RandomNormalLike <mean=1.0, scale=2.0{seed}> (x)
        m = RandomNormalLike <mean=1.0, scale=2.0{seed}> (x)""",
    )


def distance(samples, distribution):
    """Kolmogorov and Smirnov's, scaled so that 2 is passed once in 1,500 tries."""
    found = distribution(np.sort(np.float64(samples))) - np.arange(len(samples)) / len(samples)
    return np.abs(found).max() * math.sqrt(len(samples))


def test_the_generator_gives_its_published_answers():
    f = Function(isa := host.runnable_isa("generic"))
    low, high = (
        f.convert("zext", word, "int64")
        for word in threefry(f, Value("%counter", "int64"), Value("%key", "int64"))
    )
    both = f.op("or", low, f.op("shl", high, 32))
    text = f"define i64 @words(i64 %counter, i64 %key) {{\n{f.body()}\nret {both}\n}}"
    code = LoadedCode([compile_object("\n".join([*f.declarations, text]), isa)])
    words = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 3)(code.address("words"))
    assert words(0, 0) == 0x99BA4EFE_6B200159
    assert words(0x85A308D3_243F6A88, 0x03707344_13198A2E) == 0x483DF7A0_C4923A9C


def test_draws_have_their_distribution_and_are_unrelated():
    x = np.zeros(COUNT, "f")
    with guarded() as guards:
        session = netweld.compile(noise(), threads=1)
        session.seed(1)
        (u, n, m), (later, *_) = (guards.run(session, {"x": x}) for _ in range(2))
        assert [y.shape for y in guards.run(session, {"x": x[:0]})] == [(0,)] * 3
    assert not session.summary.numpy_ops
    assert -1 <= u.min() < u.max() < 3
    assert distance(u, lambda y: (y + 1) / 4) < 2
    assert distance(n, np.vectorize(lambda y: (1 + math.erf((y - 1) / 8**0.5)) / 2)) < 2
    links = np.corrcoef([u, n, m, later, np.roll(u, 1), np.roll(n, 8), n * n - 2 * n]) - np.eye(7)
    assert np.abs(links).max() < 4.5 / math.sqrt(COUNT)


@pytest.mark.parametrize("in_the_model", [False, True])
def test_a_seed_repeats_the_draws_on_any_number_of_threads(in_the_model):
    feeds, model = {"x": np.zeros(COUNT, "f")}, noise(", seed=7.0" * in_the_model)
    one, two = (netweld.compile(model, threads) for threads in (1, 2))
    first = one.run(None, feeds)[1]
    assert np.array_equal(first, two.run(None, feeds)[1]) == in_the_model
    assert not np.array_equal(first, one.run(None, feeds)[1])
    for session in (one, two):
        session.seed(2**64 - 5)
    np.testing.assert_array_equal(one.run(None, feeds), two.run(None, feeds))
    with pytest.raises(netweld.NetweldError, match="whole number"):
        one.seed("5")


def test_classes_are_drawn_by_their_chances():
    model = build(
        "(float[2,4] x, float[N] p) => (int32[] y, float[] z)",
        "y = Multinomial <sample_size=40000, seed=1.0> (x); z = Bernoulli <seed=1.0> (p)",
    )
    chances, p = f32([[0.1, 0, 0.6, 0.3], [0, 0.5, 0.5, 0]]), np.repeat(f32([0, 0.3, 1]), 40_000)
    with guarded() as guards, np.errstate(divide="ignore"):
        session = netweld.compile(model, threads=1)
        y, z = guards.run(session, {"x": np.log(chances) + 99, "p": p})
    assert not session.summary.numpy_ops
    shares = np.array([np.bincount(row, minlength=4) for row in y]) / 40_000
    np.testing.assert_allclose(shares, chances, rtol=0.05)
    np.testing.assert_allclose(z.reshape(3, -1).mean(1), [0, 0.3, 1], rtol=0.03)
