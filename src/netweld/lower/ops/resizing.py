"""Resize: a weighted sum of loads, from a table of positions and weights per axis."""

import operator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, minimum
from netweld.graph.query import Array, attribute, input_at
from netweld.lower.context import Context, need
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.registry import lowers
from netweld.program.expression import Expr, constant, take, where
from netweld.program.view import View, replaced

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
_MAX_LOADS = 64


@dataclass(frozen=True)
class _Stretch:
    """A `scale` of 0 stands for `count / size`."""

    axis: int
    transform: str
    size: Size
    count: Size
    scale: float
    start: float
    end: float

    @property
    def coordinates(self) -> tuple[Size | float | str, ...]:
        return self.transform, self.size, self.count, self.scale, self.start, self.end


def _floats(context: Context, node: ir.Node, index: int) -> Array | None:
    value = input_at(node, index)
    return None if value is None or context.shape(value) == (0,) else context.array(index)


def _stretches(context: Context, node: ir.Node, source: View) -> list[_Stretch]:
    is_old = node.op_type == "Upsample" or context.opset < 11
    transform = attribute(
        node, "coordinate_transformation_mode", "asymmetric" if is_old else "half_pixel"
    )
    crops = transform == "tf_crop_and_resize"
    axes = [normal_axes([a], source.rank)[0] for a in attribute(node, "axes") or range(source.rank)]
    scales = attribute(node, "scales") or _floats(context, node, 1 if is_old else 2)
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    if scales is None and policy != "stretch":
        sizes = [source.shape[axis] for axis in axes]
        need(all(isinstance(size, int) and size for size in sizes))
        ratios = context.array(3).astype(np.float32) / np.array(sizes, np.float32)
        scales = [ratios.min() if policy == "not_larger" else ratios.max()] * len(axes)
    scales = [0.0] * len(axes) if scales is None else [float(scale) for scale in scales]
    roi = _floats(context, node, 1) if crops else None
    bounds = [0.0] * len(axes) + [1.0] * len(axes) if roi is None else roi.reshape(-1).tolist()
    need(transform in _TRANSFORMS and len(bounds) == 2 * len(axes) == 2 * len(scales))
    stretches = [
        _Stretch(axis, transform, source.shape[axis], context.output_shape[axis], *rest)
        for axis, *rest in zip(axes, scales, bounds[: len(axes)], bounds[len(axes) :], strict=True)
    ]
    if not crops and context.output_shape == source.shape:
        return []
    return [
        s
        for s in stretches
        if s.size != s.count or s.scale not in (0, 1) or (s.start, s.end) != (0, 1)
    ]


def _sampled(context: Context, node: ir.Node, source: View, stretches: list[_Stretch]) -> Expr:
    mode, shape = attribute(node, "mode", "nearest"), context.output_shape
    strides = source.strides
    for stretch in stretches:
        strides = replaced(strides, stretch.axis, 0)
    origin = replace(source, shape=shape, strides=strides)

    def table(function: str, dtype: str, stretch: _Stretch, *options: float | str) -> Expr:
        arguments = (*options, *stretch.coordinates)
        return context.table_along(function, arguments, dtype, shape, stretch.axis)

    def weight(stretch: _Stretch, shift: int) -> Expr:
        if mode == "linear":
            return table("linear_weights", "float32", stretch, shift)
        options = attribute(node, "cubic_coeff_a", -0.75), attribute(node, "exclude_outside", 0)
        return table("cubic_weights", "float32", stretch, shift, *options)

    def sample(remaining: list[_Stretch], offset: Expr) -> Expr:
        if not remaining:
            return take(origin, offset)
        stretch, rounding = remaining[0], "floor"
        if mode == "nearest" and (node.op_type == "Upsample" or context.opset < 11):
            rounding = "ceil" if stretch.scale < 1 else "floor"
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
    return formula


@lowers("Resize", "Upsample", unless="with antialiasing, or scales or sizes that depend on data")
def lower_resize(context: Context, node: ir.Node) -> None:
    source, shape, mode = context.input(), context.output_shape, attribute(node, "mode", "nearest")
    need(mode in _SHIFTS and not attribute(node, "antialias") and source.rank == len(shape))
    need(mode == "nearest" or source.dtype == "float32")
    stretches = _stretches(context, node, source)
    need(len(_SHIFTS[mode]) ** len(stretches) <= _MAX_LOADS)
    moved = {stretch.axis: stretch for stretch in stretches}
    for axis, (size, count) in enumerate(zip(source.shape, shape, strict=True)):
        if axis in moved:
            context.require(size - minimum(count, 1), "it cannot stretch an empty axis")
        else:
            context.require_equal(size, count)
    if not stretches:
        context.define(source)
        return
    source = context.plain(source) if source.blocked in moved else source
    context.define(
        context.emit(context.like(source, shape), _sampled(context, node, source, stretches))
    )
