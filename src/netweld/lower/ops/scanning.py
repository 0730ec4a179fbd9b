"""CumSum and CumProd: a loop that reads what it wrote one step before."""

from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.op import Op, Scheduled, Work, scheduler
from netweld.lower.ops.elementwise import NUMBERS
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.schedule.setting import Setting
from netweld.program.expression import constant, load
from netweld.program.kernels import WHOLE_AXIS, Map, Nest
from netweld.program.view import View


@dataclass(frozen=True)
class Running(Work):
    """A formula over three axes, taken in order along the middle one."""


@scheduler.register
def _in_order(work: Running, op: Op, setting: Setting) -> list[Scheduled]:
    kernel = Map(op.output, op.formula, Nest((8, WHOLE_AXIS, 8)))
    return [Scheduled(kernel, "scan", product(op.output.shape))]


def accumulated(
    context: Context,
    source: View,
    axis: int,
    op: str = "add",
    exclusive: bool = False,
    reverse: bool = False,
) -> View:
    source = context.dense(source)
    size, output = source.shape[axis], context.memory.allocate(source.dtype, source.shape)
    rest = maximum(size - 1, 0)

    def part(view: View, start: int, count: Size) -> View:
        view = context.reshaped(
            view, (product(view.shape[:axis]), size, product(view.shape[axis + 1 :]))
        )
        if reverse:
            return view.sliced(1, size - 1 - start, count, -1)
        return view.sliced(1, start, count)

    first = partial(part, start=0, count=minimum(size, 1))
    context.emit(
        first(output), constant(op == "mul", source.dtype) if exclusive else load(first(source))
    )
    term = load(part(source, 0 if exclusive else 1, rest))
    formula = load(part(output, 0, rest)).apply(op, term)
    context.emit(part(output, 1, rest), formula, work=Running())
    return output


@lowers("CumSum", "CumProd", unless="along an axis that depends on data")
def lower_scan(context: Context, node: ir.Node) -> None:
    source, axes = context.input(), context.integers(1) or []
    need(source.dtype in NUMBERS and len(axes) == 1)
    (axis,), op = normal_axes(axes, source.rank), "add" if node.op_type == "CumSum" else "mul"
    options = (bool(attribute(node, name)) for name in ("exclusive", "reverse"))
    context.define(accumulated(context, source, axis, op, *options))
