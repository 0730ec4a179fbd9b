"""Builds an ONNX graph node by node, knowing each value's shape as soon as it exists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld import shapes
from netweld.dims import Size
from netweld.errors import UnsupportedError
from netweld.graph.names import Names
from netweld.graph.origins import record_origins
from netweld.graph.query import Array

OPSET = 20
IR_VERSION = 9

Entry = int | ir.Value
"""An element of an int64 vector: a number, or a one-element vector that the graph computes."""


class Emitter:
    def __init__(self, name: str | None, inputs: Sequence[ir.Value], names: Names) -> None:
        self.graph = ir.Graph(inputs, [], nodes=[], name=name, opset_imports={"": OPSET})
        self.model = ir.Model(self.graph, ir_version=IR_VERSION, producer_name="netweld")
        self.names = names
        self.source: ir.Node | None = None
        """The op being converted, which new nodes are named after and descend from."""
        self._shapes = shapes.infer(self.model)

    def fact(self, value: ir.Value) -> shapes.Fact:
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
        given = list(inputs)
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
        tensor = ir.Tensor(np.array(data, order="C", copy=None))
        value = ir.Value(
            name=self.names.fresh(name) if name else self._fresh("constant"),
            type=ir.TensorType(tensor.dtype),
            shape=ir.Shape(data.shape),
            const_value=tensor,
        )
        self.graph.register_initializer(value)
        return value

    def scalar(self, number: float, like: ir.Value) -> ir.Value:
        dtype = self.fact(like).dtype or ir.DataType.FLOAT
        return self.constant(np.array(number).astype(dtype.numpy()))

    def cast(self, value: ir.Value, dtype: ir.DataType) -> ir.Value:
        if self.fact(value).dtype == dtype:
            return value
        if value.const_value is not None:
            return self.constant(value.const_value.numpy().astype(dtype.numpy()))
        return self.op("Cast", value, to=int(dtype))

    def vector(self, entries: Sequence[Entry]) -> ir.Value:
        if all(isinstance(entry, int) for entry in entries):
            return self.constant(np.array(entries, np.int64))
        parts = [self.vector([e]) if isinstance(e, int) else e for e in entries]
        return self.op("Concat", *parts, axis=0)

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
