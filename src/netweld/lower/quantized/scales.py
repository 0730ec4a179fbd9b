"""Moves the division of a QuantizeLinear into the scales of what was dequantized before it.

A layer then requantizes with one multiplication and one addition. This is decided on the graph
and not where formulas fuse, so that every ISA rounds alike.
"""

import numpy as np
import onnx_ir as ir

from netweld.graph.quantized import LAYERS, dequantizer
from netweld.graph.query import constant_array, input_at, is_op, is_standard, sole_reader
from netweld.lower.quantized.editor import Editor

Place = tuple[ir.Node, int]

_MOST_OPS = 6
# A positive factor on the first input comes out as a factor on the result.
_PROPORTIONAL = (
    *("Relu", "LeakyRelu", "PRelu", "Neg", "Abs"),
    *("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceSum"),
)


def _carriers(node: ir.Node) -> list[list[int]]:
    """Each choice of inputs that, all scaled, scale the result."""
    present = [index for index, value in enumerate(node.inputs) if value]
    if node.op_type in LAYERS:
        return [present[1:]] if dequantizer(node.inputs[0]) is not None else []
    if node.op_type in ("Add", "Sub", "Clip") and not node.attributes:
        return [present]
    if node.op_type == "Mul":
        return [[1], [0]]
    if dequantizer(node.outputs[0]) is not None:
        return [[1]]
    return [[0]] if node.op_type in _PROPORTIONAL else []


def _constants(reader: ir.Node, index: int, depth: int) -> list[Place] | None:
    """Those to scale, so that this input is scaled and nothing else changes."""
    value = reader.inputs[index]
    if (array := constant_array(value)) is not None:
        return [(reader, index)] if array.dtype == np.float32 else None
    node = value.producer() if value and depth and sole_reader(value) is reader else None
    for choice in _carriers(node) if node is not None and is_standard(node) else ():
        assert node is not None
        parts = [_constants(node, each, depth - 1) for each in choice]
        places = [place for part in parts for place in part or ()]
        if None not in parts and any(is_op(owner, "DequantizeLinear") for owner, _ in places):
            return places
    return None


def fold_scale(editor: Editor, node: ir.Node) -> None:
    scale = constant_array(input_at(node, 1)) if is_op(node, "QuantizeLinear") else None
    if scale is None or scale.size != 1 or scale.dtype != np.float32 or not scale.item() > 0:
        return
    scaled = {}
    for owner, index in _constants(node, 0, _MOST_OPS) or ():
        array = constant_array(owner.inputs[index])
        assert array is not None
        with np.errstate(all="ignore"):
            scaled[owner, index] = new = np.asarray(array / np.float32(scale.item()))
        if owner.op_type != "Clip" and not np.isfinite(new).all():
            return
    for (owner, index), array in scaled.items():
        editor.set_constant(owner, index, array)
    if scaled:
        editor.set_constant(node, 1, np.ones_like(scale))
