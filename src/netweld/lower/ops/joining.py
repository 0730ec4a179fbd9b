"""Concat: in place wherever the pieces can be laid end to end in memory."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, along, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.tensors import layouts
from netweld.lower.tensors.channels import MAX_CHANNELS, Channels, channels_of
from netweld.program.expression import load, take
from netweld.program.view import Shape, View, replaced

_MANY_PIECES = 8


def _end_to_end(context: Context, pieces: Sequence[View], layout: View, axis: int) -> View:
    """For an axis that is outermost in memory. A piece that cannot be placed is copied."""

    def elements(view: View) -> Size:
        return layouts.lay_out(view.dtype, view.shape, None, layout.blocked, layout.block)[1]

    def copy(piece: View) -> View:
        return context.emit(
            context.memory.allocate(piece.dtype, piece.shape, None, layout.blocked), load(piece)
        )

    def follows(last: View | None, piece: View) -> bool:
        return last is None or context.memory.join(last, elements(last), piece)

    first, last = None, None
    for piece in pieces:
        fits = layouts.same_strides(piece, layout) and piece.blocked == layout.blocked
        is_own = context.memory.root(piece.buffer)[0] >= context.first_own_buffer
        if not (fits and is_own and context.memory.is_movable(piece) and follows(last, piece)):
            piece = copy(piece)
            if not follows(last, piece):
                return _end_to_end(context, [copy(each) for each in pieces], layout, axis)
        first, last = first or piece, piece
    assert first is not None
    # The result reaches past the first piece, so fusion must leave that piece be.
    context.memory.regions[first.buffer].joined = True
    return replace(layout, buffer=first.buffer, offset=first.offset)


def _by_copying(
    context: Context, pieces: Sequence[View], shape: Shape, axis: int, blocked: int | None
) -> View:
    output = context.memory.allocate(pieces[0].dtype, shape, blocked=blocked)
    start: Size = 0
    for piece in pieces:
        context.emit(output.sliced(axis, start, piece.shape[axis]), load(piece))
        start += piece.shape[axis]
    return output


def _by_gathering(context: Context, pieces: Sequence[View], shape: Shape, axis: int) -> View | None:
    """Many like parts of one tensor, as when a sequence is repeated step by step, take one copy."""
    first = replace(pieces[0], offset=0)
    if len(pieces) < _MANY_PIECES or first.blocked == axis:
        return None
    unit = 1 if all(isinstance(piece.offset, int) for piece in pieces) else first.strides[axis] or 1
    starts = [piece.offset // unit for piece in pieces]
    for piece, start in zip(pieces, starts, strict=True):
        if not isinstance(start, int) or piece != replace(first, offset=start * unit):
            return None
    output = context.memory.allocate(first.dtype, shape, blocked=first.blocked)
    length = first.shape[axis]
    places = output.sliced(axis, 0, length)
    places = places.with_axis(axis, len(pieces), length * output.strides[axis])
    table = along(context.memory.constant(np.array(starts), "int64"), axis, places.shape)
    context.emit(places, take(first.with_axis(axis, len(pieces)), load(table) * unit))
    return output


def _listed(context: Context, tensors: Sequence[View | Channels], axis: int) -> Channels | None:
    sizes = [tensor.shape[axis] for tensor in tensors]
    if not all(isinstance(size, int) for size in sizes) or sum(sizes) > MAX_CHANNELS:  # type: ignore[operator]
        return None
    lists = [
        channels_of(tensor, axis, axis)
        or channels_of(context.blocked(context.realized(tensor), axis), axis, axis)
        for tensor in tensors
    ]
    assert lists[0] is not None
    picks = [pick for channels in lists if channels for pick in channels.in_order()]
    return context.rearranged(lists[0].listing(picks))


@lowers("Concat")
def lower_concat(context: Context, node: ir.Node) -> None:
    shape, dtype = context.output_shape, context.dtype(node.outputs[0])
    (axis,) = normal_axes([attribute(node, "axis", 0)], len(shape))
    need(all(context.dtype(value) == dtype for value in node.inputs))
    tensors = [context.tensor(value) for value in node.inputs]
    need(all(len(tensor.shape) == len(shape) for tensor in tensors))
    context.require_equal(sum(tensor.shape[axis] for tensor in tensors), shape[axis])
    tensors = [
        tensor if tensor.shape == wanted else context.taken_as(context.realized(tensor), wanted)
        for tensor in tensors
        if (wanted := replaced(shape, axis, tensor.shape[axis]))[axis] != 0
    ]
    if len(tensors) < 2:
        context.define(tensors[0] if tensors else context.memory.allocate(dtype, shape))
        return
    blocks = [tensor.blocked if isinstance(tensor, View) else tensor.axis for tensor in tensors]
    blocked = next((found for found in blocks if found is not None), None)
    aligned = all(tensor.shape[axis] % context.lanes == 0 for tensor in tensors[:-1])
    if blocked == axis and not (aligned and all(isinstance(t, View) for t in tensors)):
        if channels := _listed(context, tensors, axis):
            context.define(channels)
            return
        blocked = blocked if aligned else None
    pieces = [context.realized(tensor) for tensor in tensors]
    if gathered := _by_gathering(context, pieces, shape, axis):
        context.define(gathered)
    elif blocked == axis or (blocked is None and all(size == 1 for size in shape[:axis])):
        layout = layouts.lay_out(dtype, shape, None, blocked, context.lanes)[0]
        context.define(_end_to_end(context, pieces, layout, axis))
    else:
        context.define(_by_copying(context, pieces, shape, axis, blocked))
