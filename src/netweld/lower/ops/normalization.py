"""Softmax and the normalizations. Variances are taken round the mean, in a pass of their own."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, input_at
from netweld.lower.context import Context, need, static
from netweld.lower.operands import operand, per_channel
from netweld.lower.ops.elementwise import log1p
from netweld.lower.ops.reduction import Recipe, count_of, emit_passes, normal_axes
from netweld.lower.registry import lowers
from netweld.program.expression import Expr, load, result, where
from netweld.program.kernels import Pass
from netweld.program.view import View


def _inverse_root(variance: Expr, node: ir.Node) -> Expr:
    return variance.like(1) / (variance + attribute(node, "epsilon", 1e-5)).apply("sqrt")


def _standardized(node: ir.Node, source: View, axes: Sequence[int]) -> Recipe:
    x, count = load(source), count_of(source, axes)
    centred = x - result(0) / count
    passes = [Pass("add", x), Pass("add", centred * centred)]
    return passes, centred * _inverse_root(result(1) / count, node)


def _finish(
    context: Context, source: View, axes: Sequence[int], recipe: Recipe, affine: Sequence[View]
) -> View:
    """`affine` is a scale and perhaps a shift."""
    output, (passes, formula) = context.like(source, source.shape), recipe
    for op, view in zip(("mul", "add"), affine, strict=False):
        formula = formula.apply(op, operand(context, view, output))
    return emit_passes(context, source, axes, (passes, formula), output, collapses=False)


@lowers("Softmax", "LogSoftmax")
def lower_softmax(context: Context, node: ir.Node) -> None:
    source, flattens = context.floats(), context.opset < 13
    axes = normal_axes([attribute(node, "axis", 1 if flattens else -1)], source.rank)
    axes = list(range(axes[0], source.rank)) if flattens else axes
    x, output = load(source), context.like(source, source.shape)
    shifted = x - result(0)
    if node.op_type == "Softmax":
        passes = [Pass("max", x), Pass("add", shifted.apply("exp"), spill=True)]
        formula = load(output) * (x.like(1) / result(1))
    else:
        # Summing the largest terms apart keeps the digits of a result near 0.
        largest = shifted.compare("equal", 0)
        others = where(largest, x.like(0), shifted.apply("exp"))
        passes = [Pass("max", x), Pass("add", others), Pass("add", largest.cast("float32"))]
        formula = shifted - log1p(result(1) + (result(2) - 1))
    context.define(emit_passes(context, source, axes, (passes, formula), output, collapses=False))


@lowers("LayerNormalization", "RMSNormalization", unless="where the statistics are read")
def lower_layer_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    axes = range(normal_axes([attribute(node, "axis", -1)], source.rank)[0], source.rank)
    affine = [context.floats(index) for index in (1, 2) if input_at(node, index)]
    if node.op_type == "LayerNormalization":
        recipe = _standardized(node, source, axes)
    else:
        x = load(source)
        recipe = [Pass("add", x * x)], x * _inverse_root(result() / count_of(source, axes), node)
    context.define(_finish(context, source, axes, recipe, affine))


@lowers("InstanceNormalization")
def lower_instance_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    need(source.rank > 2)
    axes = range(2, source.rank)
    affine = [per_channel(context, context.floats(index), source.shape) for index in (1, 2)]
    context.define(_finish(context, source, axes, _standardized(node, source, axes), affine))


@lowers("GroupNormalization")
def lower_group_norm(context: Context, node: ir.Node) -> None:
    whole, groups = context.floats(), attribute(node, "num_groups", 0)
    need(whole.rank > 1 and groups > 0 and static(whole.shape[1:2])[0] % groups == 0)
    batch, channels, *spatial = whole.shape
    source = context.reshaped(whole, (batch, groups, channels // groups, *spatial))
    affine = []
    for vector in (context.floats(1), context.floats(2)):
        need(vector.shape in ((groups,), (channels,)))
        shape = (groups, vector.shape[0] // groups, *[1] * len(spatial))
        affine.append(context.reshaped(vector, shape))
    axes = range(2, source.rank)
    output = _finish(context, source, axes, _standardized(node, source, axes), affine)
    context.define(context.reshaped(output, whole.shape))


@lowers("BatchNormalization", unless="in training")
def lower_batch_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    need(source.rank > 1 and not attribute(node, "training_mode") and len(node.inputs) == 5)
    need(len(node.outputs) == 1 and all(len(context.shape(v)) == 1 for v in node.inputs[1:]))
    output = context.like(source, source.shape)

    def spread(vector: View) -> Expr:
        return operand(context, per_channel(context, vector, source.shape), output)

    arrays = [a.astype(np.float64) for v in node.inputs[1:] if (a := constant_array(v)) is not None]
    if len(arrays) == 4 and len({array.shape for array in arrays}) == 1:
        with np.errstate(all="ignore"):
            factor = arrays[0] / np.sqrt(arrays[3] + attribute(node, "epsilon", 1e-5))
            folded = [a.astype(np.float32) for a in (factor, arrays[1] - arrays[2] * factor)]
        scale, shift = (spread(context.memory.constant(array, "float32")) for array in folded)
        formula = load(source) * scale + shift
    else:
        scale, shift, mean, variance = (spread(context.floats(index)) for index in range(1, 5))
        formula = (load(source) - mean) * (scale * _inverse_root(variance, node)) + shift
    context.define(context.emit(output, formula))


@lowers("LpNormalization")
def lower_lp_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    axes, x = normal_axes([attribute(node, "axis", -1)], source.rank), load(source)
    squares = attribute(node, "p", 2) == 2
    norm = result().apply("sqrt") if squares else result()
    formula = where(norm.compare("equal", 0), x.like(0), x / norm)
    recipe = [Pass("add", x * x if squares else x.apply("abs"))], formula
    context.define(_finish(context, source, axes, recipe, []))
