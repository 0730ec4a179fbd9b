"""ONNX's own node tests, compiled: as they are, and with their parameters made constant."""

import functools
import warnings

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import netweld
from netweld.lower.manual import native_ops
from netweld.lower.nodes.context import STORAGE
from netweld.lower.nodes.doubles import ON_DOUBLES

TYPES = {np.dtype(dtype.numpy()) for dtype in STORAGE}
# ONNX Runtime gives another answer than this test.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
BEYOND_THE_LIMITS = [
    "test_attention_local_window_gqa_rank4_mask",
    "test_batchnorm_example_training_mode",
    "test_batchnorm_epsilon_training_mode",
    "test_dequantizelinear_blocked",
    "test_quantizelinear_blocked_asymmetric",
    "test_quantizelinear_blocked_symmetric",
    "test_scatter_elements_mean",
    "test_scatter_elements_mean_integer",
    "test_scatternd_mean",
    "test_scatternd_mean_integer",
    "test_pow_types_int64_float32",
    "test_pow_types_int32_float32",
    "test_pow_types_int64_int64",
    "test_pow_types_int32_int32",
]


def is_plain(value):
    return isinstance(value, np.ndarray | np.generic) and value.dtype in TYPES


def exact_inverse(x):
    """Where the answer is 0, the test stores NumPy's own rounding error in float32."""
    y = np.fft.ifft(np.float64(x[..., 0]) + 1j * np.float64(x[..., 1]), axis=1)
    return np.float32(np.stack([y.real, y.imag], -1))


@functools.cache
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return {
        case.name: case
        for case in cases
        if not any(word in case.name for word in ("expanded", "bernoulli", "training_dropout"))
        and all(value.type.HasField("tensor_type") for value in case.model.graph.input)
        and all(is_plain(unpacked(value)) for side in case.data_sets[0] for value in side)
    }


def unpacked(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def is_right(case, actual, expected):
    expected = np.asarray(unpacked(expected))
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True)


@functools.cache
def outcome(name, constant):
    """`right`, `wrong` or `refused`, and the ops that ran in NumPy."""
    case = node_cases()[name]
    model, (inputs, outputs) = onnx.ModelProto(), case.data_sets[0]
    model.CopyFrom(case.model)
    graph = model.graph
    feeds = {v.name: np.asarray(unpacked(x)) for v, x in zip(graph.input, inputs, strict=True)}
    for value in [value for value in graph.input if value.name in constant]:
        graph.input.remove(value)
        graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(value.name), value.name))
    try:
        session = netweld.compile(model, threads=1)
        if name.startswith("test_dft_inverse") and not session.summary.numpy_ops:
            outputs = [exact_inverse(inputs[0])]
        results = zip(session.run(None, feeds), outputs, strict=True)
    except netweld.NetweldError:
        return "refused", {}
    right = all(is_right(case, *pair) for pair in results)
    return "right" if right else "wrong", session.summary.numpy_ops


def test_are_right_or_refused():
    verdicts = {name: outcome(name, frozenset())[0] for name in node_cases()}
    assert not [name for name, verdict in verdicts.items() if verdict == "wrong"]
    refused = [name for name, verdict in verdicts.items() if verdict == "refused"]
    assert len(refused) <= 0.01 * len(verdicts), refused


def test_native_ops_stay_out_of_numpy_within_the_limits_that_the_manual_states():
    limits, departures = native_ops(), {}
    for case in node_cases().values():
        node, *others = case.model.graph.node
        has_doubles = any(unpacked(v).dtype == float for side in case.data_sets[0] for v in side)
        if not others and node.op_type in (ON_DOUBLES if has_doubles else limits):
            verdict, numpy_ops = outcome(case.name, frozenset(node.input[1:]) - {node.input[0]})
            if verdict != "right" or numpy_ops:
                departures[case.name] = verdict
                assert limits[node.op_type] or case.name == DISPUTED, case.name
    assert departures == {DISPUTED: "refused", **dict.fromkeys(BEYOND_THE_LIMITS, "right")}
