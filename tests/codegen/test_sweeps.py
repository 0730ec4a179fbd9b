"""Every family of kernels against ONNX Runtime, inside guard zones, on each ISA this CPU runs.

`NETWELD_SWEEP=50` draws that many graphs of each family for each ISA.
"""

import os
from dataclasses import replace

import pytest

import netweld
from netweld.lower.schedule.candidates import Candidates
from netweld.runtime import host
from tests.codegen.families import FAMILIES
from tests.codegen.guards import HUGE, fenced, guarded
from tests.codegen.sweeps import Sweep
from tests.codegen.targets import FLOAT_ISAS, pairing_everywhere, running, strassen_everywhere
from tests.lower.scheduling import algorithms, rule_out_direct
from tests.oracle import assert_agrees, ort_session

# NEON's tiles, in instructions that this CPU runs. test_other_architecture.py runs NEON's own.
NEON_TILES = "neon_tiles"
ISAS = [*FLOAT_ISAS, NEON_TILES]
PAIRED_FAMILIES = ["dense", "pointwise", "grouped", "winograd", "transposed", "layers"]
PAIRED_FAMILIES += ["inverted_residual", "float_matrix", "quantized_matrix"]


def draws(isa):
    if "NETWELD_SWEEP" in os.environ:
        return range(int(os.environ["NETWELD_SWEEP"]))
    return {ISAS[0]: [0, 3], NEON_TILES: [1]}.get(isa, [1 + ISAS.index(isa) % 2])


@pytest.mark.parametrize(("isa", "draw"), [(isa, n) for isa in ISAS for n in draws(isa)])
@pytest.mark.parametrize("name", FAMILIES)
def test_sweep(name, isa, draw, monkeypatch):
    sweep = Sweep(name, 1000 * ISAS.index(isa) + draw)
    if isa == NEON_TILES:
        isa = "generic"
        like_neon = replace(host.named_isa(isa), registers=32, by_lane=True)
        monkeypatch.setattr(host, "runnable_isa", lambda name: like_neon)
    check(sweep, isa, draw, winograd=sweep.tolerance > 1e-5)


@pytest.mark.parametrize("draw", draws(ISAS[0]))
@pytest.mark.parametrize("name", ["float_matrix", "quantized_matrix"])
def test_sweep_on_the_matrix_unit(name, draw):
    with running("avx512+amx"):
        check(Sweep(name, 9000 + draw), None, draw, winograd=True)


@pytest.mark.parametrize("draw", draws(ISAS[0]))
@pytest.mark.parametrize("name", PAIRED_FAMILIES)
def test_sweep_in_paired_sums(name, draw, monkeypatch):
    if name == "winograd":
        rule_out_direct(monkeypatch)
    with pairing_everywhere():
        check(Sweep(name, 7000 + draw), None, draw, winograd=True)


@pytest.mark.parametrize(
    ("isa", "draw"), [(isa, n) for isa in FLOAT_ISAS for n in {*draws(isa), 2}]
)
def test_sweep_in_strassens_products(isa, draw, monkeypatch):
    monkeypatch.setattr(Candidates, "_winograd", lambda *_: None)
    with strassen_everywhere():
        used = check(Sweep("even_channels", 8000 + draw), isa, draw, winograd=True)
    assert "strassen" in used


def check(sweep, isa, draw, winograd):
    oracle = ort_session(sweep.proto)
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
    return " ".join(algorithms(session, feeds))
