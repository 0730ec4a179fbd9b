"""Products over very many terms, as a Gram matrix or channel attention has over a picture."""

import numpy as np
import pytest

from tests.cases.building import Data, build
from tests.lower.scheduling import compiled

r = Data("long sums")


@pytest.mark.parametrize("length", ["300000", "K"])
def test_a_long_product_keeps_its_digits(length):
    model = build(f"(float[2,{length}] a, float[{length},3] b) => (float[] y)", "y = MatMul(a, b)")
    feeds = {"a": np.full((2, 300000), 0.7, "f"), "b": np.full((300000, 3), 0.1, "f")}
    compiled(model, feeds, tolerance=1e-4)


@pytest.mark.parametrize("length", [1, 2047, 2048, 2049, 4099])
def test_a_symbolic_length_on_each_side_of_a_partial_sum(length):
    model = build("(float[5,K] a, float[K,19] b) => (float[] y)", "y = MatMul(a, b)")
    compiled(model, {"a": r(5, length), "b": r(length, 19)})


@pytest.mark.parametrize("length", [8192, 8193, 10240])
def test_constant_weights_on_each_side_of_a_partial_sum(length):
    model = build(f"(float[17,{length}] a) => (float[] y)", "y = MatMul(a, b)", b=r(length, 19))
    compiled(model, {"a": r(17, length)})


@pytest.mark.parametrize(("declared", "length"), [("8194", 8194), ("8196", 8196), ("K", 18)])
@pytest.mark.parametrize("outputs", [3, 24])
def test_a_folded_block_whose_steps_are_counted_at_run_time(declared, length, outputs):
    weights = r(length, outputs)
    model = build(f"(float[5,{declared}] a) => (float[] y)", "y = MatMul(a, b)", b=weights)
    compiled(model, {"a": r(5, length)})
