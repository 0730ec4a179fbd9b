"""What the graph says of an input, and elements that suit it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import shapes
from netweld.dims import Size
from netweld.errors import UnsupportedError
from netweld.graph.query import Array, attribute, constant_array, constant_tensor, input_at, is_op

_LARGEST_KNOB = 4
# For each input of indices, the input that is their table.
_TABLES = {
    "Gather": {1: 0},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "QEmbedLayerNormalization": {0: 2, 1: 4},
}
KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose")


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[Size, ...]
    table_rows: int | None  # of the smallest table that it indexes
    cases: tuple[int, ...]  # the constants that it is compared with


def describe_input(value: ir.Value, inferred: shapes.Shapes) -> Input:
    name = str(value.name)
    if not isinstance(value.type, ir.TensorType) or value.dtype in (None, ir.DataType.UNDEFINED):
        raise UnsupportedError(f"no data can be made up for {name!r}, which is not a tensor")
    assert value.dtype is not None
    shape = inferred.of(value).shape
    assert shape is not None
    readers = list(_readers(value))
    rows = [_table_rows(node, index) for node, index in readers]
    compared = (constant_array(n.inputs[1 - index]) for n, index in readers if is_op(n, "Equal"))
    cases = [a.item() for a in compared if a is not None and a.size == 1 and a.dtype.kind in "iu"]
    smallest = min(filter(None, rows), default=None)
    return Input(name, value.dtype.numpy(), shape, smallest, tuple(dict.fromkeys(cases)))


def _table_rows(node: ir.Node, index: int) -> int | None:
    place = _TABLES.get(node.op_type, {}).get(index)
    table = None if place is None else constant_tensor(input_at(node, place))
    axis: int = attribute(node, "axis", attribute(node, "gather_axis", 0))
    if table is None or not -len(table.shape) <= axis < len(table.shape):
        return None
    return table.shape.numpy()[axis]


def _readers(value: ir.Value) -> Iterator[tuple[ir.Node, int]]:
    """The uses of the value, looking through ops that only move its elements."""
    pending = [value]
    for current in pending:
        for node, index in current.uses():
            if index == 0 and is_op(node, *KEEPS_VALUES):
                pending.append(node.outputs[0])
            else:
                yield node, index


@dataclass(frozen=True)
class Filler:
    """With `cautious`, every integer is that one and floats are positive: most ops accept that."""

    rng: np.random.Generator
    trial: int
    cautious: int | None
    length: int
    inputs: list[Input]

    def fill(self, x: Input, shape: Sequence[int]) -> Array:
        if x.dtype.kind in "OUS":
            return np.array(self.rng.choice(["a", "b", "cat", "1"], shape).tolist(), object)
        if x.dtype.kind == "b" and math.prod(shape) == 1:
            return np.full(shape, self.trial % 2 == 0)
        if "mask" in x.name.lower() or x.dtype.kind == "b":
            mask = self.rng.random(shape) < (0.8 if self.cautious is None else 1)
            mask[(..., slice(1)) if shape else ...] = True
            return mask.astype(x.dtype)
        fill = self._integers if x.dtype.kind in "iu" else self._floats
        return np.asarray(fill(x, shape)).astype(x.dtype)

    def _floats(self, x: Input, shape: Sequence[int]) -> Any:
        if self.cautious is not None or is_knob(shape, self.inputs):
            return self.rng.uniform(0.25, 1, shape)
        return self.rng.standard_normal(shape, np.float32)

    def _integers(self, x: Input, shape: Sequence[int]) -> Any:
        if x.cases and math.prod(shape) == 1 and self.trial % 2 == 0:
            return np.full(shape, x.cases[self.trial // 2 % len(x.cases)])
        if self.cautious is not None:
            return np.full(shape, self.cautious)
        if x.table_rows:
            return self.rng.integers(x.table_rows, size=shape)
        if "len" in x.name.lower():
            return np.full(shape, self.length)
        if x.dtype.itemsize == 1:
            return self.rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max + 1, shape)
        return self.rng.integers(1, 8, shape)


def is_knob(shape: Sequence[int], inputs: list[Input]) -> bool:
    """A few numbers beside a real input are settings, such as a scale or a temperature."""
    return math.prod(shape) <= _LARGEST_KNOB and any(len(x.shape) > len(shape) for x in inputs)
