import signal
import subprocess
import sys

import pytest

from netweld.cli import COMMANDS
from netweld.cli.terminal import say, show, show_table
from netweld.errors import ModelError
from netweld.runtime import host


def test_version(cli):
    code, out, _ = cli("--version")
    assert code == 0
    assert out.startswith("netweld 0.")
    assert f"ISA: {host.runnable_isas()[0]} on" in out


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["weld"],
        ["run"],
        ["run", "m.onnx", "--threads", "0"],
        ["run", "m.onnx", "--isa", "sse"],
        ["run", "m.onnx", "--input-shape", "x:1,,3"],
        ["bench", "m.onnx", "--against", "tensorrt"],
    ],
)
def test_wrong_usage_exits_2_with_nothing_on_stdout(cli, arguments):
    code, out, err = cli(*arguments)
    assert (code, out) == (2, "")
    assert "Usage:" in err


@pytest.mark.parametrize(
    ("raised", "code", "message"),
    [
        (ModelError("node [red] is bad"), 1, "error: node [red] is bad\n"),
        (MemoryError(), 1, "error: out of memory\n"),
        (KeyboardInterrupt(), 128 + signal.SIGINT, ""),
    ],
)
def test_a_failure_is_one_message(cli, monkeypatch, raised, code, message):
    def fail(*arguments, **options):
        raise raised

    monkeypatch.setattr("netweld.pipeline.compile.compile_model", fail)
    assert cli("run", "m.onnx") == (code, "", message)


def test_help_lists_every_command_without_importing_onnx_or_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "netweld", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"onnx", "onnx_ir", "numpy", "llvmlite"}
    assert all(f"  {name}  " in result.stdout for name in COMMANDS)


@pytest.mark.parametrize("write", [show, say, lambda text: show_table([text], [[text]])])
def test_text_stays_text(capsys, write):
    write("[red]a[/red] :smile: \x1b[2J \r \x9b \u202e é")
    assert "[red]a[/red] :smile: \\x1b[2J \\r \\x9b \\u202e é" in "".join(capsys.readouterr())


def test_demo_fuses_checks_and_times(cli):
    code, out, err = cli("demo")
    assert (code, err) == (0, "")
    assert "block1.b.conv, block1.b.bn, block1.add, block1.relu" in out
    assert "agree with the reference evaluator" in out
    assert "GFLOP/s" in out


def test_demo_fails_when_the_reference_differs(cli, monkeypatch):
    from netweld import evaluate

    run_model = evaluate.run_model
    monkeypatch.setattr(evaluate, "run_model", lambda *given: [run_model(*given)[0] * 1.001])
    code, _, err = cli("demo")
    assert code == 1
    assert "differs from the reference evaluator" in err
