"""Kernels and weights for other sizes are made when a size first needs them."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import netweld
from netweld.pipeline import compilers, postponed
from netweld.pipeline.cache import folder
from netweld.runtime import host
from tests.cli.models import save_model
from tests.oracle import assert_agrees, run_ort

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.standard_normal((96, 96, 3, 3), np.float32)
SMALL, LARGE = ({"x": RANDOM.standard_normal((1, 96, n, n), np.float32)} for n in (2, 24))
SMALL_CACHES = {"l2": 128 << 10, "l3": 4 << 20}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(host, "_cache_sizes", lambda: SMALL_CACHES)
    monkeypatch.setattr(host, "_has_spare_adders", lambda: False)
    monkeypatch.setattr(postponed, "_in_memory", {})
    return tmp_path / "cache"


@pytest.fixture
def model(tmp_path):
    text = "(float[n, 96, h, w] x) => (float[] y) { y = Conv<pads = [1, 1, 1, 1]>(x, k) }"
    return save_model(tmp_path / "model.onnx", text, k=WEIGHTS)


def made(session):
    return sum(map(bool, session._main.stock.kernels)), session.summary.weight_bytes


def afresh(model):
    postponed._in_memory.clear()
    return netweld.compile(model, 1)


def test_a_session_holds_only_what_its_sizes_have_needed(model):
    session = afresh(model)
    kernels, weights = made(session)
    assert weights < WEIGHTS.nbytes / 10
    assert_agrees(session.run(None, LARGE), run_ort(model, LARGE), 1e-5)
    weights = session.summary.weight_bytes
    assert made(session)[0] == kernels and weights > WEIGHTS.nbytes
    for _ in range(2):
        assert_agrees(session.run(None, SMALL), run_ort(model, SMALL), 1e-5)
        assert made(session) == (kernels + 1, weights + WEIGHTS.nbytes)


@pytest.mark.parametrize("megabytes", ["0", "100"])
def test_results_do_not_depend_on_earlier_sizes(model, monkeypatch, megabytes):
    monkeypatch.setenv("NETWELD_CACHE_MB", megabytes)
    first, second = afresh(model), afresh(model)
    forwards = [first.run(None, feeds) for feeds in (SMALL, LARGE, SMALL)]
    postponed._in_memory.clear()
    backwards = [second.run(None, feeds) for feeds in (LARGE, SMALL, LARGE)]
    np.testing.assert_equal(forwards, [backwards[1], backwards[0], backwards[1]])


def test_a_new_size_needs_neither_the_model_nor_the_cache(model, tmp_path):
    expected, data = run_ort(model, SMALL), tmp_path / "k.bin"
    onnx.save(onnx.load(model), model, save_as_external_data=True, location=data.name)
    sessions = afresh(model), afresh(model)
    model.unlink(), data.unlink(), folder.clear()
    for session in sessions:
        postponed._in_memory.clear()
        assert_agrees(session.run(None, SMALL), expected, 1e-5)


def test_a_warm_process_gets_old_and_new_sizes_without_onnx(model):
    afresh(model).run(None, SMALL)
    program = f"""import sys, netweld, numpy
from netweld.runtime import host
host._cache_sizes = lambda: {SMALL_CACHES}
host._has_spare_adders = lambda: False
session = netweld.compile(sys.argv[1], 1)
for size in (2, 24):
    session.run(None, dict(x=numpy.ones((1, 96, size, size), "f")))
    print(*(name in sys.modules for name in ("onnx", "netweld.program.packing")))"""
    printed = subprocess.check_output([sys.executable, "-c", program, model], text=True)
    assert printed.splitlines() == ["False False", "False True"]


def test_threads_forks_and_pickles_meet_new_sizes(model):
    session, feeds = afresh(model), [SMALL, LARGE] * 4
    expected = [afresh(model).run(None, each) for each in feeds[:2]] * 4
    postponed._in_memory.clear(), folder.clear()
    if not (child := os.fork()):
        try:
            os._exit(not np.array_equal(session.run(None, SMALL), expected[0]))
        finally:
            os._exit(2)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(lambda x: session.run(None, x), feeds)), expected)
    np.testing.assert_equal(pickle.loads(pickle.dumps(session)).run(None, SMALL), expected[0])
    assert os.waitpid(child, 0)[1] == 0


def test_an_interrupted_first_need_leaves_the_session_whole(model, monkeypatch):
    def interrupt(*given):
        raise KeyboardInterrupt

    session = afresh(model)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(compilers, "compile_object", interrupt)
        session.run(None, SMALL)
    assert_agrees(session.run(None, SMALL), run_ort(model, SMALL), 1e-5)


@pytest.mark.parametrize("suffix", [folder.WEIGHTS, folder.KERNEL])
def test_damaged_filters_weights_and_kernels_are_made_again(model, cache, suffix):
    expected = afresh(model).run(None, SMALL)
    for file in cache.glob(f"*{suffix}"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 64
        file.unlink(), file.write_bytes(content)
    session = afresh(model)
    np.testing.assert_equal(session.run(None, SMALL), expected)
    assert_agrees(session.run(None, LARGE), run_ort(model, LARGE), 1e-5)


def test_models_share_their_kernels(model, tmp_path, monkeypatch):
    afresh(model)
    other = onnx.load(model)
    other.graph.initializer[0].raw_data = (WEIGHTS * 2).tobytes()
    monkeypatch.setattr(compilers, "compile_object", None)
    assert_agrees(netweld.compile(other, 1).run(None, LARGE), run_ort(other, LARGE), 1e-5)
