"""Puts an expansion's nodes into a rule's draft."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.expand import Call, Expansion, Operand
from netweld.graph.query import constant_tensor, node_name
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Replacement


def expanded(
    expansion: Expansion, node: ir.Node, inputs: Sequence[ir.Value | None], context: Context
) -> Replacement:
    """Replace the matched node by the expansion, which gets the attributes of `node`."""
    facts, outputs = context.facts, context.node.outputs
    operands = [
        Operand(facts.dtype(x), facts.shape(x), constant_tensor(x)) if x else None for x in inputs
    ]
    attributes = {name: found.value for name, found in node.attributes.items()}
    wanted = [bool(value.name) for value in outputs]
    body = expansion(Call(node.op_type, node_name(node), operands, attributes, wanted))
    values = dict(zip(body.inputs, inputs, strict=True))
    for value in body.constants:
        assert value.const_value is not None
        values[value] = context.constant(value.const_value)
    for inner in body.nodes:
        copy = context.like(inner, *map(values.get, inner.inputs)).producer()
        assert copy is not None
        values.update(zip(inner.outputs, copy.outputs, strict=True))
    pairs = zip(outputs, map(values.get, body.outputs), strict=True)
    return Replacement({old: new for old, new in pairs if new is not None})
