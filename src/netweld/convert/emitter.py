"""Builds an ONNX graph node by node, knowing each value's shape as soon as it exists."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import shapes
from netweld.dims import Size
from netweld.errors import UnsupportedError
from netweld.graph import edit
from netweld.graph.names import Names
from netweld.graph.origins import record_origins
from netweld.graph.query import Array

OPSET = 20
OPSET_FOR_INT16 = 21
"""The first whose QuantizeLinear has 16 bits."""
_IR_VERSIONS = {OPSET: 9, OPSET_FOR_INT16: 10}

Entry = int | ir.Value
"""An element of an int64 vector: a number, or a one-element vector that the graph computes."""

_ON_NUMBERS: dict[str, Callable[[int, int], int]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
    "Max": max,
    "Min": min,
}


class Emitter:
    def __init__(
        self, name: str | None, inputs: Sequence[ir.Value], names: Names, opset: int
    ) -> None:
        self.graph = ir.Graph(inputs, [], nodes=[], name=name, opset_imports={"": opset})
        self.model = ir.Model(self.graph, ir_version=_IR_VERSIONS[opset], producer_name="netweld")
        self.names = names
        self.source: ir.Node | None = None
        """The op being converted, which new nodes are named after and descend from."""
        self._shapes = shapes.infer(self.model)
        self._parent: Emitter | None = None
        self._stand_ins: dict[ir.Value, ir.Value] = {}

    def nested(self, parameters: Sequence[ir.Value]) -> "Emitter":
        """For a branch or a body, which may also read this graph's values."""
        opset = self.graph.opset_imports[""]
        inner = Emitter(self.names.fresh("body"), parameters, self.names, opset)
        inner.source, inner._parent = self.source, self
        return inner

    def local(self, value: ir.Value) -> ir.Value:
        """An outer value is an input until the graph is closed, so that it has a shape here."""
        if self._parent is None or value.graph is self.graph:
            return value
        outer = self._parent.local(value)
        if outer not in self._stand_ins:
            fact = self._parent.fact(outer)
            self._stand_ins[outer] = self.parameter(f"{value.name}/outer", fact.dtype, fact.shape)
            self.graph.inputs.append(self._stand_ins[outer])
            self._shapes = shapes.infer(self.model)
        return self._stand_ins[outer]

    def parameter(
        self, name: str, dtype: ir.DataType | None, dims: Sequence[Size | None] | None
    ) -> ir.Value:
        numbers = [dim if isinstance(dim, int) else None for dim in dims or ()]
        return ir.Value(
            name=self.names.fresh(name),
            type=None if dtype is None else ir.TensorType(dtype),
            shape=None if dims is None else ir.Shape(numbers),
        )

    def closed(self, results: Sequence[ir.Value]) -> ir.Graph:
        """The nested graph, with these outputs."""
        for result in results:
            output, dtype = self.op("Identity", result), self.fact(result).dtype
            output.type = None if dtype is None else ir.TensorType(dtype)
            self.graph.outputs.append(output)
        for outer, stand_in in self._stand_ins.items():
            edit.redirect_readers(stand_in, outer)
            self.graph.inputs.remove(stand_in)
        return self.graph

    def fact(self, value: ir.Value) -> shapes.Fact:
        value = self.local(value)
        return self._shapes.of(value)

    def dims(self, value: ir.Value) -> tuple[Size, ...]:
        shape = self.fact(value).shape
        if shape is None:
            raise UnsupportedError("the rank of its input is not known before it runs")
        return shape

    def node(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        *,
        outputs: int = 1,
        domain: str = "",
        **attributes: Any,
    ) -> Sequence[ir.Value]:
        given = [value and self.local(value) for value in inputs]
        while given and given[-1] is None:
            given.pop()
        converted = ir.convenience.convert_attributes(attributes)
        node = ir.Node(domain, op_type, given, converted, num_outputs=outputs)
        node.name = self._fresh(op_type)
        for index, value in enumerate(node.outputs):
            value.name = self._fresh(op_type) if index else node.name
        if self.source is not None:
            record_origins(node, [self.source])
        self.graph.opset_imports.setdefault(domain, 1)
        self.graph.append(node)
        self._shapes.update(node)
        return node.outputs

    def op(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.node(op_type, inputs, **attributes)[0]

    def constant(self, data: Array, name: str | None = None) -> ir.Value:
        if data.dtype.hasobject:
            raise UnsupportedError("it computes with strings")
        tensor = ir.Tensor(np.asarray(data, order="C"))
        value = ir.Value(
            name=self.names.fresh(name) if name else self._fresh("constant"),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(data.shape),
            const_value=tensor,
        )
        self.graph.register_initializer(value)
        return value

    def scalar(self, number: float | Array, like: ir.Value) -> ir.Value:
        dtype = self.fact(like).dtype or ir.DataType.FLOAT
        return self.constant(np.array(number).astype(dtype.numpy()))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if self.fact(value).dtype == dtype:
            return value
        if value.const_value is not None:
            return self.constant(value.const_value.numpy().astype(dtype.numpy()))
        return self.op("Cast", value, to=int(dtype))

    def widened(self, value: ir.Value) -> ir.Value:
        """In a type that runtimes compute in. LiteRT's kernels promote narrow types likewise."""
        dtype = self.fact(value).dtype
        if dtype in (None, ir.DataType.BOOL, ir.DataType.STRING):
            return value
        assert dtype is not None
        if dtype.is_floating_point():
            return self.cast(value, ir.DataType.FLOAT) if dtype.bitwidth < 32 else value
        if dtype == ir.DataType.UINT32:
            return self.cast(value, ir.DataType.INT64)
        return self.cast(value, ir.DataType.INT32) if dtype.bitwidth < 32 else value

    def saturated(self, real: ir.Value, dtype: ir.DataType) -> ir.Value:
        """Floats as integers that stop at the ends of their range. NaN is the largest."""
        limits, real = np.iinfo(dtype.numpy()), self.widened(real)
        kind = (self.fact(real).dtype or ir.DataType.FLOAT).numpy().type
        high = kind(limits.max)
        high = high if int(high) == limits.max else np.nextafter(high, kind(0))
        lowest, highest = self.scalar(float(limits.min), real), self.scalar(high, real)
        fits = self.op("LessOrEqual", real, highest)
        whole = self.cast(self.op("Where", fits, self.op("Max", real, lowest), highest), dtype)
        if int(high) == limits.max:
            return whole
        return self.op("Where", fits, whole, self.scalar(limits.max, whole))

    def where(self, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
        """For any type, of which the result may have a wider one."""
        if self.fact(chosen).dtype == ir.DataType.BOOL:
            chosen, other = (self.cast(part, ir.DataType.INT32) for part in (chosen, other))
        return self.op("Where", condition, self.widened(chosen), self.widened(other))

    def filled(self, number: float | Array, like: ir.Value, sizes: Sequence[Entry]) -> ir.Value:
        return self.op("Expand", self.scalar(number, like), self.vector(sizes))

    def sliced(self, value: ir.Value, axis: int, start: Entry, end: Entry) -> ir.Value:
        return self.op("Slice", value, *(self.vector([entry]) for entry in (start, end, axis)))

    def as_scalar(self, value: ir.Value) -> ir.Value:
        return value if self.fact(value).shape == () else self.op("Reshape", value, self.vector([]))

    def sizes(self, value: ir.Value) -> list[Entry]:
        return [
            dim if isinstance(dim, int) else self.op("Shape", value, start=axis, end=axis + 1)
            for axis, dim in enumerate(self.dims(value))
        ]

    def entry(self, op_type: str, first: Entry, *others: Entry) -> Entry:
        """Arithmetic on entries, from left to right. Only non-negative ones may be divided."""
        for other in others:
            if isinstance(first, int) and isinstance(other, int):
                first = _ON_NUMBERS[op_type](first, other)
            else:
                first = self.op(op_type, self.vector([first]), self.vector([other]))
        return first

    def number(self, entry: Entry) -> ir.Value:
        """The entry as an int64 scalar."""
        if isinstance(entry, int):
            return self.constant(np.array(entry, np.int64))
        return self.as_scalar(entry)

    def positions(self, count: Entry) -> ir.Value:
        """0, 1, ... as an int64 vector."""
        return self.op("Range", *map(self.number, (0, count, 1)))

    def vector(self, entries: Sequence[Entry]) -> ir.Value:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [self.vector([e]) if isinstance(e, int) else e for e in entries]
        return self.op("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]

    def with_sizes(self, value: ir.Value, sizes: Sequence[Entry]) -> ir.Value:
        return self.op("Reshape", value, self.vector(sizes), allowzero=1)

    def reshape(self, value: ir.Value, dims: Sequence[Size]) -> ir.Value | None:
        """The value with these dims, if a constant target can say so."""
        current = self.dims(value)
        if tuple(dims) == current:
            return value
        target = [
            dim if isinstance(dim, int) else 0 if current[axis : axis + 1] == (dim,) else -1
            for axis, dim in enumerate(dims)
        ]
        if target.count(-1) > 1 or 0 in dims:
            return None
        return self.op("Reshape", value, self.vector(target))

    def _fresh(self, hint: str) -> str:
        return self.names.fresh(f"{self.source.name}/{hint}" if self.source else hint)
