"""Single layers on every target: exact sums, and the same bytes, within a step of the oracle."""

import os
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import onnx
import pytest

import netweld
from netweld.lower.schedule import candidates
from netweld.program.dots import TDPBUSD
from netweld.runtime import host
from tests.codegen.guards import HUGE, fenced, guarded
from tests.codegen.targets import ISAS, running
from tests.oracle import assert_agrees, run_ort
from tests.quantized.layers import QUANTIZED, STAGED, SUMS, Layers

DRAWS = int(os.environ.get("NETWELD_SWEEP", "1"))
TOOLS = ("make", "aarch64-linux-gnu-gcc", "qemu-aarch64")


def results_on(isa, net, all_feeds, **options):
    with running(isa), guarded() as guards:
        session = netweld.compile(net.proto, **options)
        assert not session.summary.numpy_ops
        found = [guards.run(session, feeds) for feeds in all_feeds]
        assert_agrees(guards.run(session, all_feeds[-1], HUGE), found[-1], 0)
        session.run(None, {name: fenced(x, True) for name, x in all_feeds[-1].items()})
    return found


def exact_sums(net, feeds):
    return [sums(feeds).astype(np.int32) for sums in net.exact_sums]


def assert_within_a_step(actual, expected):
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        steps = np.abs(ours.astype(int) - theirs)
        assert steps.max() <= 1, f"output {number}"
        assert steps.sum() <= 2 + steps.size // 100, f"output {number}"


@pytest.mark.parametrize("draw", range(DRAWS))
@pytest.mark.parametrize("isa", ISAS)
def test_sums_are_exact(isa, draw):
    net = Layers(SUMS, 101 * ISAS.index(isa) + draw)
    all_feeds = list(net.all_feeds())
    found = results_on(isa, net, all_feeds, threads=1 + draw // 2 % 2, winograd=draw % 5 < 4)
    for feeds, results in zip(all_feeds, found, strict=True):
        assert_agrees(results, exact_sums(net, feeds))


@pytest.mark.parametrize("draw", range(DRAWS))
@pytest.mark.parametrize("isa", ["avx512+amx", "emulated", "avx2+vnni", "neon"])
def test_staged_sums_are_exact(monkeypatch, isa, draw):
    """The cost model would stage few layers of this size."""

    def last_for_free(*layer, real=candidates.stagings):
        staged.extend(plans := list(real(*layer))[-1:])
        return [replace(plan, cycles=1) for plan in plans]

    staged, net = [], Layers(STAGED, 5000 + 101 * len(isa) + draw + (isa == "emulated"))
    monkeypatch.setattr(candidates, "stagings", last_for_free)
    if isa == "emulated":
        isa, others = "avx512+amx", [name for name in host.runnable_isas() if "amx" not in name]
        monkeypatch.setattr(host, "runnable_isas", lambda: others)
    all_feeds = list(net.all_feeds())
    found = results_on(isa, net, all_feeds, threads=1 + draw // 2 % 2)
    assert any((plan.dot == TDPBUSD) == ("amx" in isa) for plan in staged)
    for feeds, results in zip(all_feeds, found, strict=True):
        assert_agrees(results, exact_sums(net, feeds))


@pytest.mark.parametrize("draw", range(DRAWS))
def test_every_target_gives_the_same_bytes_within_a_step_of_the_oracle(draw):
    net = Layers(QUANTIZED, draw)
    all_feeds = list(net.all_feeds())
    first, *others = (results_on(isa, net, all_feeds, threads=1) for isa in ISAS)
    for feeds, results in zip(all_feeds, first, strict=True):
        assert_within_a_step(results, run_ort(net.proto, feeds))
    for other in others:
        assert_agrees(other, first)


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {', '.join(TOOLS)}")
@pytest.mark.parametrize("draw", range(0, DRAWS, 2))
@pytest.mark.parametrize("isa", ["neon", "neon+dot"])
def test_neon_gives_the_same_bytes_under_qemu(cli, tmp_path, isa, draw):
    net = Layers(SUMS + QUANTIZED, 9000 + 2 * len(isa) + draw)
    (feeds,) = net.all_feeds()
    onnx.save(net.proto, tmp_path / "all.onnx")
    (tmp_path / "in").write_bytes(b"".join(array.tobytes() for array in feeds.values()))
    outcome = cli("export", tmp_path / "all.onnx", tmp_path, "--isa", isa)
    assert outcome.code == 0, outcome.err
    for command in (["make"], ["qemu-aarch64", "-cpu", "max", "example", "in", "out"]):
        subprocess.run(command, cwd=tmp_path, check=True, timeout=300)

    expected = netweld.compile(net.proto, threads=1).run(None, feeds)
    assert_agrees(expected[: len(SUMS)], exact_sums(net, feeds))
    assert (tmp_path / "out").read_bytes() == b"".join(array.tobytes() for array in expected)
    older = ["qemu-aarch64", "-cpu", "cortex-a53", "example", "in", "out"]
    status = subprocess.run(older, cwd=tmp_path, capture_output=True, timeout=300).returncode
    assert status == (0 if isa == "neon" else 1)
