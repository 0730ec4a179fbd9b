"""Tensors as read-only arrays that are checked once and never copied again."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from netweld.errors import ModelError, UnsupportedError
from netweld.formats.onnx.external import DataFiles
from netweld.graph.query import SPARSE, Array
from netweld.limits import MAX_RANK, MAX_TENSOR_BYTES


def read_tensor(proto: onnx.TensorProto, files: DataFiles) -> ir.TensorProtocol:
    dtype, size = _checked_type_and_size(proto, proto.dims)
    shape = ir.Shape(proto.dims)
    notes: dict[str, Any] = {
        "name": proto.name,
        "doc_string": proto.doc_string or None,
        "metadata_props": {entry.key: entry.value for entry in proto.metadata_props} or None,
    }
    if dtype == ir.DataType.STRING:
        _check_length(proto, len(proto.string_data), math.prod(proto.dims), "strings")
        strings = np.array(list(proto.string_data), object).reshape(proto.dims)
        return ir.StringTensor(strings, shape=shape, **notes)
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        data = files.view(proto, size)
    else:
        data = np.frombuffer(_embedded_bytes(proto, dtype), np.uint8)
        _check_length(proto, data.size, size, "bytes")
    if dtype.bitwidth < 8:
        return ir.PackedTensor(data, dtype, shape=shape, **notes)
    return ir.Tensor(data.view(dtype.numpy()).reshape(proto.dims), dtype, **notes)


def read_sparse_tensor(proto: onnx.SparseTensorProto, files: DataFiles) -> ir.TensorProtocol:
    """A tensor that is dense for whoever reads it, and sparse again when saved."""
    dtype, _ = _checked_type_and_size(proto.values, proto.dims)
    stored = [read_tensor(part, files) for part in (proto.values, proto.indices)]
    values, indices = (part.numpy() for part in stored)
    shape = tuple(proto.dims)
    coordinates = indices.ndim == 2
    if (
        values.ndim != 1
        or indices.dtype.kind != "i"
        or indices.shape != ((values.size, len(shape)) if coordinates else (values.size,))
        or ((indices < 0) | (indices >= np.array(shape if coordinates else math.prod(shape)))).any()
    ):
        raise ModelError(f"the indices of sparse tensor {proto.values.name!r} do not fit its shape")

    def densify() -> ir.TensorProtocol:
        dense: Array = np.zeros(shape, values.dtype)
        dense.flat[np.ravel_multi_index(tuple(indices.T), shape) if coordinates else indices] = (
            values
        )
        return ir.Tensor(dense, dtype)

    tensor = ir.LazyTensor(densify, dtype, ir.Shape(shape), cache=True, name=proto.values.name)
    tensor.meta[SPARSE] = onnx.SparseTensorProto(
        values=ir.serde.serialize_tensor(stored[0]),
        indices=ir.serde.serialize_tensor(stored[1]),
        dims=shape,
    )
    return tensor


def _checked_type_and_size(proto: onnx.TensorProto, dims: Sequence[int]) -> tuple[ir.DataType, int]:
    subject = f"tensor {proto.name!r}"
    if not proto.data_type or proto.data_type not in ir.DataType._value2member_map_:
        raise ModelError(f"{subject} has an unknown element type, {proto.data_type}")
    if len(dims) > MAX_RANK:
        raise UnsupportedError(f"{subject} has rank {len(dims)}, above the limit of {MAX_RANK}")
    if any(dim < 0 for dim in dims):
        raise ModelError(f"{subject} has a negative size in its shape {list(dims)}")
    dtype = ir.DataType(proto.data_type)
    bits = 8 if dtype == ir.DataType.STRING else dtype.bitwidth
    if math.prod(filter(None, dims)) * bits > 8 * MAX_TENSOR_BYTES:
        raise UnsupportedError(
            f"{subject} of shape {list(dims)} is above the size limit "
            f"of {MAX_TENSOR_BYTES >> 30} GiB"
        )
    return dtype, (math.prod(dims) * bits + 7) // 8


def _embedded_bytes(proto: onnx.TensorProto, dtype: ir.DataType) -> bytes:
    if proto.HasField("raw_data"):
        return proto.raw_data
    field = onnx.helper.tensor_dtype_to_field(dtype)
    if not getattr(proto, field):
        return b""
    only_field = onnx.TensorProto(data_type=dtype, dims=proto.dims)
    getattr(only_field, field).MergeFrom(getattr(proto, field))
    try:
        return ir.serde.TensorProtoTensor(only_field).tobytes()
    except ValueError as error:
        raise ModelError(f"tensor {proto.name!r} holds invalid data: {error}") from error


def _check_length(proto: onnx.TensorProto, held: int, needed: int, unit: str) -> None:
    if held != needed:
        raise ModelError(
            f"the data of tensor {proto.name!r} is {'shorter' if held < needed else 'longer'} "
            f"than its shape {list(proto.dims)}: {held:,} {unit}, where {needed:,} are needed"
        )
