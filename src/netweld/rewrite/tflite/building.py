"""How TFLite rules build ops and constants that can be saved."""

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
    Dialect,
    FileRecord,
    OperatorRecord,
    Table,
    TensorRecord,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.formats.tflite.tensors import DTYPES
from netweld.graph.query import Array
from netweld.rewrite.engine.context import Context

REDUCTIONS = ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")

_OPTIONS_TABLES = {
    "ADD": "AddOptions",
    "CONCATENATION": "ConcatenationOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "DIV": "DivOptions",
    "FULLY_CONNECTED": "FullyConnectedOptions",
    "GELU": "GeluOptions",
    "INSTANCE_NORM": "InstanceNormOptions",
    "LEAKY_RELU": "LeakyReluOptions",
    "MUL": "MulOptions",
    "PAD": "PadOptions",
    "RESHAPE": "ReshapeOptions",
    "RMS_NORM": "RmsNormOptions",
    "SPLIT": "SplitOptions",
    "SUB": "SubOptions",
    "TRANSPOSE": "TransposeOptions",
    **dict.fromkeys(REDUCTIONS, "ReducerOptions"),
}
"""For the ops that rules create, and those that may come without options."""

_TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}

_TRANSPOSE_CONV_RUNTIMES = {3: (2, 3, 0), 4: (2, 13, 0)}
"""The first LiteRT release with a bias (version 3) and with a fused activation (version 4)."""

_FIRST_RUNTIMES = {"GELU": (2, 9, 0), "HARD_SWISH": (1, 15, 0), "LEAKY_RELU": (1, 13, 1)}
_TRANSPOSE_VERSIONS = {ir.DataType.INT8: 2, ir.DataType.BOOL: 3, ir.DataType.INT16: 5}


def takes_activation(node: ir.Node) -> bool:
    options = operator_record(node).table["builtin_options"]
    if options is None:
        name = _OPTIONS_TABLES.get(node.op_type)
        options = schema.layout(name, Dialect.TFLITE) if name else ()
    return "fused_activation_function" in options


def file_of(context: Context) -> FileRecord:
    return subgraph_record(context.root).file


def new_constant(
    data: Array, context: Context, *, like: ir.Value | None = None, role: str = "", **fields: Any
) -> ir.Value:
    """A constant that stands in for the one it is `like`, or else plays a `role` for the op."""
    data = np.asarray(data, order="C")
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


def described_like(
    value: ir.Value, elements: ir.Value, shaped: ir.Value, order: Sequence[int] = ()
) -> ir.Value:
    """Gives a new inner value one tensor's type and scale, and another's shape in an order."""
    table = tensor_record(elements).table | {"name": (value.name or "").encode()}
    for field in ("shape", "shape_signature"):
        sizes = tensor_record(shaped).table[field]
        is_permuted = order and sizes is not None and len(sizes) == len(order)
        table[field] = sizes[list(order)] if is_permuted else sizes
    value.type, value.meta[RECORD] = elements.type, TensorRecord(table, Buffer())
    return value


def indices(numbers: Sequence[Any] | Array | int, context: Context, role: str) -> ir.Value:
    return new_constant(np.array(numbers, np.int32), context, role=role)


def new_op(
    op_type: str,
    inputs: Sequence[ir.Value | None],
    context: Context,
    *,
    version: int = 1,
    outputs: int = 1,
    **options: Any,
) -> ir.Node:
    file = file_of(context)
    table = schema.new_table("Operator", file.dialect)
    if op_type in _OPTIONS_TABLES:
        table |= _options_fields(table, op_type, options, True, file)
    if op_type in _FIRST_RUNTIMES:
        require_runtime(file, _FIRST_RUNTIMES[op_type])
    node = context.add_node(op_type, inputs, domain=DOMAIN, outputs=outputs)
    node.meta[RECORD] = OperatorRecord(table, opcodes.shared_code(file, op_type, version))
    return node


def transposed(x: ir.Value, order: Sequence[int], context: Context) -> ir.Value:
    version = max(_TRANSPOSE_VERSIONS.get(x.dtype or ir.DataType.FLOAT, 1), 4 * (len(order) > 4))
    node = new_op("TRANSPOSE", [x, indices(order, context, "order")], context, version=version)
    context.facts.outdated = True
    return described_like(node.outputs[0], x, x, order)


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


def widened(widening: ir.Node, constant: ir.Value, context: Context) -> ir.Value:
    """A copy of a DEQUANTIZE, for a new constant."""
    assert constant.const_value is not None
    value, shape = rebuilt(widening, [constant], context), constant.const_value.shape
    describe_tensor(value, shape.numpy(), ir.DataType.FLOAT, context)
    value.shape = ir.Shape(shape.numpy())
    return value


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
