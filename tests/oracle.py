"""ONNX Runtime as the tests' oracle, and the project's measure of agreement."""

import os

import numpy as np
import onnx

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

onnxruntime.set_default_logger_severity(4)

AGREEMENT = 2e-4


def ort_session(model):
    """A session with optimizations off and one thread, from a ModelProto, bytes or a path."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if isinstance(model, onnx.ModelProto):
        model = model.SerializeToString()
    elif not isinstance(model, bytes):
        model = str(model)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_ort(model, feeds):
    return ort_session(model).run(None, dict(feeds))


def error(actual, expected):
    """The largest difference over the largest expected magnitude; NaN and inf must coincide."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    finite = np.isfinite(expected)
    if actual.shape != expected.shape or not np.isfinite(actual[finite]).all():
        return np.inf
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return np.inf
    difference = np.abs(actual[finite] - expected[finite]).max(initial=0)
    scale = np.abs(expected[finite]).max(initial=0)
    if difference == 0:
        return 0.0
    return float(difference / scale) if scale else np.inf


def assert_agrees(actual, expected, tolerance=AGREEMENT):
    """Two arrays, or two lists of outputs: equal shapes and dtypes, and only floats may differ."""
    if isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{len(actual)} outputs, expected {len(expected)}"
        for one, other in zip(actual, expected, strict=True):
            assert_agrees(one, other, tolerance)
        return
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, f"shape {actual.shape}, expected {expected.shape}"
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, expected {expected.dtype}"
    if expected.dtype.kind in "biuOU":
        np.testing.assert_array_equal(actual, expected)
    else:
        measured = error(actual, expected)
        assert measured <= tolerance, f"error {measured:.3g} is above {tolerance:g}"
