"""ONNX's own node tests, and the traps, on the evaluator."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from netweld import formats
from netweld.errors import UnsupportedError
from netweld.evaluate import run_model
from tests.cases.traps import TRAPS
from tests.oracle import assert_agrees, run_ort


def unpacked(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def matches(actual, expected, case):
    if isinstance(expected, list | tuple):
        pairs = zip(actual, expected, strict=True)
        return all(matches(one, unpacked(other), case) for one, other in pairs)
    expected = np.asarray(expected)
    if not isinstance(actual, np.ndarray) or actual.shape != expected.shape:
        return False
    if expected.dtype.kind in "OU":
        return bool((actual == expected).all())
    rtol = {"bfloat16": 2**-6}.get(expected.dtype.name, case.rtol)
    if expected.dtype.kind in "iub":
        return actual.dtype == expected.dtype and np.array_equal(actual, expected)
    return actual.dtype == expected.dtype and np.allclose(
        actual.astype(float), expected.astype(float), rtol, case.atol, equal_nan=True
    )


def test_onnx_node_tests_are_right_or_refused():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    cases = [case for case in cases if "expanded" not in case.name and "bernoulli" not in case.name]
    wrong, refused = [], []
    for case in cases:
        model = formats.to_proto(formats.load(case.model))
        for inputs, outputs in case.data_sets:
            feeds = {v.name: unpacked(x) for v, x in zip(model.graph.input, inputs, strict=True)}
            try:
                if not matches(run_model(model, feeds), outputs, case):
                    wrong.append(case.name)
            except UnsupportedError:
                refused.append(case.name)
    assert not wrong
    assert len(refused) <= 0.01 * len(cases), refused


@pytest.mark.parametrize("name", [name for name, trap in TRAPS.items() if trap.oracle == "ort"])
def test_trap(name):
    model, all_feeds = TRAPS[name]()
    for feeds in all_feeds:
        assert_agrees(run_model(model, feeds), run_ort(model, feeds), TRAPS[name].tol)


@pytest.mark.parametrize("name", [name for name, trap in TRAPS.items() if trap.oracle == "random"])
def test_random_trap_draws_afresh(name):
    model, (feeds, *_) = TRAPS[name]()
    assert not np.array_equal(run_model(model, feeds)[0], run_model(model, feeds)[0])
