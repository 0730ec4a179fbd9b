"""The guard zones notice a kernel that ignores where its tensor ends."""

import numpy as np
import pytest

import netweld
from netweld.codegen.builder.vector import VectorCode
from tests.cases.building import build
from tests.codegen.guards import guarded


@pytest.fixture
def run_without_masks(monkeypatch, tmp_path):
    monkeypatch.setenv("NETWELD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(VectorCode, "first_lanes", lambda f, count: f.filled(True, "bool"))

    def run(body):
        with guarded() as guards:
            session = netweld.compile(build("(float[21] x) => (float[] y)", body))
            return guards.run(session, {"x": np.ones(21, np.float32)})[0]

    return run


def test_a_stray_write_is_caught(run_without_masks):
    with pytest.raises(AssertionError, match="a stray write"):
        run_without_masks("y = Abs(x)")


def test_a_stray_read_spoils_the_result(run_without_masks):
    assert np.isnan(run_without_masks("y = ReduceSum(x)")).all()
