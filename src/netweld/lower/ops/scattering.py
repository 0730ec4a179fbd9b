"""Scatters: a copy of the data, which is spared where the data is dead, and writes into it."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import (
    Array,
    attribute,
    constant_array,
    input_at,
    is_op,
    operands,
    use_count,
)
from netweld.lower.nodes.context import Context, along, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.windows import per_axis, stated_pads
from netweld.lower.ops.indexing import checked_offset, without_stride
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.schedule.indexed import Scattering
from netweld.program.expression import Expr, checked, constant, load
from netweld.program.view import View, replaced

_REDUCTIONS = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}
_ON_BOOLEANS = {"add": "or", "mul": "and", "max": "or", "min": "and"}


def _scatter(context: Context, origin: View, updates: View, offset: Expr, ordered: range) -> None:
    reduction = attribute(context.node, "reduction", "none")
    need(reduction in _REDUCTIONS and updates.dtype == origin.dtype)
    op = (_ON_BOOLEANS if origin.dtype == "bool" else _REDUCTIONS).get(reduction)
    context.emit(origin, load(updates), work=Scattering(offset, op, tuple(ordered)))


def _box(indices: Array, sizes: list[int]) -> list[range] | None:
    """A range for each axis, if the indices list every combination of them in order."""
    points = indices.reshape(-1, len(sizes))
    box, period = [], len(points)
    for column, size in zip(points.T, sizes, strict=True):
        first, last = int(column[0]), int(column[period - 1])
        run = int(np.argmax(column[:period] != first)) or period
        step = int(column[run]) - first if run < period else 1
        if not 0 <= first <= last < size or step <= 0:
            return None
        box.append(range(first, last + 1, step))
        if len(box[-1]) * run != period:
            return None
        if (column.reshape(-1, len(box[-1]), run) != np.array(box[-1])[:, None]).any():
            return None
        period = run
    return box if period == 1 else None


def _assigned_slice(node: ir.Node, output: View, depth: int) -> View | None:
    """How exporters write `x[..., :2] = y`."""
    indices = constant_array(node.inputs[1])
    sizes = [size for size in output.shape[:depth] if isinstance(size, int)]
    if attribute(node, "reduction", "none") != "none" or len(sizes) < depth:
        return None
    box = _box(indices, sizes) if indices is not None and indices.size else None
    for axis, span in enumerate(box or ()):
        output = output.sliced(axis, span.start, len(span), span.step)
    return output if box else None


@lowers("ScatterND", unless="with a mean")
def lower_scatter_nd(context: Context, node: ir.Node) -> None:
    data, listed = context.plain(context.input()), len(context.shape(node.inputs[1])) - 1
    need(listed >= 0 and context.dtype(node.inputs[2]) == data.dtype)
    *places, last = context.shape(node.inputs[1])
    (depth,) = static([last])
    need(depth <= data.rank)
    updates = context.taken_as(context.input(2), (*places, *data.shape[depth:]))
    output = context.emit(context.like(data, data.shape), load(data))
    if part := _assigned_slice(node, output, depth):
        context.emit(part, load(context.reshaped(updates, part.shape)))
    else:
        indices, offset = context.plain(context.input(1)), constant(0, "int64")
        strides = (*indices.strides[:-1], *[0] * (data.rank - depth))
        for axis in range(depth):
            column = replace(indices.sliced(listed, axis, 1), shape=updates.shape, strides=strides)
            offset += checked_offset(context, output, axis, column)
        origin = replace(
            output, shape=updates.shape, strides=(*[0] * listed, *output.strides[depth:])
        )
        _scatter(context, origin, context.plain(updates), offset, range(listed))
    context.define(output)


@lowers("ScatterElements", "Scatter", unless="with a mean")
def lower_scatter_elements(context: Context, node: ir.Node) -> None:
    data, indices = context.input(), context.plain(context.input(1))
    updates = context.taken_as(context.input(2), indices.shape)
    need(data.rank == indices.rank)
    (axis,) = normal_axes([attribute(node, "axis", 0)], data.rank)
    for other, (size, wanted) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != axis:
            context.require(size - wanted, "its indices are larger than its data")
    blocked = updates.blocked
    moves_blocks = blocked is not None and blocked != axis and indices.strides[blocked] == 0
    if blocked is not None and not (moves_blocks and data.shape[blocked] == updates.shape[blocked]):
        updates, blocked = context.plain(updates), None
    output = context.memory.allocate(data.dtype, data.shape, blocked=blocked)
    context.emit(output, load(data))
    origin, offset = (
        without_stride(output, axis, indices.shape),
        checked_offset(context, output, axis, indices),
    )
    _scatter(context, origin, updates, offset, range(axis, axis + 1))
    context.define(output)


@lowers("TensorScatter")
def lower_cache_update(context: Context, node: ir.Node) -> None:
    """A cache that a Pad has just made longer is written in place, and so copied only once."""
    output, updates = context.plain(context.input()), context.plain(context.input(1))
    (axis,), mode = (
        normal_axes([attribute(node, "axis", -2)], output.rank),
        attribute(node, "mode", "linear"),
    )
    need(axis > 0 and updates.rank == output.rank and mode in ("linear", "circular"))
    shape, room = replaced(output.shape, axis, updates.shape[axis]), output.shape[axis]
    context.require(room - shape[axis], "its update is longer than its cache")
    if not _is_freshly_padded(context, node, output):
        output = context.emit(context.like(output, output.shape), load(output))
    place = context.position(shape, axis)
    if input_at(node, 2) is not None:
        place += load(along(context.taken_as(context.input(2), shape[:1]), 0, shape)).cast("int64")
    if mode == "circular":
        place %= maximum(room, 1)
    offset = checked(place, room) * output.strides[axis]
    origin = without_stride(output, axis, shape)
    _scatter(context, origin, context.taken_as(updates, shape), offset, range(0))
    context.define(output)


def _is_freshly_padded(context: Context, node: ir.Node, view: View) -> bool:
    data = operands(node)[0]
    pad = data.producer()
    if pad is None or not is_op(pad, "Pad") or pad.graph is not node.graph or use_count(data) > 1:
        return False
    source = context.tensors.get(operands(pad)[0])
    is_copy = isinstance(source, View) and source.buffer != view.buffer
    return is_copy and context.memory.is_movable(view)


@lowers("MaxUnpool")
def lower_unpool(context: Context, node: ir.Node) -> None:
    """The indices count through the whole output."""
    source = context.plain(context.floats())
    indices = context.taken_as(context.plain(context.input(1)), source.shape)
    flat = context.filled((product(context.output_shape),), constant(0))
    origin = replace(flat, shape=source.shape, strides=(0,) * source.rank)
    _scatter(context, origin, source, checked_offset(context, flat, 0, indices), range(source.rank))
    context.define(context.reshaped(flat, context.output_shape))


@lowers("Col2Im")
def lower_overlap_add(context: Context, node: ir.Node) -> None:
    """Blocks are added into a padded image, through a view of it in which they overlap."""
    source, block = context.plain(context.input()), context.sizes(2) or []
    (batch, channels, *image), rank = context.output_shape, len(block)
    need(source.rank == 3 and rank == len(image) > 0 and source.dtype != "bool")
    strides, dilations = (per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = stated_pads(node, rank)
    padded = [size + pads[n] + pads[n + rank] for n, size in enumerate(image)]
    counts: list[Size] = []
    for size, taps, stride, dilation in zip(padded, block, strides, dilations, strict=True):
        room = size - (taps - 1) * dilation - 1
        context.require(minimum(room, taps - 1), "its blocks do not fit its image")
        counts.append(room // stride + 1)
    source = context.taken_as(source, (batch, channels * product(block), product(counts)))
    source = context.reshaped(source, (batch, channels, *block, *counts))
    output = context.filled((batch, channels, *padded), constant(0, source.dtype))
    steps = (
        a * b for by in (dilations, strides) for a, b in zip(by, output.strides[2:], strict=True)
    )
    origin = replace(output, shape=source.shape, strides=(*output.strides[:2], *steps))
    work = Scattering(constant(0, "int64"), "add", tuple(range(2, source.rank)))
    order = list(range(source.rank))
    if dilations[-1] == 1 and (strides[-1] > 1 or counts[-1] == 1):
        # As in overlap-add, only a block's own samples lie side by side.
        order = [0, 1, *order[2 + rank :], *order[2 : 2 + rank]]
    origin, source = origin.permuted(order), source.permuted(order)
    if source.strides[-1] != 1 and context.setting.typical(source.shape[-1]) >= context.lanes:
        source = context.copied(source)
    context.emit(origin, load(source), work=work)
    for axis, size in enumerate(image):
        output = output.sliced(axis + 2, pads[axis], size)
    context.define(output)
