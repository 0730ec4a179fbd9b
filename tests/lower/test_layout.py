from collections import Counter

import pytest

import netweld
from tests.cases.layout import CASES
from tests.oracle import assert_agrees, run_ort

BLOCKED_KERNELS = {
    f"nchwc.{op}"
    for op in (
        "Conv",
        "DepthwiseConv",
        "MaxPool",
        "AveragePool",
        "GlobalMaxPool",
        "GlobalAveragePool",
    )
}


@pytest.mark.parametrize("name", CASES)
def test_within_its_ceilings_and_exact(name):
    case = CASES[name]
    session, feeds = netweld.compile(case.proto, winograd=False), case.feeds(case.sizes)
    averages = any("Average" in node.op_type for node in case.proto.graph.node)
    assert_agrees(session.run(None, feeds), run_ort(case.proto, feeds), 1e-6 if averages else 0)

    summary, counts = session.summary, Counter()
    for op, count in summary.op_counts.items():
        counts[op.removeprefix("nchwc.")] += 0 if op in BLOCKED_KERNELS else count
    ceilings = Counter(case.unfused, ReorderInput=case.reorders_in, ReorderOutput=case.reorders_out)
    assert not counts - ceilings
    assert not summary.numpy_ops
    assert case.weight_bytes is None or summary.weight_bytes <= case.weight_bytes
