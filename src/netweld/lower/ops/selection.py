"""Ops that pick elements by their values. Results are made at a bound, and cut to their count."""

from collections.abc import Sequence
from dataclasses import replace

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, along, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import is_read, scalar
from netweld.lower.ops.indexing import without_stride
from netweld.lower.ops.ranking import LONGEST_ROW, in_rows, to_the_end
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.schedule.indexed import Compacting, Settled
from netweld.program.expression import Expr, constant, load, result, take
from netweld.program.selection import Distinct, Suppress
from netweld.program.view import Shape, View, replaced


def _counted(context: Context, count: View, most: Size, axis: int) -> Size:
    """The size of the node's first result along an axis, which a kernel has written."""
    shape = context.shapes.of(context.node.outputs[0]).shape
    need(shape is not None)
    size = (shape or ())[axis]
    if context.knows([size]):
        context.require_equal(context.measured(count), size)
    else:
        context.measure(size, count, most)
    return size


def _compacted(
    context: Context, shape: Shape, condition: Expr, lists: Sequence[tuple[View, Expr]], axis: int
) -> Size:
    """Fill the lists. Their length is the size of the node's output along an axis."""
    work = Compacting(shape, condition, tuple(lists))
    count = context.emit(context.memory.allocate("int64", ()), result(0, "int64"), work=work)
    return _counted(context, count, product(shape), axis)


def _rows_of(matrix: View) -> list[View]:
    assert isinstance(matrix.shape[0], int)
    return [matrix.sliced(0, row, 1).permuted([1]) for row in range(matrix.shape[0])]


def _picked(context: Context, data: View, axis: int, indices: View, count: Size) -> View:
    """By the first `count` of a list of indices that are known to be in range."""
    shape = replaced(data.shape, axis, count)
    offset = load(along(indices.sliced(0, 0, count), axis, shape)) * data.strides[axis]
    return context.filled(shape, take(without_stride(data, axis, shape), offset))


def _along_or_flat(context: Context, node: ir.Node) -> tuple[View, int]:
    data, axis = context.plain(context.input()), attribute(node, "axis")
    if axis is None:
        return context.reshaped(data, (product(data.shape),)), 0
    return data, normal_axes([axis], data.rank)[0]


@lowers("NonZero", counts=True)
def lower_non_zero(context: Context, node: ir.Node) -> None:
    source = context.plain(context.input())
    need(source.rank)
    found = context.memory.allocate("int64", (source.rank, product(source.shape)))
    lists = [(row, context.position(source.shape, n)) for n, row in enumerate(_rows_of(found))]
    count = _compacted(context, source.shape, load(source).cast("bool"), lists, 1)
    context.define(found.sliced(1, 0, count))


@lowers("Compress", counts=True)
def lower_compress(context: Context, node: ir.Node) -> None:
    (data, axis), condition = _along_or_flat(context, node), context.plain(context.input(1))
    need(condition.rank == 1 and condition.dtype == "bool")
    shape = (minimum(data.shape[axis], condition.shape[0]),)
    is_flat = data.rank == 1
    entry = load(replace(data, shape=shape)) if is_flat else context.position(shape, 0)
    found = context.memory.allocate(entry.dtype, shape)
    count = _compacted(
        context, shape, load(replace(condition, shape=shape)), [(found, entry)], axis
    )
    context.define(
        found.sliced(0, 0, count) if is_flat else _picked(context, data, axis, found, count)
    )


@lowers("Unique", counts=True)
def lower_unique(context: Context, node: ir.Node) -> None:
    data, axis = _along_or_flat(context, node)
    length, rows = data.shape[axis], data.permuted([axis, *to_the_end(data.rank, axis)[:-1]])
    rows = context.reshaped(rows, (length, product(rows.shape[1:])))
    context.require(LONGEST_ROW - length, "its axis is too long")
    firsts, counts, groups = (context.memory.allocate("int64", (length,)) for _ in range(3))
    total, ascending = context.memory.allocate("int64", ()), bool(attribute(node, "sorted", 1))
    kernel = Distinct(total, result(0, "int64"), rows, firsts, counts, groups, ascending)
    context.emit(total, kernel.formula, work=Settled(kernel, "hash", product(data.shape) * 20))
    count = _counted(context, total, length, axis)
    outputs = [
        _picked(context, data, axis, firsts, count),
        firsts.sliced(0, 0, count),
        groups,
        counts.sliced(0, 0, count),
    ]
    for index, (value, view) in enumerate(zip(node.outputs, outputs, strict=False)):
        if is_read(value):
            context.define(view, index)


def _limit(context: Context, index: int, dtype: str) -> Expr | None:
    value = input_at(context.node, index)
    if value is None or 0 in context.shape(value):
        return None
    need(context.dtype(value) == dtype)
    return scalar(context, index)


@lowers("NonMaxSuppression", counts=True)
def lower_suppression(context: Context, node: ir.Node) -> None:
    scores = context.plain(context.floats(1))
    need(scores.rank == 3)
    scores, (images, classes, size) = in_rows(context, scores), scores.shape
    boxes = context.taken_as(context.plain(context.floats()), (images, size, 4))
    most = _limit(context, 2, "int64") or constant(0, "int64")
    slots = size
    if most.op == "constant" and not isinstance(most.number, float):
        slots = minimum(maximum(minimum(most.number, LONGEST_ROW), 0), size)
    shape = (images, classes, slots)
    kept, counts = (context.memory.allocate("int64", each) for each in (shape, shape[:2]))
    overlap, least = _limit(context, 3, "float32") or constant(0), _limit(context, 4, "float32")
    centred = bool(attribute(node, "center_point_box"))
    kernel = Suppress(kept, overlap, scores, boxes, centred, counts, most, least)
    work = Settled(kernel, "suppression", product(scores.shape) + product(shape) * 100)
    context.emit(kept, result(0, "int64"), work=work)
    is_kept = context.position(shape, 2).compare("less", load(counts.with_axis(2, slots)))
    found = context.memory.allocate("int64", (product(shape), 3))
    entries = (context.position(shape, 0), context.position(shape, 1), load(kept))
    lists = list(zip(_rows_of(found.permuted([1, 0])), entries, strict=True))
    context.define(found.sliced(0, 0, _compacted(context, shape, is_kept, lists, 0)))
