"""Resize: a weighted sum of loads, from a table of positions and weights per axis."""

import math
import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, ceil_div, maximum, minimum, product, truncate_float32
from netweld.graph.query import Array, attribute, input_at
from netweld.lower.context import Context, NoKernel, need
from netweld.lower.ops.indexing import without_stride
from netweld.lower.ops.reduction import collapsed, normal_axes
from netweld.lower.registry import lowers
from netweld.program.expression import Expr, constant, load, result, take, where
from netweld.program.kernels import Pass
from netweld.program.tables import SCALE_PARTS
from netweld.program.view import View, replaced
from netweld.shapes.facts import Real

_SHIFTS = {"nearest": (0,), "linear": (0, 1), "cubic": (-1, 0, 1, 2)}
_ROUNDINGS = ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
_TRANSFORMS = (
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "tf_half_pixel_for_nn",
    "align_corners",
    "tf_crop_and_resize",
)
# From this growth on, a pass over the small input costs little beside one over the output.
_STEEP_GROWTH = 16


@dataclass(frozen=True)
class _Stretch:
    """A `scale` of 0 stands for `count / size`; one that is a size counts `SCALE_PARTS`."""

    axis: int
    transform: str
    size: Size
    count: Size
    scale: float | Size
    start: float
    end: float

    @property
    def coordinates(self) -> tuple[Size | float | str, ...]:
        return self.transform, self.size, self.count, self.scale, self.start, self.end


def _floats(context: Context, node: ir.Node, index: int) -> Array | None:
    value = input_at(node, index)
    return None if value is None or context.shape(value) == (0,) else context.array(index)


def _scales(context: Context, node: ir.Node, index: int) -> list[float | Size] | None:
    """Old exporters get a target size by dividing it by the input's."""
    value = input_at(node, index)
    if value is None or context.shape(value) == (0,):
        return attribute(node, "scales") and list(attribute(node, "scales"))
    scales: list[float | Size] = []
    for item in context.shapes.of(value).elements or [None]:
        if isinstance(item, Real) and item.formula is not None:
            parts = truncate_float32(("mul", item.formula, SCALE_PARTS))
            need(context.knows([parts]))
            scales.append(parts / SCALE_PARTS if isinstance(parts, int) else parts)
        elif isinstance(item, float):
            scales.append(item)
        else:
            raise NoKernel
    return scales


