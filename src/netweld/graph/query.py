"""Read-only questions about nodes and values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

Array = NDArray[Any]

SPARSE = "netweld.sparse"  # in a tensor's meta: the SparseTensorProto that it stands for

_GRAPH_TYPES = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS)
_CONSTANT_DTYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def is_standard(node: ir.Node) -> bool:
    """Whether the node is an op of ONNX itself, not a namesake from another domain."""
    return node.domain in ("", "ai.onnx")


def is_op(node: ir.Node | None, *op_types: str) -> bool:
    return node is not None and node.op_type in op_types and is_standard(node)


def node_name(node: ir.Node) -> str:
    """An unnamed node goes by its first output."""
    return node.name or next((output.name for output in node.outputs if output.name), "")


def describe(node: ir.Node) -> str:
    """The node as an error message names it."""
    return f"{node.op_type} node {node_name(node)!r}"


def input_at(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input, or None where it is left out."""
    return node.inputs[index] if index < len(node.inputs) else None


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    return default if found is None or found.value is None else found.value


def constant_tensor(value: ir.Value | None) -> ir.TensorProtocol | None:
    """The value's tensor if no caller can change it. Reads no data."""
    if value is None or value.is_graph_input():
        return None
    producer = value.producer()
    if producer is None:
        return value.const_value
    if not is_op(producer, "Constant"):
        return None
    for name, found in producer.attributes.items():
        if found.is_ref():
            return None
        if name == "value":
            tensor: ir.TensorProtocol = found.value  # `as_tensor` checks the type, slowly
            return tensor
        if name in _CONSTANT_DTYPES:
            return ir.Tensor(np.array(found.value, _CONSTANT_DTYPES[name]))
    return None


def constant_array(value: ir.Value | None) -> Array | None:
    """The value's data if no caller can change it. Callers must not write to it."""
    tensor = constant_tensor(value)
    return None if tensor is None else tensor.numpy()


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.data.values():  # `attributes.values()` loops in Python
        if found.type in _GRAPH_TYPES and not found.is_ref():
            yield from [found.as_graph()] if found.type == _GRAPH_TYPES[0] else found.as_graphs()


def captured_values(node: ir.Node) -> list[ir.Value]:
    """The outer values that the node's subgraphs read, in order of first use."""
    captured: dict[ir.Value, None] = {}
    for graph in subgraphs(node):
        local = {*graph.inputs, *graph.initializers.values()}
        local.update(output for inner in graph for output in inner.outputs)
        read = [value for inner in graph for value in (*inner.inputs, *captured_values(inner))]
        captured.update((v, None) for v in (*read, *graph.outputs) if v and v not in local)
    return list(captured)


def use_count(value: ir.Value) -> int:
    """Reads of the value, inside subgraphs too. Being a graph output counts as one."""
    # `Value.uses()` copies the list, which is quadratic on a constant that every node shares.
    return len(value._uses) + value.is_graph_output()


def readers(value: ir.Value) -> Iterator[ir.Node]:
    """A node for each read. The graph must not change meanwhile."""
    return (use.node for use in value._uses)


def is_read_only_by(value: ir.Value, *nodes: ir.Node) -> bool:
    return not value.is_graph_output() and all(reader in nodes for reader in readers(value))


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The node that makes the only use of the value."""
    if value.is_graph_output() or use_count(value) != 1:
        return None
    return next(iter(value._uses)).node


def operands(node: ir.Node) -> list[ir.Value]:
    """The inputs that are not left out."""
    return [value for value in node.inputs if value is not None]


def has_reference_attribute(node: ir.Node) -> bool:
    """Whether an attribute comes from the caller of the enclosing function."""
    return any(found.is_ref() for found in node.attributes.data.values())


def graphs_within(graph: ir.Graph) -> list[ir.Graph]:
    """The graph and all graphs nested in it, outer ones first."""
    found = [graph]
    for outer in found:
        found.extend(inner for node in outer for inner in subgraphs(node))
    return found


def all_graphs(model: ir.Model) -> list[ir.Graph]:
    """The main graph, the functions' bodies, and all that are nested in them."""
    roots = [model.graph, *(function.graph for function in model.functions.values())]
    return [graph for root in roots for graph in graphs_within(root)]


def is_sparse(value: ir.Value | None) -> bool:
    """Whether the value is a constant that reads as dense but is stored sparse."""
    tensor = constant_tensor(value)
    return tensor is not None and SPARSE in tensor.meta
