"""Checks what a caller feeds, by name and type."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from netweld.errors import InputError
from netweld.program.program import Port, Program
from netweld.runtime.ports import describe_sizes, receive


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


def check_names(program: Program, feeds: Mapping[str, Any]) -> None:
    required = [signature.name for signature in program.input_signatures]
    known = [*required, *(signature.name for signature in program.overridable)]
    for name in feeds:
        if name not in known:
            raise InputError(f"the model has no input {name!r}; its inputs are {_listed(required)}")
    for signature in program.input_signatures:
        if signature.name not in feeds and not signature.type.startswith("optional"):
            raise InputError(f"input {signature.name!r} is missing")


def _typed(port: Port, given: Any) -> Any:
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
    return array.astype(object) if is_text else array


def take_feeds(program: Program, feeds: Mapping[str, Any]) -> tuple[dict[int, Any], dict[str, int]]:
    """The inputs by buffer, and the values of their symbols."""
    arrays: dict[int, Any] = {}
    sizes: dict[str, int] = {}
    for port in program.inputs:
        given = _typed(port, feeds.get(port.name))
        arrays[port.buffer] = receive(port, given, sizes, f"input {port.name!r}")
    return arrays, sizes


def meets_assumptions(program: Program, sizes: Mapping[str, int]) -> bool:
    """Sizes that break a constraint are an error; but constraints rest on the assumptions."""
    if not all(assumption.holds(sizes) for assumption in program.assumptions):
        return False
    for constraint in program.constraints:
        if not constraint.holds(sizes):
            origin = f" (for {constraint.origin})" if constraint.origin else ""
            raise InputError(
                f"{constraint}{origin}, but {describe_sizes(sizes, constraint.symbols)}"
            )
    return True
