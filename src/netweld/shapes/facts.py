"""What is known about one value."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray

from netweld.dims import Dim, FloatFormula, Size

MAX_ELEMENTS = 128
MAX_FLOAT_ELEMENTS = 16  # enough for scales; anything larger is a weight and stays unread

_TYPE = ir.DataType
INTEGER_RANGES = {
    _TYPE.BOOL: (0, 1),
    _TYPE.INT8: (-(2**7), 2**7 - 1),
    _TYPE.INT16: (-(2**15), 2**15 - 1),
    _TYPE.INT32: (-(2**31), 2**31 - 1),
    _TYPE.INT64: (-(2**63), 2**63 - 1),
    _TYPE.UINT8: (0, 2**8 - 1),
    _TYPE.UINT16: (0, 2**16 - 1),
    _TYPE.UINT32: (0, 2**32 - 1),
    _TYPE.UINT64: (0, 2**64 - 1),
}
FLOAT_TYPES: dict[ir.DataType, type[np.floating[Any]]] = {
    _TYPE.FLOAT16: np.float16,
    _TYPE.FLOAT: np.float32,
    _TYPE.DOUBLE: np.float64,
}


@dataclass(frozen=True)
class Real:
    """A float computed from sizes.

    `ratio` is (numerator, denominator) if the float is that quotient, rounded at most once.
    `formula` repeats the computation in float32; it is None for other float types.
    """

    formula: FloatFormula | None
    ratio: tuple[Size, Size] | None


Shape: TypeAlias = tuple[Size, ...]
PartialShape: TypeAlias = tuple[Size | None, ...]
Element: TypeAlias = Size | float | Real | None


@dataclass(frozen=True)
class Items:
    """The tensors of a sequence: each one if they can be listed, and what all share."""

    dtype: ir.DataType | None = None
    shape: PartialShape | None = None
    length: Size | None = None
    listed: tuple[Fact, ...] | None = None


@dataclass(frozen=True, eq=False)
class Fact:
    """A value's type, shape and, for a small tensor, elements. None stands for unknown."""

    dtype: ir.DataType | None = None
    shape: Shape | None = None
    computed: tuple[Element, ...] | None = None
    constant: ir.TensorProtocol | None = None
    items: Items | None = None  # of a sequence
    content: Fact | None = None  # of an optional

    @staticmethod
    def of_constant(tensor: ir.TensorProtocol) -> Fact:
        return Fact(tensor.dtype, tuple(tensor.shape.numpy()), constant=tensor)

    @property
    def has_elements(self) -> bool:
        """Whether `elements` has anything to tell. Reads no data."""
        if self.constant is None:
            return self.computed is not None
        return can_track(self.dtype, self.shape)

    @cached_property
    def elements(self) -> tuple[Element, ...] | None:
        if self.constant is None or not self.has_elements:
            return self.computed
        data = self.constant.numpy().ravel().tolist()
        return tuple(map(int, data) if self.dtype == _TYPE.BOOL else data)

    @cached_property
    def values(self) -> tuple[Size | None, ...] | None:
        """The row-major elements of a small integer or boolean tensor."""
        if self.dtype not in INTEGER_RANGES or self.elements is None:
            return None
        return tuple(item if isinstance(item, int | Dim) else None for item in self.elements)

    @property
    def single(self) -> Size | None:
        """The only element of an integer or boolean tensor."""
        return self.values[0] if self.values and len(self.values) == 1 else None

    def array(self) -> NDArray[Any]:
        """The elements as an object array, None where unknown. The shape must be small."""
        shape = static(self.shape)
        assert shape is not None
        array = np.full(math.prod(shape), None, object)
        if self.elements is not None:
            array[:] = self.elements
        return array.reshape(shape)


def static(sizes: Iterable[Element] | None) -> tuple[int, ...] | None:
    """The sizes, if every one is a known integer."""
    if sizes is None:
        return None
    listed = tuple(sizes)
    numbers = tuple(size for size in listed if isinstance(size, int))
    return numbers if len(numbers) == len(listed) else None


def can_track(dtype: ir.DataType | None, shape: Iterable[Size | None] | None) -> bool:
    """Whether a tensor is small and plain enough for its elements to be followed."""
    if dtype not in INTEGER_RANGES and dtype not in FLOAT_TYPES:
        return False
    sizes = static(shape)
    limit = MAX_ELEMENTS if dtype in INTEGER_RANGES else MAX_FLOAT_ELEMENTS
    return sizes is not None and len(sizes) <= 16 and math.prod(n or 1 for n in sizes) <= limit


def common_shape(shapes: Iterable[PartialShape | None]) -> PartialShape | None:
    """The dims on which all the shapes agree; None if even the ranks differ."""
    listed = list(shapes)
    known = [shape for shape in listed if shape is not None]
    if len(known) < len(listed) or len({len(shape) for shape in known}) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))
