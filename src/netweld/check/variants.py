"""Copies of a model that are fit for comparing: repeatable, and with hidden results shown."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.check.inputs.values import KEEPS_VALUES
from netweld.evaluate import is_random
from netweld.graph.edit import copy_of
from netweld.graph.query import (
    Array,
    all_graphs,
    captured_values,
    graphs_within,
    is_op,
    operands,
    subgraphs,
)

_SEED = "netweld.seed"
_SATURATING_OPS = ("Sigmoid", "Softmax", "Tanh", "ArgMax")


def random_nodes(model: ir.Model) -> list[ir.Node]:
    nodes = (node for graph in all_graphs(model) for node in graph)
    return [node for node in nodes if not any(subgraphs(node)) and is_random(node)]


def tag_random_nodes(model: ir.Model) -> None:
    """Numbers the random nodes before any rewrite, so that each draws alike afterwards."""
    for number, node in enumerate(random_nodes(model), 1):
        node.meta[_SEED] = number


def repeatable(model: ir.Model) -> ir.Model:
    """A copy with seeded random ops, and without stored shapes, which may be stale."""
    copy = copy_of(model)
    pairs = zip(random_nodes(model), random_nodes(copy), strict=True)
    for number, (original, node) in enumerate(pairs, 1):
        seed = original.meta.get(_SEED, number)
        is_dropout = node.op_type == "Dropout"
        node.attributes.add(
            ir.AttrInt64("seed", seed) if is_dropout else ir.AttrFloat32("seed", seed)
        )
    for graph in all_graphs(copy):
        for value in (value for node in graph for value in node.outputs):
            if graph is copy.graph or not value.is_graph_output():
                value.shape = None
    return copy


def saturating_reads(model: ir.Model) -> list[tuple[str, str]]:
    """(op, name of its input) for each op that ends the model and may flatten any difference.

    On made-up data a detector's final Sigmoid gives 0 everywhere, whatever was done to the model.
    """
    reads = []
    for value in model.graph.outputs:
        node = value.producer()
        while node is not None and is_op(node, *KEEPS_VALUES):
            node = operands(node)[0].producer()
        if node is not None and is_op(node, *_SATURATING_OPS):
            read = operands(node)[0]
            if read.producer() is not None and not read.is_graph_output():
                reads.append((node.op_type, str(read.name)))
    return list(dict.fromkeys(reads))


def expose(model: ir.Model, reads: Sequence[tuple[str, str]]) -> None:
    """Adds those values to the outputs."""
    values = {value.name: value for node in model.graph for value in node.outputs}
    model.graph.outputs.extend(values[name] for name in dict.fromkeys(name for _, name in reads))


def constant_node(array: Array) -> ir.Node:
    return ir.node("Constant", [], {"value": ir.tensor(array)})


def nodes_on_data(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that depend on the inputs' values, as sizes computed in float must be exact."""
    data = {value for inner in graphs_within(graph) for value in inner.inputs}
    found = []
    for node in graph.all_nodes():
        reads = (*node.inputs, *captured_values(node))
        if not is_op(node, "Shape", "Size") and not data.isdisjoint(reads):
            data.update(node.outputs)
            found.append(node)
    return found
