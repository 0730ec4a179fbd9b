"""Slices, splits and gathers."""

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope, require_modest
from netweld.dims import Size
from netweld.errors import UnsupportedError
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


def _sum(first: Entry, second: Entry, emit: Emitter) -> Entry:
    if isinstance(first, int) and isinstance(second, int):
        return first + second
    return emit.op("Add", emit.vector([first]), emit.vector([second]))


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
        axis: (start, _end_unless(size, _sum(start, size, emit), emit), 1)
        for axis, (start, size) in enumerate(pairs)
    }
    return Placed(_sliced(x, spans, emit), x.order)


@converts("STRIDED_SLICE")
def strided_slice(node: ir.Node, scope: Scope) -> Result:
    emit, tensor = scope.emit, node.inputs[0]
    starts, ends = scope.entries(node.inputs[1]), scope.entries(node.inputs[2])
    steps, dims = scope.ints(node.inputs[3], "strides"), scope.dims(tensor)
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
            axis += len(dims) - spelled
        elif "new_axis" in flag:
            inserted.append(axis - len(shrunk) + len(inserted))
        else:
            end = _sum(start, end, emit) if option(node, "offset") else end
            spans[axis] = _span((start, end, step), flag, dims[axis], emit)
            shrunk += [axis] if "shrink_axis" in flag else []
            axis += 1

    x = Placed(scope.value(tensor)) if inserted else scope.placed(tensor)
    y = _sliced(x, spans, emit)
    if shrunk:
        y = emit.op("Squeeze", y, emit.vector([layout.position(a, x.order) for a in shrunk]))
    if inserted:
        y = emit.op("Unsqueeze", y, emit.vector(inserted))
    return Placed(y, layout.without(x.order, shrunk))


def _span(given: Span, flags: set[str], size: Size, emit: Emitter) -> Span:
    start, end, step = given
    if "begin" in flags:
        start = 0 if step > 0 else -1
    if "shrink_axis" in flags:
        return start, _end_unless(start, _sum(start, 1, emit), emit), 1
    if "end" in flags:
        end = _PAST_END if step > 0 else _BEFORE_START
    if step < 0 and isinstance(start, int) and isinstance(size, int) and start < -size:
        return 0, 0, 1  # ONNX would clamp the start to the first element, and take that.
    return start, end, step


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
    rest = _sum(total, -sum(size for size in sizes if size != -1), emit)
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
    if option(node, "batch_dims"):
        raise UnsupportedError("it has batch dimensions")
    tensor, indices = node.inputs
    x = scope.placed(tensor) if len(scope.dims(indices)) == 1 else Placed(scope.value(tensor))
    axis = layout.position(option(node, "axis"), x.order)
    return Placed(scope.emit.op("Gather", x.value, scope.int64(indices), axis=axis), x.order)


@converts("GATHER_ND")
def gather_nd(node: ir.Node, scope: Scope) -> Result:
    return scope.emit.op("GatherND", scope.value(node.inputs[0]), scope.int64(node.inputs[1]))


@converts("EMBEDDING_LOOKUP")
def embedding_lookup(node: ir.Node, scope: Scope) -> Result:
    return scope.emit.op("Gather", scope.value(node.inputs[1]), scope.int64(node.inputs[0]))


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
    return emit.op("Where", is_hot, scope.value(hot), scope.value(cold))
