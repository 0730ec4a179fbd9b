"""Graphs on which the last bit decides, through `optimize` and `compile`."""

import os

import pytest

import netweld
from tests.lower.scheduling import rule_out_direct
from tests.oracle import assert_agrees, ort_session
from tests.rounding.exact_graphs import exact_case

SEEDS = range(10 * int(os.environ.get("NETWELD_SWEEP", "4")))
# Every output is a whole number, or one function away from exact operands.
TOLERANCE = 1e-6


@pytest.fixture(autouse=True)
def _winograd_wherever_allowed(monkeypatch):
    rule_out_direct(monkeypatch)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_step_moves(seed):
    model, all_feeds = exact_case(seed)
    oracle = ort_session(model)
    optimized = ort_session(netweld.optimize(model).to_proto())
    for session in (optimized, netweld.compile(model, threads=1)):
        for feeds in all_feeds:
            assert_agrees(session.run(None, feeds), oracle.run(None, feeds), TOLERANCE)
