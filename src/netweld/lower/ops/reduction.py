"""Reductions, global pools and ArgMax: passes over some axes, and a formula of their results."""

from collections.abc import Callable, Sequence

import onnx_ir as ir

from netweld.dims import Size, maximum, minimum, product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.quantized.parameters import single_grid
from netweld.lower.schedule.loops import Reduction
from netweld.lower.tensors.layouts import vector_axis
from netweld.program.expression import Expr, load, result, where
from netweld.program.kernels import Pass
from netweld.program.quantized import centred
from netweld.program.view import View

Recipe = tuple[list[Pass], Expr]


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    need(all(-rank <= axis < rank for axis in axes))
    return sorted({axis % rank for axis in axes})


def count_of(source: View, axes: Sequence[int]) -> Size:
    return product(source.shape[axis] for axis in axes)


def emit_passes(
    context: Context,
    source: View,
    axes: Sequence[int],
    recipe: Recipe,
    output: View,
    collapses: bool,
) -> View:
    passes, formula = recipe
    need(source.rank)
    axis = vector_axis(source)
    fusible = not any(step.spill for step in passes) and not (collapses and axis in axes)
    return context.emit(
        output,
        formula,
        blocked=source.blocked is not None,
        work=Reduction(source, tuple(axes), tuple(passes), collapses),
        vector_axis=axis if fusible else None,
    )


def collapsed(context: Context, source: View, axes: Sequence[int], recipe: Recipe) -> View:
    """The axes stay, with size 1."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(source.shape))
    if source.blocked in axes:
        output = context.memory.allocate(recipe[1].dtype, shape)
    else:
        output = context.like(source, shape, recipe[1].dtype)
    return emit_passes(context, source, axes, recipe, output, collapses=True)


def _collapse(context: Context, source: View, axes: list[int], recipe: Recipe) -> None:
    output, keeps = collapsed(context, source, axes, recipe), attribute(context.node, "keepdims", 1)
    context.define(output.permuted([a for a in range(source.rank) if keeps or a not in axes]))


def finite_or_zero(x: Expr) -> Expr:
    return where((x - x).compare("equal", 0), x, 0)


def _log_sum_exp(x: Expr, count: Size) -> Recipe:
    shift = finite_or_zero(result(0))
    return [Pass("max", x), Pass("add", (x - shift).apply("exp"))], result(1).apply("log") + shift


def _one_pass(op: str, term: Expr) -> Recipe:
    return [Pass(op, term)], result(0, term.dtype)


_ANY_TYPE: dict[str, Callable[[Expr, Size], Recipe]] = {
    "Max": lambda x, count: _one_pass("max", x),
    "Min": lambda x, count: _one_pass("min", x),
}
_NUMBERS: dict[str, Callable[[Expr, Size], Recipe]] = {
    "Sum": lambda x, count: _one_pass("add", x),
    "Prod": lambda x, count: _one_pass("mul", x),
    "L1": lambda x, count: _one_pass("add", x.apply("abs")),
    "SumSquare": lambda x, count: _one_pass("add", x * x),
}
_FLOATS: dict[str, Callable[[Expr, Size], Recipe]] = {
    "Mean": lambda x, count: ([Pass("add", x)], result(0, x.dtype) / maximum(count, 1)),
    "L2": lambda x, count: ([Pass("add", x * x)], result().apply("sqrt")),
    "LogSum": lambda x, count: ([Pass("add", x)], result().apply("log")),
    "LogSumExp": _log_sum_exp,
}
_RECIPES = _ANY_TYPE | _NUMBERS | _FLOATS


def _reduced(context: Context, node: ir.Node, name: str, axes: list[int]) -> tuple[View, Recipe]:
    """A mean or sum of codes reads them, and is scaled once."""
    grid = single_grid(context, node.inputs[0]) if name in ("Mean", "Sum") and axes else None
    if grid is None:
        source = context.input()
        source = source if source.rank else source.with_axis(0)
        return source, _RECIPES[name](load(source), count_of(source, axes))
    codes, scale, zero = grid
    passes, formula = _RECIPES[name](centred(load(codes), zero), count_of(codes, axes))
    return codes, (passes, formula * scale)


@lowers(*(f"Reduce{name}" for name in _ANY_TYPE | _NUMBERS), unless="over axes that depend on data")
@lowers(
    *(f"Reduce{name}" for name in _FLOATS), unless="on integers, or over axes that depend on data"
)
def lower_reduce(context: Context, node: ir.Node) -> None:
    source, name = context.input(), node.op_type.removeprefix("Reduce")
    numbers = ("int32", "int64") if name in _NUMBERS else ()
    need(name in _ANY_TYPE or source.dtype in ("float32", "float64", *numbers))
    axes = normal_axes(context.integers(1, "axes") or [], source.rank or 1)
    if not axes and not attribute(node, "noop_with_empty_axes"):
        axes = list(range(source.rank))
    source, recipe = _reduced(context, node, name, axes)
    if context.output_shape:
        _collapse(context, source, axes, recipe)
    else:
        output = context.memory.allocate(recipe[1].dtype, (1,) * source.rank)
        context.define(emit_passes(context, source, axes, recipe, output, True).permuted([]))


@lowers("GlobalAveragePool", "GlobalMaxPool")
def lower_global_pool(context: Context, node: ir.Node) -> None:
    axes = list(range(2, context.floats().rank))
    source, recipe = _reduced(
        context, node, "Max" if node.op_type == "GlobalMaxPool" else "Mean", axes
    )
    _collapse(context, source, axes, recipe)


def _place_of_extreme(context: Context, source: View, axis: int, op: str) -> Recipe:
    size, x = source.shape[axis], load(source)
    context.require(size - minimum(product(context.output_shape), 1), "its axis is empty")
    context.require(2**31 - 1 - size, "its axis is too long")
    position = context.position(source.shape, axis, "int32")
    found = x.compare("equal", result(0, x.dtype)).apply("or", x.compare("unequal", x))
    last = attribute(context.node, "select_last_index")
    place = Pass("max" if last else "min", where(found, position, -1 if last else 2**31 - 1))
    return [Pass(op, x), place], result(1, "int32")


@lowers("ArgMax", "ArgMin")
def lower_arg_extreme(context: Context, node: ir.Node) -> None:
    source, op = context.input(), "max" if node.op_type == "ArgMax" else "min"
    (axis,) = normal_axes([attribute(node, "axis", 0)], source.rank)
    passes, place = _place_of_extreme(context, source, axis, op)
    _collapse(context, source, [axis], (passes, place.cast("int64")))


@lowers("Hardmax")
def lower_hardmax(context: Context, node: ir.Node) -> None:
    source, flattens = context.floats(), context.opset < 13
    (axis,) = normal_axes([attribute(node, "axis", 1 if flattens else -1)], source.rank)
    if flattens:
        source = context.reshaped(source, (*source.shape[:axis], product(source.shape[axis:])))
    passes, place = _place_of_extreme(context, source, axis, "max")
    is_it = context.position(source.shape, axis, "int32").compare("equal", place)
    output = context.like(source, source.shape)
    emit_passes(context, source, [axis], (passes, is_it.cast("float32")), output, collapses=False)
    context.define(context.reshaped(output, context.output_shape))
