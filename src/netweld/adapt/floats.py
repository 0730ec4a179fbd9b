"""Converting a graph between float32 and float16."""

from collections.abc import Set
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.memory import release_pages
from netweld.graph.names import Names, defined_values, value_names
from netweld.graph.query import all_graphs, graphs_within, is_op, is_sparse, is_standard, subgraphs
from netweld.shapes import Shapes

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "softmax_precision")
# A smaller constant is not worth a Cast.
_STORED_HALF_ELEMENTS = 256


def widen(model: ir.Model, *, rounds: bool = False) -> None:
    """Turns every float16 into a float32, inputs and outputs too.

    With `rounds`, the main graph still rounds each tensor that was noted as float16. So it
    computes what a device with float16 arithmetic does, on a runtime that has none.
    """
    main, names = model.graph, value_names(model.graph)
    halves = [v for v in defined_values(main) if v.type == ir.TensorType(HALF)] if rounds else []
    for graph in all_graphs(model):
        for value in defined_values(graph):
            value.type = value.type and _widened(value.type)
            if value.const_value is not None and _is_half(value.const_value):
                value.const_value = _converted(value.const_value, SINGLE)
        for node in graph:
            for name, found in list(node.attributes.items()):
                if name in _TYPE_ATTRIBUTES and found.value == HALF:
                    node.attributes[name] = ir.AttrInt64(name, int(SINGLE))
                elif found.type == ir.AttributeType.TENSOR and _is_half(found.value):
                    node.attributes[name] = ir.AttrTensor(name, _converted(found.value, SINGLE))
    for value in (value for value in halves if not value.is_initializer()):
        uses = value.uses()
        rounded = _cast(_cast(value, HALF, main, names), SINGLE, main, names)
        for reader, index in uses:
            edit.set_input(reader, index, rounded)


def narrow(model: ir.Model, shapes: Shapes, kept: Set[str], *, keeps_io_types: bool) -> None:
    """Turns float32 into float16, but for the tensors named in `kept` and the ops that touch them.

    Subgraphs, and ops that have no float16 form, compute in float32 on weights stored in float16.
    """
    main, names = model.graph, value_names(model.graph)
    singles = {
        value: graph
        for graph in graphs_within(main)
        for value in (defined_values(graph) if graph is main else graph.initializers.values())
        if is_single(value, shapes)
    }
    free = {value for value in singles if value.name not in kept and not is_sparse(value)}
    free -= {value for value in main.inputs if value.is_initializer()}
    half_nodes: set[ir.Node] = set()
    half_reads: set[tuple[ir.Node, int]] = set()
    for node in main:
        slots = _half_slots(node, singles.keys(), model.opset_imports.get("", 0))
        touched = [*(node.inputs[n] for n in slots), *(v for v in node.outputs if v in singles)]
        if slots and free.issuperset(touched):
            half_nodes.add(node)
            half_reads.update((node, slot) for slot in slots)

    for value, graph in singles.items():
        uses = [use for use in value.uses() if not is_op(use.node, "Shape", "Size")]
        if value.producer() is not None:
            is_half = value.producer() in half_nodes
        elif value.const_value is not None:
            is_worth = value.const_value.size >= _STORED_HALF_ELEMENTS
            is_half = value in free and (is_worth or half_reads.issuperset(uses))
        else:
            is_half = value in free and not keeps_io_types
        value.type = ir.TensorType(HALF if is_half else SINGLE)
        if is_half and value.const_value is not None:
            value.const_value = _converted(value.const_value, HALF)
        others = [use for use in uses if (use in half_reads) != is_half]
        leaves_half = graph is main and value in free and not keeps_io_types
        is_wrong_output = value.is_graph_output() and leaves_half != is_half
        if others or is_wrong_output:
            other = _cast(value, SINGLE if is_half else HALF, graph, names)
            for reader, index in others:
                edit.set_input(reader, index, other)
            if is_wrong_output:
                graph.outputs[:] = [other if each is value else each for each in graph.outputs]
                name, value.name = value.name, names.fresh(str(value.name))
                other.name = name


def is_single(value: ir.Value, shapes: Shapes) -> bool:
    if not value.name or not isinstance(value.type, ir.TensorType | None):
        return False
    return (value.const_value or shapes.of(value)).dtype == SINGLE or value.dtype == SINGLE


def _half_slots(node: ir.Node, singles: Set[ir.Value], opset: int) -> list[int]:
    """The inputs to make float16 so that the outputs follow, or none if the op has no such form."""
    if not is_standard(node) or any(subgraphs(node)) or "Sequence" in node.op_type:
        return []
    inputs, outputs = _half_parameters(node.op_type, opset)
    if not inputs or not outputs or is_op(node, "Optional", "BitCast", "CastLike"):
        return []
    reads = node.inputs[:1] if is_op(node, "Resize", "Upsample") else node.inputs
    slots = {n: inputs[min(n, len(inputs) - 1)] for n, v in enumerate(reads) if v in singles}
    written = [
        outputs[min(n, len(outputs) - 1)] for n, v in enumerate(node.outputs) if v in singles
    ]
    if not all(parameter and parameter in slots.values() for parameter in written):
        return []
    return [slot for slot, parameter in slots.items() if parameter]


@cache
def _half_parameters(op_type: str, opset: int) -> tuple[list[str], list[str]]:
    """The type parameter of each formal input and output, or "" where it cannot be float16."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return [], []
    inputs, outputs = (
        [each.type_str if "tensor(float16)" in each.types else "" for each in formal]
        for formal in (schema.inputs, schema.outputs)
    )
    return inputs, outputs


def _cast(value: ir.Value, dtype: ir.DataType, graph: ir.Graph, names: Names) -> ir.Value:
    name = names.fresh(f"{value.name}_{'fp16' if dtype == HALF else 'fp32'}")
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    cast = ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result])
    if (producer := value.producer()) is not None:
        graph.insert_after(producer, cast)
    else:
        edit.prepend(graph, cast)
    return result


def _is_half(tensor: ir.TensorProtocol | None) -> bool:
    return tensor is not None and tensor.dtype == HALF


def _converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    array = tensor.numpy()
    with np.errstate(over="ignore"):
        converted = ir.Tensor(array.astype(dtype.numpy()), name=tensor.name)
    release_pages(array)
    return converted


def _widened(declared: ir.TypeProtocol) -> ir.TypeProtocol:
    if isinstance(declared, ir.SequenceType | ir.OptionalType):
        return type(declared)(_widened(declared.elem_type))
    if isinstance(declared, ir.TensorType) and declared.dtype == HALF:
        return ir.TensorType(SINGLE, denotation=declared.denotation)
    return declared
