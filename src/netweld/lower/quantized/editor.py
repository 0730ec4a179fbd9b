"""The few edits that the passes over a quantized graph make."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.names import value_names
from netweld.graph.opsets import pin_opset
from netweld.graph.origins import record_origins
from netweld.graph.quantized import dequantizer
from netweld.graph.query import Array, use_count


class Editor:
    def __init__(self, root: ir.Graph) -> None:
        self._names = value_names(root)
        self.opsets = {"": root.opset_imports.get("") or root.opset_imports.get("ai.onnx", 1)}

    def made(
        self,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        instead: Sequence[ir.Node],
        **given: int,
    ) -> ir.Value:
        """The result of a new node, which stands before the last of those that it replaces."""
        node = ir.node(op_type, inputs, given)
        record_origins(node, instead)
        return self._placed(node, instead[-1].outputs[0], instead[-1], after=False)

    def added(
        self, like: ir.Node, inputs: Sequence[ir.Value | None], beside: ir.Node, after: bool = False
    ) -> ir.Value:
        """The result of a copy of `like` with other inputs."""
        node = ir.Node(like.domain, like.op_type, inputs, list(like.attributes.values()))
        if like.version:
            pin_opset(node, like.version)
        record_origins(node, [like])
        return self._placed(node, like.outputs[0], beside, after)

    def constant(self, array: Array, reader: ir.Node) -> ir.Value:
        node = ir.Node("", "Constant", [], [ir.AttrTensor("value", ir.Tensor(array))])
        return self._placed(node, reader.outputs[0], reader, after=False)

    def _placed(self, node: ir.Node, hint: ir.Value, beside: ir.Node, after: bool) -> ir.Value:
        assert beside.graph is not None
        node.outputs[0].name = self._names.fresh(hint.name or "codes")
        (beside.graph.insert_after if after else beside.graph.insert_before)(beside, node)
        return node.outputs[0]

    def set_constant(self, node: ir.Node, index: int, array: Array) -> None:
        self.set_input(node, index, self.constant(array, node))

    def set_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        """A DequantizeLinear that loses its last reader goes."""
        node.resize_inputs(max(len(node.inputs), index + 1))
        old = node.inputs[index]
        edit.set_input(node, index, value)
        if old is not None and not use_count(old) and (producer := dequantizer(old)) is not None:
            edit.erase(producer)
