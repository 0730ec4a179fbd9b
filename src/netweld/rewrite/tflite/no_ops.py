"""Ops that change nothing, and ops with an input that says nothing."""

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, operator_record, option, tensor_record
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import input_at, operands
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.no_ops import remove_neutral_arithmetic
from netweld.rewrite.tflite.activations import ACTIVATION
from netweld.rewrite.tflite.building import new_op
from netweld.rewrite.tflite.matching import RESCALES, is_rewritable, producer, same_encoding
from netweld.rewrite.tflite.twins import AsOnnx

_IDLE_AT_EQUAL_SHAPE = ("SLICE", "PAD", "PADV2", "MIRROR_PAD", "TILE", "BROADCAST_TO")
_IDLE_WITH_ONE_PART = ("SPLIT", "SPLIT_V", "CONCATENATION")
_IDLE_AT_EQUAL_TYPE = ("CAST", "QUANTIZE")
_SPLIT_VERSIONS = {
    ir.DataType.FLOAT: 1,
    ir.DataType.UINT8: 1,
    ir.DataType.INT8: 2,
    ir.DataType.INT32: 3,
    ir.DataType.INT16: 4,
}


@rule("ADD", "SUB", "MUL", "DIV", "POW", domain=DOMAIN)
def remove_neutral_tflite_arithmetic(node: ir.Node, context: Context) -> Outcome:
    """x + 0, x - 0, x * 1, x / 1, x ** 1  ->  x

    As `remove_neutral_arithmetic`. The op must neither clamp nor rescale.
    """
    view = AsOnnx.of(context)
    outcome = remove_neutral_arithmetic(node, view) if view.kind(node) else None
    if isinstance(outcome, Replacement) and not same_encoding(
        *outcome.values, *outcome.values.values()
    ):
        return RESCALES
    return outcome


@rule(*_IDLE_AT_EQUAL_SHAPE, *_IDLE_WITH_ONE_PART, *_IDLE_AT_EQUAL_TYPE, domain=DOMAIN)
def remove_idle_tflite_op(node: ir.Node, context: Context) -> Outcome:
    """SLICE(x) of everything, SPLIT(x) into one, QUANTIZE(x) to the scale of x  ->  x

    Also a CAST to the same type, a CONCATENATION of one tensor, a padding, TILE or BROADCAST_TO
    that adds nothing, and QUANTIZE(DEQUANTIZE(x)) back to the scale of x.
    """
    x = input_at(node, int(node.op_type == "SPLIT"))
    if x is None or not is_rewritable(node) or option(node, ACTIVATION):
        return None
    result = node.outputs[0]
    if node.op_type == "QUANTIZE" and (widening := producer(x, "DEQUANTIZE")) and widening.inputs:
        x = widening.inputs[0] or x
    if node.op_type in _IDLE_AT_EQUAL_TYPE:
        is_exact = node.op_type == "CAST" or tensor_record(x).is_quantized
        return Replacement.of(node, x) if is_exact and same_encoding(x, result) else None
    if node.op_type == "CONCATENATION" and len(node.inputs) > 1:
        return None
    if node.op_type in _IDLE_AT_EQUAL_SHAPE and not context.facts.same_shape(x, result):
        return None
    return Replacement.of(node, x) if same_encoding(x, result) else RESCALES


@rule("PADV2", domain=DOMAIN)
def drop_tflite_pad_value(node: ir.Node, context: Context) -> Outcome:
    """PADV2(x, amounts, 0)  ->  PAD(x, amounts)"""
    filler = AsOnnx.of(context).tensor(input_at(node, 2))
    if filler is None or not is_rewritable(node) or len(operands(node)) != 3:
        return None
    if filler.numpy().any() or np.signbit(filler.numpy()).any():
        return None
    if not same_encoding(operands(node)[2], node.outputs[0]):
        return RESCALES
    version = operator_record(node).code["version"]  # the two ops number theirs alike
    return Replacement.of(node, *new_op("PAD", node.inputs[:2], context, version=version).outputs)


@rule("SPLIT_V", domain=DOMAIN)
def drop_tflite_split_sizes(node: ir.Node, context: Context) -> Outcome:
    """SPLIT_V(x, equal sizes, axis)  ->  SPLIT(axis, x)"""
    count, sizes = len(node.outputs), plain_constant(input_at(node, 1))
    if sizes is None or count < 2 or len(operands(node)) != 3 or not is_rewritable(node, count):
        return None
    x, _, axis = operands(node)
    is_stated = sizes.shape == (count,) and 0 < sizes.min() == sizes.max()
    if not is_stated and not all(
        context.facts.same_shape(y, node.outputs[0]) for y in node.outputs
    ):
        return None
    if x.dtype not in _SPLIT_VERSIONS:
        return Declined("not every LiteRT splits this type evenly")
    version = _SPLIT_VERSIONS[x.dtype]
    split = new_op("SPLIT", [axis, x], context, version=version, outputs=count, num_splits=count)
    return Replacement.of(node, *split.outputs)
