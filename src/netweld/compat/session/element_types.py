"""An element type as a NumPy dtype, as ONNX's number, and as a name such as "tensor(float)"."""

from typing import Any

import numpy as np

from netweld.errors import UnsupportedError

# In the order of ONNX's numbers, from 1. A warm start must not import onnx to learn them.
_ORDER = [
    *("float", "uint8", "int8", "uint16", "int16", "int32", "int64", "string", "bool", "float16"),
    *("double", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
]
_IN_NUMPY = {"float": "float32", "double": "float64", "string": "object"}
_NUMPY_ORDER = [_IN_NUMPY.get(name, name) for name in _ORDER]


class _UnknownType(UnsupportedError, ValueError):
    def __init__(self, given: object) -> None:
        super().__init__(f"the element type {given} is not supported here")


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From ONNX's number, or from anything that NumPy takes for a type."""
    if not isinstance(element_type, int):
        return np.dtype(element_type)  # type: ignore[no-any-return]
    if not 1 <= element_type <= len(_ORDER):
        raise _UnknownType(element_type)
    if _ORDER[element_type - 1] == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.dtype(_NUMPY_ORDER[element_type - 1])


def from_name(name: str) -> np.dtype[Any]:
    inner = name.removeprefix("tensor(").removesuffix(")")
    if inner not in _ORDER:
        raise _UnknownType(name)
    return dtype_of(_ORDER.index(inner) + 1)


def number(dtype: np.dtype[Any]) -> int:
    name = "object" if dtype.kind in "US" else dtype.name
    if name not in _NUMPY_ORDER:
        raise _UnknownType(dtype)
    return _NUMPY_ORDER.index(name) + 1


def name(dtype: np.dtype[Any]) -> str:
    return f"tensor({_ORDER[number(dtype) - 1]})"
