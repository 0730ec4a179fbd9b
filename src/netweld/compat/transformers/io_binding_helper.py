"""Conversions between the names of element types."""

from importlib import import_module
from typing import Any

import numpy as np

from netweld.compat.session import element_types


class TypeHelper:
    @staticmethod
    def get_input_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_inputs(), name)

    @staticmethod
    def get_output_type(ort_session: Any, name: str) -> str:
        return _type_of(ort_session.get_outputs(), name)

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type:
        return element_types.from_name(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return TypeHelper.numpy_type_to_torch_type(element_types.from_name(ort_type))

    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return element_types.number(element_types.from_name(ort_type))

    @staticmethod
    def numpy_type_to_torch_type(numpy_type: Any) -> Any:
        return getattr(import_module("torch"), np.dtype(numpy_type).name)

    @staticmethod
    def torch_type_to_numpy_type(torch_type: Any) -> type:
        return np.dtype(str(torch_type).removeprefix("torch.")).type

    @staticmethod
    def get_io_numpy_type_map(ort_session: Any) -> dict[str, type]:
        return {x.name: TypeHelper.ort_type_to_numpy_type(x.type) for x in _ends(ort_session)}

    @staticmethod
    def get_io_torch_type_map(ort_session: Any) -> dict[str, Any]:
        return {x.name: TypeHelper.ort_type_to_torch_type(x.type) for x in _ends(ort_session)}

    @staticmethod
    def get_io_onnx_type_map(ort_session: Any) -> dict[str, int]:
        return {x.name: TypeHelper.ort_type_to_onnx_type(x.type) for x in _ends(ort_session)}


def _ends(session: Any) -> list[Any]:
    return [*session.get_inputs(), *session.get_outputs()]


def _type_of(ends: list[Any], name: str) -> str:
    for end in ends:
        if end.name == name:
            return str(end.type)
    raise ValueError(f"{name!r} is none of {[end.name for end in ends]}")
