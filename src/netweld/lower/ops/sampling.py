"""AffineGrid, and GridSample: a weighted sum of loads, at positions that the loop computes."""

import operator
from dataclasses import replace
from functools import reduce

import onnx_ir as ir

from netweld.dims import maximum, minimum, product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.stretches import cubic_weight
from netweld.program.expression import Expr, constant, load, take, where

_SHIFTS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_MAX_LOADS = 16
_CUBIC_SLOPE = -0.75


def _weight(mode: str, distance: Expr) -> Expr:
    if mode == "linear":
        return distance.like(1) - distance
    return cubic_weight(distance, _CUBIC_SLOPE)


def _reflected(index: Expr, low: float, length: Expr) -> Expr:
    period, index = length * 2, index - low
    return length - (index - (index / period).apply("floor") * period - length).apply("abs") + low


def _taps(node: ir.Node, mode: str, unit: Expr, size: Expr) -> list[tuple[Expr, Expr, Expr | None]]:
    """Along one axis: an index that is always inside, its weight, and whether it counts."""
    aligned, padding = attribute(node, "align_corners"), attribute(node, "padding_mode", "zeros")
    at = (unit + 1) * 0.5 * (size - 1) if aligned else ((unit + 1) * size - 1) * 0.5
    taps = []
    for shift in _SHIFTS[mode]:
        index = at.apply("round") if mode == "nearest" else at.apply("floor") + shift
        weight = _weight(mode, (index - at).apply("abs")) if mode != "nearest" else constant(1)
        if padding == "reflection":
            index = _reflected(index, 0, size - 1) if aligned else _reflected(index, -0.5, size)
        # NaN fails the comparison, and so becomes 0.
        inside = where(index.compare("greater", 0), index, 0).apply("at_most", size - 1)
        counts = inside.compare("equal", index) if padding == "zeros" else None
        taps.append((inside.cast("int32").cast("int64"), weight, counts))
    return taps


@lowers("GridSample", unless=f"where one output takes more than {_MAX_LOADS} inputs")
def lower_grid_sample(context: Context, node: ir.Node) -> None:
    source, grid, shape = context.floats(), context.plain(context.floats(1)), context.output_shape
    mode, rank = attribute(node, "mode", "linear").removeprefix("bi"), source.rank - 2
    need(mode in _SHIFTS and rank > 0 and len(_SHIFTS[mode]) ** rank <= _MAX_LOADS)
    need(attribute(node, "padding_mode", "zeros") in ("zeros", "border", "reflection"))
    grid = context.taken_as(grid, (shape[0], *shape[2:], rank))
    source = context.taken_as(source, (*shape[:2], *source.shape[2:]))
    wide = context.setting.typical(shape[1]) * 2 >= context.lanes
    source = context.blocked(source) if wide else context.plain(source)
    origin = replace(source, shape=shape, strides=(*source.strides[:2], *[0] * rank))
    taps = []
    for axis, size in enumerate(source.shape[2:]):
        context.require(size - minimum(product(shape), 1), "its input is empty")
        context.require(2**24 - size, "its input is too long for float positions")
        unit = grid.sliced(rank + 1, rank - 1 - axis, 1).permuted(range(rank + 1))
        taps.append(_taps(node, mode, load(unit.with_axis(1, shape[1])), constant(size)))

    def sample(axis: int, offset: Expr) -> Expr:
        if axis == rank:
            return take(origin, offset)
        terms = []
        for index, weight, counts in taps[axis]:
            value = sample(axis + 1, offset + index * source.strides[axis + 2])
            terms.append((value if counts is None else where(counts, value, 0)) * weight)
        return reduce(operator.add, terms)

    output = context.memory.allocate("float32", shape, blocked=source.blocked)
    context.define(context.emit(output, sample(0, constant(0, "int64"))))


@lowers("AffineGrid")
def lower_affine_grid(context: Context, node: ir.Node) -> None:
    """Each coordinate gets a plane of its own, as GridSample reads them."""
    shape = context.output_shape
    rank, last = len(shape) - 2, len(shape) - 1
    matrices = context.taken_as(context.plain(context.floats()), (shape[0], rank, rank + 1))

    def column(number: int) -> Expr:
        strides = (matrices.strides[0], *[0] * rank, matrices.strides[1])
        return load(replace(matrices.sliced(2, number, 1), shape=shape, strides=strides))

    total = column(rank)
    for axis, size in enumerate(shape[1:-1], 1):
        # From the far end, where ONNX Runtime puts a lone point.
        steps = (context.position(shape, axis) - (size - 1)).cast("float32") * 2
        is_aligned = attribute(node, "align_corners")
        unit = steps / maximum(size - 1, 1) + 1 if is_aligned else (steps + (size - 1)) / size
        total += column(rank - axis) * unit
    output = context.memory.allocate("float32", shape, [last, *range(last)])
    context.define(context.emit(output, total))
