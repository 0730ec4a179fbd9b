"""The optimizer's random graphs, compiled inside guard zones."""

import os

import numpy as np
import pytest

import netweld
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, ort_session
from tests.rewrite.test_random_graphs import NOISE, random_case


@pytest.mark.parametrize("seed", range(10 * int(os.environ.get("NETWELD_SWEEP", "4"))))
def test_a_random_graph_gives_the_right_answer(seed):
    model, all_feeds = random_case(seed)
    oracle = ort_session(model)
    with guarded() as guards:
        session = netweld.compile(model)
        for feeds in all_feeds:
            results = guards.run(session, feeds), oracle.run(None, feeds)
            for actual, expected in zip(*results, strict=True):
                if np.abs(expected).max() < NOISE:
                    np.testing.assert_allclose(actual, expected, atol=NOISE, strict=True)
                else:
                    assert_agrees(actual, expected)
