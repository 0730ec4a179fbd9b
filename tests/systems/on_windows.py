"""What `.ci/wine` runs in Windows' Python. It works in the current folder, and leaves an export
there with the input and output for its example."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import netweld
from benchmarks.cases import make_feeds
from benchmarks.models import build as own_model
from netweld.pipeline import generate, source
from tests.cases.building import Data, build
from tests.oracle import assert_agrees, run_ort

r = Data("windows")


def command(*arguments):
    done = subprocess.run([sys.executable, "-m", "netweld", *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return (done.stdout + done.stderr).decode(errors="replace")


def dynamic_model():
    body = """a = Conv <pads=[1,1,1,1]> (x, w); b = Relu(a); c = Conv <pads=[1,1,1,1]> (b, v)
        d = Tan(c); e = Atan(d); y = Pow(b, half); z = Cos(e)"""
    weights = {"w": r(32, 3, 3, 3) / 5, "v": r(32, 32, 3, 3) / 99, "half": np.float32(0.7)}
    model = build("(float[n,3,h,w] x) => (float[] y, float[] z)", body, **weights)
    return model, r.xs((1, 3, 64, 64), (2, 3, 33, 90))


def int8_model():
    """Its scales are powers of two, so that no rounding can differ."""
    body = """q = QuantizeLinear(x, s, zero); d = DequantizeLinear(q, s, zero)
        f = DequantizeLinear(w, s); c = Conv <pads=[1,1,1,1]> (d, f)
        y = QuantizeLinear(c, t, zero)"""
    weights = {"w": (r(32, 16, 3, 3) * 20).astype(np.int8), "zero": np.uint8(128)}
    scales = {"s": np.float32(2**-5), "t": np.float32(2**-2)}
    model = build("(float[1,16,40,40] x) => (uint8[] y)", body, **weights, **scales)
    return model, r.xs((1, 16, 40, 40))


def detection_model():
    model, cases = own_model("yolo_nms", small=True)
    return model, [make_feeds(cases[0])]


def check_cold_and_cached(name, model, all_feeds):
    onnx.save(model, f"{name}.onnx")
    cold, compile_afresh = netweld.compile(f"{name}.onnx", 2), generate.generate
    generate.generate = None
    cached = netweld.compile(f"{name}.onnx", 2)
    generate.generate = compile_afresh
    for feeds in all_feeds:
        assert_agrees(cold.run(None, feeds), run_ort(model, feeds))
        np.testing.assert_equal(cached.run(None, feeds), cold.run(None, feeds))
    assert not cold.summary.numpy_ops
    return cached


def check_files_that_are_in_use(session, feeds):
    assert "Entries: 0" in command("cache", "clear")
    session.run(None, feeds)
    source._COPIED_BYTES = 0
    held = netweld.compile("dynamic.onnx")
    Path("dynamic.onnx").rename("moved.onnx")
    assert_agrees(pickle.loads(pickle.dumps(held)).run(None, feeds), session.run(None, feeds))


def check_optimizing_in_place():
    constants = {"w": r(700, 700), "u": r(700, 700), "k": r(700)}
    body = "a = MatMul(x, w); b = Mul(a, k); y = MatMul(b, u)"
    model, feeds = (
        build("(float[2,700] x) => (float[2,700] y)", body, **constants),
        {"x": r(2, 700)},
    )
    expected = run_ort(model, feeds)
    Path("large").mkdir()
    onnx.save(model, "large/m.onnx", save_as_external_data=True, location="m.onnx.data")
    said = command("optimize", "large/m.onnx", "large/m.onnx")
    assert "Check passed" in said, said
    assert sorted(os.listdir("large")) == ["m.onnx", "m.onnx.data"]  # noqa: PTH208
    assert len(onnx.load("large/m.onnx").graph.node) == 2
    assert_agrees(run_ort("large/m.onnx", feeds), expected)


def main():
    assert sys.platform == "win32"
    print(command("--version"), command("demo"))
    model, all_feeds = dynamic_model()
    session = check_cold_and_cached("dynamic", model, all_feeds)
    check_cold_and_cached("int8", *int8_model())
    check_cold_and_cached("detection", *detection_model())
    check_files_that_are_in_use(session, all_feeds[0])
    check_optimizing_in_place()
    command("bench", "int8.onnx", "--against", "onnxruntime", "--rounds", "1", "--profile")
    command("export", "moved.onnx", "out")
    Path("in.bin").write_bytes(all_feeds[1]["x"].tobytes())
    Path("expected.bin").write_bytes(b"".join(x.tobytes() for x in run_ort(model, all_feeds[1])))
    print("Sessions, the cache, optimize, bench and export work on Windows.")


def check_example():
    assert_agrees(np.fromfile("out.bin", np.float32), np.fromfile("expected.bin", np.float32))
    print("The exported example agrees.")


if __name__ == "__main__":
    check_example() if sys.argv[1:] else main()
