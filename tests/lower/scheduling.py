"""Compiles for caches so small that tiny models are scheduled as large ones are."""

import contextlib
from dataclasses import replace

import pytest

import netweld
from netweld.lower.schedule import candidates
from netweld.pipeline import generate
from netweld.runtime import host
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, run_ort


def compiled(model, feeds, threads=1, tolerance=1e-5, l2=32 << 10, **options):
    """A session that has agreed with ONNX Runtime, inside guard zones and in a real arena."""
    expected = run_ort(model, feeds)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(host, "_cache_sizes", lambda: {"l2": l2, "l3": 16 * l2})
        with guarded() as guards:
            session = netweld.compile(model, threads, **options)
            assert_agrees(guards.run(session, feeds), expected, tolerance)
        session = netweld.compile(model, threads, **options)
    assert_agrees(session.run(None, feeds), expected, tolerance)
    return session


@contextlib.contextmanager
def programs_made():
    programs, lower = [], generate.lower

    def noted(*arguments, **options):
        lowered = lower(*arguments, **options)
        programs.append(lowered.program)
        return lowered

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(generate, "lower", noted)
        yield programs


def rule_out_direct(monkeypatch):
    plan = candidates.plan_direct
    monkeypatch.setattr(
        candidates, "plan_direct", lambda *given: replace(plan(*given), cycles=1e15)
    )


def algorithms(session, feeds):
    return [step.algorithm for step in session.profile(feeds, 1)]
