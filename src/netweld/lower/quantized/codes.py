"""Rearranges a quantized graph so that floats exist only inside fused formulas.

Ops that only move elements come to work on the codes, and each reader gets a DequantizeLinear of
its own. None of this changes a result.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.quantized import dequantizer, only_moves
from netweld.graph.query import (
    attribute,
    constant_array,
    graphs_within,
    input_at,
    is_op,
    readers,
    sole_reader,
    use_count,
)
from netweld.lower.quantized.editor import Editor
from netweld.lower.quantized.scales import fold_scale
from netweld.lower.quantized.tables import tabulate
from netweld.program.machine import Isa

_TYPES = ("uint8", "int8", "uint16", "int16")
# Scales within these make every code a different, finite float32.
_SMALLEST, _LARGEST = 1e-30, 1e30
# Quantizing before these costs no more than after.
_TAKE_CODES = ("Concat", "MaxPool", "Resize", "Upsample", "Reshape", "Flatten", "Transpose")


@dataclass(frozen=True)
class _Grid:
    """The one scale and zero point of a tensor."""

    scale: float
    zero: int
    dtype: str


def _grid(node: ir.Node | None, op_type: str) -> _Grid | None:
    if node is None or not is_op(node, op_type) or node.attributes.keys() - {"axis", "saturate"}:
        return None
    scale, zero = (constant_array(input_at(node, index)) for index in (1, 2))
    if scale is None or zero is None or scale.size != 1 or zero.size != 1:
        return None
    is_usual = scale.dtype == np.float32 and _SMALLEST < scale.item() < _LARGEST
    return (
        _Grid(scale.item(), zero.item(), zero.dtype.name)
        if is_usual and zero.dtype.name in _TYPES
        else None
    )


def _source_grid(value: ir.Value | None) -> _Grid | None:
    return _grid(dequantizer(value), "DequantizeLinear")


def _data(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs[: None if node.op_type == "Concat" else 1] if value]


def _state_zero_point(editor: Editor, node: ir.Node) -> None:
    """Between a pair that leaves it out, the codes are uint8."""
    if not is_op(node, "QuantizeLinear") or input_at(node, 2) or attribute(node, "output_dtype"):
        return
    for each in (node, *readers(node.outputs[0])):
        scale = constant_array(input_at(each, 1))
        is_bare = is_op(each, "QuantizeLinear", "DequantizeLinear") and not input_at(each, 2)
        if is_bare and scale is not None and scale.size == 1:
            editor.set_constant(each, 2, np.zeros(scale.shape, np.uint8))


def _change_sign(editor: Editor, node: ir.Node, dtype: str) -> None:
    """Codes that are only dequantized can be of the type that the CPU multiplies."""
    codes, grid = node.outputs[0], _grid(node, "QuantizeLinear")
    if grid is None or grid.dtype not in {"int8", "uint8"} - {dtype} or codes.is_graph_output():
        return
    grids = {node: grid} | {each: _grid(each, "DequantizeLinear") for each in readers(codes)}
    if not all(grids.values()) or any(each.inputs[0] is not codes for each in readers(codes)):
        return
    for each in grids:
        zero = constant_array(each.inputs[2])
        assert zero is not None
        editor.set_constant(each, 2, np.array(zero.view(np.uint8) ^ 0x80, np.uint8).view(dtype))
    codes.type = None


def _quantize_first(editor: Editor, node: ir.Node) -> None:
    """Q(move(x))  ->  move(Q(x)), so that the producer of x can quantize it."""
    if not is_op(node, *_TAKE_CODES) or not only_moves(node):
        return
    output = node.outputs[0]
    quantizer = sole_reader(output)
    if quantizer is None or quantizer.graph is not node.graph:
        return
    if quantizer.inputs[0] is not output or not _grid(quantizer, "QuantizeLinear"):
        return
    if node.op_type != "Concat" and any(use_count(x) > 1 or dequantizer(x) for x in _data(node)):
        return
    for index, value in enumerate(_data(node)):
        # A Constant node may stand after this one.
        arrays = (constant_array(parameter) for parameter in quantizer.inputs[1:])
        parameters = [editor.constant(array, node) for array in arrays if array is not None]
        editor.set_input(node, index, editor.added(quantizer, [value, *parameters], node))
    edit.swap_producers(output, quantizer.outputs[0])
    edit.erase(quantizer)


def _dequantize_last(editor: Editor, node: ir.Node) -> None:
    """move(DQ(x))  ->  DQ(move(x))"""
    grids = set(map(_source_grid, _data(node))) if only_moves(node) else set()
    if len(grids) != 1 or (grid := grids.pop()) is None:
        return
    sources = [source for value in _data(node) if (source := dequantizer(value)) is not None]
    for output in node.outputs:
        restored = editor.added(sources[0], sources[0].inputs, node, after=True)
        edit.swap_producers(output, restored)
        edit.set_input(output.producer() or node, 0, restored)
    for index, codes in enumerate([source.inputs[0] for source in sources]):
        assert codes is not None
        editor.set_input(node, index, codes)
    if node.op_type == "Pad":
        editor.set_constant(node, 2, np.array(grid.zero, grid.dtype))


def _transpose_weights(editor: Editor, node: ir.Node) -> None:
    """Transpose(DQ(constant))  ->  DQ(constant)"""
    source = dequantizer(node.inputs[0]) if is_op(node, "Transpose") else None
    codes = None if source is None else constant_array(source.inputs[0])
    if source is None or codes is None or not codes.ndim:
        return
    order = list(attribute(node, "perm") or reversed(range(codes.ndim)))
    turned = editor.constant(codes.transpose(order), node)
    result = editor.added(source, [turned, *source.inputs[1:]], node)
    axis = order.index(attribute(source, "axis", 1) % codes.ndim)
    (result.producer() or node).attributes["axis"] = ir.AttrInt64("axis", axis)
    edit.swap_producers(result, node.outputs[0])
    edit.erase(node)


def _skip_round_trip(editor: Editor, node: ir.Node) -> None:
    """Q(DQ(x))  ->  x, where both have one grid"""
    grid = _grid(node, "QuantizeLinear")
    source = dequantizer(node.inputs[0]) if grid else None
    if source is None or _source_grid(node.inputs[0]) != grid or node.outputs[0].is_graph_output():
        return
    assert source.inputs[0] is not None
    edit.redirect_readers(node.outputs[0], source.inputs[0])
    edit.erase(node)
    if not use_count(source.outputs[0]):
        edit.erase(source)


def _moves_and_round_trips(editor: Editor, node: ir.Node) -> None:
    _dequantize_last(editor, node)
    _skip_round_trip(editor, node)


def _own_dequantizers(editor: Editor, node: ir.Node) -> None:
    """Only a sole reader can take a formula in, and reading codes is cheaper than floats."""
    for index, value in enumerate(node.inputs):
        source = dequantizer(value)
        if value is not None and source is not None and use_count(value) > 1:
            editor.set_input(node, index, editor.added(source, source.inputs, node))


def keep_codes(root: ir.Graph, isa: Isa) -> None:
    graphs = graphs_within(root)
    if not any(is_op(node, "DequantizeLinear") for graph in graphs for node in graph):
        return
    editor, dtype = Editor(root), isa.bytes.source if isa.bytes else "uint8"
    for graph in graphs:
        for node in list(graph):
            _state_zero_point(editor, node)
            _change_sign(editor, node, dtype)
        for node in reversed(list(graph)):
            if node.graph is not None:
                _quantize_first(editor, node)
        for step in (
            _transpose_weights,
            _moves_and_round_trips,
            _own_dequantizers,
            tabulate,
            fold_scale,
        ):
            # From the end, so that a table takes in as much as it can.
            for node in list(graph)[:: -1 if step is tabulate else 1]:
                if node.graph is not None:
                    step(editor, node)
