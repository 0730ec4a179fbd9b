"""Times single ops that follow their data against ONNX Runtime, on one thread.

python -m benchmarks.operators [--scale 10] [NAME ...]
"""

import argparse
import statistics
import time

import numpy as np
import onnx
import onnxruntime

import netweld

_ROUNDS, _LEAST_SECONDS = 5, 0.01
_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape, np.float32)


def _integers(end, *shape):
    return _rng.integers(0, end, shape)


def _boxes(count, extent):
    corner = _rng.uniform(0, 0.8 * extent, (count, 2))
    return np.float32(np.hstack([corner, corner + _rng.uniform(0.02, 0.2, (count, 2)) * extent]))


class _Fixed:
    """An input that the model holds as a constant."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


def _node(op, *inputs, outputs=1, **attributes):
    names = ["" if given is None else f"x{number}" for number, given in enumerate(inputs)]
    results = [f"y{number}" for number in range(outputs)]
    node = onnx.helper.make_node(op, names, results, **attributes)
    graph, feeds = onnx.helper.make_graph([node], op, [], []), {}
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, results))
    for name, given in zip(names, inputs, strict=True):
        if isinstance(given, _Fixed):
            graph.initializer.append(onnx.numpy_helper.from_array(given.array, name))
        elif given is not None:
            feeds[name] = given = np.asarray(given)
            element = onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(name, element, given.shape))
    opsets = [onnx.helper.make_opsetid("", 21)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def _top(count, *shape):
    return _node("TopK", _normal(*shape), _Fixed([count]), outputs=2)


def _suppression(classes, count, most, least):
    scores = _rng.random((1, classes, count), np.float32) ** 16
    limits = _Fixed([most]), _Fixed([0.5], "f"), _Fixed([least], "f")
    return _node("NonMaxSuppression", _boxes(count, 640)[None], scores, *limits)


def _regions(count, **attributes):
    inputs = _normal(1, 256, 50, 68), _boxes(count, 200), _integers(1, count)
    return _node(
        "RoiAlign", *inputs, output_height=7, output_width=7, spatial_scale=0.25, **attributes
    )


def _loop(trips):
    """It carries a small state, and keeps every trip's."""
    text = """<ir_version: 10, opset_import: ["": 21]>
    g (int64 trips, float[16] x) => (float[16] last, float[n, 16] all) {
        last, all = Loop(trips, "", x) <body = b (int64 i, bool go, float[16] s)
            => (bool more, float[16] next, float[16] kept) {
            more = Identity(go)  t = Tanh(s)  next = Add(t, x)  kept = Identity(next)
        }>
    }"""
    return onnx.parser.parse_model(text), {"trips": np.array(trips), "x": _normal(16)}


def _recurrent(op, gates, steps, batch, lengths=None, **attributes):
    weights = (_Fixed(_normal(1, gates * 128, n) / 16) for n in (64, 128))
    return _node(
        op, _normal(steps, batch, 64), *weights, None, lengths, hidden_size=128, **attributes
    )


def _deformable(n):
    x, offsets, mask = (_normal(n, channels, 56, 56) for channels in (64, 18, 9))
    return _node("DeformConv", x, _Fixed(_normal(64, 64, 3, 3)), offsets, None, mask, pads=[1] * 4)


def _short_time(n, length, step):
    return _node("STFT", _normal(1, n * 48_000, 1), _Fixed(step), _Fixed(_normal(length)))


def _resize(n, mode):
    image, scales = np.uint8(_integers(256, n, 3, 480, 640)), _Fixed([1, 1, 0.7, 0.7], "f")
    return _node("Resize", image, None, scales, mode=mode)


