"""Slice and Split: views, or lists of channels where a cut goes through a block."""

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.tensors.channels import Channels, channels_of
from netweld.program.view import View


def sliced(
    context: Context, tensor: View | Channels, axis: int, start: Size, count: Size, step: int = 1
) -> View | Channels:
    size = tensor.shape[axis]
    if (start, count, step) == (0, size, 1):
        return tensor
    last = start + (count - 1) * step
    for room in (start, last, size - 1 - start, size - 1 - last):
        if not context.shapes.at_least(room, 0):
            context.require(room * minimum(count, 1), "a slice lies outside its input")
    if isinstance(tensor, View) and (
        tensor.blocked != axis or (step == 1 and start % tensor.block == 0)
    ):
        return tensor.sliced(axis, start, count, step)
    channels = channels_of(tensor, axis, axis)
    if channels and isinstance(start, int) and isinstance(count, int) and count:
        picks = channels.in_order()[start::step][:count]
        return context.rearranged(channels.listing(picks))
    view = context.realized(tensor)
    return (context.plain(view) if view.blocked == axis else view).sliced(axis, start, count, step)


def clamped_index(context: Context, index: Size, size: Size, low: int, high: Size) -> Size:
    """Counted from the end if negative, and then kept from `low` to `high`."""
    at_least = context.shapes.at_least
    if at_least(-1, index):
        index = maximum(index, -(2**62)) + size
    elif not at_least(index, 0):
        # "To the end" is often the largest integer, to which nothing can be added.
        index = minimum(maximum(index, -size - 1), size)
        index += size * minimum(maximum(-index, 0), 1)
    index = index if at_least(index, low) else maximum(index, low)
    return index if at_least(high, index) else minimum(index, high)


def slices_of(context: Context, node: ir.Node) -> list[tuple[int, Size, int]]:
    """Each sliced axis, with its first index and its step."""
    shape, starts, slices = context.shape(node.inputs[0]), context.sizes(1, "starts") or [], []
    axes = context.integers(3, "axes") or range(len(starts))
    steps = context.integers(4) or [1] * len(starts)
    need(len(axes) == len(steps) == len(starts) and all(steps))
    for listed, start, step in zip(axes, starts, steps, strict=True):
        (axis,) = normal_axes([listed], len(shape))
        first = clamped_index(context, start, shape[axis], 0, shape[axis] - (step < 0))
        slices.append((axis, first, step))
    return slices


@lowers("Slice", unless="with axes or steps that depend on data")
def lower_slice(context: Context, node: ir.Node) -> None:
    tensor, shape = context.tensor(node.inputs[0]), context.output_shape
    need(len(shape) == len(tensor.shape))
    if product(shape) == 0:
        context.define(context.memory.allocate(tensor.dtype, shape))
        return
    for axis, first, step in slices_of(context, node):
        # A step past the axis takes one element, and must not overflow a stride.
        step = max(min(step, 2**31), -(2**31)) if shape[axis] != 1 else 1
        tensor = sliced(context, tensor, axis, first, shape[axis], step)
    context.define(tensor)


@lowers("Split")
def lower_split(context: Context, node: ir.Node) -> None:
    tensor = context.tensor(node.inputs[0])
    (axis,) = normal_axes([attribute(node, "axis", 0)], len(tensor.shape))
    counts = [context.shape(value)[axis] for value in node.outputs]
    context.require_equal(sum(counts), tensor.shape[axis])
    start: Size = 0
    for index, count in enumerate(counts):
        context.define(sliced(context, tensor, axis, start, count), index)
        start += count
