"""Fixtures for every test. Other people's models are used only where a variable points to them."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import pytest

from netweld.cli import main

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NETWELD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        # Every compilation lists the folder, and the suite makes thousands.
        patch.setattr("netweld.pipeline.cache.folder._MAX_FILES", 100)
        yield


def _folder(variable, content):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to {content}")
    return Path(os.environ[variable])


class Zoo:
    def __init__(self, folder):
        self.folder = folder
        self.index = json.loads((folder / "INDEX.json").read_text())

    def path(self, name):
        if name not in self.index:
            pytest.skip(f"{name} is not in {self.folder}")
        return self.folder / self.index[name]["file"]

    def feeds(self, name):
        """One valid set of inputs for each size that the index lists."""
        from benchmarks.cases import make_feeds

        self.path(name)
        return [make_feeds(case) for case in self.index[name]["cases"]]


@pytest.fixture(scope="session")
def zoo():
    return Zoo(_folder("NETWELD_ZOO", "a folder made by `python -m benchmarks.zoo`"))


@pytest.fixture(scope="session")
def test_data():
    return _folder("NETWELD_TEST_DATA", "a folder that holds ort_fusion/ and tflite/")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys):
    """Run the command line in this process: `cli("shapes", path)`."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        return Outcome(stopped.value.code or 0, *capsys.readouterr())

    return run