def _stretches(context: Context, node: ir.Node, source: View) -> list[_Stretch]:
    is_old = node.op_type == "Upsample" or context.opset < 11
    transform = attribute(
        node, "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    crops = transform == "tf_crop_and_resize"
    axes = [normal_axes([a], source.rank)[0] for a in attribute(node, "axes") or range(source.rank)]
    scales = _scales(context, node, 1 if is_old else 2)
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    if scales is None and policy != "stretch":
        sizes = [source.shape[axis] for axis in axes]
        need(all(isinstance(size, int) and size for size in sizes))
        ratios = context.array(3).astype(np.float32) / np.array(sizes, np.float32)
        scales = [float(ratios.min() if policy == "not_larger" else ratios.max())] * len(axes)
    scales = scales or [0.0] * len(axes)
    roi = _floats(context, node, 1) if crops else None
    bounds = [0.0] * len(axes) + [1.0] * len(axes) if roi is None else roi.reshape(-1).tolist()
    need(transform in _TRANSFORMS and len(bounds) == 2 * len(axes) == 2 * len(scales))
    stretches = [
        _Stretch(axis, transform, source.shape[axis], context.output_shape[axis], scale, *ends)
        for axis, scale, ends in zip(
            axes, scales, zip(bounds, bounds[len(axes) :], strict=False), strict=True
        )
    ]
    if not crops and context.output_shape == source.shape:
        return []
    return [
        s
        for s in stretches
        if s.size != s.count or s.scale not in (0, 1) or (s.start, s.end) != (0, 1)
    ]


def _origin(source: View, stretches: list[_Stretch]) -> View:
    for stretch in stretches:
        source = without_stride(
            source, stretch.axis, replaced(source.shape, stretch.axis, stretch.count)
        )
    return source


def _filtered(context: Context, node: ir.Node, source: View, stretch: _Stretch) -> View:
    """Antialiasing widens the filter as the axis shrinks, so its taps are an axis to sum over."""
    mode, axis = attribute(node, "mode"), stretch.axis
    need(stretch.transform != "tf_crop_and_resize")
    reach = len(_SHIFTS[mode]) // 2
    if not isinstance(stretch.scale, float):
        raise NoKernel
    if stretch.scale:
        radius: Size = math.ceil(reach / min(stretch.scale, 1))
    else:
        need(isinstance(stretch.count, int) and stretch.count)
        radius = maximum(ceil_div(stretch.size * reach, stretch.count), reach)
    origin = _origin(source, [stretch]).with_axis(source.rank, 2 * radius)

    def table(function: str, dtype: str, *options: float | str) -> Expr:
        arguments = (radius, *options, *stretch.coordinates)
        view = context.table(function, arguments, dtype, (stretch.count, 2 * radius))
        for other in range(source.rank):
            view = view if other == axis else view.with_axis(other, source.shape[other])
        return load(view)

    term = take(origin, table("filter_positions", "int64") * source.strides[axis])
    term *= table("filter_weights", "float32", mode, *_cubic_options(node))
    total = collapsed(context, origin, [source.rank], ([Pass("add", term)], result()))
    return total.permuted(range(source.rank))


def _cubic_options(node: ir.Node) -> tuple[float, int]:
    return attribute(node, "cubic_coeff_a", -0.75), attribute(node, "exclude_outside", 0)


def _sampled(context: Context, node: ir.Node, source: View, stretches: list[_Stretch]) -> View:
    mode, origin = attribute(node, "mode", "nearest"), _origin(source, stretches)
    shape = origin.shape

    def table(function: str, dtype: str, stretch: _Stretch, *options: float | str) -> Expr:
        arguments = (*options, *stretch.coordinates)
        return context.table_along(function, arguments, dtype, shape, stretch.axis)

    def weight(stretch: _Stretch, shift: int) -> Expr:
        if mode == "linear":
            return table("linear_weights", "float32", stretch, shift)
        return table("cubic_weights", "float32", stretch, shift, *_cubic_options(node))

    def sample(remaining: list[_Stretch], offset: Expr) -> Expr:
        if not remaining:
            return take(origin, offset)
        stretch, rounding = remaining[0], "floor"
        if mode == "nearest" and (node.op_type == "Upsample" or context.opset < 11):
            rounding = "by_scale"
        elif mode == "nearest":
            rounding = attribute(node, "nearest_mode", "round_prefer_floor")
            need(rounding in _ROUNDINGS)
        terms = []
        for shift in _SHIFTS[mode]:
            position = table("resize_positions", "int64", stretch, rounding, shift)
            term = sample(remaining[1:], offset + position * source.strides[stretch.axis])
            terms.append(term if mode == "nearest" else term * weight(stretch, shift))
        return reduce(operator.add, terms)

    formula = sample(stretches, constant(0, "int64"))
    for stretch in stretches:
        if stretch.transform == "tf_crop_and_resize":
            inside = table("resize_inside", "bool", stretch)
            formula = where(inside, formula, attribute(node, "extrapolation_value", 0))
    return context.emit(context.like(source, shape), formula)


@lowers(
    "Resize",
    "Upsample",
    unless="by scales or sizes that depend on data, interpolating integers, "
    "or antialiasing a crop or to a symbolic size",
)
def lower_resize(context: Context, node: ir.Node) -> None:
    source, shape, mode = context.input(), context.output_shape, attribute(node, "mode", "nearest")
    need(mode in _SHIFTS and source.rank == len(shape))
    need(mode == "nearest" or source.dtype == "float32")
    stretches = _stretches(context, node, source)
    moved = {stretch.axis: stretch for stretch in stretches}
    for axis, (size, count) in enumerate(zip(source.shape, shape, strict=True)):
        if axis in moved:
            context.require(size - minimum(count, 1), "it cannot stretch an empty axis")
        else:
            context.require_equal(size, count)
    typical = context.setting.typical
    steep = typical(product(shape)) >= _STEEP_GROWTH * typical(product(source.shape))
    if source.blocked in moved or (steep and node.outputs[0].is_graph_output()):
        source = context.plain(source)
    # Shrinking comes first, and the innermost axis, which needs gathers, while the tensor is small.
    stretches.sort(
        key=lambda s: (1, -s.axis) if typical(s.count) > typical(s.size) else (0, s.axis)
    )
    loads = len(_SHIFTS[mode]) ** len(stretches)
    if attribute(node, "antialias") and mode != "nearest":
        for stretch in stretches:
            source = _filtered(context, node, source, stretch)
    elif source.blocked is None or loads > 4 or (loads == 4 and steep):
        for stretch in stretches:
            source = _sampled(context, node, source, [stretch])
    elif stretches:
        source = _sampled(context, node, source, stretches)
    context.define(source)
