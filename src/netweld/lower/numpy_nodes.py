"""What NumPy must be told about a node that no kernel runs."""

from dataclasses import replace

import onnx_ir as ir

from netweld.evaluate import Operator
from netweld.graph.query import attribute, is_op, subgraphs
from netweld.program.program import Port
from netweld.shapes import Shapes


def declare_stacks(node: ir.Node, shapes: Shapes) -> None:
    """After no trip, a Loop's results have the type and shape that its body declares for them."""
    for graph in subgraphs(node):
        for inner in graph:
            declare_stacks(inner, shapes)
    if not is_op(node, "Loop"):
        return
    carried = max(len(node.inputs) - 2, 0)
    rows = attribute(node, "body").outputs[1 + carried :]
    for row, stack in zip(rows, map(shapes.of, node.outputs[carried:]), strict=True):
        if stack.dtype is not None:
            row.type = ir.TensorType(stack.dtype)
        if stack.shape is not None:
            row.shape = ir.Shape([n if isinstance(n, int) else None for n in stack.shape[1:]])


def keep_wide(operator: Operator, inputs: list[Port], outputs: list[Port | None]) -> list[Port]:
    """The inputs, with float16 left in the float32 that kernels hold it in, where it can be."""
    halves = [port for port in (*inputs, *outputs) if port and port.dtype == "float16"]
    if not operator.takes_wide or not all(port.view for port in halves):
        return inputs
    return [replace(port, dtype="float32") if port.dtype == "float16" else port for port in inputs]
