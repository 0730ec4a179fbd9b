"""One-node models, run on the evaluator and on ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

from netweld.evaluate import run_model
from tests.oracle import assert_agrees, run_ort


def single(op_type, *inputs, opset=21, outputs=1, domain="", **attributes):
    names = ["" if array is None else f"x{index}" for index, array in enumerate(inputs)]
    feeds = {name: np.asarray(array) for name, array in zip(names, inputs, strict=True) if name}
    results = [f"y{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "single",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feeds.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
    )
    opsets = [helper.make_opsetid(*entry) for entry in {"": 21, domain: opset}.items()]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def evaluate(*args, **options):
    return run_model(*single(*args, **options))


def assert_like_ort(*args, tolerance=2e-5, **options):
    model, feeds = single(*args, **options)
    assert_agrees(run_model(model, feeds), run_ort(model, feeds), tolerance)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def i64(values):
    return np.array(values, np.int64)


def f32(values):
    return np.array(values, np.float32)


def text(values):
    return np.array(values, object)


def case(op, *inputs, **options):
    return pytest.param(op, inputs, options, id=op)
