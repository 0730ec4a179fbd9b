"""Tensor records as graph values, and their data as arrays."""

import math

import numpy as np
import onnx_ir as ir

from netweld.errors import ModelError
from netweld.formats.tflite.records import RECORD, Table, TensorRecord, tensor_record, text
from netweld.formats.tflite.sparse import densify
from netweld.graph.query import Array

DTYPES = {
    0: ir.DataType.FLOAT,
    1: ir.DataType.FLOAT16,
    2: ir.DataType.INT32,
    3: ir.DataType.UINT8,
    4: ir.DataType.INT64,
    5: ir.DataType.STRING,
    6: ir.DataType.BOOL,
    7: ir.DataType.INT16,
    8: ir.DataType.COMPLEX64,
    9: ir.DataType.INT8,
    10: ir.DataType.DOUBLE,
    11: ir.DataType.COMPLEX128,
    12: ir.DataType.UINT64,
    15: ir.DataType.UINT32,
    16: ir.DataType.UINT16,
    17: ir.DataType.INT4,
    18: ir.DataType.BFLOAT16,
}
"""The tensor types that both formats and ONNX have."""


def stored_shape(table: Table) -> list[int]:
    return [] if table["shape"] is None else list(table["shape"].tolist())


def declared_shape(table: Table) -> list[int]:
    """The shape with -1 for each dim that the signature leaves open."""
    shape, signature = stored_shape(table), table["shape_signature"]
    if signature is None or len(signature) != len(shape):
        return shape
    return [-1 if open_dim < 0 else dim for dim, open_dim in zip(shape, signature, strict=True)]


def new_value(name: str, record: TensorRecord) -> ir.Value:
    dtype = DTYPES.get(record.table["type"])
    value = ir.Value(
        name=name,
        type=None if dtype is None else ir.TensorType(dtype),
        shape=ir.Shape([None if dim < 0 else dim for dim in declared_shape(record.table)]),
    )
    value.meta[RECORD] = record
    return value


def constant_data(record: TensorRecord) -> ir.TensorProtocol | None:
    """The tensor's contents; None if the file has none, or in an encoding that is not read."""
    table, data = record.table, record.buffer.data
    dtype, shape = DTYPES.get(table["type"]), stored_shape(table)
    if dtype in (None, ir.DataType.STRING) or table["is_variable"] or table.get("compression_type"):
        return None
    assert dtype is not None
    count = math.prod(shape)
    if data is None or not len(data):
        is_empty = count == 0 and min(shape) == 0
        return ir.Tensor(np.zeros(shape, dtype.numpy())) if is_empty else None
    if min(shape, default=0) < 0:
        raise ModelError(f"constant {text(table['name'])!r} has the shape {shape}")
    if table["sparsity"] is not None:
        if dtype.bitwidth < 8:
            return None
        stored = data[: len(data) - len(data) % (dtype.bitwidth // 8)].view(dtype.numpy())
        return ir.LazyTensor(
            lambda: ir.Tensor(densify(table, stored)), dtype, ir.Shape(shape), cache=True
        )
    size = (count * dtype.bitwidth + 7) // 8
    if len(data) < size:
        raise ModelError(
            f"constant {text(table['name'])!r} of shape {shape} needs {size} bytes, "
            f"and its buffer has {len(data)}"
        )
    if dtype.bitwidth < 8:
        return ir.PackedTensor(data[:size], dtype, shape=shape)
    return ir.Tensor(data[:size].view(dtype.numpy()).reshape(shape))


def plain_constant(value: ir.Value | None) -> Array | None:
    """The data of a constant that is stored as it is used: neither quantized nor sparse."""
    if value is None or value.const_value is None:
        return None
    record = tensor_record(value)
    if record.is_quantized or record.table["sparsity"] is not None:
        return None
    return value.const_value.numpy()
