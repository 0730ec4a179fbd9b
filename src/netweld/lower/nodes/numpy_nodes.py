"""What NumPy must be told about a node that no kernel runs."""

import onnx_ir as ir

from netweld.formats.onnx.stand_ins import map_types
from netweld.graph.query import attribute, is_op, operands, subgraphs
from netweld.shapes import Shapes


def declare_types(node: ir.Node, shapes: Shapes) -> None:
    """Writes into the node what its inputs will not show."""
    for graph in subgraphs(node):
        for inner in graph:
            declare_types(inner, shapes.within(graph) or shapes)
    if is_op(node, "Loop"):
        _declare_stacks(node, shapes)
    elif node.op_type == "DictVectorizer":  # a dict of Python's numbers has no element type
        for _, values in filter(None, (map_types(value.type) for value in operands(node))):
            node.attributes["to"] = ir.AttrInt64("to", values)


def _declare_stacks(node: ir.Node, shapes: Shapes) -> None:
    """After no trip, a Loop's results have the type and shape that its body declares for them."""
    carried = max(len(node.inputs) - 2, 0)
    rows = attribute(node, "body").outputs[1 + carried :]
    for row, stack in zip(rows, map(shapes.of, node.outputs[carried:]), strict=True):
        if stack.dtype is not None:
            row.type = ir.TensorType(stack.dtype)
        if stack.shape is not None:
            row.shape = ir.Shape([n if isinstance(n, int) else None for n in stack.shape[1:]])
