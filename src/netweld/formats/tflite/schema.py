"""The layout of every table in both formats.

The tables that give a model its structure are spelled out, because the formats differ in them.
Enumerations and the ops' options tables come from the circle-schema package.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from circle_schema.v0_10 import circle

from netweld.formats.tflite.records import Dialect, Table


@dataclass(frozen=True)
class Scalar:
    dtype: str
    default: float = 0


@dataclass(frozen=True)
class Vector:
    dtype: str
    alignment: int = 4


@dataclass(frozen=True)
class String:
    pass


@dataclass(frozen=True)
class Child:
    table: str


@dataclass(frozen=True)
class Children:
    table: str


@dataclass(frozen=True)
class Union:
    """A table whose kind the field before it selects."""

    tables: Mapping[int, str]


Kind = Scalar | Vector | String | Child | Children | Union
Layout = dict[str, Kind]
"""Fields in slot order."""

BUFFER_ALIGNMENT = 16


@cache
def enumeration(name: str) -> dict[int, str]:
    members = vars(getattr(getattr(circle, name), name))
    return {number: member for member, number in members.items() if not member.startswith("_")}


def number_of(enumeration_name: str, member: str) -> int:
    return int(getattr(getattr(getattr(circle, enumeration_name), enumeration_name), member))


def _members(union_name: str) -> Union:
    return Union({number: name for number, name in enumeration(union_name).items() if number})


_BOOL, _INT8, _UINT8 = Scalar("bool"), Scalar("int8"), Scalar("uint8")
_INT32, _UINT32, _UINT64 = Scalar("int32"), Scalar("uint32"), Scalar("uint64")
_INTS, _FLOATS, _STRING = Vector("int32"), Vector("float32"), String()
_DATA = Vector("uint8", BUFFER_ALIGNMENT)
_DEBUG_INDEX = Scalar("int32", -1)
_BLOCKS: Layout = {"scales": _INT32, "zero_points": _INT32, "block_size": _INT32}

QUANTIZATION_DETAILS = {
    Dialect.TFLITE: {
        1: "CustomQuantization",
        2: "BlockwiseQuantization",
        3: "MultiAxisQuantization",
    },
    Dialect.CIRCLE: {1: "CustomQuantization", 2: "MXQuantization", 3: "BlockwiseQuantization"},
}

_STRUCTURE: dict[str, Layout] = {
    "Model": {
        "version": _UINT32,
        "operator_codes": Children("OperatorCode"),
        "subgraphs": Children("SubGraph"),
        "description": _STRING,
        "buffers": Children("Buffer"),
        "metadata_buffer": _INTS,
        "metadata": Children("Metadata"),
        "signature_defs": Children("SignatureDef"),
    },
    "OperatorCode": {
        "deprecated_builtin_code": _INT8,
        "custom_code": _STRING,
        "version": Scalar("int32", 1),
        "builtin_code": _INT32,
    },
    "SubGraph": {
        "tensors": Children("Tensor"),
        "inputs": _INTS,
        "outputs": _INTS,
        "operators": Children("Operator"),
        "name": _STRING,
    },
    "Tensor": {
        "shape": _INTS,
        "type": _INT8,
        "buffer": _UINT32,
        "name": _STRING,
        "quantization": Child("QuantizationParameters"),
        "is_variable": _BOOL,
        "sparsity": Child("SparsityParameters"),
        "shape_signature": _INTS,
        "has_rank": _BOOL,
        "variant_tensors": Children("VariantSubType"),
    },
    "Operator": {
        "opcode_index": _UINT32,
        "inputs": _INTS,
        "outputs": _INTS,
        "builtin_options_type": _UINT8,
        "builtin_options": _members("BuiltinOptions"),
        "custom_options": _DATA,
        "custom_options_format": _INT8,
        "mutating_variable_inputs": Vector("uint8"),
        "intermediates": _INTS,
        "large_custom_options_offset": _UINT64,
        "large_custom_options_size": _UINT64,
        "builtin_options_2_type": _UINT8,
        "builtin_options_2": _members("BuiltinOptions2"),
        "debug_metadata_index": _DEBUG_INDEX,
    },
    "Buffer": {"data": _DATA, "offset": _UINT64, "size": _UINT64},
    "Metadata": {"name": _STRING, "buffer": _UINT32},
    "SignatureDef": {
        "inputs": Children("TensorMap"),
        "outputs": Children("TensorMap"),
        "signature_key": _STRING,
        "deprecated_tag": _STRING,
        "subgraph_index": _UINT32,
    },
    "TensorMap": {"name": _STRING, "tensor_index": _UINT32},
    "VariantSubType": {"shape": _INTS, "type": _INT8, "has_rank": _BOOL},
    "CustomQuantization": {"custom": _DATA},
    "BlockwiseQuantization": _BLOCKS,
    "MultiAxisQuantization": {**_BLOCKS, "quantized_dimensions": _INTS},
    "SparsityParameters": {
        "traversal_order": _INTS,
        "block_map": _INTS,
        "dim_metadata": Children("DimensionMetadata"),
    },
    "DimensionMetadata": {
        "format": _INT8,
        "dense_size": _INT32,
        "array_segments_type": _UINT8,
        "array_segments": _members("SparseIndexVector"),
        "array_indices_type": _UINT8,
        "array_indices": _members("SparseIndexVector"),
    },
    "Int32Vector": {"values": _INTS},
    "Uint16Vector": {"values": Vector("uint16")},
    "Uint8Vector": {"values": Vector("uint8")},
    "ExternalBufferGroup": {"name": _STRING},
    "ExternalBuffer": {
        "id": _UINT32,
        "group": _UINT32,
        "offset": _UINT64,
        "length": _UINT64,
        "packing": _STRING,
    },
}

OWN_FIELDS: dict[Dialect, dict[str, Layout]] = {
    Dialect.TFLITE: {
        "Model": {
            "external_buffer_groups": Children("ExternalBufferGroup"),
            "external_buffers": Children("ExternalBuffer"),
        },
        "SubGraph": {"debug_metadata_index": _DEBUG_INDEX},
        "Tensor": {"external_buffer": _UINT32},
        "BlockwiseQuantization": {"block_shape": _INTS},
        "FullyConnectedOptions": {"quant_spec": Vector("uint8")},
    },
    Dialect.CIRCLE: {
        "SubGraph": {"data_format": _INT8, "debug_metadata_index": _DEBUG_INDEX},
        "Tensor": {"compression_type": _INT8},
    },
}
"""The fields that follow the shared ones in each format."""


@cache
def layout(name: str, dialect: Dialect) -> Layout:
    if name == "QuantizationParameters":
        return {
            "min": _FLOATS,
            "max": _FLOATS,
            "scale": _FLOATS,
            "zero_point": Vector("int64"),
            "details_type": _UINT8,
            "details": Union(QUANTIZATION_DETAILS[dialect]),
            "quantized_dimension": _INT32,
        }
    shared = _STRUCTURE.get(name) or _generated_layout(name)
    return shared | OWN_FIELDS[dialect].get(name, {})


def new_table(name: str, dialect: Dialect, /, **fields: Any) -> Table:
    kinds = layout(name, dialect).items()
    return {key: kind.default if isinstance(kind, Scalar) else None for key, kind in kinds} | fields


class _Probe:
    """Stands in for a flatbuffers builder and answers each call with its name and arguments."""

    def __init__(self) -> None:
        self.last_call: tuple[str, tuple[Any, ...]] = ("", ())

    def __getattr__(self, method: str) -> Any:
        return lambda *arguments: setattr(self, "last_call", (method, arguments))


def _generated_layout(name: str) -> Layout:
    """The layout of a flat table, read off the package's generated `Add<Field>` functions."""
    functions = vars(getattr(circle, name))
    probe = _Probe()
    slots: dict[int, tuple[str, Kind]] = {}
    for function_name, add in functions.items():
        if not function_name.startswith(f"{name}Add"):
            continue
        field = function_name.removeprefix(f"{name}Add")
        add(probe, 0)
        method, (slot, _, default) = probe.last_call
        kind: Kind = _STRING
        if start_vector := functions.get(f"{name}Start{field}Vector"):
            start_vector(probe, 0)
            # Only the width is known; the bits of floats survive as integers.
            kind = Vector(np.dtype(f"i{probe.last_call[1][0]}").name)
        elif "Offset" not in method:
            kind = Scalar(method.removeprefix("Prepend").removesuffix("Slot").lower(), default)
        slots[slot] = (re.sub(r"(?<!^)(?=[A-Z])", "_", field).lower(), kind)
    # Generated code omits deprecated fields, all of which are 32-bit sizes.
    count = max(slots, default=-1) + 1
    return dict(slots.get(slot, (f"deprecated_{slot}", _INT32)) for slot in range(count))
