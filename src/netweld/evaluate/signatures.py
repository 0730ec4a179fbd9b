"""What an op's schema says about its attributes and element types."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from netweld.evaluate.halves import Unrounded, is_half
from netweld.evaluate.registry import require

_NUMPY_TYPES = {
    f"tensor({onnx.TensorProto.DataType.Name(code).lower()})": np.dtype(
        onnx.helper.tensor_dtype_to_np_dtype(code)
    )
    for code in onnx.helper.get_all_tensor_dtypes()
}


@dataclass(frozen=True)
class Signature:
    """`inputs` and `outputs` hold type variables; the last stands for any further ones."""

    defaults: dict[str, Any]
    inputs: tuple[str | None, ...]
    outputs: tuple[str | None, ...]
    fixed_types: dict[str, np.dtype[Any]]

    @functools.cached_property
    def follows_inputs(self) -> bool:
        """Whether each result's type is fixed, or that of an input."""
        return all(name and name in (*self.inputs, *self.fixed_types) for name in self.outputs)

    def bind(self, inputs: Sequence[Any]) -> dict[str, np.dtype[Any]]:
        """The dtype of each type variable. Inputs that share one must agree."""
        bound: dict[str, np.dtype[Any]] = {}
        for index, array in enumerate(inputs):
            variable = self.inputs[min(index, len(self.inputs) - 1)]
            if (
                variable
                and isinstance(array, np.ndarray | Unrounded)
                and array.dtype.kind not in "OUS"
            ):
                first = bound.setdefault(variable, array.dtype)
                if first != array.dtype:
                    require(False, f"its inputs mix the types {first} and {array.dtype}")
        return bound | self.fixed_types

    def typed(self, index: int, result: Any, bound: dict[str, np.dtype[Any]]) -> Any:
        """An op's result as an array of the schema's dtype; other kinds of value pass through."""
        if result is None or isinstance(result, list | dict):
            return result
        array = np.asarray(result)
        if array.dtype.kind == "U":
            return array.astype(object)
        dtype = bound.get(self.outputs[min(index, len(self.outputs) - 1)] or "")
        if dtype is not None and is_half(dtype) and array.dtype == np.float32:
            return Unrounded(array, dtype)
        return array if dtype is None else array.astype(dtype, copy=False)


@functools.lru_cache(maxsize=4096)
def signature(domain: str, op_type: str, opset: int) -> Signature | None:
    if (domain, op_type) == ("com.microsoft", "Tokenizer"):
        return Signature({}, ("T",), ("T",), {})
    if not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    inputs, outputs = (
        tuple(formal.type_str if formal.is_homogeneous else None for formal in formals)
        for formals in (schema.inputs, schema.outputs)
    )
    allowed = {rule.type_param_str: rule.allowed_type_strs for rule in schema.type_constraints}
    choices = {variable: allowed.get(variable, [variable]) for variable in outputs if variable}
    return Signature(
        {
            name: attribute_value(formal.default_value)
            for name, formal in schema.attributes.items()
            if formal.default_value.type
        },
        inputs or (None,),
        outputs,
        {
            variable: _NUMPY_TYPES[types[0]]
            for variable, types in choices.items()
            if len(types) == 1 and types[0] in _NUMPY_TYPES
        },
    )


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == onnx.AttributeProto.STRING:
        return value.decode(errors="replace")
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [text.decode(errors="replace") for text in value]
    if attribute.type == onnx.AttributeProto.TENSOR:
        return read_only(onnx.numpy_helper.to_array(value))
    if attribute.type == onnx.AttributeProto.SPARSE_TENSOR:
        return densified(value)
    return value


def densified(sparse: onnx.SparseTensorProto) -> Any:
    values, indices = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
    dense = np.zeros(sparse.dims, values.dtype)
    if indices.ndim == 2:
        dense[tuple(indices.T)] = values
    else:
        dense.flat[indices] = values
    return read_only(dense)


def read_only(array: Any) -> Any:
    array.flags.writeable = False
    return array
