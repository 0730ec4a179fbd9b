"""Every family of kernels as NEON object code, exported as one library and run under qemu-user."""

import os
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from onnx.compose import add_prefix_graph

from tests.codegen.families import FAMILIES
from tests.codegen.sweeps import Sweep
from tests.oracle import assert_agrees, run_ort

TOOLS = ("make", "aarch64-linux-gnu-gcc", "qemu-aarch64")


@pytest.mark.skipif(not all(map(shutil.which, TOOLS)), reason=f"needs {', '.join(TOOLS)}")
@pytest.mark.parametrize("draw", range(0, int(os.environ.get("NETWELD_SWEEP", "1")), 2))
def test_neon_agrees_under_qemu(cli, tmp_path, draw):
    model, feeds, expected = Sweep("dense", 0).proto, [], []
    model.ClearField("graph")
    for name in FAMILIES:
        sweep = Sweep(name, 9000 + draw)
        model.graph.MergeFrom(add_prefix_graph(sweep.proto.graph, name))
        (inputs,) = sweep.all_feeds()
        feeds += inputs.values()
        expected += [(name, output) for output in run_ort(sweep.proto, inputs)]
    onnx.save(model, tmp_path / "all.onnx")
    (tmp_path / "in").write_bytes(b"".join(array.tobytes() for array in feeds))

    outcome = cli("export", tmp_path / "all.onnx", tmp_path, "--isa", "neon")
    assert outcome.code == 0, outcome.err
    for command in (["make"], ["qemu-aarch64", "example", "in", "out"]):
        subprocess.run(command, cwd=tmp_path, check=True, timeout=300)

    with (tmp_path / "out").open("rb") as results:
        for name, like in expected:
            print(name)
            assert_agrees(np.fromfile(results, like.dtype, like.size).reshape(like.shape), like)
        assert not results.read()
