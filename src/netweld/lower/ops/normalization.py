"""Softmax and the normalizations. Variances are taken round the mean, in a pass of their own."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, input_at, operands
from netweld.lower.nodes.context import Context, NoKernel, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import is_read, operand, per_channel
from netweld.lower.ops.elementwise import log1p
from netweld.lower.ops.powers import power
from netweld.lower.ops.reduction import Recipe, collapsed, count_of, emit_passes, normal_axes
from netweld.lower.tensors.channels import channels_of
from netweld.program.expression import Expr, load, result, where
from netweld.program.kernels import Pass
from netweld.program.view import View

_MAX_LRN_SIZE = 16


def inverse_root(variance: Expr, node: ir.Node) -> Expr:
    epsilon: float = attribute(node, "epsilon", 1e-5)
    return variance.like(1) / (variance + epsilon).apply("sqrt")


def standardized(context: Context, source: View, axes: Sequence[int]) -> Recipe:
    node, x, count = context.node, load(source), count_of(source, axes)
    centred = x - result(0) / count
    passes = [Pass("add", x), Pass("add", centred * centred)]
    if context.rounding.is_exact(operands(node)[0]):
        # The mean of a constant row may be off in its last bit, and a tiny epsilon blows that up.
        passes.append(Pass("add", centred))
        centred -= result(2) / count
    return passes, centred * inverse_root(result(1) / count, node)


def normalized(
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


@lowers("LayerNormalization", "RMSNormalization")
def lower_layer_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    axes = range(normal_axes([attribute(node, "axis", -1)], source.rank)[0], source.rank)
    affine = [context.floats(index) for index in (1, 2) if input_at(node, index)]
    if node.op_type == "LayerNormalization":
        recipe = standardized(context, source, axes)
    else:
        x = load(source)
        recipe = [Pass("add", x * x)], x * inverse_root(result() / count_of(source, axes), node)
    context.define(normalized(context, source, axes, recipe, affine))
    passes, count = recipe[0], count_of(source, axes)
    statistics = (passes[:1], result() / count), (passes, inverse_root(result(1) / count, node))
    for index, value in enumerate(node.outputs[1:]):
        if is_read(value):
            context.define(collapsed(context, source, axes, statistics[index]), index + 1)


@lowers("InstanceNormalization")
def lower_instance_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    need(source.rank > 2)
    axes = range(2, source.rank)
    affine = [per_channel(context, context.floats(index), source.shape) for index in (1, 2)]
    context.define(normalized(context, source, axes, standardized(context, source, axes), affine))


@lowers("BatchNormalization", unless="in training")
def lower_batch_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    need(source.rank > 1 and not attribute(node, "training_mode") and len(node.inputs) == 5)
    need(len(node.outputs) == 1 and all(len(context.shape(v)) == 1 for v in node.inputs[1:]))
    output = context.like(source, source.shape)

    def spread(vector: View) -> Expr:
        return operand(context, per_channel(context, vector, source.shape), output)

    arrays = [a.astype(np.float32) for v in node.inputs[1:] if (a := constant_array(v)) is not None]
    if len(arrays) == 4 and len({array.shape for array in arrays}) == 1:
        # In float32, so that the shift cancels the very product that an input at the mean gives.
        with np.errstate(all="ignore"):
            factor = 1 / np.sqrt(arrays[3] + attribute(node, "epsilon", 1e-5)) * arrays[0]
            folded = factor, arrays[1] - arrays[2] * factor
        scale, shift = (spread(context.memory.constant(array, "float32")) for array in folded)
        formula = load(source) * scale + shift
    else:
        scale, shift, mean, variance = (spread(context.floats(index)) for index in range(1, 5))
        formula = (load(source) - mean) * (scale * inverse_root(variance, node)) + shift
    context.define(context.emit(output, formula))


@lowers("LpNormalization")
def lower_lp_norm(context: Context, node: ir.Node) -> None:
    source = context.floats()
    axes, x = normal_axes([attribute(node, "axis", -1)], source.rank), load(source)
    squares = attribute(node, "p", 2) == 2
    norm = result().apply("sqrt") if squares else result()
    formula = where(norm.compare("equal", 0), x.like(0), x / norm)
    recipe = [Pass("add", x * x if squares else x.apply("abs"))], formula
    context.define(normalized(context, source, axes, recipe, []))


@lowers("LRN", unless=f"across more than {_MAX_LRN_SIZE} channels at once")
def lower_local_response_norm(context: Context, node: ir.Node) -> None:
    size, source = attribute(node, "size", 0), context.floats()
    need(0 < size <= _MAX_LRN_SIZE and source.rank > 2 and abs(attribute(node, "beta", 0)) < 64)
    source = context.blocked(source)
    channels = channels_of(source, 1, 1)
    if channels is None:
        raise NoKernel
    picks = [*[None] * ((size - 1) // 2), *channels.picks, *[None] * (size // 2)]
    shifted = (channels.listing(picks[n : n + len(channels.picks)]) for n in range(size))
    squares = reduce(operator.add, (x * x for x in map(load, map(context.realized, shifted))))
    base = squares * (attribute(node, "alpha", 1e-4) / size) + attribute(node, "bias", 1.0)
    formula = load(source) / power(base, attribute(node, "beta", 0.75))
    context.define(context.emit(context.like(source, source.shape), formula))
