"""Ops that nothing reads, and data that the file holds twice."""

import hashlib

import onnx_ir as ir

from netweld.formats.tflite.records import (
    DOMAIN,
    Buffer,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.graph.query import use_count
from netweld.rewrite.context import Context
from netweld.rewrite.registry import ANY_OP, Outcome, Replacement, pure_ops, rule
from netweld.rewrite.tflite.editing import file_of

# Prefixes of ops that have state, run other subgraphs, or are newer than the schema.
_MAY_HAVE_EFFECTS = (
    "ASSIGN_VARIABLE",
    "BUILTIN_",
    "CALL",
    "DELEGATE",
    "HASHTABLE",
    "IF",
    "MULTINOMIAL",
    "RANDOM_",
    "RUN_MODEL",
    "STABLEHLO_",
    "VAR_HANDLE",
    "WHILE",
)


def _is_pure(node: ir.Node) -> bool:
    tensors = [tensor_record(value) for value in (*node.inputs, *node.outputs) if value]
    return (
        len(node.outputs) > 0
        and not node.op_type.startswith(_MAY_HAVE_EFFECTS)
        and not operator_record(node).is_opaque
        and not any(tensor.table["is_variable"] for tensor in tensors)
    )


pure_ops(DOMAIN, _is_pure)


@rule(ANY_OP, domain=DOMAIN)
def remove_dead_tflite_op(node: ir.Node, context: Context) -> Outcome:
    """op(x), read by nothing  ->  nothing

    Custom ops, control flow, random ops and ops on variables stay: they may have other effects.
    """
    return Replacement() if not any(map(use_count, node.outputs)) and _is_pure(node) else None


@rule(ANY_OP, domain=DOMAIN, scope="graph", files_only=True)
def share_tflite_buffers(node: ir.Node, context: Context) -> Outcome:
    """two buffers with the same bytes  ->  one buffer for both tensors

    Across subgraphs too. Variables keep their own.
    """
    file = file_of(context)
    last = next(graph for graph in reversed(file.graphs) if len(graph) and not _is_frozen(graph))
    if context.root is not last:
        return None  # once for the whole file, since it reads every weight
    graphs = [graph for graph in file.graphs if not _is_frozen(graph)]
    first_with: dict[bytes, Buffer] = {}
    shared = 0
    for record in (tensor_record(v) for graph in graphs for v in graph.initializers.values()):
        if record.buffer.data is None or record.table.get("external_buffer"):
            continue
        kept = first_with.setdefault(_digest(record.buffer), record.buffer)
        if kept is not record.buffer:
            kept.tensor_count = max(kept.tensor_count, 1) + 1
            record.buffer = kept
            shared += 1
    spare_copies = {
        b for b in file.spare_buffers if b.data is not None and _digest(b) in first_with
    }
    file.spare_buffers -= spare_copies
    return Replacement() if shared or spare_copies else None


def _is_frozen(graph: ir.Graph) -> bool:
    return subgraph_record(graph).frozen_because is not None


def _digest(buffer: Buffer) -> bytes:
    return hashlib.sha256(b"" if buffer.data is None else buffer.data.data).digest()
