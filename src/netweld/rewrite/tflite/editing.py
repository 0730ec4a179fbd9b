"""Questions that TFLite rules share, and how they build ops and constants that can be saved."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite import opcodes, schema
from netweld.formats.tflite.metadata import require_runtime
from netweld.formats.tflite.records import (
    DOMAIN,
    RECORD,
    Buffer,
    FileRecord,
    Table,
    TensorRecord,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.formats.tflite.tensors import DTYPES, plain_constant
from netweld.graph.query import Array, use_count
from netweld.rewrite.context import Context

_OPTIONS_TABLES = {
    "ADD": "AddOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "MUL": "MulOptions",
    "SUB": "SubOptions",
}
"""For the ops that rules create, and those that may come without options."""

_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

_TRANSPOSE_CONV_RUNTIMES = {3: (2, 3, 0), 4: (2, 13, 0)}
"""The first LiteRT release with a bias (version 3) and with a fused activation (version 4)."""


def is_rewritable(node: ir.Node) -> bool:
    """Whether the op is fully understood, and means the same wherever it stands."""
    record = operator_record(node)
    tensors = [tensor_record(value) for value in (*node.inputs, *node.outputs) if value]
    return (
        node.domain == DOMAIN
        and len(node.outputs) == 1
        and not record.is_opaque
        and not record.intermediates
        and not any(tensor.table["is_variable"] for tensor in tensors)
    )


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types and is_rewritable(node) else None


def takes_activation(node: ir.Node) -> bool:
    options = operator_record(node).table["builtin_options"]
    if options is None:
        return node.op_type in _OPTIONS_TABLES
    return "fused_activation_function" in options


def is_float32(value: ir.Value | None) -> bool:
    return value is not None and value.dtype == ir.DataType.FLOAT


def float_constant(value: ir.Value | None) -> Array | None:
    """A float32 constant's data, whether the file holds it as float32 or as float16."""
    widening = producer(value, "DEQUANTIZE")
    data = plain_constant(widening.inputs[0] if widening and widening.inputs else value)
    return data if data is not None and is_float32(value) and data.dtype.kind == "f" else None


def same_encoding(first: ir.Value, second: ir.Value) -> bool:
    """Whether equal bytes mean equal numbers in both tensors."""
    records = tensor_record(first), tensor_record(second)
    if records[0].table["type"] != records[1].table["type"]:
        return False
    if not all(record.is_quantized for record in records):
        return not any(record.is_quantized for record in records)
    one, other = (record.table["quantization"] for record in records)
    fields = ("scale", "zero_point")
    is_per_tensor = one["details"] is None and other["details"] is None and len(one["scale"]) == 1
    return is_per_tensor and all(np.array_equal(one[field], other[field]) for field in fields)


def may_copy(weight: ir.Value, context: Context, *, is_shared: bool = False) -> bool:
    """Whether a changed copy of a weight keeps the file about as small. Charges a shared one."""
    is_shared |= use_count(weight) > 1 or tensor_record(weight).buffer.tensor_count > 1
    size = weight.const_value.nbytes if is_shared and weight.const_value is not None else 0
    if size > context.copy_allowance:
        return False
    context.copy_allowance -= size
    return True


def file_of(context: Context) -> FileRecord:
    return subgraph_record(context.root).file


def new_constant(
    data: Array, context: Context, *, like: ir.Value | None = None, role: str = "", **fields: Any
) -> ir.Value:
    """A constant that stands in for the one it is `like`, or else plays a `role` for the op."""
    data = np.ascontiguousarray(data)
    value = context.constant(data, like.name if like else f"{context.node.name}/{role}")
    buffer = Buffer(data.reshape(-1).view(np.uint8))
    if like is not None:
        buffer.by_offset = tensor_record(like).buffer.by_offset
    describe_tensor(value, data.shape, ir.DataType.from_numpy(data.dtype), context, **fields)
    tensor_record(value).buffer = buffer
    return value


def describe_tensor(
    value: ir.Value, shape: Sequence[int], dtype: ir.DataType, context: Context, **fields: Any
) -> None:
    """Gives a new value the record that the writer needs."""
    table = schema.new_table(
        "Tensor",
        file_of(context).dialect,
        shape=np.array(shape, np.int32),
        type=_TYPE_NUMBERS[dtype],
        name=(value.name or "").encode(),
        has_rank=True,
        **fields,
    )
    value.type = ir.TensorType(dtype)
    value.meta[RECORD] = TensorRecord(table, Buffer())


def rebuilt(
    node: ir.Node,
    inputs: Sequence[ir.Value | None],
    context: Context,
    *,
    as_op: tuple[str, int] | None = None,
    **options: Any,
) -> ir.Value:
    """A copy of the op with other inputs and options; `as_op` changes its type and version."""
    record, file = operator_record(node), file_of(context)
    op_type, version = as_op or (node.op_type, record.code["version"])
    table = record.table | _options_fields(record.table, op_type, options, as_op is not None, file)
    if op_type == "TRANSPOSE_CONV":
        needed = 4 if options.get("fused_activation_function") else 3 if len(inputs) > 3 else 1
        if needed > max(version, 1):
            version = needed
            require_runtime(file, _TRANSPOSE_CONV_RUNTIMES[needed])
    is_same_code = (op_type, version) == (node.op_type, record.code["version"])
    code = record.code if is_same_code else opcodes.shared_code(file, op_type, version)
    flags = table["mutating_variable_inputs"]
    if flags is not None and len(flags):
        table["mutating_variable_inputs"] = np.zeros(len(inputs), np.uint8)
    copy = context.add_node(op_type, inputs, domain=DOMAIN)
    copy.meta[RECORD] = replace(record, table=table, code=code)
    return copy.outputs[0]


def _options_fields(
    operator: Table, op_type: str, changes: Table, is_other_op: bool, file: FileRecord
) -> Table:
    options = operator["builtin_options"]
    if not is_other_op and (options is not None or not changes):
        return {"builtin_options": options and options | changes}
    name = _OPTIONS_TABLES[op_type]
    fresh = schema.new_table(name, file.dialect)
    if options is None:  # for which LiteRT takes zeros, and not the schema's defaults
        fresh = {field: default and 0 for field, default in fresh.items()}
    carried = {field: content for field, content in (options or {}).items() if field in fresh}
    return {
        "builtin_options_type": schema.number_of("BuiltinOptions", name),
        "builtin_options": fresh | carried | changes,
    }
