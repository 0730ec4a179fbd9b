"""Resize: a weighted sum of loads, from a table of positions and weights per axis."""

import itertools
import math
import operator
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, ceil_div, maximum, minimum, product
from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, NoKernel, along, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.indexing import without_stride
from netweld.lower.ops.reduction import collapsed
from netweld.lower.ops.scales import stretches_of
from netweld.lower.ops.stretches import ROUNDINGS, Filter, Stretch
from netweld.program.expression import Expr, constant, load, result, take, where
from netweld.program.kernels import Pass
from netweld.program.view import Shape, View, replaced

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}
# From this growth on, a pass over the small input costs little beside one over the output.
_STEEP_GROWTH = 16
# Bytes with their channels last are interpolated with whole weights, in these parts of 1.
_FIXED_POINT = 1024


def _origin(source: View, stretches: list[Stretch]) -> View:
    for stretch in stretches:
        source = without_stride(
            source, stretch.axis, replaced(source.shape, stretch.axis, stretch.count)
        )
    return source


def _filter(node: ir.Node) -> Filter:
    is_cubic, widens = attribute(node, "mode") == "cubic", bool(attribute(node, "antialias"))
    slope = attribute(node, "cubic_coeff_a", -0.75) if is_cubic else None
    return Filter(slope, widens, bool(attribute(node, "exclude_outside")) and (is_cubic or widens))


def _taps(context: Context, stretch: Stretch, kind: Filter, radius: Size) -> tuple[View, View]:
    """Indices and weights, as (tap, output). Those of a filter that widens do not sum to 1."""

    def index(tap: Expr, at: Expr) -> Expr:
        return stretch.clamped(stretch.neighbour(tap + (1 - radius), at))

    def weight(tap: Expr, at: Expr) -> Expr:
        own = stretch.weight(kind, tap + (1 - radius), at)
        if kind.widens or not kind.excludes_outside:
            return own
        shifts = range(1 - kind.reach, 1 + kind.reach)
        return own / reduce(operator.add, (stretch.weight(kind, tap.like(n), at) for n in shifts))

    shape = (2 * radius, stretch.count)
    return context.table(shape, index), context.table(shape, weight)


def _filtered(context: Context, node: ir.Node, source: View, stretch: Stretch) -> View:
    """Antialiasing widens the filter as the axis shrinks, so its taps are an axis to sum over."""
    kind, axis, scale = _filter(node), stretch.axis, stretch.scale
    need(stretch.transform != "tf_crop_and_resize")
    if scale is None:
        radius = maximum(ceil_div(stretch.size * kind.reach, maximum(stretch.count, 1)), kind.reach)
    elif scale.op == "constant" and isinstance(scale.number, float):
        radius = math.ceil(kind.reach / min(scale.number, 1))
    else:
        raise NoKernel
    origin = _origin(source, [stretch]).with_axis(source.rank, 2 * radius)

    def spread(table: View) -> Expr:
        table = table.permuted([1, 0])
        for other in range(source.rank):
            table = table if other == axis else table.with_axis(other, source.shape[other])
        return load(table)

    index, weight = map(spread, _taps(context, stretch, kind, radius))
    passes = [Pass("add", take(origin, index * source.strides[axis]) * weight), Pass("add", weight)]
    total = collapsed(context, origin, [source.rank], (passes, result(0) / result(1)))
    return total.permuted(range(source.rank))


def _rounding(context: Context, node: ir.Node) -> str:
    if node.op_type == "Upsample" or context.opset < 11:
        return "by_scale"
    rounding: str = attribute(node, "nearest_mode", "round_prefer_floor")
    need(rounding in ROUNDINGS)
    return rounding


def _extrapolated(context: Context, stretches: list[Stretch], shape: Shape, value: Expr) -> Expr:
    for stretch in stretches:
        if stretch.transform == "tf_crop_and_resize":
            inside = context.table_along(shape, stretch.axis, stretch.is_inside)
            value = where(inside, value, attribute(context.node, "extrapolation_value", 0))
    return value


def _sampled(context: Context, node: ir.Node, source: View, stretches: list[Stretch]) -> View:
    kind, origin = _filter(node), _origin(source, stretches)
    shape = origin.shape

    def sample(remaining: list[Stretch], offset: Expr) -> Expr:
        if not remaining:
            return take(origin, offset)
        stretch, *others = remaining
        axis, stride = stretch.axis, source.strides[stretch.axis]
        if attribute(node, "mode", "nearest") == "nearest":
            entry = partial(stretch.nearest, _rounding(context, node))
            return sample(others, offset + context.table_along(shape, axis, entry) * stride)
        terms, tables = [], _taps(context, stretch, kind, kind.reach)
        for tap in range(2 * kind.reach):
            rows = (table.sliced(0, tap, 1).permuted([1]) for table in tables)
            index, weight = (load(along(row, axis, shape)) for row in rows)
            terms.append(sample(others, offset + index * stride) * weight)
        return reduce(operator.add, terms)

    formula = _extrapolated(context, stretches, shape, sample(stretches, constant(0, "int64")))
    return context.emit(context.like(source, shape), formula)


