"""Times are made up here: what is tested is that each candidate is right, and how one is chosen."""

import pickle
from functools import partial

import numpy as np
import pytest

import netweld
from netweld.lower.schedule.choices import Choices
from netweld.pipeline import generate
from netweld.pipeline.tuning import contest, search
from tests.cases.building import Data, build
from tests.lower.scheduling import algorithms, compiled
from tests.oracle import assert_agrees, run_ort

pytestmark = pytest.mark.usefixtures("own_cache")
r = Data("winograd")
TRIALS = [(name, rank) for name, most in search._RANKS.items() for rank in range(1, most + 1)]
WINDOW = "a = Conv <pads=[1,1,1,1]> (x, w)"
FEEDS = {"x": r(1, 32, 21, 23)}


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("NETWELD_CACHE_DIR", str(tmp_path / "cache"))


def layers(body=f"{WINDOW}; b = Relu(a); c = Conv(b, v); d = Relu(c); y = Conv(d, u)", x="21,23"):
    weights = {"w": r(48, 32, 3, 3), "v": r(80, 48, 1, 1), "u": r(24, 80, 1, 1)}
    return build(f"(float[1,32,{x}] x) => (float[] y)", body, **weights)


def one_layer():
    return layers(f"{WINDOW}; y = Relu(a)")


@pytest.fixture
def clock(monkeypatch):
    """A direct step takes 1, and any other what the test says."""
    cost = {"others": 2.0, "runs": 0}

    def times(contender, feeds):
        found = {}
        cost["runs"] += 1

        def observe(step, *_):
            found[step.origins] = 1.0 if step.algorithm.startswith("direct") else cost["others"]

        contender.executable.run(feeds, observe)
        return found

    monkeypatch.setattr(contest.Contender, "times", times)
    monkeypatch.setattr(contest, "_MOST_ROUNDS", 1)
    monkeypatch.setattr(contest, "_FEWEST_ROUNDS", 1)
    monkeypatch.setattr(search, "_RANKS", {"product": 2})
    return cost


@pytest.mark.parametrize("trial", TRIALS, ids=str)
def test_every_candidate_agrees(trial, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_MB", "0")
    lower, choices = generate.lower, Choices(trial=trial)
    monkeypatch.setattr(generate, "lower", lambda *a, **k: lower(*a, **k | {"choices": choices}))
    compiled(layers(x="h,w" if trial[1] % 2 else "21,23"), FEEDS, threads=2, l2=256 << 10)
    assert trial[1] in choices.ranks.values()


def test_the_fastest_wins_and_is_kept_for_other_models(clock):
    model = one_layer()
    assert "winograd" in algorithms(netweld.compile(model, 1), FEEDS)[1]
    session = netweld.compile(model, 1, tune=True)
    assert algorithms(session, FEEDS)[1].startswith("direct")
    assert_agrees(session.run(None, FEEDS), run_ort(model, FEEDS))

    clock.update(others=0.1, runs=0)
    for again in (netweld.compile(one_layer(), 1, tune=True), pickle.loads(pickle.dumps(session))):
        assert algorithms(again, FEEDS)[1].startswith("direct")
    assert clock["runs"] == 0
    assert "winograd" in algorithms(netweld.compile(one_layer(), 1), FEEDS)[1]
    assert "winograd" in algorithms(netweld.compile(model, 2, tune=True), FEEDS)[1]


def test_a_near_tie_stays_with_the_cost_model(clock):
    clock["others"] = 1.01
    assert "winograd" in algorithms(netweld.compile(one_layer(), 1, tune=True), FEEDS)[1]
    assert clock["runs"]


def test_tuning_does_not_bring_winograd_back(clock):
    clock["others"] = 0.1
    session = netweld.compile(one_layer(), 1, winograd=False, tune=True)
    assert not any("winograd" in each for each in algorithms(session, FEEDS))


def test_with_the_real_clock_from_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "_RANKS", {"product": 1, "chain": 1})
    model, path = layers(x="h,w"), tmp_path / "m.onnx"
    path.write_bytes(model.SerializeToString())
    np.savez(tmp_path / "in.npz", **FEEDS)
    run = partial(cli, "run", path, "--input", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert run("--tune").code == 0
    assert_agrees(np.load(tmp_path / "out.npz")["y"], run_ort(model, FEEDS)[0])
    assert cli("export", path, tmp_path / "library", "--tune").code == 0


def test_a_model_that_refuses_made_up_inputs_says_so_and_runs(clock):
    model = build(
        "(float[1,32,21,23] x, int64[5] s) => (float[] y)",
        f"{WINDOW}; y = Reshape(a, s)",
        w=r(48, 32, 3, 3),
    )
    with pytest.warns(UserWarning, match="not tuned"):
        session = netweld.compile(model, 1, tune=True)
    feeds = FEEDS | {"s": np.array([48, 1, 23, 1, 21])}
    assert_agrees(session.run(None, feeds), run_ort(model, feeds))


def test_tune_is_a_switch():
    with pytest.raises(netweld.NetweldError, match="tune must be True or False"):
        netweld.compile(one_layer(), tune="yes")
