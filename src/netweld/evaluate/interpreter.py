"""Runs nodes, graphs and functions."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from netweld.errors import InputError, ModelError, NetweldError, UnsupportedError, root_cause
from netweld.evaluate.expanded import Expanded
from netweld.evaluate.functions import Functions, called_graph
from netweld.evaluate.halves import Unrounded, rounded, widened
from netweld.evaluate.reference import ReferenceKernel
from netweld.evaluate.registry import CORRECTIONS, Kernel, Op, Scope
from netweld.evaluate.signatures import attribute_value, densified, read_only, signature
from netweld.expand import expansion_of
from netweld.graph.opsets import opset_of
from netweld.graph.query import Array

# Of the ops left to onnx.reference, those that only move data, or choose their own precision.
_UNWIDENED = ("Shape", "Size", "Transpose", "Where", "Trilu", "TensorScatter", "LinearAttention")
# Their result depends on the type of an input, and not only on its values.
_TYPE_READERS = ("CastLike", "QuantizeLinear")


class Operator:
    """One node, ready to run any number of times and from any thread."""

    def __init__(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], functions: Functions | None = None
    ) -> None:
        self.inputs, self.outputs = list(node.input), list(node.output)
        self.captured: set[str] = set()
        self.takes_wide = False  # whether float32 may stand in for 16-bit floats
        self._subject = f"{node.op_type} node {node.name or next(filter(None, node.output), '')!r}"
        functions = functions or {}
        function = functions.get((node.domain, node.op_type, node.overload))
        self._body: Graph | Expanded | None = None
        if function is not None:
            own = {opset.domain: opset.version for opset in function.opset_import}
            self._body = Graph(called_graph(function, node), {**opsets, **own}, functions)
            return
        try:
            self._prepare(node, opsets, functions)
        except NetweldError:
            raise
        except Exception as error:
            raise UnsupportedError(f"{self._subject} cannot be run: {root_cause(error)}") from error

    def _prepare(
        self, node: onnx.NodeProto, opsets: Mapping[str, int], functions: Functions
    ) -> None:
        domain = "" if node.domain == "ai.onnx" else node.domain
        opset = opset_of(node, opsets.get(domain, 1))
        opsets = {**opsets, domain: opset}
        found = signature(domain, node.op_type, opset)
        expansion = expansion_of(domain, node.op_type, opset)
        if expansion and (found is None or node.op_type not in CORRECTIONS):
            self._body = Expanded(expansion, node, _run_standard)
            return
        if found is None:
            name = f"{domain}.{node.op_type}" if domain else f"{node.op_type} at opset {opset}"
            raise UnsupportedError(f"{self._subject} cannot be run: {name} is an unknown op")
        self._signature = found
        attributes = dict(found.defaults)
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                attributes[attribute.name] = graph = Graph(attribute.g, opsets, functions)
                self.captured |= graph.captured
            else:
                attributes[attribute.name] = attribute_value(attribute)
        wanted = max((index + 1 for index, name in enumerate(node.output) if name), default=0)
        reference = ReferenceKernel(node, opsets)
        self._op = Op(node.op_type, opset, attributes, len(node.output), reference)
        self._wanted = wanted
        correction = CORRECTIONS.get(node.op_type)
        follows = found.follows_inputs and node.op_type not in _TYPE_READERS
        self._widens = (
            correction.widens if correction else follows and node.op_type not in _UNWIDENED
        )
        self.takes_wide = self._widens or follows or node.op_type == "Cast"
        self._kernel: Kernel = correction.make(self._op) if correction else _uncorrected
        if correction is None:
            reference.load()

    def run(self, feeds: Scope) -> list[Any]:
        """One result per output, from the node's inputs and captured values by name."""
        return [rounded(result) for result in self.unrounded(feeds)]

    def unrounded(self, feeds: Scope) -> list[Any]:
        try:
            inputs = [feeds[name] if name else None for name in self.inputs]
        except KeyError as error:
            raise InputError(f"{self._subject} needs a value for {error}") from None
        if self._body is not None:
            return self._body({}, list(map(rounded, inputs)))[: len(self.outputs)]
        try:
            with np.errstate(all="ignore"):
                return self._compute(inputs, feeds)
        except NetweldError:
            raise
        except NotImplementedError as error:
            raise UnsupportedError(f"{self._subject} cannot be run: {root_cause(error)}") from error
        except MemoryError as error:
            raise InputError(f"{self._subject} runs out of memory: {error}") from error
        except Exception as error:
            raise InputError(f"{self._subject} fails on its input: {root_cause(error)}") from error

    def _compute(self, inputs: list[Any], scope: Scope) -> list[Any]:
        inputs = [np.asarray(x) if isinstance(x, np.generic) else x for x in inputs]
        dtypes = self._signature.bind(inputs)
        op = dataclasses.replace(self._op, scope=scope) if self.captured else self._op
        if self._widens or any(isinstance(x, Unrounded) for x in inputs):
            inputs = list(map(widened if self.takes_wide else rounded, inputs))
        results = self._kernel(op, *inputs)
        if not isinstance(results, tuple):
            results = (results,)
        if len(results) < self._wanted:
            raise NotImplementedError(f"only {len(results)} of its outputs can be computed")
        typed = [
            self._signature.typed(index, result, dtypes)
            for index, result in enumerate(results[: op.outputs])
        ]
        return typed + [None] * (op.outputs - len(typed))


