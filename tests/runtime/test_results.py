"""A large result's memory is used again, but never while the caller can still see it."""

import weakref

import numpy as np
import pytest

import netweld
from tests.cli.models import save_model

LENGTH = 100_000


@pytest.fixture
def negate(tmp_path):
    model = save_model(tmp_path / "model.onnx", "(float[n] x) => (float[n] y) { y = Neg(x) }")
    session = netweld.compile(model, 1)
    return lambda x: session.run(None, {"x": np.asarray(x, np.float32)})[0]


@pytest.mark.parametrize(
    "keep", [lambda y: y, lambda y: y[5:][::2], lambda y: y.view(), memoryview, np.from_dlpack]
)
def test_whatever_still_sees_a_result_keeps_its_values(negate, keep):
    kept = [keep(negate(np.full(LENGTH, n))) for n in range(6)]
    assert [np.unique(each).tolist() for each in kept] == [[-n] for n in range(6)]


def test_a_result_that_grows_and_is_fed_back_alternates_between_two_blocks(negate):
    y, blocks = np.arange(LENGTH), []
    for _ in range(10):
        y = negate(np.append(y, 0))
        blocks.append(weakref.ref(y.base))
    np.testing.assert_equal(y[:LENGTH], np.arange(LENGTH))
    assert all(block() is blocks[n % 2]() is not None for n, block in enumerate(blocks))


@pytest.mark.parametrize("length", [0, 10, LENGTH // 3, LENGTH * 2])
def test_a_block_goes_when_the_size_changes_much(negate, length):
    block = weakref.ref(negate(np.ones(LENGTH)).base)
    assert block() is not None
    np.testing.assert_equal(negate(np.ones(length)), -np.ones(length))
    assert block() is None


def test_only_two_blocks_outlast_their_results(negate):
    results = [negate(np.ones(LENGTH)) for _ in range(5)]
    blocks = [weakref.ref(each.base) for each in results]
    results.clear()
    assert [block() is not None for block in blocks] == [False] * 3 + [True] * 2
