import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import onnx
import pytest

import netweld
from netweld.pipeline import generate
from netweld.pipeline.cache import folder, keys
from netweld.program import codec
from netweld.program.checksum import MULTIPLIER, checksum
from netweld.runtime import cores, host
from tests.cli.models import save_conv_model, save_flatbuffer_model, save_model
from tests.oracle import assert_agrees, run_ort

FEEDS = {"x": np.random.default_rng(0).standard_normal((2, 3, 9, 7), np.float32)}
ONES = {"x": np.ones(300, np.float32)}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NETWELD_CACHE_MB", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    """Gains an item whenever a model is compiled afresh."""
    seen, real = [], generate.generate
    monkeypatch.setattr(generate, "generate", lambda *a, **k: seen.append(1) or real(*a, **k))
    return seen


@pytest.fixture
def model(tmp_path):
    return save_conv_model(tmp_path / "model.onnx")


def save_adder(path, amount, size=300, *, external=False):
    path.parent.mkdir(exist_ok=True)
    text = f"(float[{size}] x) => (float[{size}] y) {{ y = Add(x, w) }}"
    save_model(path, text, w=np.arange(size, dtype=np.float32) * amount)
    if external:
        path.with_name("w.bin").unlink(missing_ok=True)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="w.bin")
    return path


def amount_added(path):
    return netweld.compile(path).run(None, ONES)[0][1] - 1


def test_a_warm_session_is_the_same_session(model, builds, tmp_path):
    cold = netweld.compile(model)
    copy = shutil.copy(model, tmp_path / "copy.onnx")
    for source in (model, copy, model.read_bytes(), onnx.load(model)):
        warm = netweld.compile(source)
        np.testing.assert_array_equal(warm.run(None, FEEDS), cold.run(None, FEEDS))
        assert (warm.summary, warm.get_inputs()) == (cold.summary, cold.get_inputs())
    assert len(builds) == 1
    assert_agrees(warm.run(None, FEEDS), run_ort(model, FEEDS))


def test_the_warm_path_imports_nothing_heavy(model, tmp_path):
    models = [model, save_adder(tmp_path / "a.onnx", 1, external=True)]
    models.append(save_flatbuffer_model(tmp_path / "model.tflite"))
    for path in models:
        netweld.compile(path)
    program = """import sys, netweld, numpy
