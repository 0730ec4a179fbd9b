"""The converted model's interface, names and shapes."""

import re
from collections.abc import Sequence

import onnx_ir as ir

from netweld.convert.emitter import OPSET, OPSET_FOR_INT16, Emitter
from netweld.convert.results import is_complex
from netweld.convert.scope import Scope
from netweld.convert.subgraph import SubgraphConverter
from netweld.dims import Size, symbol_name
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import file_record, subgraph_record
from netweld.formats.tflite.tensors import DTYPES
from netweld.graph import edit
from netweld.graph.names import Names, value_names
from netweld.graph.query import use_count
from netweld.shapes import Fact

_DIM_NAMES = {4: ("batch", "height", "width", "channels")}


def convert_model(model: ir.Model, *, for_shapes: bool) -> ir.Model:
    graph = model.graph
    scope = _convert(graph, file_record(model).graphs, for_shapes=for_shapes, is_entry=True)
    emit = scope.emit
    computed = [tensor for node in graph for tensor in node.outputs]
    wanted = [*graph.outputs, *(computed if for_shapes else ())]
    named = {tensor: _named(tensor, scope) for tensor in dict.fromkeys(wanted)}
    input_symbols = {str(dim) for value in emit.graph.inputs for dim in value.shape or ()}
    for tensor in graph.outputs:
        value = named[tensor]
        if value.is_graph_output():
            value = emit.op("Identity", value)
        _declare(value, tensor, emit.fact(value), input_symbols)
        emit.graph.outputs.append(value)
    if not for_shapes:
        _keep_names(computed, named, scope)
        _remove_unread_nodes(emit.graph)
    for value in list(emit.graph.initializers.values()):
        if not use_count(value):
            edit.remove_initializer(value)
    emit.model.doc_string = model.doc_string
    return emit.model


def infer_tensor_facts(
    graph: ir.Graph, graphs: Sequence[ir.Graph], *, is_entry: bool
) -> dict[ir.Value, Fact]:
    """What is proved of each tensor of a subgraph whose rank is known, in TFLite's layout.

    Unless the subgraph is an entry point, the op that calls it may pass inputs of any size.
    """
    scope = _convert(graph, graphs, for_shapes=True, is_entry=is_entry)
    facts = {}
    for tensor in (*graph.inputs, *(tensor for node in graph for tensor in node.outputs)):
        try:
            facts[tensor] = Fact(tensor.dtype, scope.dims(tensor), scope.elements(tensor))
        except UnsupportedError:
            continue
    return facts


def convert_alone(node: ir.Node) -> tuple[ir.Model, list[Fact]]:
    """An op on constants as a model without inputs, and what its results will be like."""
    assert node.graph is not None
    graphs = subgraph_record(node.graph).file.graphs
    emit = Emitter(None, [], Names(()), OPSET_FOR_INT16)
    scope = SubgraphConverter(graphs, for_shapes=False).convert_ops(node.graph, [node], emit)
    results = [scope.value(tensor) for tensor in node.outputs]
    emit.closed(results)
    return emit.model, [emit.fact(result) for result in results]


def _convert(
    graph: ir.Graph, graphs: Sequence[ir.Graph], *, for_shapes: bool, is_entry: bool
) -> Scope:
    taken = Names(str(dim) for tensor in graph.inputs for dim in tensor.shape or ())
    inputs = {
        tensor: ir.Value(
            name=tensor.name,
            type=tensor.type,
            shape=_input_shape(tensor, taken, len(graph.inputs) == 1) if is_entry else None,
        )
        for tensor in graph.inputs
    }
    for tensor in () if for_shapes else inputs:
        if tensor.type is None:
            raise UnsupportedError(f"input {tensor.name!r} has a type that ONNX lacks")
    for tensor in () if for_shapes else filter(is_complex, (*graph.inputs, *graph.outputs)):
        raise UnsupportedError(f"{tensor.name!r} is complex, which only an inner tensor may be")
    opset = OPSET if for_shapes else _opset_for(graphs)
    emit = Emitter(graph.name, list(inputs.values()), value_names(graph), opset)
    converter = SubgraphConverter(graphs, for_shapes)
    return converter.convert(graph, emit, [inputs[tensor] for tensor in graph.inputs])


def _opset_for(graphs: Sequence[ir.Graph]) -> int:
    records = (record for graph in graphs for record in subgraph_record(graph).tensors)
    types = {DTYPES.get(record.table["type"]) for record in records if record.is_quantized}
    return OPSET_FOR_INT16 if ir.DataType.INT16 in types else OPSET


def _input_shape(tensor: ir.Value, taken: Names, is_only_input: bool) -> ir.Shape:
    """Open dims get names; those of different inputs differ, since the file ties none together."""
    dims = list(tensor.shape or ())
    roles = _DIM_NAMES.get(len(dims)) or ["batch", *(f"dim{axis}" for axis in range(1, len(dims)))]
    stem = re.sub(r"\W|^(?=\d)", "_", tensor.name or "", flags=re.ASCII)
    prefix = "" if is_only_input else f"{stem}_"
    return ir.Shape(
        [
            dim if isinstance(dim, int) or dim.value else taken.fresh(prefix + role)
            for dim, role in zip(dims, roles, strict=False)
        ]
    )


def _named(tensor: ir.Value, scope: Scope) -> ir.Value:
    """A value in the tensor's own layout and under its own name."""
    scope.emit.source = tensor.producer()
    value = scope.value(tensor)
    if value.name != tensor.name:
        producer = value.producer()
        if producer is None or value.meta.get("is_named"):
            value = scope.emit.op("Identity", value)
        value.name = tensor.name
        value.meta["is_named"] = True
    return value


def _keep_names(tensors: list[ir.Value], named: dict[ir.Value, ir.Value], scope: Scope) -> None:
    """Names each op's result after its tensor; the suffix marks one with its axes permuted."""
    for tensor in tensors:
        if scope.is_constant(tensor):
            continue
        placed = scope.placed(tensor)
        if placed.value.producer() is None or placed.value.meta.get("is_named"):
            continue
        if placed.order:
            placed.value.name = scope.emit.names.fresh(f"{tensor.name}/permuted")
        elif tensor not in named:
            placed.value.name = tensor.name


def _declare(value: ir.Value, tensor: ir.Value, fact: Fact, input_symbols: set[str]) -> None:
    def declared(size: Size) -> int | str | None:
        if isinstance(size, int):
            return size
        return name if (name := symbol_name(size)) in input_symbols else None

    value.type = tensor.type
    value.shape = None if fact.shape is None else ir.Shape(map(declared, fact.shape))


def _remove_unread_nodes(graph: ir.Graph) -> None:
    for node in reversed(list(graph)):
        if not any(map(use_count, node.outputs)):
            edit.erase(node)
