"""Layer and RMS normalization."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from netweld.graph.query import (
    Array,
    constant_array,
    input_at,
    is_read_only_by,
    operands,
    use_count,
)
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import as_ints
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.activations import FUSED_TYPES
from netweld.rewrite.patterns.elementwise import AFFINE_OPS, Affine, affine_of, float_constant
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.linear import CANCELS, cancels_bias
from netweld.rewrite.patterns.moments import (
    affords_scale,
    is_square,
    quotients,
    trailing_axes,
    variance_under,
)

_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization")
_READ_ELSEWHERE = Declined("an intermediate result is also read elsewhere")


class _Deviation(NamedTuple):
    """Sqrt(mean(d * d) + epsilon), where d = x - mean(x)."""

    x: ir.Value
    mean: ir.Node
    centered: ir.Value
    square: ir.Node
    variance: ir.Node
    epsilon: float
    root: ir.Value


@rule("Div", "Mul")
def fuse_layer_normalization(node: ir.Node, context: Context) -> Outcome:
    """d / Sqrt(mean(d * d) + eps), d = x - mean(x)  ->  LayerNormalization(x), from opset 17

    Both means keep their axes, which are the last ones and of known size.
    """
    for centered, root in quotients(node, context):
        deviation = _deviation(root, context)
        if deviation is None or deviation.centered is not centered:
            continue
        normalized = _normalized_shape(deviation, node, context)
        if not isinstance(normalized, tuple):
            return normalized
        dtype = context.facts.dtype(deviation.x)
        assert dtype is not None
        if not affords_scale(node, math.prod(normalized), dtype, context):
            return Declined("the scale that the op requires is larger than the fold limit")
        return _fused(node, deviation, [np.ones(normalized, dtype.numpy())], context)
    return None


@rule("Add")
def fuse_distributed_layer_normalization(node: ir.Node, context: Context) -> Outcome:
    """x * k + (b - mean(x) * k), k = g / Sqrt(variance + eps)  ->  LayerNormalization(x, g, b)

    This is how TensorFlow spells it. From opset 17.
    """
    for first, second in (node.inputs, node.inputs[::-1]):
        scaled, shift = context.producer(first, "Mul"), context.producer(second, "Sub")
        moved = context.producer(shift.inputs[1], "Mul") if shift else None
        if scaled is None or shift is None or moved is None:
            continue
        shared = next((value for value in scaled.inputs if value in moved.inputs), None)
        if (factor := context.producer(shared, "Mul", "Div")) is None:
            continue
        for gain, root in quotients(factor, context):
            found = _deviation(root, context)
            if found is None or set(scaled.inputs) != {found.x, shared}:
                continue
            if set(moved.inputs) != {found.mean.outputs[0], shared}:
                continue
            normalized = _normalized_shape(found, node, context)
            if not isinstance(normalized, tuple):
                return normalized
            vectors = [_stored_as(value, normalized) for value in (gain, shift.inputs[0])]
            if vectors[0] is None or vectors[1] is None:
                return Declined("the scale and the bias are not constants of the normalized shape")
            if any(use_count(inner.outputs[0]) > 1 for inner in (scaled, shift, moved)):
                return _READ_ELSEWHERE
            return _fused(node, found, [vectors[0], vectors[1]], context)
    return None


@rule("Div", "Mul")
def fuse_rms_normalization(node: ir.Node, context: Context) -> Outcome:
    """x / Sqrt(mean(x * x) + eps)  ->  RMSNormalization(x), from opset 23

    The mean keeps its axes, which are the last ones and of known size.
    """
    for x, root in quotients(node, context):
        mean, epsilon = variance_under(root, context)
        square = context.producer(mean.inputs[0], "Pow", "Mul") if mean else None
        if mean is None or square is None or square.inputs[0] is not x or not is_square(square):
            continue
        shape, dtype = context.facts.shape(x), context.facts.dtype(x)
        if shape is None or dtype not in FUSED_TYPES:
            return None
        count = trailing_axes(mean, len(shape), context)
        if count is None or not context.facts.same_shape(x, node.outputs[0]):
            return Declined("the mean does not keep and cover the last axes")
        if (normalized := as_ints(shape[-count:])) is None:
            return Declined("the size of the normalized axes is not known")
        if any(use_count(inner.outputs[0]) > 1 for inner in (square, mean, root)):
            return _READ_ELSEWHERE
        if not context.may_use_opset(23):
            return Declined("RMSNormalization needs opset 23; pass --opset 23")
        if not affords_scale(node, math.prod(normalized), dtype, context):
            return Declined("the scale that the op requires is larger than the fold limit")
        ones = context.constant(np.ones(normalized, dtype.numpy()))
        fused = context.op("RMSNormalization", x, ones, axis=-count, epsilon=epsilon)
        return Replacement.of(node, context.needing_opset(fused, 23))
    return None


def _stored_as(value: ir.Value | None, shape: tuple[int, ...]) -> Array | None:
    array = constant_array(value)
    if array is None or array.size != math.prod(shape) or array.shape[-len(shape) :] != shape:
        return None
    return array.reshape(shape)


def _deviation(root: ir.Node, context: Context) -> _Deviation | None:
    variance, epsilon = variance_under(root, context)
    square = context.producer(variance.inputs[0], "Pow", "Mul") if variance else None
    if variance is None or square is None:
        return None
    centered = operands(square)[0]
    subtraction = context.producer(centered, "Sub")
    mean = context.producer(subtraction.inputs[1], "ReduceMean") if subtraction else None
    if subtraction is None or mean is None or mean.inputs[0] is not subtraction.inputs[0]:
        return None
    if not is_square(square):
        return None
    x = operands(mean)[0]
    return _Deviation(x, mean, centered, square, variance, epsilon, root.outputs[0])


def _normalized_shape(
    deviation: _Deviation, node: ir.Node, context: Context
) -> tuple[int, ...] | Declined | None:
    """The guards that all spellings share. `node` gives the result."""
    shape = context.facts.shape(deviation.x)
    if shape is None or context.facts.dtype(deviation.x) not in FUSED_TYPES:
        return None
    if not context.facts.same_shape(deviation.x, node.outputs[0]):
        return None
    count = trailing_axes(deviation.mean, len(shape), context)
    if count is None or count != trailing_axes(deviation.variance, len(shape), context):
        return Declined("the means do not both keep and cover the last axes")
    if (normalized := as_ints(shape[-count:])) is None:
        return Declined("the size of the normalized axes is not known")
    if not is_read_only_by(deviation.centered, node, deviation.square):
        return _READ_ELSEWHERE
    if use_count(deviation.root) != 1:
        return _READ_ELSEWHERE
    if not context.may_use_opset(17):
        return Declined("LayerNormalization needs opset 17; pass --opset 17")
    return normalized


def _fused(
    node: ir.Node, deviation: _Deviation, constants: list[Array], context: Context
) -> Replacement:
    fused = context.op(
        "LayerNormalization",
        deviation.x,
        *map(context.constant, constants),
        axis=-constants[0].ndim,
        epsilon=deviation.epsilon,
    )
    return Replacement.of(node, context.needing_opset(fused, 17))


@rule(*AFFINE_OPS)
def fold_affine_into_normalization(node: ir.Node, context: Context) -> Outcome:
    """LayerNormalization(x, g, b) * s + t  ->  LayerNormalization(x, g * s, b * s + t)

    RMSNormalization takes a scale in the same way.
    """
    if not any(context.producer(value, *_NORMALIZATIONS) for value in node.inputs):
        return None
    affine = affine_of(node, context)
    norm = None if affine is None else context.producer(affine.input, *_NORMALIZATIONS)
    if affine is None or norm is None or affine.input is not norm.outputs[0]:
        return None
    if norm.op_type == "RMSNormalization" and affine.shift is not None:
        return None
    gain, bias = float_constant(norm.inputs[1]), float_constant(input_at(norm, 2))
    if gain is None or (bias is None and input_at(norm, 2) is not None):
        return None
    if sum(map(use_count, norm.outputs)) != 1:
        return Declined(f"a result of the {norm.op_type} is also read elsewhere")
    whole = Affine(affine.input, gain, bias, affine.dtype).then(affine)
    parts = [np.broadcast_arrays(part, gain)[0] for part in whole.constants]
    if any(part.size != gain.size for part in parts):
        return Declined("the constant varies along an axis that is not normalized")
    if not context.facts.same_shape(affine.input, node.outputs[0]):
        return Declined("the constant may widen the result")
    if affine.scale is None and cancels_bias(bias, affine.shift, affine.dtype.numpy()):
        return CANCELS
    is_own_affine = bias is None and (affine.scale is None or np.all(gain == 1))
    if not is_own_affine and (declined := magnified(affine.input, context)):
        return declined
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
