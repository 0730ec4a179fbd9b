"""The table of ops that netweld computes itself, and what such an op is given."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from netweld.graph.query import Array
from netweld.limits import MAX_RANK, MAX_TENSOR_BYTES

Scope = Mapping[str, Any]
Kernel = Callable[..., Any]
_K = TypeVar("_K", bound=Kernel)


class Subgraph(Protocol):
    """The value of a graph attribute."""

    input_ranks: list[int]  # as declared, and 0 where none is

    def __call__(self, outer: Scope, inputs: Sequence[Any]) -> list[Any]: ...

    def empty_stack(self, output: int) -> Array:
        """What stacking an output over no iterations gives."""


@dataclass(frozen=True)
class Op:
    """A node as its kernel sees it. Absent attributes have their default at the node's opset."""

    op_type: str
    opset: int
    attributes: Mapping[str, Any]
    outputs: int
    reference: Kernel  # onnx.reference's own op, for the cases that it gets right
    scope: Scope = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)


@dataclass(frozen=True)
class Correction:
    make: Callable[[Op], Kernel]
    widens: bool


CORRECTIONS: dict[str, Correction] = {}


def replaces(*op_types: str, widens: bool = False) -> Callable[[_K], _K]:
    """Registers `kernel(op, *inputs)`, which returns one result or a tuple of them.

    With `widens`, 16-bit floats arrive as float32. Results get the schema's dtype either way.
    """

    def register(kernel: _K) -> _K:
        CORRECTIONS.update(dict.fromkeys(op_types, Correction(lambda op: kernel, widens)))
        return kernel

    return register


def prepares(*op_types: str, widens: bool = False) -> Callable[[_K], _K]:
    """Registers `prepare(op)`, which reads the attributes once and returns `run(*inputs)`.

    An error in `prepare` refuses the node at compile time.
    """

    def register(prepare: _K) -> _K:
        def make(op: Op) -> Kernel:
            run = prepare(op)
            return lambda op, *inputs: run(*inputs)

        CORRECTIONS.update(dict.fromkeys(op_types, Correction(make, widens)))
        return prepare

    return register


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def check_size(shape: Sequence[int], dtype: DTypeLike) -> None:
    """Refuses a result past the size limit before any memory is spent on it."""
    require(len(shape) <= MAX_RANK, f"rank {len(shape)} is above the limit of {MAX_RANK}")
    sizes = [int(size) for size in shape]
    require(min(sizes, default=0) >= 0, f"the result would have the negative shape {sizes}")
    require(
        math.prod(filter(None, sizes)) * np.dtype(dtype).itemsize <= MAX_TENSOR_BYTES,
        f"a result of shape {sizes} is above the size limit of {MAX_TENSOR_BYTES >> 30} GiB",
    )


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def integers(array: Array | Sequence[int]) -> list[int]:
    """The elements of an input or attribute that holds axes, sizes or positions."""
    values = np.asarray(array)
    require(values.dtype.kind in "iu" or not values.size, f"it needs integers, not {values.dtype}")
    return [int(value) for value in values.ravel().tolist()]
