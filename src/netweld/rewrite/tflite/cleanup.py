"""Ops that nothing reads, and ops and data that the file holds twice."""

import hashlib
from collections.abc import Hashable

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import (
    CUSTOM_DOMAIN,
    DOMAIN,
    Buffer,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.graph.query import use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import ANY_OP, Outcome, Replacement, pure_ops, rule
from netweld.rewrite.tflite.building import file_of
from netweld.rewrite.tflite.twins import ERF_OPS

_SMALL_BYTES = 256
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
pure_ops(CUSTOM_DOMAIN, lambda node: node.op_type in ERF_OPS)


@rule(ANY_OP, domain=DOMAIN)
def remove_dead_tflite_op(node: ir.Node, context: Context) -> Outcome:
    """op(x), read by nothing  ->  nothing

    Custom ops, control flow, random ops and ops on variables stay: they may have other effects.
    """
    return Replacement() if not any(map(use_count, node.outputs)) and _is_pure(node) else None


@rule(ANY_OP, domain=DOMAIN)
def merge_equal_tflite_ops(node: ir.Node, context: Context) -> Outcome:
    """a = op(x); b = op(x)  ->  a = op(x); b = a

    The options, and the results' types and scales, must be equal too.
    """
    if not _is_pure(node) or operator_record(node).intermediates or node.op_type == "READ_VARIABLE":
        return None
    key = _op_key(node)
    earlier = context.earlier_equal(key, node.outputs[0])
    twin = None if earlier is None else earlier.producer()
    if twin is None or _op_key(twin) != key:  # it may have been rewritten since it was filed
        return None
    return Replacement.of(node, *twin.outputs)


def _op_key(node: ir.Node) -> Hashable:
    table, inputs = operator_record(node).table, tuple(map(_operand_key, node.inputs))
    return (
        node.op_type,
        frozenset(inputs) if node.op_type in ("ADD", "MUL") else inputs,
        _frozen([table["builtin_options"], table["builtin_options_2"]]),
        tuple(map(_encoding_key, node.outputs)),
    )


def _operand_key(value: ir.Value | None) -> Hashable:
    """Large constants are equal once they share a buffer."""
    if value is None or value.const_value is None or tensor_record(value).table["sparsity"]:
        return value
    buffer = tensor_record(value).buffer
    is_small = buffer.data is not None and len(buffer.data) <= _SMALL_BYTES
    content = _frozen(buffer.data) if is_small else buffer
    return content, value.const_value.shape.numpy(), _encoding_key(value)


def _encoding_key(value: ir.Value) -> Hashable:
    record = tensor_record(value)
    if record.block_parameters:
        return value
    return record.table["type"], record.is_quantized and _frozen(record.table["quantization"])


def _frozen(item: object) -> Hashable:
    if isinstance(item, dict):
        return tuple(map(_frozen, item.values()))
    if isinstance(item, list):
        return tuple(map(_frozen, item))
    return item.tobytes() if isinstance(item, np.ndarray) else repr(item)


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
