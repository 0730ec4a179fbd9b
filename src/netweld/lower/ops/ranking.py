"""TopK."""

import onnx_ir as ir

from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.schedule.indexed import Selecting
from netweld.program.expression import result
from netweld.program.view import View, replaced

# An index shares a word with its key.
LONGEST_ROW = 2**31 - 1


def to_the_end(rank: int, axis: int) -> list[int]:
    return [*range(axis), *range(axis + 1, rank), axis]


def in_rows(context: Context, view: View) -> View:
    """Ready to be scanned along its last axis."""
    context.require(LONGEST_ROW - view.shape[-1], "its axis is too long")
    is_short = context.setting.typical(view.shape[-1]) < 2 * context.lanes
    return context.plain(view) if is_short or view.strides[-1] == 1 else context.copied(view)


@lowers("TopK")
def lower_top(context: Context, node: ir.Node) -> None:
    source, shape = context.input(), context.output_shape
    (axis,) = normal_axes([attribute(node, "axis", -1)], source.rank)
    context.require(source.shape[axis] - shape[axis], "its k is larger than its axis")
    source = context.taken_as(source, replaced(shape, axis, source.shape[axis]))
    order = to_the_end(source.rank, axis)
    values, indices = (context.memory.allocate(dtype, shape) for dtype in (source.dtype, "int64"))
    rows, largest = in_rows(context, source.permuted(order)), attribute(node, "largest", 1)
    work = Selecting(rows, indices.permuted(order), bool(largest))
    context.emit(values.permuted(order), result(0, source.dtype), work=work)
    context.define(values)
    context.define(indices, 1)
