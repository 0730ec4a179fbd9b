import errno
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netweld
from netweld.bench.demo_model import INPUT_SHAPE, demo_model
from netweld.export.names import derived_name
from netweld.runtime.host import runnable_isas
from tests.cli.models import save_conv_model, save_flatbuffer_model, save_model
from tests.export.examples import (
    STRICT,
    assert_example_agrees,
    call,
    needs,
    needs_arm,
    needs_c,
    results_like,
    run_example,
)

IMAGE = {"image": np.random.default_rng(0).standard_normal(INPUT_SHAPE, np.float32)}
SMALL = ("--input-shape", "1x3x8x8")


@pytest.fixture
def network(tmp_path):
    onnx.save(demo_model(), tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


@pytest.fixture
def small(tmp_path):
    return save_conv_model(tmp_path / "small.onnx")


@needs_c
@pytest.mark.parametrize("isa", runnable_isas())
def test_a_network_agrees_and_equals_its_session(build, network, isa):
    folder = build(network, "--isa", isa)
    assert_example_agrees(folder, network, IMAGE)
    expected = netweld.compile(network, isa=isa).run(None, IMAGE)
    np.testing.assert_array_equal(results_like(expected, folder, IMAGE), expected)


@needs_arm
def test_neon_agrees_under_qemu(build, network):
    assert_example_agrees(build(network, "--isa", "neon"), network, IMAGE, ["qemu-aarch64"])


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
@pytest.mark.parametrize(
    ("flags", "emulator"),
    [
        pytest.param([], [], marks=needs_c, id="host"),
        pytest.param(["--isa", "neon"], ["qemu-aarch64"], marks=needs_arm, id="neon"),
    ],
)
def test_zoo_models_agree(build, zoo, name, flags, emulator):
    folder = build(zoo.path(name), *flags)
    assert_example_agrees(folder, zoo.path(name), zoo.feeds(name)[0], emulator)


@needs("make", "cc", "nm", "ldd")
def test_few_symbols_and_only_the_c_library(build, small):
    folder = build(small, *SMALL)
    defined = call("nm", "--extern-only", "--defined-only", "-j", folder / "nw_small.o").stdout
    assert defined.split() == [
        f"nw_small_{each}" for each in ("close", "open", "open_memory", "run", "seed")
    ]
    libraries = set(re.findall(r"\blib(\w+)\.so", call("ldd", folder / "example").stdout))
    assert {"c"} <= libraries <= {"c", "m", "pthread"}


@needs_c
def test_two_models_share_a_program_its_threads_and_a_forked_child(build, tmp_path):
    text = """(float[1, 16, 24, 24] x) => (float[1, 16, 24, 24] y) {
        inner = Conv<pads = [1, 1, 1, 1]>(x, w)
        y = Conv<pads = [1, 1, 1, 1]>(inner, w)
    }"""
    for seed, name in enumerate("ab"):
        weights = np.random.default_rng(seed).standard_normal((16, 16, 3, 3), np.float32)
        build(save_model(tmp_path / "model.onnx", text, w=weights), "--name", name, folder=name)
    source = Path(__file__).with_name("concurrent.c")
    made = call("cc", "-I.", source, "a/nw_a.o", "b/nw_b.o", "-pthread", "-lm", cwd=tmp_path)
    assert made.returncode == 0, made.stderr
    outcome = call("./a.out", cwd=tmp_path)
    assert outcome.returncode == 0, outcome.stderr


@needs_c
def test_a_seed_gives_the_draws_of_a_session_with_that_seed(build, tmp_path):
    text = "(float[9] x) => (float[9] y) { y = RandomNormalLike(x) }"
    folder = build(model := save_model(tmp_path / "noise.onnx", text))
    (folder / "seeded.c").write_text("""#include <stdio.h>
        #include "nw_noise.h"
        int main(void) {
            float x[9] = {0}, y[9];
            const void *inputs[] = {x};
            void *outputs[] = {y};
            nw_noise_model *model;
            if (nw_noise_open(&model, NW_NOISE_WEIGHTS_FILE, 1)) return 1;
            nw_noise_seed(model, 41);
            if (nw_noise_run(model, inputs, outputs)) return 1;
            for (int n = 0; n < 9; n++) printf("%.9g ", y[n]);
        }""")
    assert call("cc", "seeded.c", "nw_noise.o", "-pthread", "-lm", cwd=folder).returncode == 0
    session = netweld.compile(model)
    session.seed(41)
    (expected,) = session.run(None, {"x": np.zeros(9, np.float32)})
    np.testing.assert_array_equal(np.float32(call("./a.out", cwd=folder).stdout.split()), expected)


@needs_c
def test_outputs_of_every_origin(build, tmp_path):
    model = save_model(
        tmp_path / "m.onnx",
        """(float[4, 6] x, int64[3] picks, float[2] unused) => (float[4, 6] y, float[4, 6] twin,
            float[4, 6] x, float[2, 6] top, float[2, 6] bottom, float[6, 4] turned, int64[2] shape,
            float[5] w, bool[4, 6] signs, float[3, 6] rows, float total, float[0, 6] nothing) {
            y = Relu(x)
            twin = Identity(y)
            negated = Neg(x)
            top, bottom = Split(negated)
            turned = Transpose(x)
            shape = Shape(x)
            signs = Less(x, y)
            rows = Gather(x, picks)
            total = ReduceSum<keepdims = 0>(x)
            nothing = Slice(x, zero, zero)
        }""",
        w=np.arange(5, dtype=np.float32),
        zero=np.zeros(1, np.int64),
    )
    x = np.random.default_rng(0).standard_normal((4, 6), np.float32)
    feeds = {"x": x, "picks": np.array([3, -1, 0]), "unused": np.ones(2, np.float32)}
    folder = build(model)
    assert_example_agrees(folder, model, feeds)
    wrong = run_example(folder, (feeds | {"picks": np.array([0, 4, 0])}).values())
    assert (wrong.returncode, "out of range" in wrong.stderr) == (1, True)
    assert "shorter" in run_example(folder, [x]).stderr


@needs_c
def test_a_model_without_kernels(build, tmp_path):
    model = save_model(tmp_path / "m.onnx", "(float[6] x) => (float[6] y) { y = Identity(x) }")
    assert_example_agrees(build(model), model, {"x": np.arange(6, dtype=np.float32)})


@needs_c
def test_a_tflite_model(build, tmp_path):
    model = save_flatbuffer_model(tmp_path / "m.tflite")
    session = netweld.compile(model)
    (declared,) = session.get_inputs()
    feeds = {declared.name: np.random.default_rng(0).random(declared.shape, np.float32)}
    expected = session.run(None, feeds)
    np.testing.assert_array_equal(results_like(expected, build(model), feeds), expected)


@needs_c
def test_bad_weights_get_their_error_codes(build, small):
    folder = build(small, *SMALL)
    path, image = folder / "nw_small.weights", np.ones((1, 3, 8, 8), np.float32)
    good = path.read_bytes()

    def flipped(position):
        return good[:position] + bytes([good[position] ^ 1]) + good[position + 1 :]

    for content, words in [
        (b"", "not a weights file"),
        (small.read_bytes(), "not a weights file"),
        (flipped(8), "another version"),
        (flipped(40), "another export"),
        (flipped(100), "damaged"),
        (flipped(len(good) - 1), "damaged"),
        (good[:30], "truncated"),
        (good[:-1], "truncated"),
        (good + b"\n", "damaged"),
    ]:
        path.write_bytes(content)
        outcome = run_example(folder, [image])
        assert (outcome.returncode, words in outcome.stderr) == (1, True), outcome.stderr
    path.unlink()
    assert "cannot be read" in run_example(folder, [image]).stderr
    assert not (folder / "out.bin").exists()


@needs("make", "cc", "qemu-x86_64")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 host")
@pytest.mark.parametrize(
    ("isa", "able", "unable"),
    [
        ("avx512", [], ["qemu64", "Haswell"]),
        ("avx2", ["Haswell"], ["qemu64", "IvyBridge", "Haswell,-xsave"]),
        ("generic", ["qemu64"], []),
    ],
)
def test_a_cpu_without_the_isa_gets_an_error_code(build, small, isa, able, unable):
    folder, feeds = build(small, *SMALL, "--isa", isa), {"x": np.ones((1, 3, 8, 8), np.float32)}
    for cpu in able:
        assert_example_agrees(folder, small, feeds, ["qemu-x86_64", "-cpu", cpu])
    for cpu in unable:
        outcome = run_example(folder, feeds.values(), ["qemu-x86_64", "-cpu", cpu])
        assert (outcome.returncode, "lacks the instructions" in outcome.stderr) == (1, True)


@needs_c
def test_names_stay_text(build, small, tmp_path):
    names = ['a"b */ \\ ??/\n#error é7 %s {{ name }}', "../</script>\r"]
    model = onnx.load(small)
    model.graph.input[0].name = model.graph.node[0].input[0] = names[0]
    model.graph.output[0].name = model.graph.node[-1].output[0] = names[1]
    model.graph.node[0].name = model.graph.name = names[0]
    onnx.save(model, path := tmp_path / '3 $(x) "q";*.v2.onnx')
    folder = build(path, *SMALL, folder="a folder")
    assert_example_agrees(folder, model, {names[0]: np.ones((1, 3, 8, 8), np.float32)})
    (folder / "names.c").write_text("""#include <stdio.h>
        #include "nw_3_x_q_v2.h"
        int main(void) { fputs(NW_3_X_Q_V2_INPUT_0_NAME NW_3_X_Q_V2_OUTPUT_0_NAME, stdout); }\n""")
    assert call("cc", *STRICT.split(), "names.c", cwd=folder).returncode == 0
    assert subprocess.check_output([folder / "a.out"]).decode() == "".join(names)


def test_derived_names_are_identifiers_and_stay_apart():
    stems = ["example", "int", "..", "--", "模型", "网络", "x" * 300, "x" * 301, "a\udcff", "a"]
    names = list(map(derived_name, stems))
    assert len(set(names)) == len(stems)
    assert all(re.fullmatch(r"nw_[a-z0-9_]{1,60}", name) for name in names)


def test_exporting_needs_no_other_program(small, tmp_path):
    command = [sys.executable, "-m", "netweld", "export", small, tmp_path / "out", *SMALL]
    assert call(*command, "--isa", "neon", env=os.environ | {"PATH": ""}).returncode == 0
    assert (tmp_path / "out/nw_small.o").read_bytes()[18] == 183  # ELF's number for AArch64


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        ("(float[] x) => (float[] y) { y = Relu(x) }", [], ["'x'", "--input-shape"]),
        ("(float[2, 2] x) => (float y) { y = Det(x) }", [], ["NumPy", "Det (1)"]),
        ("(uint64 x, float z) => (float y) { y = Neg(z) }", [], ["'x'", "uint64"]),
        ("(float[2] x) => (float[2] y) { y = Relu(x) }", ["--name", "../x"], ["'../x'"]),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(cli, tmp_path, text, flags, words):
    code, _, err = cli("export", save_model(tmp_path / "m.onnx", text), tmp_path / "out", *flags)
    assert code == 1
    assert all(word in err for word in words), err
    assert not (tmp_path / "out").exists()


def test_a_makefile_of_the_users_is_kept(cli, small, tmp_path):
    assert cli("export", small, tmp_path, *SMALL).code == 0
    assert cli("export", small, tmp_path, *SMALL).code == 0
    (tmp_path / "Makefile").write_text("mine")
    assert "Makefile" in cli("export", small, tmp_path, *SMALL).err
    assert (tmp_path / "Makefile").read_text() == "mine"


def test_a_full_disk_changes_nothing(cli, small, tmp_path, monkeypatch):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def fail(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    cli("export", small, tmp_path / "old", *SMALL)
    before = contents()
    monkeypatch.setattr(os, "fsync", fail)
    for folder in ("old", "new/deep"):
        code, _, err = cli("export", small, tmp_path / folder, "--input-shape", "1x3x9x9")
        assert (code, "No space left" in err) == (1, True)
    assert contents() == before
