"""Group normalization, which keeps its blocks even where groups cut through them."""

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, is_op, operands
from netweld.lower.nodes.context import Context, Opaque, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, per_channel
from netweld.lower.ops.normalization import inverse_root, normalized, standardized
from netweld.lower.ops.reduction import count_of, emit_passes
from netweld.program.expression import Expr, load, result
from netweld.program.kernels import Pass
from netweld.program.view import View


def _from_group_sums(context: Context, source: View, groups: int, term: Expr, finish: Expr) -> Expr:
    """Sum each channel, then the channels of each group; every channel gets its group's figure."""
    batch, channels, *spatial = source.shape
    sums, figures = (
        context.memory.allocate("float32", (batch, channels, *[1] * len(spatial))) for _ in range(2)
    )
    emit_passes(context, source, range(2, source.rank), ([Pass("add", term)], result()), sums, True)
    rows, output = (
        context.reshaped(view, (batch, groups, channels // groups)) for view in (sums, figures)
    )
    emit_passes(context, rows, [2], ([Pass("add", load(rows))], finish), output, collapses=False)
    return load(figures.broadcast_to(source.shape))


def _in_blocks(
    context: Context, node: ir.Node, source: View, groups: int, affine: list[View]
) -> View:
    count = count_of(source, range(2, source.rank)) * (source.shape[1] // groups)
    mean, output = result() / count, context.like(source, source.shape)
    centred = load(source) - _from_group_sums(context, source, groups, load(source), mean)
    factor = _from_group_sums(context, source, groups, centred * centred, inverse_root(mean, node))
    scale, shift = (operand(context, per_channel(context, v, source.shape), output) for v in affine)
    return context.emit(output, centred * (factor * scale) + shift)


def _constants_per_channel(context: Context, node: ir.Node, channels: int) -> list[View] | None:
    arrays = [constant_array(value) for value in node.inputs[1:]]
    views = [
        context.memory.constant(np.repeat(array, channels // array.size), "float32")
        for array in arrays
        if array is not None
    ]
    return views if len(views) == 2 else None


@lowers("GroupNormalization")
def lower_group_norm(context: Context, node: ir.Node) -> None:
    whole, groups = context.floats(), attribute(node, "num_groups", 0)
    need(whole.rank > 1 and groups > 0)
    (batch, _, *spatial), (channels,) = whole.shape, static(whole.shape[1:2])
    vectors = context.floats(1), context.floats(2)
    need(channels and channels % groups == 0)
    need(all(vector.shape in ((groups,), (channels,)) for vector in vectors))
    if whole.blocked == 1 and (affine := _constants_per_channel(context, node, channels)):
        context.define(_in_blocks(context, node, whole, groups, affine))
        return
    source = context.reshaped(whole, (batch, groups, channels // groups, *spatial))
    affine = [
        context.reshaped(vector, (groups, vector.shape[0] // groups, *[1] * len(spatial)))
        for vector in vectors
    ]
    axes = range(2, source.rank)
    output = normalized(context, source, axes, standardized(context, source, axes), affine)
    context.define(context.reshaped(output, whole.shape))


def _fed_by(node: ir.Node, op_type: str) -> ir.Node | None:
    producer = operands(node)[0].producer()
    return producer if is_op(producer, op_type) else None


def spelled_group_norm(context: Context, reshape: ir.Node) -> View | None:
    """Reshape(InstanceNormalization(Reshape(x, [N, groups, -1])), Shape(x)), for a blocked x.

    The ops before this last Reshape are left to die unread.
    """
    norm = _fed_by(reshape, "InstanceNormalization")
    split = None if norm is None else _fed_by(norm, "Reshape")
    if norm is None or split is None or (whole := operands(split)[0]) not in context.tensors:
        return None
    tensor, (batch, groups, *_) = context.tensors[whole], context.shape(norm.inputs[0])
    if isinstance(tensor, Opaque) or tensor.shape != context.output_shape or len(tensor.shape) < 3:
        return None
    channels = tensor.shape[1]
    if not (isinstance(groups, int) and isinstance(channels, int) and 0 < groups <= channels):
        return None
    if channels % groups or batch != tensor.shape[0]:
        return None
    if any(context.shape(value) != (groups,) for value in norm.inputs[1:]):
        return None
    source, affine = context.realized(tensor), _constants_per_channel(context, norm, channels)
    if source.blocked != 1 or affine is None:
        return None
    context.node = norm
    output = _in_blocks(context, norm, source, groups, affine)
    context.node = reshape
    return output
