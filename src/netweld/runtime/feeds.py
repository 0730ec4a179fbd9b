"""Checks what a caller feeds, by name and type."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netweld.errors import InputError
from netweld.program.script import Interface, Transfer


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def completed(interface: Interface, feeds: Mapping[str, Any]) -> dict[str, Any]:
    """With None for each optional input that is left out."""
    required = [signature.name for signature in interface.inputs]
    known = {*required, *(signature.name for signature in interface.overridable)}
    for name in feeds:
        if name not in known:
            raise InputError(f"the model has no input {name!r}; its inputs are {_listed(required)}")
    for signature in interface.inputs:
        if signature.name not in feeds and not signature.type.startswith("optional"):
            raise InputError(f"input {signature.name!r} is missing")
    return {**dict.fromkeys(required), **feeds}


def typed(port: Transfer, given: Any) -> Any:
    if port.dtype is None:
        return given
    if isinstance(given, list | tuple | int | float):
        try:
            return np.array(given, port.dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"input {port.name!r} is no {port.dtype} tensor: {error}") from None
    if not hasattr(given, "__array__"):
        raise InputError(f"input {port.name!r} must be an array, not {type(given).__name__}")
    array = np.asarray(given)
    is_text = port.dtype == "object" and array.dtype.kind in "OUS"
    if array.dtype.name != port.dtype and not is_text:
        raise InputError(f"input {port.name!r} is {array.dtype.name}, but must be {port.dtype}")
    return np.asarray(np.frompyfunc(_text, 1, 1)(array), object) if is_text else array


def _text(item: object) -> str:
    """As in ONNX Runtime, the NaN in a column of strings is "nan"."""
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
