"""Builds an export's example, and runs it."""

import shutil
import subprocess

import numpy as np
import pytest

from tests.oracle import assert_agrees, run_ort

STRICT = "-O1 -std=c99 -pedantic -Wall -Wextra -Werror -trigraphs"


def needs(*programs):
    absent = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(absent), reason=f"needs {', '.join(absent)}")


needs_c = needs("make", "cc")
needs_arm = needs("make", "aarch64-linux-gnu-gcc", "qemu-aarch64")


def call(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def spelled(shape):
    return ",".join(map(str, shape))


def run_example(folder, inputs, emulator=(), shapes=()):
    (folder / "in.bin").write_bytes(b"".join(array.tobytes() for array in inputs))
    flags = [word for shape in shapes for word in ("--shape", spelled(shape))]
    return call(*emulator, folder / "example", *flags, folder / "in.bin", folder / "out.bin")


def results_like(expected, folder, feeds, emulator=(), *, shaped=False):
    shapes = [array.shape for array in feeds.values() if shaped]
    outcome = run_example(folder, feeds.values(), emulator, shapes)
    assert outcome.returncode == 0, outcome.stderr
    assert outcome.stdout.splitlines() == [spelled(like.shape) for like in expected if shaped]
    with (folder / "out.bin").open("rb") as file:
        results = [
            np.fromfile(file, like.dtype, like.size).reshape(like.shape) for like in expected
        ]
        assert not file.read()
    return results


def assert_example_agrees(folder, model, feeds, emulator=(), *, shaped=False):
    expected = run_ort(model, feeds)
    assert_agrees(results_like(expected, folder, feeds, emulator, shaped=shaped), expected)