sessions = list(map(netweld.compile, sys.argv[1:]))
sessions[0].run(None, {"x": numpy.ones((1, 3, 8, 8), "float32")})
print(*sys.modules)"""
    imported = subprocess.check_output([sys.executable, "-c", program, *models], text=True).split()
    assert "llvmlite" in imported
    assert not {"onnx", "onnx_ir", "sympy", "rich", "netweld.lower", "netweld.codegen"} & {
        *imported
    }


def test_the_key_covers_options_machine_and_generator(model, builds, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    options = [{}, {"threads": 1}, {"winograd": False}, {"isa": "generic"}]
    options += [{"input_shapes": {"x": [size, 3, 9, 7]}} for size in (1, 2)]
    for each in options * 2:
        netweld.compile(model, **each)
    assert len(builds) == len(options)
    real = host.host_machine
    monkeypatch.setattr(host, "host_machine", lambda *given: replace(real(*given), l2=123 << 10))
    netweld.compile(model)
    monkeypatch.setattr(keys, "generator_digest", lambda: "another")
    netweld.compile(model)
    assert len(builds) == len(options) + 2


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("stamps", [False, True])
def test_new_weights_of_the_same_size_and_time_are_seen(tmp_path, monkeypatch, external, stamps):
    if stamps:
        monkeypatch.setattr(keys, "_NOTED_BYTES", 0)
        monkeypatch.setattr(keys, "_SETTLED_NANOSECONDS", -(10**9))
        monkeypatch.setattr("netweld.pipeline.source._COPIED_BYTES", 0)
    for amount in (1, 2, 1, 3):
        time.sleep(0.02 * stamps)  # past the clock's tick, which settling otherwise sees to
        path = save_adder(tmp_path / "m" / "a.onnx", amount, external=external)
        for file in path.parent.iterdir():
            os.utime(file, (1000, 1000))
        assert amount_added(path) == amount_added(path) == amount


def test_one_graph_with_two_sets_of_external_weights(tmp_path, builds):
    paths = [save_adder(tmp_path / str(n) / "a.onnx", n, external=True) for n in (1, 2)]
    assert paths[0].read_bytes() == paths[1].read_bytes()
    assert list(map(amount_added, paths * 2)) == [1, 2, 1, 2]
    assert len(builds) == 2


def test_a_warm_cache_refuses_what_a_cold_one_does(tmp_path):
    path = save_adder(tmp_path / "m" / "a.onnx", 1, external=True)
    netweld.compile(path)
    with pytest.raises(netweld.NetweldError, match="pass its path"):
        netweld.compile(path.read_bytes())
    moved = path.with_name("w.bin").rename(tmp_path / "w.bin")
    with pytest.raises(netweld.NetweldError, match="missing"):
        netweld.compile(path)
    path.with_name("w.bin").symlink_to(moved)
    with pytest.raises(netweld.NetweldError, match="outside"):
        netweld.compile(path)


@pytest.mark.parametrize("suffix", [folder.ENTRY, folder.WEIGHTS])
def test_damage_anywhere_is_noticed_and_repaired(tmp_path, cache, builds, suffix):
    path = save_adder(tmp_path / "a.onnx", 2, 320)
    netweld.compile(path)
    (entry,) = cache.glob(f"*{suffix}")
    good = entry.read_bytes()
    places = [*range(0, len(good), len(good) // 12), *range(len(good) - 12, len(good))]
    # No result depends on the line that follows the last weight.
    places = [at for at in places if suffix == folder.ENTRY or not 1280 <= at < 1344]
    flipped = [good[:at] + bytes([good[at] ^ 16]) + good[at + 1 :] for at in places]
    damaged = [b"", good[:9], good[:-1], good[1:], good + b"\0", bytes(len(good)), *flipped]
    for content in damaged:
        entry.unlink()
        entry.write_bytes(content)
        assert netweld.compile(path).run(None, {"x": np.ones(320, "f")})[0][319] == 639
        assert entry.read_bytes() == good
    assert len(builds) == 1 + len(damaged)


def test_thread_counts_and_variants_share_their_weights(tmp_path, cache, builds, monkeypatch):
    monkeypatch.setattr(cores, "usable_cores", lambda: 2)
    text = "(float[n, 64] x, float[m, 64] z) => (float[] y) { a = Add(x, z) y = MatMul(a, w) }"
    weights = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    path = save_model(tmp_path / "m.onnx", text, w=weights)
    feeds = {"x": weights[:5, :64], "z": weights[5:6, :64]}
    for threads in (1, 2, 1):
        session = netweld.compile(path, threads)
        assert_agrees(session.run(None, feeds), run_ort(path, feeds))
        (variant,) = session._variants.values()
        assert variant.weights.packs == session._main.weights.packs
    assert len(builds) == len(list(cache.glob("*.entry"))) == 4
    assert sum(file.stat().st_size for file in cache.glob("*.weights")) < 1.1 * weights.nbytes


def test_a_model_too_large_for_it_gets_one_warning(tmp_path, cache, monkeypatch, recwarn):
    monkeypatch.setenv("NETWELD_CACHE_MB", "1")
    for threads in (1, 1, 2):
        netweld.compile(save_adder(tmp_path / "large.onnx", 7, 300_000), threads)
    assert ["NETWELD_CACHE_MB" in str(warning.message) for warning in recwarn] == [True]
    assert {file.suffix for file in cache.iterdir()} == {".kernel"}


def test_an_entry_under_another_name_and_a_damaged_note_are_ignored(tmp_path, cache):
    paths = [save_adder(tmp_path / str(n) / "a.onnx", n, external=True) for n in (1, 2)]
    assert list(map(amount_added, paths)) == [1, 2]
    shutil.copy(*cache.glob("*.entry"))
    assert list(map(amount_added, paths)) == [1, 2]
    for note in cache.glob("*.note"):
        note.write_bytes(note.read_bytes()[:-2])
    assert list(map(amount_added, paths)) == [1, 2]


def test_another_users_entry_is_not_run(model, cache, builds, monkeypatch):
    netweld.compile(model)
    if os.geteuid() == 0:
        os.chown(next(cache.glob("*.entry")), 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    netweld.compile(model)
    assert len(builds) == 2


def test_an_unusable_folder_costs_only_time(model, monkeypatch, cli):
    monkeypatch.setenv("NETWELD_CACHE_DIR", str(model / "below a file"))
    assert_agrees(netweld.compile(model).run(None, FEEDS), run_ort(model, FEEDS))
    assert "Entries: 0" in cli("cache").out


def test_the_entry_used_longest_ago_goes_first(tmp_path, cache, builds, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_MB", "1")
    first, second, third = (save_adder(tmp_path / f"{n}.onnx", n, 100_000) for n in (1, 2, 3))
    for path in (first, second, first, third, first, third):
        for file in cache.glob("*"):
            os.utime(file, (file.stat().st_mtime - 10,) * 2)
        netweld.compile(path)
    assert len(builds) == 3
    with pytest.warns(UserWarning, match="the cache holds 1 MB"):
        netweld.compile(save_adder(tmp_path / "large.onnx", 1, 300_000))
    assert 800_000 < sum(file.stat().st_size for file in cache.iterdir()) <= 10**6


def test_only_abandoned_drafts_are_removed(model, cache):
    cache.mkdir()
    old, young = (cache / f"{digit * 64}.draft" for digit in "01")
    old.touch(), young.touch()
    os.utime(old, (0, 0))
    netweld.compile(model)
    assert (old.exists(), young.exists()) == (False, True)


def test_a_limit_of_zero_turns_it_off(model, cache, monkeypatch):
    monkeypatch.setenv("NETWELD_CACHE_MB", "0")
    netweld.compile(model)
    assert not cache.exists()
    monkeypatch.setenv("NETWELD_CACHE_MB", "lots")
    with pytest.raises(netweld.NetweldError, match="NETWELD_CACHE_MB"):
        netweld.compile(model)


def test_processes_fill_and_clear_it_at_once(tmp_path, cache):
    program = """import sys, netweld, numpy
