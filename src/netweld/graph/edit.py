"""Edits that leave no stale use behind and never scan the whole graph.

Where onnx-ir has no such edit, this module alone writes to its private fields.
"""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.graph.query import operands, subgraphs


def detach(node: ir.Node) -> list[ir.Value]:
    """Stop the node and its subgraphs from reading anything; return what they read."""
    released = operands(node)
    for index, value in enumerate(node.inputs):
        if value is not None:
            value._remove_usage(node, index)
    node._inputs = ()
    for graph in subgraphs(node):
        for inner in graph:
            released += erase(inner)
    return released


def prepend(graph: ir.Graph, node: ir.Node) -> None:
    if len(graph):
        graph.insert_before(graph[0], node)
    else:
        graph.append(node)


def unlink(node: ir.Node) -> None:
    """Take the node out of its graph, keeping its inputs."""
    assert node.graph is not None
    node.graph._nodes.remove(node)  # `Graph.remove` copies the graph's outputs on every call
    node.graph = None


def erase(node: ir.Node) -> list[ir.Value]:
    """Remove a node that nothing reads; return the values that lost a reader."""
    unlink(node)
    return detach(node)


def set_input(node: ir.Node, index: int, new: ir.Value) -> None:
    # `Node.replace_input_with` loops in Python, which is slow on thousands of inputs.
    inputs = list(node.inputs)
    if (old := inputs[index]) is not None:
        old._remove_usage(node, index)
    inputs[index] = new
    node._inputs = tuple(inputs)
    new._add_usage(node, index)


def redirect_readers(old: ir.Value, new: ir.Value) -> list[ir.Node]:
    """Make every node that reads `old` read `new`; return those nodes."""
    uses = old.uses()
    for reader, index in uses:
        set_input(reader, index, new)
    return [use.node for use in uses]


def swap_producers(first: ir.Value, second: ir.Value) -> None:
    """Exchange two node outputs. Each keeps its name, notes, readers and place as an output."""
    places = [(value.producer(), value.index()) for value in (second, first)]
    for value, (node, index) in zip((first, second), places, strict=True):
        assert node is not None and index is not None
        node._outputs = (*node.outputs[:index], value, *node.outputs[index + 1 :])
        value._producer, value._index = node, index


def turn_into_initializer(value: ir.Value, tensor: ir.TensorProtocol, graph: ir.Graph) -> None:
    """Make the output of an erased node an initializer of `graph`."""
    value._producer = value._index = None
    value.const_value = tensor
    value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
    graph.register_initializer(value)


def set_dims(value: ir.Value, dims: Sequence[int | str | ir.SymbolicDim | None]) -> None:
    """Give the value other dims. What its axes denote stays, if the rank does."""
    old, value.shape = value.shape, ir.Shape(dims)
    if old is not None and len(old) == len(dims):
        for axis in range(len(dims)):
            value.shape.set_denotation(axis, old.get_denotation(axis))


def remove_initializer(value: ir.Value) -> None:
    assert value.graph is not None and value.name
    del value.graph.initializers[value.name]


def copy_of(model: ir.Model) -> ir.Model:
    """It shares the weights, and remembers where the model came from."""
    copy = model.clone()
    copy.meta.update(model.meta)
    return copy
