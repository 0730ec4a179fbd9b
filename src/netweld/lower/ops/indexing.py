"""Gathers: elementwise loops whose loads take a computed offset."""

from dataclasses import replace

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute, constant_array, input_at
from netweld.lower.nodes.context import Context, along, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, source
from netweld.lower.ops.matrices import from_matrix
from netweld.lower.ops.quantization import from_table
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.ops.slicing import sliced
from netweld.lower.tensors.channels import MAX_CHANNELS, channels_of
from netweld.program.expression import Expr, checked, constant, load, take, where
from netweld.program.view import Shape, View, replaced


def without_stride(view: View, axis: int, shape: Shape) -> View:
    """The view under `shape`, staying at index 0 along `axis`, for `take` to move from."""
    return replace(view, shape=shape, strides=replaced(view.strides, axis, 0))


def checked_offset(context: Context, data: View, axis: int, indices: View) -> Expr:
    need(indices.dtype in ("int32", "int64"))
    size = data.shape[axis]
    context.require(size - minimum(product(indices.shape), 1), "an index is out of range")
    return checked(load(indices), size) * data.strides[axis]


def _single_index(context: Context) -> Size | None:
    """Such as a loop's counter."""
    value = context.node.inputs[1]
    sizes = context.known_sizes(value) if value else None
    return sizes[0] if sizes and len(sizes) == 1 else None


def _by_constant(context: Context, node: ir.Node, axis: int) -> bool:
    """One index is a slice, and a list of channels needs no pass of its own."""
    tensor, indices = context.tensor(node.inputs[0]), constant_array(node.inputs[1])
    size = tensor.shape[axis]
    if (index := _single_index(context)) is not None:
        is_negative = minimum(maximum(-index, 0), 1)
        part = context.realized(sliced(context, tensor, axis, index + size * is_negative, 1))
        context.define(context.reshaped(part, context.output_shape))
        return True
    if indices is None or indices.ndim != 1 or not 0 < indices.size <= MAX_CHANNELS:
        return False
    channels = channels_of(tensor, axis, axis)
    if channels is None or not all(
        -channels.numbers.size <= n < channels.numbers.size for n in indices
    ):
        return False
    context.define(context.rearranged(replace(channels, numbers=channels.numbers[indices])))
    return True


@lowers("Gather")
def lower_gather(context: Context, node: ir.Node) -> None:
    (axis,) = normal_axes([attribute(node, "axis", 0)], len(context.shape(node.inputs[0])))
    if from_table(context, node):
        return
    if (axis == 0 and from_matrix(context, node)) or _by_constant(context, node, axis):
        return
    data, indices = context.input(), context.plain(context.input(1))
    data = context.plain(data) if data.blocked == axis else data
    shape = (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])
    blocked = data.blocked
    if blocked is not None and blocked > axis:
        blocked += indices.rank - 1
    after = data.rank - axis - 1
    rows = (*data.strides[:axis], *[0] * indices.rank, *data.strides[axis + 1 :])
    spread = replace(indices, shape=shape, strides=(*[0] * axis, *indices.strides, *[0] * after))
    origin = replace(data, shape=shape, strides=rows, blocked=blocked)
    output = context.memory.allocate(data.dtype, shape, blocked=blocked)
    context.define(context.emit(output, take(origin, checked_offset(context, data, axis, spread))))


@lowers("GatherElements")
def lower_gather_elements(context: Context, node: ir.Node) -> None:
    data, indices = context.plain(context.input()), context.plain(context.input(1))
    need(data.rank == indices.rank)
    (axis,) = normal_axes([attribute(node, "axis", 0)], data.rank)
    for other, (size, wanted) in enumerate(zip(data.shape, indices.shape, strict=True)):
        if other != axis:
            context.require(size - wanted, "its indices are larger than its data")
    formula = take(
        without_stride(data, axis, indices.shape), checked_offset(context, data, axis, indices)
    )
    context.define(context.emit(context.memory.allocate(data.dtype, indices.shape), formula))


@lowers("GatherND")
def lower_gather_nd(context: Context, node: ir.Node) -> None:
    data, indices = context.plain(context.input()), context.plain(context.input(1))
    batch, (depth,) = attribute(node, "batch_dims", 0), static(indices.shape[-1:] or [0])
    need(depth > 0 and 0 <= batch < indices.rank and batch + depth <= data.rank)
    for size, wanted in zip(data.shape[:batch], indices.shape, strict=False):
        context.require_equal(size, wanted)
    rest, listed = data.strides[batch + depth :], indices.rank - 1
    shape = (*indices.shape[:-1], *data.shape[batch + depth :])
    offset = constant(0, "int64")
    for n in range(depth):
        column = indices.sliced(listed, n, 1)
        spread = replace(column, shape=shape, strides=(*column.strides[:-1], *[0] * len(rest)))
        offset += checked_offset(context, data, batch + n, spread)
    strides = (*data.strides[:batch], *[0] * (listed - batch), *rest)
    formula = take(replace(data, shape=shape, strides=strides), offset)
    context.define(context.emit(context.memory.allocate(data.dtype, shape), formula))


@lowers("ReverseSequence")
def lower_reverse_sequence(context: Context, node: ir.Node) -> None:
    data, lengths = context.plain(context.input()), context.plain(context.input(1))
    time, batch = attribute(node, "time_axis", 0), attribute(node, "batch_axis", 1)
    need(data.rank > 1 and {time, batch} == {0, 1} and lengths.dtype == "int64")
    shape, at = data.shape, context.position(data.shape, time)
    length = load(along(context.taken_as(lengths, (shape[batch],)), batch, shape))
    length = checked(where(length.compare("greater_equal", 0), length, -(2**63)), shape[time] + 1)
    offset = where(at.compare("less", length), length - at - 1, at) * data.strides[time]
    context.define(context.filled(shape, take(without_stride(data, time, shape), offset)))


@lowers("Trilu")
def lower_triangle(context: Context, node: ir.Node) -> None:
    data = context.input()
    need(data.rank > 1)
    row, column = (context.position(data.shape, axis) for axis in (data.rank - 2, data.rank - 1))
    output, diagonal = context.memory.allocate(data.dtype, data.shape), constant(0, "int64")
    if input_at(node, 1):
        need(context.dtype(node.inputs[1]) == "int64" and set(context.shape(node.inputs[1])) <= {1})
        diagonal = operand(context, source(context, node.inputs[1]), output)
    side = "greater_equal" if attribute(node, "upper", 1) else "less_equal"
    formula = where((column - row).compare(side, diagonal), operand(context, data, output), 0)
    context.define(context.emit(output, formula))
