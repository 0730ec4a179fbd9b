"""Options, and a session's hold on its model."""

import multiprocessing
import pickle
import shutil
import sys
import threading
import time

import numpy as np
import onnx
import pytest

import netweld
from netweld.codegen.peak import peak_module
from netweld.codegen.target import compile_object
from netweld.pipeline import compilers, source
from netweld.pipeline.compile import compile_model, peak_flops
from netweld.runtime import host
from tests.cli.models import save_model

X = np.arange(300, dtype=np.float32)[None]


def save_scaler(path, factor, *, external=False):
    """Feeding `shift` makes the session go back to the model for a variant."""
    text = """(float[n, 300] x, float[1] shift) => (float[n, 300] y) {
        scaled = Mul(x, w)
        y = Add(scaled, shift)
    }"""
    save_model(path, text, w=X * factor, shift=np.zeros(1, np.float32))
    if external:
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
    return path


def assert_scales_by(session, factor):
    shift = np.ones(1, np.float32)
    np.testing.assert_array_equal(session.run(None, {"x": X}), [X * X * factor])
    np.testing.assert_array_equal(session.run(None, {"x": X, "shift": shift}), [X * X * factor + 1])


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_MB", "0")
    (tmp_path / "models").mkdir()
    return save_scaler(tmp_path / "models" / "m.onnx", 2)


@pytest.fixture
def large_files(monkeypatch):
    monkeypatch.setattr(source, "_COPIED_BYTES", 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"threads": threads}, "threads must be") for threads in (0, -1, 1.5, "2", True)),
        *(({"isa": isa}, "isa must be one of") for isa in ("sse", 2, ["avx2"])),
        *(({"winograd": flag}, "winograd must be") for flag in ("no", None)),
        ({"isa": "neon" if host.architecture() == "x86_64" else "avx2"}, "this CPU cannot run"),
        ({"input_shapes": [1, 300]}, "must map input names"),
        ({"input_shapes": {"x": "1,300"}}, "'x' must be a list"),
        ({"input_shapes": {"x": [True, 300]}}, "not a size or a name"),
        ({"input_shapes": {"x": [300]}}, "rank 2"),
        ({"input_shapes": {"z": [1, 300]}}, "no input 'z'"),
    ],
)
def test_bad_options(path, options, message):
    with pytest.raises(netweld.NetweldError, match=message):
        netweld.compile(path, **options)


def test_bad_sources(path):
    for model, message in [
        (3, "not int"),
        (path.parent, "a folder"),
        ("absent.onnx", "cannot read absent.onnx"),
        (b"", "empty"),
    ]:
        with pytest.raises(netweld.NetweldError, match=message):
            netweld.compile(model)


def test_progress_is_told(path):
    said = []
    compile_model(path, progress=said.append)
    assert (said[0], said[-1]) == ("Reading the model", "Compiled 2 of 2 functions")


def test_later_changes_to_the_arguments_are_not_seen(path):
    proto, content, shapes = onnx.load(path), bytearray(path.read_bytes()), {"x": [np.int8(1), 300]}
    sessions = [netweld.compile(each, np.int64(1), shapes) for each in (proto, content)]
    proto.Clear(), content.clear(), shapes["x"].clear()
    for session in sessions:
        assert_scales_by(session, 2)


def test_a_small_file_may_be_overwritten(path):
    session = netweld.compile(path)
    save_scaler(path, 3)
    assert_scales_by(session, 2)
    assert_scales_by(pickle.loads(pickle.dumps(session)), 2)


def test_a_large_file_may_be_replaced_and_the_folder_left(path, large_files, monkeypatch):
    monkeypatch.chdir(path.parent)
    first, second = netweld.compile(path.name), netweld.compile(path.name)
    monkeypatch.chdir("..")
    assert_scales_by(first, 2)
    path.unlink()
    save_scaler(path, 3)
    assert_scales_by(second, 2)
    assert_scales_by(pickle.loads(pickle.dumps(second)), 2)


def test_a_large_file_that_is_overwritten_is_an_error_only_where_it_is_needed(path, large_files):
    session = netweld.compile(path)
    save_scaler(path, 3)
    np.testing.assert_array_equal(session.run(None, {"x": X}), [X * X * 2])
    for need in (pickle.dumps, lambda session: assert_scales_by(session, 2)):
        with pytest.raises(netweld.NetweldError, match=r"m\.onnx has changed"):
            need(session)


@pytest.mark.parametrize("external", [False, True])
def test_a_pickle_needs_no_file(path, external):
    session = netweld.compile(save_scaler(path, 2, external=external), input_shapes={"x": [1, 300]})
    pickled = pickle.dumps(session)
    shutil.rmtree(path.parent)
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert copy.get_inputs()[0].shape == [1, 300]
    assert_scales_by(copy, 2)


def test_a_huge_model_pickles_as_its_path(path, monkeypatch):
    monkeypatch.setattr(source, "_PICKLED_BYTES", 0)
    pickled = pickle.dumps(netweld.compile(path))
    assert len(pickled) < X.nbytes
    assert_scales_by(pickle.loads(pickled), 2)


def test_a_spawned_daemonic_worker_runs_it(path):
    session = netweld.compile(path)
    path.unlink()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        results = pool.apply_async(session.run, (None, {"x": X})).get(120)
    np.testing.assert_array_equal(results, [X * X * 2])


@pytest.mark.parametrize("helper", ["working", "failing", "absent"])
def test_helper_processes_change_nothing(monkeypatch, tmp_path, helper):
    isa = host.runnable_isa(None)
    text = peak_module(isa)[0]
    texts = [text.replace("netweld_peak", f"f{n}") for n in range(6)]
    monkeypatch.setenv("NETWELD_CACHE_MB", "0")
    monkeypatch.setattr(compilers, "_CHARACTERS_PER_HELPER", 1)
    if helper != "working":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    if helper == "failing":
        (tmp_path / "python").symlink_to(shutil.which("false"))
    here = []
    monkeypatch.setattr(
        compilers, "compile_object", lambda text, isa: here.append(1) or compile_object(text, isa)
    )

    with compilers.Compilers(isa, 2) as made:
        for text in texts:
            made.add(text)
        while made._waiting and any(t.name.endswith("(_assist)") for t in threading.enumerate()):
            time.sleep(0.01)
        objects = made.finish()
    assert objects == {text: compile_object(text, isa) for text in texts}
    assert len(here) == (0 if helper == "working" else len(texts))


def test_the_peak_is_a_rate_that_a_core_can_have():
    assert 1e7 < peak_flops() < 1e13
