"""Max and average pools."""

import math
from collections.abc import Sequence
from functools import partial

import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import is_read
from netweld.lower.operands.layers import Layer
from netweld.lower.operands.windows import geometry
from netweld.lower.ops.regions import indices_of_maxima
from netweld.lower.quantized.parameters import CODES, single_grid
from netweld.lower.schedule.loops import Pooling
from netweld.program.expression import Expr, constant, result
from netweld.program.kernels import Window
from netweld.program.view import ITEM_BYTES, View


def _taps_between(window: Window, low: Size, high: Size, at: Expr) -> Expr:
    def before(limit: Size) -> Expr:
        room = (at * -window.stride + (limit + window.before)).apply("max", 0)
        return ((room + (window.dilation - 1)) / window.dilation).apply("min", window.size)

    return (before(high) - before(low)).cast("float32")


def _divisor(
    context: Context, node: ir.Node, source: View, windows: Sequence[Window], ends: Sequence[Size]
) -> Expr:
    """What `ceil_mode` adds past the pads never counts."""
    shape, with_pads = context.output_shape, attribute(node, "count_include_pad")
    whole, tables = [], []
    for axis, (window, after) in enumerate(zip(windows, ends, strict=True), 2):
        size, count, start = source.shape[axis], shape[axis], -window.before
        low, high = (start, size + after) if with_pads else (0, size)
        reach = start + (count - 1) * window.stride + window.span
        if low == start and context.shapes.at_least(high, reach):
            whole.append(window.size)
            continue
        # ONNX's tests and ONNX Runtime disagree on this one, so it is left to be refused.
        need(not with_pads or window.dilation == 1 or attribute(node, "pads"))
        tables.append(context.table_along(shape, axis, partial(_taps_between, window, low, high)))
    divisor = constant(math.prod(whole))
    for table in tables:
        divisor *= table.apply("at_least", 1)  # a dilated window may miss all data
    return divisor


def _steps(context: Context, node: ir.Node) -> tuple[View, Expr | None]:
    """What a mean sums, and the scale of its result if those are codes."""
    grid = single_grid(context, node.inputs[0])
    if grid is None or ITEM_BYTES[grid[0].dtype] > 1:
        return context.floats(), None
    codes, scale, zero = grid
    return Layer(codes, zero=zero).without_zero(context).source, scale


@lowers("AveragePool", "MaxPool")
def lower_pool(context: Context, node: ir.Node) -> None:
    shape, is_mean = context.output_shape, node.op_type == "AveragePool"
    source, scale = _steps(context, node) if is_mean else (context.input(), None)
    need(source.dtype in ("float32", *CODES))
    windows, ends = geometry(node, attribute(node, "kernel_shape", ()), source.shape, shape)
    source = context.blocked(context.taken_as(source, (*shape[:2], *source.shape[2:])))
    for size in source.shape[2:]:
        context.require(size - 1, "its input is empty")
    kind, formula = "max", result(0, source.dtype)
    if is_mean:
        kind, formula = "sum", result() / _divisor(context, node, source, windows, ends)
        formula = formula if scale is None else formula * scale
    output = context.memory.allocate(formula.dtype, shape, blocked=1)
    work = Pooling(kind, source, tuple(windows))
    context.define(context.emit(output, formula, work=work, vector_axis=1))
    if len(node.outputs) > 1 and is_read(node.outputs[1]):
        context.define(indices_of_maxima(context, source, windows, output), 1)
