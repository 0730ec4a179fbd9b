"""TRANSPOSE."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option, tensor_record
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.regions import Order, Region
from netweld.rewrite.tflite.building import (
    described_like,
    indices,
    new_constant,
    rebuilt,
    transposed,
    widened,
)
from netweld.rewrite.tflite.matching import RESCALES, is_rewritable, producer, same_encoding

UNARY = (
    *("ABS", "NEG", "SIGN", "FLOOR", "CEIL", "ROUND", "SQRT", "RSQRT", "SQUARE", "EXP", "LOG"),
    *("SIN", "COS", "TANH", "LOGISTIC", "HARD_SWISH", "GELU", "ELU", "LEAKY_RELU", "RELU", "RELU6"),
    *("RELU_N1_TO_1", "RELU_0_TO_1", "CAST", "LOGICAL_NOT", "QUANTIZE", "DEQUANTIZE"),
)
BINARY = (
    *("ADD", "SUB", "MUL", "DIV", "POW", "MINIMUM", "MAXIMUM", "SQUARED_DIFFERENCE", "PRELU"),
    *("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR"),
)
_PADS = ("PAD", "PADV2", "MIRROR_PAD")
_LAYOUT_BLIND = (*UNARY, *BINARY, *_PADS, "ADD_N", "SELECT_V2", "CONCATENATION")
MOVABLE_TYPES = (
    *(ir.DataType.FLOAT, ir.DataType.BOOL, ir.DataType.UINT8),
    *(ir.DataType.INT8, ir.DataType.INT16, ir.DataType.INT32, ir.DataType.INT64),
)
"""Those that every LiteRT transposes."""


@rule("TRANSPOSE", domain=DOMAIN)
def remove_redundant_tflite_transpose(node: ir.Node, context: Context) -> Outcome:
    """TRANSPOSE(TRANSPOSE(x, p), q)  ->  TRANSPOSE(x, p[q]);  TRANSPOSE(x, 0 1 2 ...)  ->  x"""
    x, order = input_at(node, 0), permutation(node)
    if x is None or order is None or not is_rewritable(node):
        return None
    if order == sorted(order):
        return Replacement.of(node, x) if same_encoding(x, node.outputs[0]) else RESCALES

    inner = producer(x, "TRANSPOSE")
    first = None if inner is None else permutation(inner)
    if inner is None or first is None or len(first) != len(order) or not inner.inputs[0]:
        return None
    source, both = inner.inputs[0], [first[axis] for axis in order]
    if not same_encoding(source, x) or not same_encoding(x, node.outputs[0]):
        return RESCALES
    if both != sorted(both) and use_count(x) > 1:
        return Declined("the first TRANSPOSE is also read elsewhere")
    combined = new_constant(np.array(both, np.int32), context, like=node.inputs[1])
    return Replacement.of(node, rebuilt(node, [source, combined], context))


def permutation(node: ir.Node) -> list[int] | None:
    data = plain_constant(input_at(node, 1))
    if data is None or data.ndim != 1:
        return None
    order = [int(axis) + (len(data) if axis < 0 else 0) for axis in data]
    return order if sorted(order) == list(range(len(order))) else None


def plain_permutation(node: ir.Node | None) -> Order | None:
    """That of a TRANSPOSE that does nothing else."""
    if node is None or node.op_type != "TRANSPOSE" or not is_rewritable(node):
        return None
    order, x = permutation(node), input_at(node, 0)
    return tuple(order) if order and x and same_encoding(x, node.outputs[0]) else None


def is_movable(value: ir.Value) -> bool:
    """Scales per channel would have to move with their axis."""
    return value.dtype in MOVABLE_TYPES and same_encoding(value, value)


@rule("TRANSPOSE", domain=DOMAIN)
def cancel_tflite_transposes_around_elementwise(node: ir.Node, context: Context) -> Outcome:
    """TRANSPOSE(RELU(TRANSPOSE(x) + TRANSPOSE(y)))  ->  RELU(x + y)

    A connected region of elementwise ops, paddings and concatenations changes layout as a whole,
    with its constants, if that leaves fewer TRANSPOSEs on its border. It may be quantized.
    """
    start, order = producer(input_at(node, 0), *_LAYOUT_BLIND), plain_permutation(node)
    if start is None or order is None or context.facts.rank(start.outputs[0]) != len(order):
        return None
    region = _Region(start, order, context)
    if not region.is_blind(start) or region.saving() <= 0:
        return None
    if any(len(region.exits(member.outputs[0])[0]) > 1 for member in region.nodes):
        return Declined("two outputs would become one tensor")
    context.facts.outdated = True
    return region.transposed()


class _Region(Region):
    def is_blind(self, node: ir.Node) -> bool:
        if node.op_type not in _LAYOUT_BLIND or not is_rewritable(node) or not operands(node):
            return False
        if _stored(node.outputs[0]) is not node.outputs[0]:
            return False  # it moves as a constant
        if node.op_type in _PADS:
            amounts = plain_constant(input_at(node, 1))
            if amounts is None or amounts.shape != (len(self.order), 2):
                return False
        if node.op_type == "CONCATENATION" and abs(option(node, "axis") + 0.5) > len(self.order):
            return False
        return all(map(is_movable, [*self.data(node), *node.outputs]))

    def data(self, node: ir.Node) -> list[ir.Value]:
        return operands(node)[:1] if node.op_type in _PADS else operands(node)

    def permutation(self, node: ir.Node) -> Order | None:
        return plain_permutation(node)

    def is_movable(self, value: ir.Value) -> bool | None:
        stored = _stored(value)
        if stored.const_value is None:
            return None
        record = tensor_record(stored)
        is_shared = max(use_count(value), use_count(stored), record.buffer.tensor_count) > 1
        copied = is_shared and stored.const_value.nbytes > self.context.fold_limit
        is_plain = not record.table["sparsity"] and stored.const_value.dtype.bitwidth >= 8
        return is_plain and not copied and same_encoding(stored, stored)

    def moved_constant(self, value: ir.Value) -> ir.Value:
        stored, widening = _stored(value), value.producer()
        assert stored.const_value is not None
        data, scales = stored.const_value.numpy(), tensor_record(stored).table["quantization"]
        moved = new_constant(self.moved_array(data), self.context, like=stored, quantization=scales)
        return moved if widening is None else widened(widening, moved, self.context)

    def moved_op(self, node: ir.Node, moved: Mapping[ir.Value, ir.Value]) -> ir.Value:
        inputs, changes = [moved[value] for value in self.data(node)], {}
        if node.op_type == "CONCATENATION":
            changes["axis"] = self.inverse[option(node, "axis")]
        if node.op_type in _PADS and (amounts := plain_constant(node.inputs[1])) is not None:
            inputs += [
                indices(amounts[list(self.order)], self.context, "paddings"),
                *operands(node)[2:],
            ]
        result = node.outputs[0]
        return described_like(
            rebuilt(node, inputs, self.context, **changes), result, result, self.order
        )

    def transpose(self, value: ir.Value, order: Order) -> ir.Value:
        return transposed(value, order, self.context)


def _stored(value: ir.Value) -> ir.Value:
    """The constant behind a DEQUANTIZE, or else the value itself."""
    widening = producer(value, "DEQUANTIZE")
    source = widening and input_at(widening, 0)
    return source if isinstance(source, ir.Value) and source.const_value is not None else value
