"""The optimizer's traps, compiled."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_max_pool

import netweld
from tests.cases.traps import TRAPS
from tests.oracle import assert_agrees, ort_session


class MaxPool(op_max_pool.MaxPool):
    """onnx.reference rounds the size under SAME_LOWER down; the specification rounds it up.

    SAME_LOWER is SAME_UPPER in a mirror.
    """

    op_domain = ""

    def _run(self, x, auto_pad=None, **attributes):
        if auto_pad != "SAME_LOWER":
            return super()._run(x, auto_pad, **attributes)
        return (np.flip(super()._run(np.flip(x), "SAME_UPPER", **attributes)[0]),)


def traps(*oracles):
    return [name for name, trap in TRAPS.items() if trap.oracle in oracles]


@pytest.mark.parametrize("name", traps("ort", "reference"))
def test_gives_the_right_answer(name):
    trap = TRAPS[name]
    model, all_feeds = trap()
    oracle = (
        ort_session(model) if trap.oracle == "ort" else ReferenceEvaluator(model, new_ops=[MaxPool])
    )
    direct, default = netweld.compile(model, winograd=False), netweld.compile(model)
    for feeds in all_feeds:
        expected = oracle.run(None, feeds)
        for actual, wanted in zip(direct.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, trap.tol, trap.tol, strict=True)
        for actual, wanted in zip(default.run(None, feeds), expected, strict=True):
            assert_agrees(actual, wanted, trap.tol if wanted.dtype == np.float16 else 2e-4)


@pytest.mark.parametrize("name", traps("random"))
def test_draws_afresh_on_every_run(name):
    model, (feeds, *_) = TRAPS[name]()
    session = netweld.compile(model)
    assert not np.array_equal(session.run(None, feeds)[0], session.run(None, feeds)[0])


@pytest.mark.parametrize("name", traps("none"))
def test_is_refused_by_the_name_of_its_op(name):
    model, _ = TRAPS[name]()
    unknown = "|".join(node.op_type for node in model.graph.node if node.domain)
    assert unknown
    with pytest.raises(netweld.NetweldError, match=unknown):
        netweld.compile(model)
