import numpy as np
import onnx
import pytest

from netweld.pipeline.optimize import Options, optimize
from tests.oracle import assert_agrees, ort_session
from tests.rewrite.checks import rewritten
from tests.rewrite.random_graphs import RandomGraph
from tests.rewrite.random_moves import MOVES

NOISE = 1e-5  # terms near 1 that cancel exactly leave only rounding, which has no relative error


def random_case(seed):
    graph = RandomGraph(seed)
    graph.grow(graph.pick(4, 8, 14), MOVES)
    return graph.model(), graph.feeds()


def assert_equivalent(optimized, model, all_feeds):
    onnx.checker.check_model(optimized)
    assert optimized.graph.input == model.graph.input
    assert optimized.graph.output == model.graph.output
    before, after = ort_session(model), ort_session(optimized)
    for feeds in all_feeds:
        for actual, expected in zip(after.run(None, feeds), before.run(None, feeds), strict=True):
            if np.abs(expected).max() < NOISE:
                np.testing.assert_allclose(actual, expected, atol=NOISE, strict=True)
            else:
                assert_agrees(actual, expected)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_graph_keeps_its_answers_and_reaches_a_fixed_point(seed):
    model, all_feeds = random_case(seed)
    result = rewritten(model)
    optimized = result.to_proto()
    assert_equivalent(optimized, model, all_feeds)
    assert result.ops_after.total() <= result.ops_before.total()
    again = rewritten(optimized)
    assert again.ops_after.total() == again.ops_before.total()


@pytest.mark.parametrize("seed", range(4))
def test_every_budget_gives_a_prefix_of_the_rewrites_and_a_valid_model(seed):
    model, all_feeds = random_case(seed)
    applied = rewritten(model).applied
    for budget in range(len(applied)):
        partial = optimize(model, Options(), max_rewrites=budget)
        assert partial.applied == applied[:budget]
        assert_equivalent(partial.to_proto(), model, all_feeds)
