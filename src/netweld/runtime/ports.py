"""Values between Python and buffers. Nothing reaches native code before its size is checked."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from netweld.dims import Evaluator, symbol_name, symbols
from netweld.errors import InputError
from netweld.program.arrays import Array
from netweld.program.program import Buffer, Port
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
    return given if port.view is None else stored(given, port.view.dtype)


def stored(array: Array, dtype: DTypeLike) -> Array:
    """The array as kernels read it. A copy only where it must be."""
    array = np.asarray(array, dtype, order="C")
    return array if array.flags.aligned else array.copy()


@dataclass(frozen=True, slots=True)
class Layout:
    """Where a port's tensor lies in the buffer `root`, in bytes. Python sees it as `dtype`."""

    root: int
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...]
    bytes: int
    storage: np.dtype[Any]
    dtype: np.dtype[Any]

    def tensor(self, memory: Array) -> Array:
        """A view, unless the type changes."""
        if not self.bytes:
            return np.empty(self.shape, self.dtype)
        view = np.ndarray(self.shape, self.storage, memory, self.offset, self.strides)
        if self.dtype == self.storage:
            return view
        with np.errstate(over="ignore"):
            return view.astype(self.dtype)


def layout_of(port: Port, buffer: Buffer, value: Evaluator) -> Layout | None:
    view = port.view
    if view is None:
        return None
    assert view.blocked is None
    item, shape = ITEM_BYTES[view.dtype], tuple(map(value, view.shape))
    return Layout(
        port.buffer if buffer.parent is None else buffer.parent,
        shape,
        value(buffer.start) + value(view.offset) * item,
        tuple(value(stride) * item for stride in view.strides),
        math.prod(shape) * item,
        np.dtype(view.dtype),
        np.dtype(port.dtype),
    )
