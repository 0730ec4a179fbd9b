"""Optimizes a 2.7 GB model and reports the peak of private memory. Needs 9 GB of free disk.

python -m benchmarks.large_model
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, LAYERS = 4096, 40


def write_model(path):
    """Every layer has a scale and a bias to fold, so that every weight is rewritten."""
    rng = np.random.default_rng(0)
    block = rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5)
    nodes, weights = [], []
    with path.with_name("weights.bin").open("wb") as data:
        for n in range(LAYERS):
            weight = TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT, dims=block.shape)
            weight.data_location = TensorProto.EXTERNAL
            entries = {"location": "weights.bin", "offset": data.tell(), "length": block.nbytes}
            for key, value in entries.items():
                weight.external_data.add(key=key, value=str(value))
            np.roll(block, n, axis=0).tofile(data)
            scale, bias = rng.uniform(0.5, 1.5, (2, WIDTH)).astype(np.float32)
            weights += [weight, *map(numpy_helper.from_array, (scale, bias), (f"s{n}", f"b{n}"))]
            nodes += [
                helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
                helper.make_node("Mul", [f"product{n}", f"s{n}"], [f"scaled{n}"]),
                helper.make_node("Add", [f"scaled{n}", f"b{n}"], [f"shifted{n}"]),
                helper.make_node("Tanh", [f"shifted{n}"], [f"x{n + 1}"]),
            ]
    first, last = (
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", WIDTH])]
        for n in (0, LAYERS)
    )
    graph = helper.make_graph(nodes, "large", first, last, weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


def peak_memory(command):
    """Megabytes of private and of all resident memory, sampled every 5 ms."""
    peaks = {"RssAnon": 0, "VmHWM": 0}
    with subprocess.Popen(command) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            for name, kilobytes in re.findall(r"(RssAnon|VmHWM):\s+(\d+)", status):
                peaks[name] = max(peaks[name], int(kilobytes) // 1000)
            time.sleep(0.005)
    if process.returncode:
        sys.exit(process.returncode)
    return peaks["RssAnon"], peaks["VmHWM"]


def answer(path):
    from tests.oracle import run_ort

    return run_ort(path, {"x0": np.random.default_rng(1).standard_normal((1, WIDTH), "f")})[0]


def main():
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in", "model.onnx"), Path(folder, "out.onnx")
        source.parent.mkdir()
        write_model(source)
        started = time.perf_counter()
        command = [sys.executable, "-m", "netweld", "optimize", source, result, "--no-check"]
        private, resident = peak_memory(command)
        seconds = time.perf_counter() - started
        expected = answer(source)
        shutil.rmtree(source.parent)
        error = np.abs(answer(result) - expected).max() / np.abs(expected).max()
    print(f"{seconds:.0f} s, {private} MB private, {resident} MB resident with mapped files")
    print(f"error with the input deleted: {error:.1e}")


if __name__ == "__main__":
    main()
