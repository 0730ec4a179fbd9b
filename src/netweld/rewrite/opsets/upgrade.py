"""Raises a model's opset in place, respelling the ops whose signature or meaning changed.

onnx.version_converter would do this through a copy that holds every weight and drops notes.
"""

import onnx
import onnx_ir as ir

from netweld.errors import InputError
from netweld.graph.opsets import pin_opset, unpin_opset
from netweld.graph.query import (
    has_reference_attribute,
    is_standard,
)
from netweld.rewrite.engine.apply import apply
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.prepare import contexts
from netweld.rewrite.engine.registry import Replacement
from netweld.rewrite.opsets.adapters import ADAPTERS, cannot_upgrade


def upgrade_opset(model: ir.Model, target: int) -> None:
    current, newest = model.opset_imports.get("", target), onnx.defs.onnx_opset_version()
    if not isinstance(target, int) or not current <= target <= newest:
        raise InputError(
            f"cannot change the opset from {current} to {target!r}: "
            f"it can only be raised, and the newest is {newest}"
        )
    for context in contexts(model):
        if "" not in context.opsets:
            continue
        start = context.opset
        for version in sorted(v for v in ADAPTERS if start < v <= target):
            context.opsets[""] = version - 1
            _adapt(context, version)
        context.opsets[""] = target
        for node in context.root.all_nodes():
            _check_schema(node, start, target)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)], True)
    model.ir_version = max(model.ir_version, needed)


def _adapt(context: Context, version: int) -> None:
    context.start_sweep()
    adapters, added = ADAPTERS[version], []
    nodes = [node for node in context.positions if is_standard(node) and node.op_type in adapters]
    if nodes:
        context.facts.infer_afresh()  # while the graph is still wholly of the old opset
    for node in nodes:
        if has_reference_attribute(node):
            raise cannot_upgrade(node, "an attribute comes from the function's caller")
        context.node = node
        outcome = adapters[node.op_type](node, context)
        if isinstance(outcome, ir.Value):
            new = outcome.producer()
            assert new is not None
            pairs = zip(node.outputs, new.outputs, strict=False)
            outcome = Replacement({old: value for old, value in pairs if old.name})
        if outcome is not None:
            for new in context.draft.nodes:
                pin_opset(new, version)
            added += apply(outcome, context).added
    for node in added:
        unpin_opset(node)


def _check_schema(node: ir.Node, start: int, target: int) -> None:
    if not is_standard(node) or not onnx.defs.has(node.op_type, start):
        return
    schema = onnx.defs.get_schema(node.op_type, target)
    if schema.since_version <= start:
        return
    if schema.deprecated or len(node.outputs) > schema.max_output:
        raise cannot_upgrade(node, f"opset {target} no longer has this form of it")
    for name in node.attributes:
        if name not in schema.attributes:
            raise cannot_upgrade(node, f"opset {target} no longer has its attribute {name!r}")