def _interpolated_bytes(context: Context, source: View, stretches: list[Stretch]) -> View:
    """The result is cut, not rounded, so its last bit counts: this is ONNX Runtime's arithmetic."""
    origin = _origin(source, stretches)
    is_fixed = source.rank == 4 and [stretch.axis for stretch in stretches] == [1, 2]
    dtype, per_axis = "int32" if is_fixed else "float32", []
    for stretch in stretches:
        entries = (partial(stretch.edge_index, n) for n in range(2))
        indices = [context.table_along(origin.shape, stretch.axis, entry) for entry in entries]
        entries = (partial(stretch.edge_weight, n, _FIXED_POINT * is_fixed) for n in range(2))
        weights = [context.table_along(origin.shape, stretch.axis, entry) for entry in entries]
        per_axis.append(
            [(i * source.strides[stretch.axis], w) for i, w in zip(indices, weights, strict=True)]
        )
    terms = []
    for corner in itertools.product(*per_axis):
        offsets, shares = zip(*reversed(corner), strict=True)
        pixel = take(origin, reduce(operator.add, offsets)).cast(dtype)
        terms.append(reduce(operator.mul, (*shares, pixel)))
    total = reduce(operator.add, terms).unfused()
    total = total / _FIXED_POINT**2 if is_fixed else total
    formula = _extrapolated(context, stretches, origin.shape, total).cast(source.dtype)
    return context.emit(context.like(source, origin.shape), formula)


def _image_axes(stretches: list[Stretch], moved: list[Stretch]) -> list[Stretch]:
    """Both axes of an image, even if one stays as it is."""
    by_axis = {stretch.axis: stretch for stretch in stretches}
    last = max(by_axis)
    for pair in ([last - 1, last], [1, 2]):
        if {stretch.axis for stretch in moved} <= set(pair) <= by_axis.keys():
            return [by_axis[axis] for axis in pair]
    need(len(moved) <= 3)
    return sorted(moved, key=lambda stretch: stretch.axis)


def _resampled(context: Context, node: ir.Node, source: View, stretches: list[Stretch]) -> View:
    mode, typical = attribute(node, "mode", "nearest"), context.setting.typical
    steep = typical(product(context.output_shape)) >= _STEEP_GROWTH * typical(product(source.shape))
    if steep and node.outputs[0].is_graph_output():
        source = context.plain(source)
    # Shrinking comes first, and the innermost axis, which needs gathers, while the tensor is small.
    stretches.sort(
        key=lambda s: (1, -s.axis) if typical(s.count) > typical(s.size) else (0, s.axis)
    )
    loads = _TAPS[mode] ** len(stretches)
    if attribute(node, "antialias") and mode != "nearest":
        for stretch in stretches:
            source = _filtered(context, node, source, stretch)
    elif source.blocked is None or loads > 4 or (loads == 4 and steep):
        for stretch in stretches:
            source = _sampled(context, node, source, [stretch])
    else:
        source = _sampled(context, node, source, stretches)
    return source


@lowers(
    "Resize",
    "Upsample",
    unless="interpolating integers of more than 8 bits, or antialiasing a crop or by a scale that "
    "is not constant",
)
def lower_resize(context: Context, node: ir.Node) -> None:
    source, shape, mode = context.input(), context.output_shape, attribute(node, "mode", "nearest")
    need(mode in _TAPS and source.rank == len(shape))
    stretches = stretches_of(context, node, source)
    moved = {stretch.axis: stretch for stretch in stretches if not stretch.is_identity}
    for axis, (size, count) in enumerate(zip(source.shape, shape, strict=True)):
        if axis in moved:
            context.require(size - minimum(count, 1), "it cannot stretch an empty axis")
        else:
            context.require_equal(size, count)
    source, moving = context.plain(source) if source.blocked in moved else source, [*moved.values()]
    if not moving:
        context.define(source)
    elif mode == "nearest" or source.dtype == "float32":
        context.define(_resampled(context, node, source, moving))
    elif source.dtype not in ("uint8", "int8"):
        raise NoKernel
    elif mode == "linear" and not attribute(node, "antialias"):
        source = context.plain(source)
        context.define(_interpolated_bytes(context, source, _image_axes(stretches, moving)))
    else:
        wide = context.emit(
            context.like(source, source.shape, "float32"), load(source).cast("float32")
        )
        wide, limits = _resampled(context, node, wide, moving), np.iinfo(source.dtype)
        rounded = (
            load(wide).apply("round").apply("at_least", limits.min).apply("at_most", limits.max)
        )
        context.define(
            context.emit(context.like(wide, shape, source.dtype), rounded.cast(source.dtype))
        )
