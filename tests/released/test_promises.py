"""Programs written against a release keep working, and what it stored still opens.

The other files here never change. Those named 523daa1 come from that commit, release 0.1.
"""

import os
import pickle
import pickletools
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netweld

HERE = Path(__file__).parent
X = np.ones((2, 4), np.float32)
WEIGHT = np.arange(4, dtype=np.float32)


@pytest.fixture
def scaler(tmp_path, monkeypatch):
    """The model of the stored pickles."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> '
        "g (float[n,4] x) => (float[n,4] y) { y = Mul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHT, "w"))
    onnx.save(model, "scale.onnx")
    return "scale.onnx"


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_program_written_against_the_release(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    subprocess.run([sys.executable, HERE / "use_523daa1.py"], cwd=tmp_path, check=True, timeout=900)


@pytest.mark.parametrize(
    "name", ["external_data_523daa1", "path_523daa1", "compat_523daa1", "format_1"]
)
def test_a_stored_pickle_opens_with_its_options(name, scaler):
    if not name.startswith("path"):
        Path(scaler).unlink()
    session = pickle.loads((HERE / f"{name}.pickle").read_bytes())
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert each.get_inputs()[0].shape == [2, 4]
        np.testing.assert_array_equal(each.run(None, {"x": X}), [X * WEIGHT])


def test_a_new_pickle_names_one_function_and_no_class(scaler):
    pickled = pickle.dumps(netweld.compile(scaler, np.int64(1), {"x": [np.int8(2), 4]}), 3)
    named = [name for op, name, _ in pickletools.genops(pickled) if op.name == "GLOBAL"]
    assert named == ["netweld _unpickle"]


def test_a_pickle_from_a_newer_version_is_refused(scaler):
    unpickle, (version, state) = netweld.compile(scaler).__reduce__()
    with pytest.raises(netweld.NetweldError, match="pickled by a newer netweld"):
        unpickle(version + 1, state)
