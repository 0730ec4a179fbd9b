"""Converts the ops of one subgraph, in order."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from netweld.convert import arithmetic, layout, ops
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.quantization import quantized
from netweld.convert.registry import CONVERTERS, Converter
from netweld.convert.results import Complex, Packed, Result, is_complex
from netweld.convert.scope import Scope
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, DOMAIN, operator_record
from netweld.graph.query import describe
from netweld.limits import MAX_NESTING, MAX_SUBGRAPH_CALLS

_LINEAR = {"ADD", "SUB", "NEG", "SUM", "MEAN", "SELECT", "SELECT_V2", *arithmetic.MOVES}
"""These treat the two parts of a complex tensor alike and apart."""
_ON_COMPLEX = {"RFFT2D", "COMPLEX_ABS", "REAL", "IMAG", "MUL", "CAST", "SHAPE", "RANK"}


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
        given = list(zip(graph.inputs, inputs, strict=True))
        if self.for_shapes:
            given += [(tensor, _stand_in(tensor, emit)) for tensor in _tensors_without_data(graph)]
        return self.convert_ops(graph, graph, emit, given)

    def convert_ops(
        self,
        graph: ir.Graph,
        nodes: Iterable[ir.Node],
        emit: Emitter,
        given: Iterable[tuple[ir.Value, ir.Value]] = (),
    ) -> Scope:
        scope = Scope(emit, replace(self, callers=(*self.callers, graph))._call)
        for tensor, value in given:
            scope.bind(tensor, value)
        caller = emit.source
        for node in nodes:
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
        if not self.for_shapes:
            _refuse_mixed_floats(node)
        try:
            if any(map(is_complex, (*node.inputs, *node.outputs))):
                return _complex_results(converter, node, scope)
            as_stored = self.for_shapes or arithmetic.keeps_elements(node)
            with scope.reading(None if as_stored else arithmetic.encodings(node)):
                return _stored_results(converter, node, scope)
        except (IndexError, ValueError, ZeroDivisionError) as error:
            raise ModelError(f"its inputs, outputs or options do not fit it ({error})") from error


def _stored_results(converter: Converter, node: ir.Node, scope: Scope) -> list[Result]:
    found = ops.looked_up(node, scope) or converter(node, scope)
    pairs = zip(node.outputs, found if isinstance(found, list) else [found], strict=True)
    return [_finished(node, tensor, result, scope) for tensor, result in pairs]


def _complex_results(converter: Converter, node: ir.Node, scope: Scope) -> list[Result]:
    if node.op_type in _ON_COMPLEX:
        return _stored_results(converter, node, scope)
    if node.op_type not in _LINEAR:
        raise UnsupportedError("it computes with complex numbers")
    parts = []
    for imaginary in (False, True):
        with scope.reading(None, imaginary=imaginary):
            parts.append([_placed(x, scope.emit) for x in _stored_results(converter, node, scope)])
    return [Complex(*pair) for pair in zip(*parts, strict=True)]


def _placed(result: Result, emit: Emitter) -> Placed:
    assert not isinstance(result, Packed | Complex)
    if isinstance(result, np.ndarray):
        return Placed(emit.constant(result))
    return result if isinstance(result, Placed) else Placed(result)


def _finished(node: ir.Node, tensor: ir.Value, result: Result, scope: Scope) -> Result:
    """The result after the op's fused activation, as the tensor stores it."""
    if isinstance(result, np.ndarray | Packed | Complex):
        return result
    emit, encoding, dtype = scope.emit, scope.encoding(tensor), tensor.dtype
    placed = _placed(result, emit)
    value = ops.fused_activation(node, placed.value, scope)
    if dtype is not None and encoding is not None:
        if encoding.axis is not None:
            rank = len(emit.dims(value))
            encoding = replace(encoding, axis=layout.position(encoding.axis - rank, placed.order))
        # A converter that has quantized by itself returns the stored type.
        if emit.fact(value).dtype != dtype:
            value = quantized(emit, emit.cast(value, ir.DataType.FLOAT), encoding, dtype)
    elif dtype is not None and emit.fact(value).dtype is not None and not is_complex(tensor):
        value = emit.cast(value, dtype)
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


def _refuse_mixed_floats(node: ir.Node) -> None:
    dtypes = {tensor.dtype for tensor in node.inputs if tensor is not None}
    names = sorted(dtype.name for dtype in dtypes if dtype and dtype.is_floating_point())
    if len(names) > 1 and node.op_type not in ("IF", "WHILE", "STABLEHLO_COMPOSITE"):
        raise UnsupportedError(f"it mixes {' and '.join(names)} without a DEQUANTIZE or CAST")
