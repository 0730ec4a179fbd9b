"""Runs every command and example of the README and docs/, in a folder of small stand-in files."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from textwrap import dedent

import numpy as np
import onnx
import pytest

from benchmarks.cases import add_to_index
from benchmarks.models import build
from netweld.bench import rounds
from netweld.cli import COMMANDS
from tests.cli.models import save_conv_model, save_decoder, save_flatbuffer_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
LANGUAGES = {"sh", "python", "text", "c", "json", "powershell"}
C_TOOLS = ("make", "cc")

# The measuring scripts take minutes. These arguments, which override the page's, shorten them.
SHORTENED = {
    "benchmarks.zoo": "--models unet",
    "benchmarks.shipped": "--models resnet18_qdq",
    "benchmarks.models": "--models resnext --small",
    "benchmarks.race": "--models resnet50 --threads 1 --against onnxruntime --rounds 1",
    "benchmarks.decoders": "--threads 1 --prompt 2 --tokens 2 --rounds 1",
    "benchmarks.scaling": "--only isa --rounds 1",
    "benchmarks.startup": "--models resnet50 --rounds 1",
    "benchmarks.exported": "--models resnet18 --rounds 1",
}


def blocks(page):
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


@cache
def source_text():
    return " ".join(word for path in ROOT.glob("src/**/*.py") for word in path.read_text().split())


def code(page, language):
    """A block that quotes netweld's own source runs there, and cannot run alone."""
    texts = (dedent(text) for kind, text in blocks(page) if kind == language)
    return "".join(t for t in texts if language != "python" or not is_quoted(t))


def is_quoted(text):
    return " ".join(text.split()) in source_text()


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if code(page, language)]


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    save_conv_model(folder / "model.onnx")
    image = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    np.save(folder / "image.npy", image)
    image.tofile(folder / "in.bin")
    save_flatbuffer_model(folder / "model.tflite")
    save_flatbuffer_model(folder / "model.circle")

    for name in ("docs", "zoo", "shipped", "tflite"):
        (folder / name).mkdir()
    save_decoder(folder / "shipped" / "smollm2.onnx")
    model, cases = build("resnext", small=True)
    for name in ("resnet18", "resnet18_dyn", "resnet50", "unet", "unet_dyn"):
        onnx.save(model, folder / "zoo" / f"{name}.onnx")
        add_to_index(folder / "zoo", name, cases=cases)
    return folder


@pytest.fixture
def folder(stand_ins, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "work"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(rounds, "ROUND_SECONDS", 0)
    monkeypatch.setattr(rounds, "PAUSE_SECONDS", 0)


@pytest.mark.parametrize("page", pages_with("python"))
def test_examples_run(page, folder):
    subprocess.run([sys.executable, "-c", code(page, "python")], check=True, timeout=300)


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands_run(page, folder, cli):
    left_out = []
    for line in filter(str.strip, code(page, "sh").replace("\\\n", "").splitlines()):
        words = shlex.split(line, comments=True)
        if line.startswith("python3 -m venv"):
            assert page.name == "README.md", "only the README's set-up is run, by .ci/run"
        elif {"benchmarks.zoo", "benchmarks.shipped"} & {*words} and not find_spec("torchvision"):
            left_out.append(f"`{line}` needs torchvision")
        elif "pytest" in words:
            # The suite runs those tests itself, so it is enough that the command finds them.
            subprocess.run(f"{line} --collect-only", shell=True, check=True, cwd=ROOT, timeout=300)
        elif words[:1] in (["make"], ["out/example"]) and not all(map(shutil.which, C_TOOLS)):
            left_out.append(f"`{line}` needs make and a C compiler")
        elif words[:1] == ["netweld"] and not {"&&", "|", ">"} & {*words}:
            outcome = cli(*words[1:])
            assert outcome.code == 0, f"{line}\n{outcome.err}"
        else:
            extra = next((SHORTENED[word] for word in words if word in SHORTENED), "")
            subprocess.run(f"{line} {extra}", shell=True, check=True, timeout=300)
    if left_out:
        pytest.skip(f"the other commands ran, but {'; '.join(left_out)}")


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("page", pages_with("c"))
def test_c_examples_run(page, folder, cli):
    assert cli("export", "model.onnx", ".", "--input-shape", "x:1,3,8,8").code == 0
    main = """float image[NW_MODEL_INPUT_0_BYTES / 4], scores[NW_MODEL_OUTPUT_0_BYTES / 4];
        int main(void) { return score(image, scores); }"""
    Path("page.c").write_text(code(page, "c") + main)
    subprocess.run("cc page.c nw_model.o -pthread -lm && ./a.out", shell=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_are_labelled_and_links_lead_somewhere(page):
    assert {language for language, _ in blocks(page)} <= LANGUAGES
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text()):
        assert (page.parent / target).exists(), target


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(cli, command):
    manual = (ROOT / "docs/cli.md").read_text()
    assert f"## {command}\n" in manual
    options = cli(command, "-h").out.partition("Options:\n")[2].partition("\n\n")[0]
    assert "--help" in options
    for spellings in re.findall(r"^  (-\S+(?:(?:, | / )-\S+)*)", options, re.MULTILINE):
        assert any(flag in manual for flag in re.findall(r"-[\w-]+", spellings)), spellings
