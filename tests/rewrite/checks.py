"""Optimize a tiny model, and compare its answers with the original's on ONNX Runtime."""

from collections import Counter

import numpy as np
import onnx

from netweld.pipeline import optimize as pipeline
from netweld.rewrite import all_rules
from tests.cases.building import Data, build
from tests.oracle import assert_agrees, ort_session

r = Data("rules")


def sample_feeds(model, variant):
    """Each dim name gets its own size, and another one in each variant."""
    sizes, feeds = {}, {}
    defaults = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [
            sizes.setdefault(dim.dim_param, 5 + len(sizes) + 3 * variant)
            if dim.dim_param
            else dim.dim_value
            for dim in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        data = np.full(shape, variant) if dtype.kind == "b" else 3 * Data(value.name)(*shape)
        if variant or value.name not in defaults:
            feeds[value.name] = np.asarray(data).astype(dtype)
    return feeds


def rewritten(model, skip=(), **options):
    """What `netweld.optimize` makes, with the graph and the log that its result keeps private."""
    return pipeline.optimize(model, pipeline.Options(skip=pipeline.rule_names(skip), **options))


def verified(model, tolerance=1e-5, feeds=None, **options):
    result = rewritten(model, **options)
    optimized = result.to_proto()
    onnx.checker.check_model(optimized, full_check=True)
    before, after = ort_session(model), ort_session(optimized)
    for given in feeds or [sample_feeds(model, variant) for variant in (0, 1)]:
        assert_agrees(after.run(None, given), before.run(None, given), tolerance)
    return result


def model_of(inputs, body, rank, outputs="y", **options):
    """`inputs` is the shape of a float x, or whole declarations. So is `outputs`, or names."""
    if "]" not in inputs:
        inputs = f"float[{inputs}] x"
    if "]" not in outputs:
        dims = f"[{','.join('?' * rank)}]" if rank else ""
        outputs = ", ".join(f"float{dims} {name}" for name in outputs.split())
    return build(f"({inputs}) => ({outputs})", body, **options)


def becomes(model, ops, **options):
    """The answers are kept, and exactly these ops are left."""
    result = verified(model, **options)
    assert result.ops_after == Counter(ops.split()), str(result)
    return result


def stays(model, rule, reason=None, **options):
    """The rule does not apply; if it counts as a near miss, for this reason."""
    result = verified(model, **options)
    assert rule in {known.name for known in all_rules()}
    assert rule not in result.rule_counts(), str(result)
    reasons = [miss.reason for miss in result.declined if miss.rule == rule]
    assert reason is None or any(reason in given for given in reasons), reasons
    return result