from netweld.pipeline.cache import folder
for turn in range(30):
    session = netweld.compile(sys.argv[1])
    if turn % 3 == 0:
        folder.clear()
    assert session.run(None, {"x": numpy.ones(300, "float32")})[0][299] == 599"""
    command = [sys.executable, "-c", program, save_adder(tmp_path / "a.onnx", 2)]
    processes = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait(120) for process in processes] == [0, 0]
    suffixes = sorted(file.suffix for file in cache.iterdir() if file.suffix != folder.KERNEL)
    assert suffixes == [".entry", ".note", ".weights"]


@pytest.mark.parametrize("word", ["clear", "--clear"])
def test_the_command_shows_and_clears_only_its_own_files(cli, model, cache, word):
    netweld.compile(model)
    (cache / "mine.entry").write_text("mine")
    assert all(text in cli("cache").out for text in (str(cache), "Entries: 1"))
    assert "Entries: 0" in cli("cache", word).out
    assert [file.name for file in cache.iterdir()] == ["mine.entry"]


def test_a_program_with_every_kind_of_step_survives_its_encoding(tmp_path, builds):
    path = save_model(
        tmp_path / "m.onnx",
        """(float[n, 3, h, w] x, bool flag) => (float[n, 3, ?, ?] y, int64[] found, float[] d) {
            large = Resize<mode = "linear">(x, , scales)
            pooled = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 0, 0]>(large)
            y = If(flag) <
                then_branch = a () => (float[n, 3, ?, ?] p) { p = Relu(pooled) },
                else_branch = b () => (float[n, 3, ?, ?] q) { q = Neg(pooled) }>
            found = NonZero(x)
            square = Reshape(x, cube)
            d = Det(square)
        }""",
        scales=np.array([1, 1, 1.5, 2.25], np.float32),
        cube=np.array([-1, 1, 1]),
    )
    netweld.compile(path)
    for flag in (True, False):
        feeds = FEEDS | {"flag": np.array(flag)}
        assert_agrees(netweld.compile(path).run(None, feeds), run_ort(path, feeds))
    assert len(builds) == 1
    script = netweld.compile(path)._main.script
    assert codec.loads(codec.dumps(script)) == script


@pytest.mark.parametrize("words", [0, 1, 511, 512, 513, 2000])
def test_the_checksum_is_its_formula(words):
    data, total = np.random.default_rng(words).integers(0, 256, words * 8, np.uint8), 0
    for word in data.view(np.uint64).tolist():
        total = (total * MULTIPLIER + word) % 2**64
    assert checksum(data) == total
