"""Questions that TFLite rules share."""

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import (
    DOMAIN,
    operator_record,
    tensor_record,
)
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import Array, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined

RESCALES = Declined("quantized tensors are never rescaled")


def is_rewritable(node: ir.Node, outputs: int = 1) -> bool:
    """Whether the op is fully understood, and means the same wherever it stands."""
    record = operator_record(node)
    tensors = [tensor_record(value) for value in (*node.inputs, *node.outputs) if value]
    return (
        node.domain == DOMAIN
        and len(node.outputs) == outputs
        and not record.is_opaque
        and not record.intermediates
        and not any(tensor.table["is_variable"] for tensor in tensors)
    )


def producer(value: ir.Value | None, *op_types: str) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type in op_types and is_rewritable(node) else None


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
