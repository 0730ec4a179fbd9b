"""Every family of kernels against ONNX Runtime, inside guard zones, on each ISA this CPU runs.

`NETWELD_SWEEP=50` draws that many graphs of each family for each ISA.
"""

import os

import pytest

import netweld
from netweld.runtime.host import runnable_isas
from tests.codegen.guards import HUGE, fenced, guarded
from tests.codegen.sweeps import FAMILIES, Sweep
from tests.oracle import assert_agrees, ort_session

DRAWS = int(os.environ.get("NETWELD_SWEEP", "4"))


@pytest.mark.parametrize("draw", range(DRAWS))
@pytest.mark.parametrize("isa", runnable_isas())
@pytest.mark.parametrize("name", FAMILIES)
def test_sweep(name, isa, draw):
    sweep = Sweep(name, 1000 * runnable_isas().index(isa) + draw)
    oracle, winograd = ort_session(sweep.proto), sweep.tolerance > 1e-5
    with guarded() as guards:
        session = netweld.compile(sweep.proto, 1 + draw // 2 % 2, isa=isa, winograd=winograd)
        kernels = session.summary.kernels_compiled
        for feeds in sweep.all_feeds():
            results = guards.run(session, feeds)
            assert_agrees(results, oracle.run(None, feeds), sweep.tolerance)
            assert_agrees(guards.run(session, feeds, HUGE), results, 0)
            for at_end in (False, True):
                session.run(None, {name: fenced(x, at_end) for name, x in feeds.items()})
    assert not session.summary.numpy_ops
    assert session.summary.kernels_compiled == kernels
