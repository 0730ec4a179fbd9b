"""Whole models in well-known styles, at a small size."""

import functools

import onnx
import pytest

import netweld
from benchmarks.cases import make_feeds
from benchmarks.models import STYLES, build
from tests.oracle import assert_agrees, run_ort

small_model = functools.cache(lambda name: build(name, small=True))


@pytest.mark.parametrize("name", STYLES)
def test_compiles_once_to_native_code_that_agrees(name):
    model, cases = small_model(name)
    session = netweld.compile(model, threads=2)
    kernels = set()
    for feeds in map(make_feeds, cases):
        assert_agrees(session.run(None, feeds), run_ort(model, feeds))
        kernels.add(session.summary.kernels_compiled)
    assert not session.summary.numpy_ops
    assert len(kernels) == 1


@pytest.mark.parametrize("name", STYLES)
def test_optimizes_to_a_valid_model_that_agrees(name):
    model, cases = small_model(name)
    optimized = netweld.optimize(model).to_proto()
    onnx.checker.check_model(optimized, full_check=True)
    assert "BatchNormalization" not in {node.op_type for node in optimized.graph.node}
    for feeds in map(make_feeds, cases):
        assert_agrees(run_ort(optimized, feeds), run_ort(model, feeds))
