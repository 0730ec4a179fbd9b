"""Values between Python and buffers. Nothing reaches native code before its size is checked."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from netweld.dims import Evaluator, symbol_name, symbols
from netweld.errors import InputError
from netweld.program.arrays import Array
from netweld.program.program import Port
from netweld.program.view import ITEM_BYTES


def describe_sizes(sizes: Mapping[str, int], names: frozenset[str]) -> str:
    return ", ".join(f"{name} is {sizes[name]}" for name in sorted(names))


def receive(port: Port, given: Any, sizes: dict[str, int], subject: str) -> Any:
    """Check a value against its port, bind the symbols new in its shape, and give what to store."""
    if port.shape is None:
        return given
    if not isinstance(given, np.ndarray) or given.ndim != len(port.shape):
        found = f"shape {list(given.shape)}" if isinstance(given, np.ndarray) else "no shape"
        raise InputError(f"{subject} has {found}, but must have rank {len(port.shape)}")
    for size, actual in zip(port.shape, given.shape, strict=True):
        if not isinstance(size, int) and (name := symbol_name(size)):
            sizes.setdefault(name, actual)
    for axis, (size, actual) in enumerate(zip(port.shape, given.shape, strict=True)):
        if isinstance(size, int):
            wanted = size
        elif symbols(size) <= sizes.keys():
            wanted = Evaluator(sizes)(size)
        else:
            continue
        if wanted != actual:
            named = "" if isinstance(size, int) else f" ({size})"
            raise InputError(
                f"{subject} has shape {list(given.shape)}, but axis {axis} must be {wanted}{named}"
            )
    if port.view is None:
        return given
    stored = np.asarray(given, port.view.dtype, order="C")
    return stored if stored.flags.aligned else stored.copy()


def tensor_at(port: Port, memory: Array, start: int, value: Evaluator) -> Array:
    """The port's tensor inside `memory`, where its buffer begins `start` bytes in. Not a copy."""
    view = port.view
    assert view is not None and view.blocked is None
    item, shape = ITEM_BYTES[view.dtype], [value(size) for size in view.shape]
    if 0 in shape:
        return np.empty(shape, port.dtype)
    strides = [value(stride) * item for stride in view.strides]
    tensor = np.ndarray(
        shape, view.dtype, memory.reshape(-1), start + value(view.offset) * item, strides
    )
    return tensor.astype(port.dtype, copy=False)
