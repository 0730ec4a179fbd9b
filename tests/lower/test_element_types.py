"""Kernels on float64, to far more digits than float32 has, and on narrow integers."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

import netweld
from netweld.lower.nodes.doubles import ON_DOUBLES
from tests.cases.nets import Net
from tests.codegen.guards import guarded
from tests.oracle import assert_agrees, run_ort

UNARY = """Abs Ceil Clip Cos Exp Floor Identity IsInf IsNaN Neg Reciprocal Relu Round Sign Sin Tanh
    ArgMax ArgMin ReduceMax ReduceMean ReduceMin ReduceSum Flatten Transpose"""
BINARY = "Add Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mul Sub Sum"


def every_op():
    net = Net()
    x, y = (net.input(3, "n", dtype="float64", draw=net.rng.standard_normal) for _ in range(2))
    op, integers, single = net.op, net.integers, net.input(3, "n")
    size, rows, third = op("Abs", x), integers(2, 0), net.constant(1 / 3)
    picks = op("Cast", op("Greater", y, third), to=7)
    results = [op(name, x) for name in UNARY.split()] + [op(name, x, y) for name in BINARY.split()]
    results += [
        *(op(name, size) for name in ("Log", "Sqrt")),
        *(op("Pow", size, power) for power in (y, third, net.constant(2.0))),
        op("Mod", x, y, fmod=1),
        op("Clip", op("Mul", x, net.constant(1e100)), third),
        op("Cast", op("Add", op("CastLike", single, x), third), to=1),
        op("Cast", op("Mul", x, net.constant(1e12)), to=7),
        op("ReduceProd", x, integers(0)),
        op("CumSum", x, net.constant(1)),
        op("Range", third, op("ReduceSum", size, keepdims=0), net.constant(0.7)),
        op("Where", op("Less", x, y), x, third),
        op("NonZero", op("Cast", op("Relu", x), to=9)),
        op("NonZero", op("Cast", op("Floor", x), to=1)),
        op("Compress", x, net.constant([True, False, True]), axis=0),
        op("Concat", x, y, axis=1),
        op("Add", x, op("ConstantOfShape", op("Shape", x), value=from_array(np.array([0.1])))),
        op("Expand", op("Unsqueeze", x, integers(0)), integers(2, 1, 1)),
        op("Squeeze", op("Slice", x, integers(1), integers(2)), integers(0)),
        op("Gather", x, rows),
        op("GatherElements", x, picks),
        op("GatherND", x, net.constant([[2], [0]])),
        op("ScatterElements", x, picks, y, reduction="add"),
        op("ScatterND", x, net.constant([[2], [0], [1]]), y),
        op("Pad", x, integers(1, 0, 0, 2), third),
        op("Reshape", x, integers(-1)),
        op("Tile", x, integers(2, 2)),
        *op("Split", x, integers(1, 2), outputs=2),
    ]
    return net, net.model(*results)


def test_agree_with_onnx_runtime():
    net, model = every_op()
    assert {node.op_type for node in model.graph.node} >= ON_DOUBLES - {
        "CumProd"
    }  # of a later opset
    with guarded() as guards:
        session = netweld.compile(model, threads=1)
        assert not session.summary.numpy_ops
        for feeds in (net.feeds({"n": length}) for length in (1, 16, 37)):
            assert_agrees(guards.run(session, feeds), run_ort(model, feeds), 1e-13)


def test_any_other_op_keeps_its_digits_in_numpy():
    net = Net()
    x = net.input(40, dtype="float64", draw=lambda shape: 1 + net.rng.random(shape) * 1e-12)
    model, feeds = net.model(*net.op("TopK", x, net.integers(5), outputs=2)), net.feeds()
    session = netweld.compile(model)
    assert session.summary.numpy_ops == {"TopK": 1}
    assert_agrees(session.run(None, feeds), run_ort(model, feeds), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_narrow_integers_wrap(dtype):
    net, limits = Net(), np.iinfo(dtype)
    edges = [limits.min, limits.min + 1, 1, 2, 7, 100, limits.max, -1 if limits.min else 3]
    x, y = (
        net.input(70, dtype=dtype, draw=lambda shape: net.rng.choice(edges, shape)) for _ in "xy"
    )
    oracles = {
        "Add": np.add,
        "Sub": np.subtract,
        "Mul": np.multiply,
        "Div": lambda a, b: np.trunc(a / np.where(b, b, np.inf)).astype(np.int64).astype(dtype),
        "Mod": np.mod,
        "Max": np.maximum,
        "Less": np.less,
        "BitwiseXor": np.bitwise_xor,
    }
    session = netweld.compile(net.model(*(net.op(name, x, y) for name in oracles)), threads=1)
    assert not session.summary.numpy_ops
    feeds = net.feeds()
    with np.errstate(all="ignore"):
        assert_agrees(session.run(None, feeds), [f(*feeds.values()) for f in oracles.values()])