class Graph:
    """A sorted graph, ready to run. It drops each value after its last reader."""

    def __init__(
        self, proto: onnx.GraphProto, opsets: Mapping[str, int], functions: Functions
    ) -> None:
        self.inputs = [info.name for info in proto.input]
        self.input_ranks = [len(info.type.tensor_type.shape.dim) for info in proto.input]
        self._outputs = [info.name for info in proto.output]
        self._output_types = [info.type.tensor_type for info in proto.output]
        self.constants = _constants(proto)
        self._operators = [Operator(node, opsets, functions) for node in proto.node]
        last_reader = {
            name: index
            for index, operator in enumerate(self._operators)
            for name in (*operator.outputs, *operator.inputs, *operator.captured)
        }
        computed = {name for operator in self._operators for name in operator.outputs}
        local = {"", *self.inputs, *self.constants, *computed}
        self.captured = {*last_reader, *self._outputs} - local
        self._expiring: list[list[str]] = [[] for _ in self._operators]
        for name in computed.difference(self._outputs, [""]):
            self._expiring[last_reader[name]].append(name)

    def __call__(self, outer: Scope, inputs: Sequence[Any]) -> list[Any]:
        values = {name: rounded(outer[name]) for name in self.captured}
        # A function's caller may leave out trailing inputs.
        values.update(dict.fromkeys(self.inputs))
        values.update(self.constants)
        values.update(zip(self.inputs, inputs, strict=False))
        return self.run(values)

    def run(self, values: dict[str, Any]) -> list[Any]:
        for operator, expiring in zip(self._operators, self._expiring, strict=True):
            values.update(zip(operator.outputs, operator.unrounded(values), strict=False))
            for name in expiring:
                values.pop(name, None)
        return [rounded(values[name]) for name in self._outputs]

    def empty_stack(self, output: int) -> Array:
        declared = self._output_types[output]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type or onnx.TensorProto.FLOAT)
        return np.empty([0, *(max(dim.dim_value, 0) for dim in declared.shape.dim)], dtype)


class Interpreter:
    """A model with sorted nodes and embedded weights, ready to run."""

    def __init__(self, model: onnx.ModelProto) -> None:
        opsets = {
            "" if opset.domain == "ai.onnx" else opset.domain: opset.version
            for opset in model.opset_import
        }
        if any(node.op_type == "Loop" for node in model.graph.node):
            # As in ONNX Runtime, inference shapes the results of a Loop that makes no trip.
            with suppress(onnx.shape_inference.InferenceError, ValueError):
                model = onnx.shape_inference.infer_shapes(model)
        functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._graph = Graph(model.graph, opsets, functions)
        self._absent = {x.name: None for x in model.graph.input if x.type.HasField("optional_type")}
        for name in sorted(self._graph.captured):
            raise ModelError(f"nothing defines {name!r}")

    def run(self, feeds: Scope) -> list[Any]:
        values = {**self._absent, **self._graph.constants, **feeds}
        for name in self._graph.inputs:
            if name not in values:
                raise InputError(f"the input {name!r} is not fed")
        return self._graph.run(values)


def run_model(model: onnx.ModelProto, feeds: Scope) -> list[Any]:
    return Interpreter(model).run(feeds)


def _run_standard(node: onnx.NodeProto, feeds: Scope) -> list[Any]:
    return Operator(node, {}).unrounded(feeds)


def _uncorrected(op: Op, *inputs: Any) -> Any:
    return op.reference(*inputs)


def _constants(graph: onnx.GraphProto) -> dict[str, Any]:
    constants = {sparse.values.name: densified(sparse) for sparse in graph.sparse_initializer}
    for tensor in graph.initializer:
        if onnx.external_data_helper.uses_external_data(tensor):
            raise ModelError(f"the external data of tensor {tensor.name!r} is not loaded")
        constants[tensor.name] = read_only(onnx.numpy_helper.to_array(tensor))
    return constants
