import json
import os
import signal
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest

from benchmarks.race import race_one
from netweld import formats
from netweld.bench import agreement, engines, race, rounds
from netweld.bench.engines import Entrant
from netweld.bench.worker import Worker, outputs
from netweld.process.workers import WorkerError
from tests.cli.models import save_conv_model, save_flatbuffer_model, save_model

FEEDS = {"x": np.ones((1, 3, 8, 8), np.float32)}


@pytest.fixture(autouse=True)
def _brief_rounds(monkeypatch):
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0)
    monkeypatch.setattr(rounds, "PAUSE_SECONDS", 0)


@pytest.fixture
def model(tmp_path):
    return save_conv_model(tmp_path / "model.onnx")


def test_races_every_installed_peer_and_profiles(cli, model, tmp_path):
    page = tmp_path / "report.html"
    flags = ["--input-shape", "x:1x3x20x24", "--rounds", "3", "--threads", "1"]
    code, out, _ = cli("bench", model, *flags, "--json", "--report", page)
    facts = json.loads(out)
    assert code == 0
    assert facts["check"]["status"] == "passed"
    assert facts["inputs"]["x"]["shape"] == [1, 3, 20, 24]
    assert set(facts["engines"]) == {"netweld", *filter(find_spec, ["onnxruntime", "openvino"])}
    for engine in facts["engines"].values():
        assert engine["agrees"]
        assert len(engine["round_milliseconds"]) == 3
    conv = max(facts["profile"]["steps"], key=lambda step: step["gflops"] * step["milliseconds"])
    assert conv["origins"] == ["features", "scaled", "y"]
    assert conv["gflops"] * conv["milliseconds"] * 1e6 == pytest.approx(2 * 27 * 8 * 20 * 24)
    assert "features, scaled, y" in page.read_text()


def test_tables_and_a_peer_that_cannot_read_the_file(cli, model):
    code, out, err = cli("bench", model, "--against", "onnxruntime,litert", "--profile")
    assert code == 0
    assert "litert is left out" in err
    assert "sizes are made up" in err
    assert all(word in out for word in ("onnxruntime", "GFLOP/s", "features, scaled, y", "agree"))


def test_a_tflite_model_races_litert(cli, tmp_path):
    model = save_flatbuffer_model(tmp_path / "model.tflite")
    facts = json.loads(cli("bench", model, "--against", "litert", "--rounds", "1", "--json").out)
    assert "LiteRT" in facts["check"]["message"]
    assert {name: engine["agrees"] for name, engine in facts["engines"].items()} == {
        "netweld": True,
        "litert": True,
    }


def test_the_script_races_a_model_that_no_index_lists(tmp_path):
    result = race_one(save_flatbuffer_model(tmp_path / "model.tflite"), 1, ["litert"], 1)
    assert [engine["agrees"] for engine in result["engines"].values()] == [True, True]


def test_a_wrong_answer_is_never_timed(cli, model, monkeypatch):
    def slightly_off(*arguments):
        expected = agreement.expected_outputs(*arguments)
        return replace(expected, outputs=[expected.outputs[0] * 1.001])

    monkeypatch.setattr(race, "expected_outputs", slightly_off)
    code, out, err = cli("bench", model, "--against", "none")
    assert (code, out) == (1, "")
    assert "netweld's outputs differ" in err


def test_a_missing_peer_is_refused(cli, model, monkeypatch):
    absent = replace(engines.PEERS["openvino"], package="not_installed")
    monkeypatch.setitem(engines.PEERS, "openvino", absent)
    code, _, err = cli("bench", model, "--against", "openvino")
    assert code == 1
    assert "openvino is not installed" in err


def test_a_random_model_has_no_right_answer(tmp_path):
    path = save_model(tmp_path / "m.onnx", "(float[9] x) => (float[9] y) {y = RandomNormalLike(x)}")
    with pytest.raises(agreement.NoOracleError, match="from run to run"):
        agreement.expected_outputs(formats.load(path), {"x": np.ones(9, np.float32)})


def test_an_engine_that_dies_is_an_error(model):
    with Worker(Entrant("onnxruntime", model, FEEDS, threads=1)) as worker:
        worker.load()
        assert worker.call(outputs)[0].shape == (1, 8, 8, 8)
        os.kill(worker._process.pid, signal.SIGKILL)
        with pytest.raises(WorkerError, match="onnxruntime stopped with status -9"):
            worker.call(outputs)


def test_engines_take_turns_and_the_first_rotates():
    turns = []

    class Stub:
        def __init__(self, name):
            self.name = name

        def call(self, *_):
            turns.append(self.name)
            return [1, 2, 9]

    times = rounds.alternate({name: Stub(name) for name in "abc"}, 3, lambda _: None)
    assert "".join(turns) == "abcbcacab"
    assert times["a"] == [2, 2, 2]


def test_speed_is_compared_within_a_round():
    # The machine slows down between the engines' turns in the second round.
    assert rounds.speed_over(ours=[1.0, 1.0, 1.7], theirs=[2.0, 3.4, 3.4]) == 2