_HALVING = {"kernel_shape": [2, 2], "strides": [2, 2]}
CASES = {
    "TopK, 300 of 24,000": lambda n: _top(300, 1, n * 24_000),
    "TopK, 300 of 672,000": lambda n: _top(300, 1, n * 672_000),
    "TopK, 1,000 of 2,000": lambda n: _top(n * 1000, 1, n * 2000),
    "TopK, 1 of 80 in 8,400 rows": lambda n: _top(1, n * 8400, 80),
    "TopK, 2 of 8 in 4,096 rows": lambda n: _top(2, n * 4096, 8),
    "TopK, a sort of 50,000": lambda n: _top(n * 50_000, n * 50_000),
    "NonMaxSuppression, 80 x 8,400": lambda n: _suppression(80, n * 8400, 100, 0.25),
    "NonMaxSuppression, 1 x 5,000": lambda n: _suppression(1, n * 5000, 1000, -1),
    "NonZero": lambda n: _node("NonZero", _normal(n * 8400, 80) > 1),
    "NonZero, all true": lambda n: _node("NonZero", np.ones(n * 200_000, bool)),
    "Compress": lambda n: _node("Compress", _normal(n * 8400, 84), _normal(n * 8400) > 0, axis=0),
    "Unique, 100 values": lambda n: _node("Unique", _integers(100, n * 100_000), outputs=4),
    "Unique, all different": lambda n: _node("Unique", _normal(n * 50_000), outputs=4),
    "ScatterND, rows": lambda n: _node(
        "ScatterND", _normal(n * 4000, 64), _integers(n * 4000, n * 2000, 1), _normal(n * 2000, 64)
    ),
    "ScatterND, sums of elements": lambda n: _node(
        "ScatterND",
        _normal(512, 512),
        _integers(512, n * 100_000, 2),
        _normal(n * 100_000),
        reduction="add",
    ),
    "ScatterElements": lambda n: _node(
        "ScatterElements", _normal(1000, 64), _integers(1000, n * 2000, 64), _normal(n * 2000, 64)
    ),
    "OneHot": lambda n: _node("OneHot", _integers(100, n * 4096), _Fixed(100), _Fixed([0, 1], "f")),
    "Range": lambda n: _node("Range", 0, n * 100_000, 1),
    "RoiAlign, 100 boxes": lambda n: _regions(n * 100, sampling_ratio=2),
    "RoiAlign, 2 boxes": lambda n: _regions(n * 2),
    "DeformConv": _deformable,
    "MaxPool with indices": lambda n: _node(
        "MaxPool", _normal(n, 64, 112, 112), outputs=2, **_HALVING
    ),
    "MaxUnpool": lambda n: _node(
        "MaxUnpool",
        _normal(n, 64, 56, 56),
        np.arange(n * 64 * 56 * 56).reshape(n, 64, 56, 56) * 4,
        **_HALVING,
    ),
    "Col2Im, 3x3": lambda n: _node(
        "Col2Im", _normal(n, 32 * 9, 56 * 56), _Fixed([56, 56]), _Fixed([3, 3]), pads=[1] * 4
    ),
    "Col2Im, overlap-add": lambda n: _node(
        "Col2Im",
        _normal(1, 1024, n * 200),
        _Fixed([1, n * 200 * 256 + 768]),
        _Fixed([1, 1024]),
        strides=[1, 256],
    ),
    "Resize on uint8, nearest": lambda n: _resize(n, "nearest"),
    "Resize on uint8, linear": lambda n: _resize(n, "linear"),
    "DFT, 200 x 1,024": lambda n: _node("DFT", _normal(n * 200, 1024, 2)),
    "DFT, 65,536": lambda n: _node("DFT", _normal(1, 65_536 << (n - 1).bit_length(), 1)),
    "DFT, 10,007": lambda n: _node("DFT", _normal(1, n * 10_007, 1)),
    "STFT, 400": lambda n: _short_time(n, 400, 160),
    "STFT, 1,024": lambda n: _short_time(n, 1024, 256),
    "RandomNormalLike": lambda n: _node("RandomNormalLike", _normal(n, 192, 500)),
    "RandomUniformLike": lambda n: _node("RandomUniformLike", _normal(n, 192, 500)),
    "Loop, 10,000 trips": lambda n: _loop(n * 10_000),
    "LSTM, unequal lengths": lambda n: _recurrent(
        "LSTM", 4, n * 100, 4, np.int32([100, 70, 40, 7]) * n
    ),
    "GRU, hard sigmoid": lambda n: _recurrent(
        "GRU",
        3,
        n * 100,
        1,
        activations=["HardSigmoid", "Tanh"],
        activation_alpha=[0.2],
        activation_beta=[0.5],
    ),
}


def _seconds(session, feeds):
    runs, start = 0, time.perf_counter()
    while (spent := time.perf_counter() - start) < _LEAST_SECONDS:
        session.run(None, feeds)
        runs += 1
    return spent / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the starts of the cases' names")
    parser.add_argument("--scale", type=int, default=1, help="how many times the usual size")
    arguments = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    print("| Op | netweld, ms | ONNX Runtime, ms | Speed |\n| --- | ---: | ---: | ---: |")
    for name, case in CASES.items():
        if not name.startswith(tuple(arguments.names) or ""):
            continue
        model, feeds = case(arguments.scale)
        own = netweld.compile(model, threads=1)
        sessions = own, onnxruntime.InferenceSession(model.SerializeToString(), options)
        rounds = [[_seconds(session, feeds) for session in sessions] for _ in range(_ROUNDS)]
        ours, theirs = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
        note = " (NumPy)" if own.summary.numpy_ops else ""
        print(f"| {name}{note} | {ours:.3g} | {theirs:.3g} | {theirs / ours:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
