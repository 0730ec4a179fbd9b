"""The standard nodes that stand for one op, and how an expansion writes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from netweld.errors import UnsupportedError
from netweld.graph.opsets import pin_opset

Value: TypeAlias = ir.Value
Optional: TypeAlias = ir.Value | None


class Undetermined(Exception):
    """The expansion depends on a type, a rank or a size that is not known yet."""


@dataclass(frozen=True)
class Operand:
    """What is known of an input. None stands for unknown."""

    dtype: ir.DataType | None = None
    shape: Sequence[object] | None = None
    constant: ir.TensorProtocol | None = None


class Body:
    """`b.Add(x, y)` adds a node. It is linked to no graph, and reads stand-ins for the inputs.

    A Python float becomes a constant of the op's float type; an int or a list, one of int64.
    """

    def __init__(
        self, name: str, opset: int, operands: Sequence[Operand | None], wanted: Sequence[bool]
    ) -> None:
        self.name, self.opset, self._wanted = name, opset, wanted
        self.nodes: list[ir.Node] = []
        self.constants: list[Value] = []
        self.outputs: list[Optional] = []
        self._operands: dict[Value, Operand] = {}
        self.inputs = [self._stand_in(operand) if operand else None for operand in operands]
        self._input_types = [operand.dtype for operand in operands if operand]

    @property
    def float_type(self) -> ir.DataType:
        """That of the first float input; float32 for an op on integers."""
        for dtype in self._input_types:
            if dtype is None:
                raise Undetermined
            if dtype.is_floating_point() and dtype.bitwidth > 8:
                return dtype
        return ir.DataType.FLOAT

    def _stand_in(self, operand: Operand) -> Value:
        value = ir.Value(name=f"operand_{len(self._operands)}")
        self._operands[value] = operand
        return value

    def wants(self, output: int) -> bool:
        return output < len(self._wanted) and self._wanted[output]

    def refuse_if(self, condition: object, option: str) -> None:
        """Comes before any question that may be undetermined, so that compiling finds it."""
        if condition:
            raise UnsupportedError(f"{option} is not supported")

    def dtype(self, operand: Value) -> ir.DataType:
        if (dtype := self._operands[operand].dtype) is None:
            raise Undetermined
        return dtype

    def shape(self, operand: Value) -> tuple[int | None, ...]:
        if (shape := self._operands[operand].shape) is None:
            raise Undetermined
        return tuple(size if isinstance(size, int) else None for size in shape)

    def rank(self, operand: Value) -> int:
        return len(self.shape(operand))

    def size(self, operand: Value, axis: int) -> int:
        if (size := self.shape(operand)[axis]) is None:
            raise Undetermined
        return size

    def same_size(self, first: Value, second: Value, axis: int) -> bool:
        """Whether the two are known to be equally long on an axis."""
        one, other = (self._operands[operand].shape for operand in (first, second))
        return one is not None and other is not None and one[axis] == other[axis]

    def is_single(self, operand: Value) -> bool:
        return all(size == 1 for size in self.shape(operand))

    def tensor(self, operand: Value) -> ir.TensorProtocol | None:
        """The data of a constant, where it is at hand."""
        return self._operands[operand].constant

    def constant(self, data: Any, dtype: ir.DataType | None = None) -> Value:
        if isinstance(data, float | int | list | tuple | np.generic | np.ndarray):
            if dtype is None and not isinstance(data, np.generic | np.ndarray):
                dtype = self.float_type if isinstance(data, float) else ir.DataType.INT64
            data = ir.Tensor(np.asarray(data, dtype.numpy() if dtype else None))
        value = self._stand_in(Operand(data.dtype, data.shape.numpy(), data))
        value.const_value = data
        self.constants.append(value)
        return value

    def node(self, op_type: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> ir.Node:
        """Attributes given as None are left out."""
        given = [x if x is None or isinstance(x, Value) else self.constant(x) for x in inputs]
        while given and given[-1] is None:
            given.pop()
        present = {name: value for name, value in attributes.items() if value is not None}
        converted = ir.convenience.convert_attributes(present)
        node = ir.Node("", op_type, given, converted, num_outputs=outputs, name=self.name)
        for index, value in enumerate(node.outputs):
            value.name = f"{op_type}_{len(self.nodes)}_{index}"
        pin_opset(node, self.opset)
        self.nodes.append(node)
        return node

    def op(self, op_type: str, *inputs: Any, **attributes: Any) -> Value:
        return self.node(op_type, *inputs, **attributes).outputs[0]

    def __getattr__(self, op_type: str) -> Callable[..., Value]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self.op, op_type)

    def plus(self, x: Value, addend: Optional) -> Value:
        return x if addend is None else self.Add(x, addend)

    def times(self, x: Value, factor: float) -> Value:
        return x if factor == 1 else self.Mul(x, float(factor))

    def length(self, x: Value, axis: int) -> Value:
        """The size of an axis, as a scalar of the graph."""
        return self.Gather(self.Shape(x), axis)

    def scalar(self, x: Value) -> Value:
        return self.Reshape(x, [])

    def split(self, x: Value, sizes: Sequence[int], axis: int) -> Sequence[Value]:
        return self.node("Split", x, list(sizes), outputs=len(sizes), axis=axis).outputs
