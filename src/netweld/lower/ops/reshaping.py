"""Ops that change only how elements are indexed. Where strides can say it, they cost nothing."""

import math
from dataclasses import replace

import onnx_ir as ir

from netweld.dims import product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.group_norm import spelled_group_norm
from netweld.lower.tensors import layouts
from netweld.lower.tensors.channels import Channels, channels_of
from netweld.program.expression import load
from netweld.program.view import Shape, View


def _regrouped_channels(tensor: View | Channels, shape: Shape) -> Channels | None:
    """A reshape of the channel axes alone, as in a channel shuffle."""
    old, axis = tensor.shape, tensor.blocked if isinstance(tensor, View) else tensor.axis
    if axis is None:
        return None
    before = after = 0
    while before < min(axis, len(shape) - 1) and old[before] == shape[before]:
        before += 1
    while after < min(len(old) - axis, len(shape) - before) - 1 and old[~after] == shape[~after]:
        after += 1
    middle = [size for size in shape[before : len(shape) - after] if isinstance(size, int)]
    channels = channels_of(tensor, before, len(old) - after - 1) if after else None
    if channels is None or len(middle) != len(shape) - before - after:
        return None
    fits = math.prod(middle) == channels.numbers.size
    return replace(channels, numbers=channels.numbers.reshape(middle)) if fits else None


@lowers("Reshape", "Flatten")
@lowers("Squeeze", "Unsqueeze", unless="along axes that depend on data")
def lower_reshape(context: Context, node: ir.Node) -> None:
    tensor, shape = context.tensor(node.inputs[0]), context.output_shape
    context.require_equal(product(tensor.shape), product(shape))
    view = spelled_group_norm(context, node)
    if view or (isinstance(tensor, View) and (view := layouts.reshaped(tensor, shape))):
        context.define(view)
    else:
        context.define(
            _regrouped_channels(tensor, shape) or context.reshaped(context.realized(tensor), shape)
        )


@lowers("Transpose")
def lower_transpose(context: Context, node: ir.Node) -> None:
    tensor = context.tensor(node.inputs[0])
    rank = len(tensor.shape)
    order = list(attribute(node, "perm") or reversed(range(rank)))
    need(sorted(order) == list(range(rank)))
    if isinstance(tensor, Channels):
        inner = range(tensor.axis, tensor.axis + tensor.numbers.ndim)
        if all(source == axis for axis, source in enumerate(order) if axis not in inner):
            numbers = tensor.numbers.transpose([order[axis] - tensor.axis for axis in inner])
            context.define(context.rearranged(replace(tensor, numbers=numbers)))
            return
    context.define(context.realized(tensor).permuted(order))


@lowers("Expand")
def lower_expand(context: Context, node: ir.Node) -> None:
    context.define(context.broadcast(context.input(), context.output_shape))


@lowers("Tile")
def lower_tile(context: Context, node: ir.Node) -> None:
    view, repeats = context.plain(context.input()), context.sizes(1) or []
    need(len(repeats) == view.rank)
    for axis, count in enumerate(repeats):
        view = view.with_axis(2 * axis, count)
    shape = tuple(a * b for a, b in zip(view.shape[::2], view.shape[1::2], strict=True))
    output = context.emit(context.memory.allocate(view.dtype, view.shape), load(view))
    context.define(context.reshaped(output, shape))


@lowers("DepthToSpace")
def lower_depth_to_space(context: Context, node: ir.Node) -> None:
    source, side = context.input(), attribute(node, "blocksize", 0)
    need(source.rank == 4 and side > 0 and source.shape[1] % side**2 == 0)
    batch, _, height, width = source.shape
    depth, by_column = source.shape[1] // side**2, attribute(node, "mode", "DCR") == "DCR"
    shape = (batch, depth, height * side, width * side)
    if channels := channels_of(source, 1, 1):
        output = context.memory.allocate(source.dtype, shape, blocked=1)
        (count,) = static([depth])
        for place in range(side**2):
            part = output.sliced(2, place // side, height, side).sliced(
                3, place % side, width, side
            )
            chosen = (
                slice(place * count, (place + 1) * count)
                if by_column
                else slice(place, None, side**2)
            )
            context.shuffle(part, channels.picks[chosen])
        context.define(output)
        return
    middle = (side, side, depth) if by_column else (depth, side, side)
    order = [0, 3, 4, 1, 5, 2] if by_column else [0, 1, 4, 2, 5, 3]
    split = context.reshaped(context.plain(source), (batch, *middle, height, width))
    context.define(context.reshaped(split.permuted(order), shape))


@lowers("SpaceToDepth")
def lower_space_to_depth(context: Context, node: ir.Node) -> None:
    source, side, shape = context.input(), attribute(node, "blocksize", 0), context.output_shape
    need(source.rank == 4 and side > 0)
    batch, channels = source.shape[:2]
    source = context.taken_as(source, (batch, channels, shape[2] * side, shape[3] * side))
    split = context.reshaped(source, (batch, channels, shape[2], side, shape[3], side))
    order = [0, 3, 5, 1, 2, 4] if attribute(node, "mode", "DCR") == "DCR" else [0, 1, 3, 5, 2, 4]
    moved, whole = split.permuted(order), (batch, channels * side**2, *shape[2:])
    context.define(_regrouped_channels(moved, whole) or context.reshaped(moved, whole))
