"""The data that a user gives for the check."""

from collections.abc import Mapping

import onnx_ir as ir

from netweld.errors import InputError
from netweld.graph.query import Array


def check_given(model: ir.Model, given: Mapping[str, Array]) -> None:
    """Refuses data that does not fit the input that it is meant for."""
    inputs = {value.name: value for value in model.graph.inputs}
    for name, array in given.items():
        value = inputs.get(name)
        if value is None:
            raise InputError(f"the model has no input {name!r}; it has {list(inputs)}")
        dtype = value.dtype
        if dtype not in (None, ir.DataType.STRING) and dtype and array.dtype != dtype.numpy():
            raise InputError(
                f"the input {name!r} is {dtype.numpy()}, but its data is {array.dtype}"
            )
        declared = list(array.shape if value.shape is None else value.shape)
        if len(declared) != array.ndim or any(
            isinstance(size, int) and size >= 0 and size != actual
            for size, actual in zip(declared, array.shape, strict=True)
        ):
            raise InputError(
                f"the input {name!r} has shape {value.shape}, but its data has {list(array.shape)}"
            )
