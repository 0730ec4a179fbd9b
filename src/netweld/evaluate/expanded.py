"""An op in NumPy, as its expansion."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from netweld.expand import Call, Expansion, Operand, Undetermined

RunNode = Callable[[onnx.NodeProto, Mapping[str, Any]], Sequence[Any]]


class Expanded:
    """Expands on each call, when every type and size is known."""

    def __init__(self, expansion: Expansion, node: onnx.NodeProto, run: RunNode) -> None:
        self._expansion, self._run = expansion, run
        self._call = Call(
            node.op_type,
            node.name or next(filter(None, node.output), ""),
            [Operand() if name else None for name in node.input],
            {found.name: ir.serde.deserialize_attribute(found).value for found in node.attribute},
            [bool(name) for name in node.output],
        )
        with suppress(Undetermined):
            expansion(self._call)  # refuses now an option that could not run later

    def __call__(self, outer: Mapping[str, Any], inputs: Sequence[Any]) -> list[Any]:
        tensors = [None if array is None else ir.tensor(np.asarray(array)) for array in inputs]
        operands = [Operand(t.dtype, t.shape.numpy(), t) if t else None for t in tensors]
        body = self._expansion(replace(self._call, operands=operands))
        values = {str(v.name): array for v, array in zip(body.inputs, inputs, strict=True) if v}
        values |= {str(v.name): v.const_value.numpy() for v in body.constants if v.const_value}
        for node in map(ir.serde.serialize_node, body.nodes):
            values.update(zip(node.output, self._run(node, values), strict=True))
        return [value and values[str(value.name)] for value in body.outputs]
