"""Converts the ops of one subgraph, in order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from netweld.convert import layout, ops
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.registry import CONVERTERS
from netweld.convert.scope import Result, Scope
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, DOMAIN, operator_record, tensor_record
from netweld.graph.query import describe
from netweld.limits import MAX_NESTING, MAX_SUBGRAPH_CALLS

_READS_QUANTIZED = ("DEQUANTIZE", "DENSIFY")


@dataclass(frozen=True)
class SubgraphConverter:
    graphs: Sequence[ir.Graph]
    for_shapes: bool
    callers: tuple[ir.Graph, ...] = ()
    copies: Counter[ir.Graph] = field(default_factory=Counter)

    def convert(self, graph: ir.Graph, emit: Emitter, inputs: Sequence[ir.Value]) -> Scope:
        if graph in self.callers or len(self.callers) > MAX_NESTING:
            raise UnsupportedError(f"subgraph {graph.name!r} calls itself, or nests too deeply")
        self.copies[graph] += 1  # each call gets its own copy, and nested calls multiply
        if self.copies[graph] > MAX_SUBGRAPH_CALLS:
            raise UnsupportedError(f"subgraph {graph.name!r} has over {MAX_SUBGRAPH_CALLS} callers")
        if len(inputs) != len(graph.inputs):
            raise ModelError(f"subgraph {graph.name!r} takes {len(graph.inputs)} inputs")
        scope = Scope(emit, replace(self, callers=(*self.callers, graph))._call)
        for tensor, value in zip(graph.inputs, inputs, strict=True):
            scope.bind(tensor, value)
        for tensor in _tensors_without_data(graph) if self.for_shapes else ():
            scope.bind(tensor, _stand_in(tensor, emit))
        caller = emit.source
        for node in graph:
            emit.source = node
            self._convert_node(node, scope)
        emit.source = caller
        return scope

    def _call(self, index: int, emit: Emitter, inputs: Sequence[ir.Value]) -> list[ir.Value]:
        scope = self.convert(self.graphs[index], emit, inputs)
        return [scope.value(tensor) for tensor in self.graphs[index].outputs]

    def _convert_node(self, node: ir.Node, scope: Scope) -> None:
        try:
            results = self._results(node, scope)
        except (UnsupportedError, ModelError) as error:
            if not self.for_shapes or isinstance(error, ModelError):
                raise type(error)(f"cannot convert {describe(node)}: {error}") from error
            results = _unknown_results(node, scope.emit)
        for tensor, result in zip(node.outputs, results, strict=True):
            scope.bind(tensor, result)

    def _results(self, node: ir.Node, scope: Scope) -> list[Result]:
        converter = CONVERTERS.get((node.domain, node.op_type))
        if converter is None:
            kind = "custom op" if node.domain == CUSTOM_DOMAIN else "op"
            raise UnsupportedError(f"the {kind} {node.op_type!r} is not supported")
        if operator_record(node).is_opaque:
            raise UnsupportedError("its options come from a newer schema")
        if not self.for_shapes and node.op_type not in _READS_QUANTIZED:
            _refuse_quantized(node)
            _refuse_mixed_floats(node)
        try:
            found = converter(node, scope)
            results = found if isinstance(found, list) else [found]
            pairs = list(zip(node.outputs, results, strict=True))
        except (IndexError, ValueError, ZeroDivisionError) as error:
            raise ModelError(f"its inputs, outputs or options do not fit it ({error})") from error
        return [_finished(node, tensor, result, scope.emit) for tensor, result in pairs]


def _finished(node: ir.Node, tensor: ir.Value, result: Result, emit: Emitter) -> Result:
    """The result after the op's fused activation, in the tensor's own type."""
    if isinstance(result, np.ndarray):
        return result
    placed = result if isinstance(result, Placed) else Placed(result)
    value = ops.fused_activation(node, placed.value, emit)
    if tensor.dtype is not None and emit.fact(value).dtype is not None:
        value = emit.cast(value, tensor.dtype)
    return Placed(value, layout.normalized(placed.order))


def _tensors_without_data(graph: ir.Graph) -> list[ir.Value]:
    read = dict.fromkeys([*graph.outputs, *(tensor for node in graph for tensor in node.inputs)])
    return [
        tensor
        for tensor in filter(None, read)
        if tensor.producer() is None and tensor.const_value is None and not tensor.is_graph_input()
    ]


def _stand_in(tensor: ir.Value, emit: Emitter) -> ir.Value:
    """Something of the declared shape, for a variable or a weight that cannot be read."""
    (unknown,) = emit.node("STORED", [], domain=DOMAIN)
    dims = [dim if isinstance(dim, int) else -1 for dim in tensor.shape or ()]
    return unknown if -1 in dims else emit.op("Reshape", unknown, emit.vector(dims), allowzero=1)


def _unknown_results(node: ir.Node, emit: Emitter) -> list[Result]:
    return list(emit.node(node.op_type, [], outputs=len(node.outputs), domain=node.domain))


def _refuse_quantized(node: ir.Node) -> None:
    for tensor in filter(None, (*node.inputs, *node.outputs)):
        is_float = tensor.dtype is not None and tensor.dtype.is_floating_point()
        if tensor_record(tensor).is_quantized and not is_float:
            raise UnsupportedError(
                f"tensor {tensor.name!r} is quantized, and quantized arithmetic is not supported; "
                "the model can still be optimized and saved as TFLite or Circle"
            )


def _refuse_mixed_floats(node: ir.Node) -> None:
    dtypes = {tensor.dtype for tensor in node.inputs if tensor is not None}
    names = sorted(dtype.name for dtype in dtypes if dtype and dtype.is_floating_point())
    if len(names) > 1 and node.op_type not in ("IF", "WHILE"):
        raise UnsupportedError(f"it mixes {' and '.join(names)} without a DEQUANTIZE or CAST")
