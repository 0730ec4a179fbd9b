"""One node of ONNX Runtime's, in each of the places that use its expansion."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import netweld
from netweld import dims, evaluate, formats, shapes
from tests.oracle import AGREEMENT, assert_agrees, run_ort


@dataclass
class Fed:
    """A graph input. `names` gives its leading dims names; "_" leaves one fixed."""

    array: np.ndarray
    names: str = ""


class Node:
    """Inputs are `Fed`, constants, or None. `outputs` has a "+" for each one that is named."""

    def __init__(self, op, *inputs, outputs="+", domain="com.microsoft", **attributes):
        self.op, self.inputs, self.outputs, self.domain = op, inputs, outputs, domain
        self.attributes = attributes


def model_of(nodes, opset=17):
    """All nodes side by side, so that they share one compilation; also its feeds."""
    graph, feeds = helper.make_graph([], "g", [], []), {}
    for number, node in enumerate(nodes):
        names = [f"n{number}_in{i}" * (given is not None) for i, given in enumerate(node.inputs)]
        for name, given in zip(names, node.inputs, strict=True):
            if isinstance(given, Fed):
                feeds[name] = array = np.asarray(given.array)
                named = [f"{n}{number}" if n != "_" else None for n in given.names.split()]
                shape = [
                    n or size for n, size in zip(named + [None] * 8, array.shape, strict=False)
                ]
                dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
                graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
            elif given is not None:
                graph.initializer.append(numpy_helper.from_array(np.asarray(given), name))
        outputs = [f"n{number}_out{i}" * (mark == "+") for i, mark in enumerate(node.outputs)]
        graph.node.append(
            helper.make_node(
                node.op, names, outputs, f"n{number}", domain=node.domain, **node.attributes
            )
        )
        graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
        if node.op == "MultiHeadAttention":  # ONNX Runtime cannot infer the type of its scores
            graph.output[-1].type.tensor_type.elem_type = TensorProto.FLOAT
    imports = [
        helper.make_opsetid("", opset),
        *(helper.make_opsetid(d, 1) for d in ("com.microsoft", "ai.onnx.ml")),
    ]
    return helper.make_model(graph, opset_imports=imports, ir_version=10), feeds


def _check_shapes(model, feeds, expected, open_sizes):
    loaded = formats.load(model)
    facts, sizes = shapes.infer(loaded), {}
    for value in loaded.graph.inputs:
        pairs = zip(facts.of(value).shape, feeds[value.name].shape, strict=True)
        sizes |= {dims.symbol_name(dim): size for dim, size in pairs if not isinstance(dim, int)}
    for value, array in zip(loaded.graph.outputs, expected, strict=True):
        fact = facts.of(value)
        assert fact.dtype is not None and fact.dtype.numpy() == array.dtype, value.name
        for dim, size in zip(fact.shape, array.shape, strict=True):
            if not open_sizes or dims.symbols(dim) <= sizes.keys():
                assert dims.evaluate(dim, sizes) == size, value.name


def _check_values(model, actual, expected, tolerance, steps):
    for info, got, wanted in zip(model.graph.output, actual, expected, strict=True):
        try:
            if steps and wanted.dtype.kind in "iu":
                assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
                gaps = np.abs(got.astype(int) - wanted)
                assert gaps.max() <= steps and gaps.mean() < 0.1, gaps
            else:
                assert_agrees(got, wanted, tolerance)
        except AssertionError as error:
            raise AssertionError(f"{info.name}: {error}") from None


def check(*nodes, opset=17, tolerance=AGREEMENT, steps=0, native=True, open_sizes=False):
    """`steps` is how far a few integers may be off, where ONNX Runtime rounds otherwise."""
    model, feeds = model_of(nodes, opset)
    expected = run_ort(model, feeds)
    for info, array in zip(model.graph.output, expected, strict=True):
        info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    _check_values(model, evaluate.run_model(model, feeds), expected, tolerance, steps)
    _check_shapes(model, feeds, expected, open_sizes)
    kept = netweld.optimize(model).to_proto().graph.node
    assert Counter(node.op_type for node in kept) == Counter(node.op for node in nodes)
    session = netweld.compile(model, threads=1)
    _check_values(model, session.run(None, feeds), expected, tolerance, steps)
    assert not native or not session.summary.numpy_ops, session.summary.numpy_ops
