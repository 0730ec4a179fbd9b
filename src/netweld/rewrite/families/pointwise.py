"""Pointwise convolutions, moved to the smaller side of a pool or a resize."""

import math
from typing import NamedTuple

import onnx_ir as ir

from netweld.graph.query import attribute, input_at, is_op, operands, sole_reader, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Outcome, Replacement, rule
from netweld.rewrite.patterns.elementwise import AFFINE_OPS, affine_of, float_constant
from netweld.rewrite.patterns.last_bit import magnified


class _Channels(NamedTuple):
    outputs: int
    inputs: int


def _pointwise_channels(conv: ir.Node, context: Context) -> _Channels | None:
    weight = context.facts.static_shape(conv.inputs[1])
    if weight is None or math.prod((*weight[2:], *attribute(conv, "strides", ()))) != 1:
        return None
    if attribute(conv, "group", 1) != 1 or any(attribute(conv, "pads", ())):
        return None
    return _Channels(*weight[:2])


@rule("AveragePool", compiler_only=True)
def pool_before_pointwise_conv(node: ir.Node, context: Context) -> Outcome:
    """AveragePool(Conv1x1(x))  ->  Conv1x1(AveragePool(x)), where the pool has a stride

    The average must leave padding out, or the bias would change.
    """
    conv = context.producer(node.inputs[0], "Conv")
    if conv is None or use_count(conv.outputs[0]) != 1:
        return None
    channels = _pointwise_channels(conv, context)
    if channels is None or math.prod(attribute(node, "strides", ())) == 1:
        return None
    if channels.outputs < math.prod(attribute(node, "kernel_shape")):
        return None  # pooling every input channel would cost more than the products saved
    pads = any(attribute(node, "pads", ())) or attribute(node, "auto_pad", "").startswith("SAME")
    overhangs = pads or attribute(node, "ceil_mode", 0)
    is_dilated = math.prod(attribute(node, "dilations", ())) != 1  # a window may miss all data
    if overhangs and (attribute(node, "count_include_pad", 0) or is_dilated):
        return None
    if declined := magnified(conv.outputs[0], context):
        return declined
    pooled = context.like(node, conv.inputs[0])
    return Replacement.of(node, context.like(conv, pooled, *conv.inputs[1:]))


@rule("Conv", compiler_only=True)
def pointwise_conv_before_resize(node: ir.Node, context: Context) -> Outcome:
    """Conv1x1(Resize(x))  ->  Resize(Conv1x1(x)), where the map grows and the channels do not

    The Resize is nearest or linear, and does not crop.
    """
    resize = context.producer(node.inputs[0], "Resize", "Upsample")
    if resize is None or use_count(resize.outputs[0]) != 1 or not _enlarges(resize, context):
        return None
    channels = _pointwise_channels(node, context)
    if channels is None or channels.outputs > channels.inputs:
        return None
    reader = sole_reader(node.outputs[0])
    if is_op(reader, *AFFINE_OPS) and affine_of(reader, context) is not None:
        return None  # it folds into the Conv first
    interpolates = attribute(resize, "mode", "nearest") != "nearest"
    if interpolates and (declined := magnified(node.outputs[0], context)):
        return declined
    settings = list(resize.inputs[1:])
    sizes, rank = input_at(resize, 3), context.facts.rank(node.inputs[1])
    if sizes is not None and rank and context.facts.shape(sizes) != (0,):
        axes = attribute(resize, "axes", range(rank))
        change = [(channels.outputs - channels.inputs) * (axis % rank == 1) for axis in axes]
        settings[2] = context.op("Add", sizes, context.int64(change))
    mixed = context.like(node, resize.inputs[0], *node.inputs[1:])
    return Replacement.of(node, context.like(resize, mixed, *settings))


def _enlarges(resize: ir.Node, context: Context) -> bool:
    """Whether only spatial axes change, none shrinks, and each result is a mean of pixels."""
    if attribute(resize, "mode", "nearest") not in ("nearest", "linear"):
        return False
    if attribute(resize, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return False
    if attribute(resize, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return False
    before, after = map(context.facts.shape, (operands(resize)[0], resize.outputs[0]))
    if before is None or after is None or before == after or before[:2] != after[:2]:
        return False
    if not _leaves_channels_alone(resize, len(before), context):
        return False
    pairs = zip(before, after, strict=True)
    return all(context.facts.is_positive(new - old + 1) for old, new in pairs)


def _leaves_channels_alone(resize: ir.Node, rank: int, context: Context) -> bool:
    """A scale of 1.1 keeps the size of 8 channels, but mixes them."""
    given = input_at(resize, 2 if resize.op_type == "Resize" and context.opset >= 11 else 1)
    scales = attribute(resize, "scales", ()) if given is None else float_constant(given)
    if scales is None:
        return False
    pairs = zip(attribute(resize, "axes", range(rank)), scales, strict=False)
    return all(scale == 1 for axis, scale in pairs if axis % rank == 1)
