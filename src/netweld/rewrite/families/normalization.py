"""Layer normalization."""

import math

import numpy as np
import onnx_ir as ir

from netweld.graph.query import (
    attribute,
    constant_tensor,
    input_at,
    is_op,
    is_read_only_by,
    operands,
    sole_reader,
    use_count,
)
from netweld.rewrite.context import Context
from netweld.rewrite.elementwise import AFFINE_OPS, Affine, affine_of, float_constant, float_scalar
from netweld.rewrite.facts import as_ints
from netweld.rewrite.families.activations import FUSED_TYPES
from netweld.rewrite.polynomial import expand
from netweld.rewrite.registry import Declined, Outcome, Replacement, rule


@rule("Div", "Mul")
def fuse_layer_normalization(node: ir.Node, context: Context) -> Outcome:
    """d / Sqrt(mean(d * d) + eps), d = x - mean(x)  ->  LayerNormalization(x), from opset 17

    Both means keep their axes, which are the last ones and of known size.
    """
    for centered, root in _quotients(node, context):
        subtraction = context.producer(centered, "Sub")
        variance, epsilon = _variance_under(root, context)
        if subtraction is None or variance is None:
            continue
        x, mean = operands(subtraction)[0], context.producer(subtraction.inputs[1], "ReduceMean")
        square = context.producer(variance.inputs[0], "Pow", "Mul")
        if mean is None or mean.inputs[0] is not x or square is None:
            continue
        if expand(square.outputs[0], context) != {(centered, centered): 1.0}:
            continue
        shape, dtype = context.facts.shape(x), context.facts.dtype(x)
        if shape is None or dtype is None or dtype not in FUSED_TYPES:
            continue
        if not context.facts.same_shape(x, node.outputs[0]):
            continue
        count = _trailing_axes(mean, len(shape), context)
        if count is None or count != _trailing_axes(variance, len(shape), context):
            return Declined("the means do not both keep and cover the last axes")
        if (normalized := as_ints(shape[-count:])) is None:
            return Declined("the size of the normalized axes is not known")
        if not is_read_only_by(centered, node, square) or use_count(root.outputs[0]) != 1:
            return Declined("an intermediate result is also read elsewhere")
        if not context.may_use_opset(17):
            return Declined("LayerNormalization needs opset 17; pass --opset 17")
        if not _affords_scale(node, math.prod(normalized), dtype, context):
            return Declined("the scale that the op requires is larger than the fold limit")
        ones = context.constant(np.ones(normalized, dtype.numpy()))
        fused = context.op("LayerNormalization", x, ones, axis=-count, epsilon=epsilon)
        return Replacement.of(node, context.needing_opset(fused, 17))
    return None


def _affords_scale(node: ir.Node, elements: int, dtype: ir.DataType, context: Context) -> bool:
    """Whether a tensor of ones is small, or about to be replaced by the model's own scale."""
    if context.for_compiler or elements * dtype.itemsize <= context.fold_limit:
        return True
    reader = sole_reader(node.outputs[0])
    gains = map(constant_tensor, reader.inputs if reader and is_op(reader, "Mul") else ())
    return any(gain is not None and gain.size == elements for gain in gains)


def _quotients(node: ir.Node, context: Context) -> list[tuple[ir.Value, ir.Node]]:
    """The ways to read the node as a value divided by the result of a Sqrt."""
    left, right = operands(node)
    pairs: list[tuple[ir.Value, ir.Value | None]] = [(left, right)]
    if node.op_type == "Mul":
        pairs = [(left, _inverted(right, context)), (right, _inverted(left, context))]
    return [(a, root) for a, b in pairs if (root := context.producer(b, "Sqrt")) is not None]


def _inverted(value: ir.Value, context: Context) -> ir.Value | None:
    node = context.producer(value, "Reciprocal", "Div")
    if node is None or (node.op_type == "Div" and float_scalar(node.inputs[0]) != 1):
        return None
    return node.inputs[-1]


def _variance_under(root: ir.Node, context: Context) -> tuple[ir.Node | None, float]:
    if (addition := context.producer(root.inputs[0], "Add")) is not None:
        for first, second in (addition.inputs, addition.inputs[::-1]):
            if (epsilon := float_scalar(second)) is not None:
                return context.producer(first, "ReduceMean"), epsilon
    return None, 0.0


def _trailing_axes(mean: ir.Node, rank: int, context: Context) -> int | None:
    axes = context.int_list(mean, "axes", 1)
    if not axes or not rank or not attribute(mean, "keepdims", 1):
        return None
    is_trailing = sorted(axis % rank for axis in axes) == list(range(rank - len(axes), rank))
    return len(axes) if is_trailing else None


@rule(*AFFINE_OPS)
def fold_affine_into_normalization(node: ir.Node, context: Context) -> Outcome:
    """LayerNormalization(x, g, b) * s + t  ->  LayerNormalization(x, g * s, b * s + t)"""
    if not any(context.producer(value, "LayerNormalization") for value in node.inputs):
        return None
    affine = affine_of(node, context)
    norm = None if affine is None else context.producer(affine.input, "LayerNormalization")
    if affine is None or norm is None or affine.input is not norm.outputs[0]:
        return None
    gain, bias = float_constant(norm.inputs[1]), float_constant(input_at(norm, 2))
    if gain is None or (bias is None and input_at(norm, 2) is not None):
        return None
    if sum(map(use_count, norm.outputs)) != 1:
        return Declined("a result of the LayerNormalization is also read elsewhere")
    whole = Affine(affine.input, gain, bias, affine.dtype).then(affine)
    parts = [np.broadcast_arrays(part, gain)[0] for part in whole.constants]
    if any(part.size != gain.size for part in parts):
        return Declined("the constant varies along an axis that is not normalized")
    if not context.facts.same_shape(affine.input, node.outputs[0]):
        return Declined("the constant may widen the result")
    added = gain.size * len(parts) - sum(
        part.size for part in (gain, bias, *affine.constants) if part is not None
    )
    if added * affine.dtype.itemsize > context.fold_limit:
        return Declined("a bias of the normalized shape is larger than the fold limit")
    rounded = [whole.rounded(part.reshape(gain.shape)) for part in parts]
    constants = [context.constant(part) for part in rounded if part is not None]
    if len(constants) != len(parts):
        return Declined(f"the folded constants would leave the range of {affine.dtype.name}")
    return Replacement.of(node, context.like(norm, norm.inputs[0], *constants))
