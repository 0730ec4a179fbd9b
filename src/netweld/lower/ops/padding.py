"""Pad."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import source
from netweld.lower.ops.indexing import without_stride
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.ops.slicing import sliced
from netweld.lower.tensors.channels import MAX_CHANNELS, channels_of
from netweld.program.expression import Expr, constant, load, take
from netweld.program.view import Shape, View


def _padded_shape(view: View, before: Sequence[Size], after: Sequence[Size]) -> Shape:
    return tuple(map(sum, zip(view.shape, before, after, strict=True)))


def padded_with(
    context: Context,
    view: View,
    before: Sequence[Size],
    after: Sequence[Size],
    value: Expr,
    name: str | None = "",
) -> View:
    """A fill, then a copy that the view's producer may take over."""
    output = inside = context.like(view, _padded_shape(view, before, after))
    for axis, start in enumerate(before):
        inside = inside.sliced(axis, start, view.shape[axis])
    grown = [axis for axis, size in enumerate(view.shape) if output.shape[axis] != size]
    filled = output
    if len(grown) == 1 and before[grown[0]] == 0 and grown[0] != output.blocked:
        # As when a cache grows by a token, where a fill of all would cost as much as the copy.
        filled = output.sliced(grown[0], view.shape[grown[0]], after[grown[0]])
    filler = value.with_views(lambda v: v.permuted([]).broadcast_to(filled.shape))
    for part, formula in ((filled, filler), (inside, load(view))):
        context.emit(part, formula, name)
        context.relabel("Pad" if name is None else None)
    return output


def _repeated_index(mode: str, size: Size, start: Size, at: Expr) -> Expr:
    at += start
    if mode == "edge":
        return at.apply("min", size - 1).apply("max", 0)
    if mode == "wrap":
        return at % size
    return -(at % maximum(2 * size - 2, 1) - (size - 1)).apply("abs") + (size - 1)


def _repeating(context: Context, view: View, starts: Sequence[Size], mode: str, part: View) -> None:
    """Fill a part of the output, whose first element lies at `starts` in the view."""
    origin, offset = replace(view, shape=part.shape), constant(0, "int64")
    for axis, (size, start) in enumerate(zip(view.shape, starts, strict=True)):
        if (start, part.shape[axis]) != (0, size):
            context.require(size - minimum(part.shape[axis], 1), "it cannot repeat an empty axis")
            entry = partial(_repeated_index, mode, size, start)
            offset += context.table_along(part.shape, axis, entry) * view.strides[axis]
            origin = without_stride(origin, axis, part.shape)
    context.emit(part, take(origin, offset))


def _padded_by_repeating(
    context: Context, view: View, before: Sequence[Size], after: Sequence[Size], mode: str
) -> View:
    output, starts = context.like(view, _padded_shape(view, before, after)), [-n for n in before]
    axis, *others = (a for a, size in enumerate(view.shape) if output.shape[a] != size)
    size = view.shape[axis]
    if others or isinstance(size, int):
        _repeating(context, view, starts, mode, output)
        return output
    # A table for all of a long signal would cost each run more than the copy does.
    context.emit(output.sliced(axis, before[axis], size), load(view))
    for start, count in ((-before[axis], before[axis]), (size, after[axis])):
        starts[axis] = start
        if count != 0:
            part = output.sliced(axis, start + before[axis], count)
            _repeating(context, view, starts, mode, part)
    return output


def pad_amounts(context: Context, rank: int) -> tuple[list[Size], list[Size]]:
    pads = context.sizes(1, "pads") or []
    listed = context.integers(3) or range(rank)
    need(len(pads) == 2 * len(listed) == 2 * len(normal_axes(listed, rank)))
    before: list[Size] = [0] * rank
    after: list[Size] = [0] * rank
    for number, axis in enumerate(listed):
        before[axis], after[axis] = pads[number], pads[number + len(listed)]
    return before, after


@lowers("Pad", unless="along axes that depend on data")
def lower_pad(context: Context, node: ir.Node) -> None:
    tensor, dtype = context.tensor(node.inputs[0]), context.dtype(node.inputs[0])
    before, after = pad_amounts(context, len(tensor.shape))
    mode = attribute(node, "mode", "constant")
    need(mode in ("constant", "edge", "reflect", "wrap"))
    value: View | Expr = constant(attribute(node, "value", 0), dtype)
    if input_at(node, 2):
        need(context.dtype(node.inputs[2]) == dtype and set(context.shape(node.inputs[2])) <= {1})
        value = source(context, node.inputs[2])
    for axis, size in enumerate(tensor.shape):
        head, tail = (
            0 if context.shapes.at_least(p[axis], 0) else maximum(-p[axis], 0)
            for p in (before, after)
        )
        kept = size - head - tail
        if mode == "constant" and not context.shapes.at_least(kept, 0):
            # Cropping may go on into the padding of the other end.
            kept = maximum(kept, 0)
        context.require(kept, "it crops more than there is")
        tensor = sliced(context, tensor, axis, head, kept)
        total = size + before[axis] + after[axis]
        before[axis] += head
        after[axis] = total - kept - before[axis] if head or tail else after[axis]
    grown = [axis for axis, pads in enumerate(zip(before, after, strict=True)) if sum(pads) != 0]
    is_zero = mode == "constant" and isinstance(value, Expr) and value.number == 0
    if len(grown) == 1 and is_zero and (channels := channels_of(tensor, grown[0], grown[0])):
        head, tail = before[grown[0]], after[grown[0]]
        if isinstance(head, int) and isinstance(tail, int) and head + tail <= MAX_CHANNELS:
            picks = [*[None] * head, *channels.in_order(), *[None] * tail]
            context.define(context.rearranged(channels.listing(picks)))
            return
    view = context.realized(tensor)
    view = context.plain(view) if view.blocked in grown else view
    if not grown:
        context.define(view)
    elif mode == "constant":
        filler = load(value) if isinstance(value, View) else value
        context.define(padded_with(context, view, before, after, filler))
    else:
        context.define(_padded_by_repeating(context, view, before, after, mode))
