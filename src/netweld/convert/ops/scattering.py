"""Ops that put elements in places that the data names, or find such places."""

import numpy as np
import onnx_ir as ir

from netweld.convert.emitter import Emitter, Entry
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.formats.tflite.records import option

_SEGMENT_REDUCTIONS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


def _tuples(indices: ir.Value, emit: Emitter) -> ir.Value:
    """Single indices, as ScatterND takes them."""
    return emit.op("Unsqueeze", indices, emit.vector([-1]))


@converts("SCATTER_ND")
def scatter_nd(node: ir.Node, scope: Scope) -> Result:
    emit, (indices, tensor, shape) = scope.emit, node.inputs
    updates = scope.value(tensor)
    if emit.fact(updates).dtype == ir.DataType.BOOL:
        updates = emit.cast(updates, ir.DataType.INT32)
    zeros = emit.filled(0, updates, scope.entries(shape))
    return emit.op("ScatterND", zeros, scope.int64(indices), updates, reduction="add")


@converts("SPARSE_TO_DENSE")
def sparse_to_dense(node: ir.Node, scope: Scope) -> Result:
    emit, (indices, shape, elements, default) = scope.emit, node.inputs
    sizes = scope.entries(shape)
    places = emit.op("Reshape", scope.int64(indices), emit.vector([-1, len(sizes)]))
    updates = emit.op("Expand", scope.value(elements), emit.vector(emit.sizes(places)[:1]))
    background = emit.op("Expand", emit.as_scalar(scope.value(default)), emit.vector(sizes))
    return emit.op("ScatterND", background, places, updates)


@converts("SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in _SEGMENT_REDUCTIONS))
def reduce_segments(node: ir.Node, scope: Scope) -> Result:
    emit, x, segments = scope.emit, scope.value(node.inputs[0]), scope.int64(node.inputs[1])
    count: Entry
    if node.op_type == "SEGMENT_SUM":
        count = emit.entry("Add", emit.entry("Max", emit.op("ReduceMax", segments), -1), 1)
    else:
        (count,) = scope.entries(node.inputs[2])
    reduction = _SEGMENT_REDUCTIONS[node.op_type.rpartition("_")[2]]
    dtype = (node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    neutral = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[reduction]
    # A negative segment is dropped. Here it lands in one more row, at the end.
    sizes = [emit.entry("Add", count, 1), *emit.sizes(x)[len(emit.dims(segments)) :]]
    places = _tuples(emit.op("Max", segments, emit.scalar(-1, segments)), emit)
    y = emit.op(
        "ScatterND", emit.filled(np.array(neutral), x, sizes), places, x, reduction=reduction
    )
    return emit.sliced(y, 0, 0, count)


@converts("DYNAMIC_UPDATE_SLICE")
def update_slice(node: ir.Node, scope: Scope) -> Result:
    """A start that would let the update stick out is moved."""
    emit, (x, update) = scope.emit, map(scope.value, node.inputs[:2])
    sizes, lengths = emit.sizes(x), emit.sizes(update)
    partial = [axis for axis, dim in enumerate(emit.dims(x)) if dim != emit.dims(update)[axis]]
    if not partial:
        return update
    indexed, coordinates = lengths[: partial[-1] + 1], []
    for axis, start in enumerate(scope.entries(node.inputs[2])[: len(indexed)]):
        room = emit.entry("Sub", sizes[axis], lengths[axis])
        first = emit.entry("Min", emit.entry("Max", start, 0), room)
        along = emit.vector([emit.entry("Add", emit.positions(lengths[axis]), first)])
        column = emit.with_sizes(along, [lengths[axis], *[1] * (len(indexed) - axis)])
        coordinates.append(emit.op("Expand", column, emit.vector([*indexed, 1])))
    return emit.op("ScatterND", x, emit.op("Concat", *coordinates, axis=-1), update)


@converts("MATRIX_DIAG", "MATRIX_SET_DIAG")
def with_diagonal(node: ir.Node, scope: Scope) -> Result:
    emit, diagonal = scope.emit, scope.value(node.inputs[-1])
    length = emit.sizes(diagonal)[-1]
    rest, sizes = emit.scalar(0, diagonal), [length, length]
    if node.op_type == "MATRIX_SET_DIAG":
        rest = scope.value(node.inputs[0])
        sizes = emit.sizes(rest)[-2:]
    rows, columns = map(emit.positions, sizes)
    picked = emit.vector([emit.entry("Min", rows, emit.entry("Sub", length, 1))])
    by_row = _tuples(emit.op("Gather", diagonal, picked, axis=-1), emit)
    return emit.where(emit.op("Equal", _tuples(rows, emit), columns), by_row, rest)


@converts("REVERSE_SEQUENCE")
def reverse_sequence(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.value(node.inputs[0])
    sizes, time, batch = emit.sizes(x), option(node, "seq_dim"), option(node, "batch_dim")

    def along(vector: ir.Value, axis: int) -> ir.Value:
        return emit.with_sizes(vector, [sizes[axis], *[1] * (len(sizes) - axis - 1)])

    lengths, steps = (
        along(scope.int64(node.inputs[1]), batch),
        along(emit.positions(sizes[time]), time),
    )
    mirrored = emit.vector([emit.entry("Sub", lengths, 1, steps)])
    sources = emit.op("Where", emit.op("Less", steps, lengths), mirrored, steps)
    return emit.op("GatherElements", x, emit.op("Expand", sources, emit.vector(sizes)), axis=time)


@converts("WHERE")
def true_places(node: ir.Node, scope: Scope) -> Result:
    emit = scope.emit
    condition = emit.cast(scope.value(node.inputs[0]), ir.DataType.BOOL)
    return emit.op("Transpose", emit.op("NonZero", condition), perm=[1, 0])


@converts("UNIQUE")
def unique(node: ir.Node, scope: Scope) -> list[Result]:
    emit, x = scope.emit, scope.value(node.inputs[0])
    x = x if emit.fact(x).dtype == ir.DataType.FLOAT else emit.cast(x, ir.DataType.INT64)
    elements, _, places = emit.node("Unique", [x], outputs=3, sorted=0)
    return [elements, places]


@converts("BUCKETIZE")
def bucketize(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.value(node.inputs[0])
    x = x if emit.fact(x).dtype == ir.DataType.DOUBLE else emit.cast(x, ir.DataType.FLOAT)
    # The schema's reader knows only the width of these.
    boundaries = np.asarray(option(node, "boundaries", ()), np.int32).view(np.float32)
    is_below = emit.op("Less", _tuples(x, emit), emit.scalar(boundaries, x))
    is_past = emit.cast(emit.op("Not", is_below), ir.DataType.INT32)
    return emit.op("ReduceSum", is_past, emit.vector([-1]), keepdims=0)
