"""Slices, splits and gathers."""

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, require_modest
from netweld.dims import Size
from netweld.formats.tflite.records import option

_PAST_END, _BEFORE_START = 2**63 - 1, -(2**63)
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")

Span = tuple[Entry, Entry, int]
"""Start, end and step."""


def _sliced(x: Placed, spans: dict[int, Span], emit: Emitter) -> ir.Value:
    cut = {axis: span for axis, span in spans.items() if span != (0, _PAST_END, 1)}
    if not cut:
        return x.value
    starts, ends, steps = map(emit.vector, zip(*cut.values(), strict=True))
    axes = emit.vector([layout.position(axis, x.order) for axis in cut])
    return emit.op("Slice", x.value, starts, ends, axes, steps)


def _end_unless(marker: Entry, end: Entry, emit: Emitter) -> Entry:
    """`end`, or the end of the axis where the marker is -1."""
    if isinstance(marker, int):
        return _PAST_END if marker == -1 else end
    is_open = emit.op("Equal", marker, emit.vector([-1]))
    return emit.op("Where", is_open, emit.vector([_PAST_END]), emit.vector([end]))


@converts("SLICE")
def plain_slice(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    pairs = zip(scope.entries(node.inputs[1]), scope.entries(node.inputs[2]), strict=True)
    spans: dict[int, Span] = {
        axis: (start, _end_unless(size, emit.entry("Add", start, size), emit), 1)
        for axis, (start, size) in enumerate(pairs)
    }
    return Placed(_sliced(x, spans, emit), x.order)


@converts("STRIDED_SLICE")
def strided_slice(node: ir.Node, scope: Scope) -> Result:
    emit, tensor = scope.emit, node.inputs[0]
    starts, ends = scope.entries(node.inputs[1]), scope.entries(node.inputs[2])
    steps, sizes = scope.ints(node.inputs[3], "strides"), scope.extents(tensor)
    flags = [
        {mask for mask in _MASKS if option(node, f"{mask}_mask") >> index & 1}
        for index in range(len(steps))
    ]
    spelled = sum(not flag & {"ellipsis", "new_axis"} for flag in flags)

    spans: dict[int, Span] = {}
    shrunk: list[int] = []
    inserted: list[int] = []
    axis = 0
    for start, end, step, flag in zip(starts, ends, steps, flags, strict=True):
        if "ellipsis" in flag:
            axis += len(sizes) - spelled
        elif "new_axis" in flag:
            inserted.append(axis - len(shrunk) + len(inserted))
        else:
            offset = {"offset"} if option(node, "offset") else set()
            spans[axis] = _span((start, end, step), flag | offset, sizes[axis], emit)
            shrunk += [axis] if "shrink_axis" in flag else []
            axis += 1

    x = Placed(scope.value(tensor)) if inserted else scope.placed(tensor)
    y = _sliced(x, spans, emit)
    if shrunk:
        y = emit.op("Squeeze", y, emit.vector([layout.position(a, x.order) for a in shrunk]))
    if inserted:
        y = emit.op("Unsqueeze", y, emit.vector(inserted))
    return Placed(y, layout.without(x.order, shrunk))


def _span(given: Span, flags: set[str], size: Entry, emit: Emitter) -> Span:
    start, end, step = given
    if "begin" in flags:
        start = 0 if step > 0 else -1
    if "shrink_axis" in flags:
        return start, _end_unless(start, emit.entry("Add", start, 1), emit), 1
    if "end" in flags:
        end = _PAST_END if step > 0 else _BEFORE_START
    elif "offset" in flags:
        low = 0 if step > 0 else -1
        first = emit.entry("Max", emit.entry("Add", start, _if_negative(start, size, emit)), low)
        end = emit.entry("Add", emit.entry("Min", first, emit.entry("Add", size, low)), end)
    if step < 0 and not (isinstance(start, int) and start >= -1):
        # A start before the first element takes nothing. ONNX would clamp it, and take one.
        is_outside = _if_negative(emit.entry("Add", start, size), 1, emit)
        end = emit.entry("Mul", end, emit.entry("Sub", 1, is_outside))
    return start, end, step


def _if_negative(marker: Entry, amount: Entry, emit: Emitter) -> Entry:
    """`amount`, or else 0."""
    is_negative = emit.entry("Min", emit.entry("Max", emit.entry("Sub", 0, marker), 0), 1)
    return 0 if is_negative == 0 else emit.entry("Mul", is_negative, amount)


@converts("REVERSE_V2")
def reverse(node: ir.Node, scope: Scope) -> Result:
    x, axes = scope.placed(node.inputs[0]), scope.ints(node.inputs[1], "axes")
    return Placed(_sliced(x, dict.fromkeys(axes, (-1, _BEFORE_START, -1)), scope.emit), x.order)


@converts("SPLIT")
def split(node: ir.Node, scope: Scope) -> list[Result]:
    (axis,), x = scope.ints(node.inputs[0], "axis"), scope.placed(node.inputs[1])
    count, axis = len(node.outputs), layout.position(axis, x.order)
    parts = scope.emit.node("Split", [x.value], outputs=count, axis=axis, num_outputs=count)
    return [Placed(part, x.order) for part in parts]


@converts("SPLIT_V")
def split_unevenly(node: ir.Node, scope: Scope) -> list[Result]:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    sizes, (axis,) = scope.ints(node.inputs[1], "sizes"), scope.ints(node.inputs[2], "axis")
    axis = layout.position(axis, x.order)
    total: Entry | Size = emit.dims(x.value)[axis]
    if not isinstance(total, int):
        total = emit.op("Gather", emit.op("Shape", x.value), emit.vector([axis]))
    rest = emit.entry("Sub", total, sum(size for size in sizes if size != -1))
    lengths = emit.vector([rest if size == -1 else size for size in sizes])
    parts = emit.node("Split", [x.value, lengths], outputs=len(sizes), axis=axis)
    return [Placed(part, x.order) for part in parts]


@converts("UNPACK")
def unpack(node: ir.Node, scope: Scope) -> list[Result]:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    axis = range(len(emit.dims(x.value)))[option(node, "axis")]
    count, stored_axis = len(node.outputs), layout.position(axis, x.order)
    parts = emit.node("Split", [x.value], outputs=count, axis=stored_axis, num_outputs=count)
    order = layout.without(x.order, [axis])
    return [Placed(emit.op("Squeeze", part, emit.vector([stored_axis])), order) for part in parts]


@converts("GATHER")
def gather(node: ir.Node, scope: Scope) -> Result:
    tensor, indices = node.inputs
    batch_dims = option(node, "batch_dims")
    batch_dims += len(scope.dims(indices)) if batch_dims < 0 else 0
    if batch_dims:
        return _gathered_by_batch(node, batch_dims, scope)
    x = scope.placed(tensor) if len(scope.dims(indices)) == 1 else Placed(scope.value(tensor))
    axis = layout.position(option(node, "axis"), x.order)
    return Placed(scope.emit.op("Gather", x.value, scope.int64(indices), axis=axis), x.order)


def _gathered_by_batch(node: ir.Node, batch_dims: int, scope: Scope) -> ir.Value:
    emit, (tensor, indices) = scope.emit, node.inputs
    rank, picked = len(scope.dims(tensor)), len(scope.dims(indices)) - batch_dims
    axis = range(rank)[option(node, "axis")]
    batch, between = range(batch_dims), range(batch_dims, axis)
    x = scope.value(tensor, (*batch, axis, *between, *range(axis + 1, rank)))
    tuples = emit.op("Unsqueeze", scope.int64(indices), emit.vector([-1]))
    y = emit.op("GatherND", x, tuples, batch_dims=batch_dims)
    end = axis + picked
    back = [*batch, *range(batch_dims + picked, end), *range(batch_dims, batch_dims + picked)]
    return emit.op("Transpose", y, perm=[*back, *range(end, rank - 1 + picked)])


@converts("GATHER_ND")
def gather_nd(node: ir.Node, scope: Scope) -> Result:
    return scope.emit.op("GatherND", scope.value(node.inputs[0]), scope.int64(node.inputs[1]))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: ir.Node, scope: Scope) -> Result:
    emit, (indices, table) = scope.emit, node.inputs
    encoding = scope.encoding(table)
    if encoding is None or encoding.axis != 0:
        return scope.decoded(table, emit.op("Gather", scope.stored(table), scope.int64(indices)))
    # Only the rows that are asked for are dequantized.
    stored = scope.stored(table)
    parts = stored, emit.constant(encoding.scale), emit.scalar(encoding.zero, stored)
    rows = (emit.op("Gather", part, scope.int64(indices)) for part in parts)
    return emit.op("DequantizeLinear", *rows, axis=0)


@converts("ONE_HOT")
def one_hot(node: ir.Node, scope: Scope) -> Result:
    """By comparison, since ONNX's OneHot wraps negative indices and TFLite's does not."""
    emit, (indices, depth, hot, cold) = scope.emit, node.inputs
    rank = len(scope.dims(indices)) + 1
    axis = range(rank)[option(node, "axis")]
    (count,) = scope.ints(depth, "depth")
    require_modest(count, "depth")
    classes = np.arange(count, dtype=np.int64).reshape(count, *[1] * (rank - axis - 1))
    spread = emit.op("Unsqueeze", scope.int64(indices), emit.vector([axis]))
    is_hot = emit.op("Equal", spread, emit.constant(classes))
    return emit.where(is_hot, *(emit.as_scalar(scope.value(tensor)) for tensor in (hot, cold)))
