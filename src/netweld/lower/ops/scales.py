"""What a Resize node asks for along each axis, from constants, from sizes or from data."""

from functools import reduce

import onnx_ir as ir

from netweld.dims import truncate_float32
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need, static
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.ops.stretches import TRANSFORMS, Stretch
from netweld.program.expression import Expr, constant, load
from netweld.program.interpreter import computed
from netweld.program.view import View
from netweld.shapes.facts import Real

# A scale that is computed from sizes reaches a kernel as a size: an integer, in these parts of 1.
_SCALE_PARTS = 2.0**40


def _folded(number: Expr) -> Expr:
    array = computed(number, ())
    return number if array is None else constant(float(array))


def _floats(context: Context, node: ir.Node, index: int) -> list[Expr] | None:
    """Old exporters get a target size by dividing it by the input's."""
    value = input_at(node, index)
    if value is None or context.shape(value) == (0,):
        return None
    need(len(context.shape(value)) == 1)
    (count,), numbers = static(context.shape(value)), []
    for place, item in enumerate(context.shapes.of(value).elements or [None] * count):
        if isinstance(item, float):
            numbers.append(constant(item))
        elif isinstance(item, Real) and item.formula is not None:
            parts = truncate_float32(("mul", item.formula, _SCALE_PARTS))
            need(context.knows([parts]))
            numbers.append(_folded(constant(parts) / _SCALE_PARTS))
        else:
            numbers.append(load(context.floats(index).sliced(0, place, 1).permuted([])))
    return numbers


def _is_old(context: Context, node: ir.Node) -> bool:
    return node.op_type == "Upsample" or context.opset < 11


def resized_axes(node: ir.Node, rank: int) -> list[int]:
    return [normal_axes([axis], rank)[0] for axis in attribute(node, "axes") or range(rank)]


def scales_of(context: Context, node: ir.Node) -> list[Expr] | None:
    """None where each axis is simply stretched to a given size."""
    if listed := attribute(node, "scales"):
        return list(map(constant, listed))
    scales = _floats(context, node, 1 if _is_old(context, node) else 2)
    policy = attribute(node, "keep_aspect_ratio_policy", "stretch")
    if scales or policy == "stretch":
        return scales
    shape, counts = context.shape(node.inputs[0]), context.sizes(3) or []
    axes, pick = resized_axes(node, len(shape)), "min" if policy == "not_larger" else "max"
    need(len(counts) == len(axes) > 0)
    ratios = (constant(count) / shape[axis] for count, axis in zip(counts, axes, strict=True))
    return [_folded(reduce(lambda a, b: a.apply(pick, b), ratios))] * len(axes)


def stretches_of(context: Context, node: ir.Node, source: View) -> list[Stretch]:
    default = "asymmetric" if _is_old(context, node) else "half_pixel"
    transform = attribute(node, "coordinate_transformation_mode", default)
    crops, shape = transform == "tf_crop_and_resize", context.output_shape
    axes, scales = resized_axes(node, source.rank), scales_of(context, node)
    whole = [constant(0)] * len(axes) + [constant(1)] * len(axes)
    bounds = (_floats(context, node, 1) if crops else None) or whole
    need(transform in TRANSFORMS and len(bounds) == 2 * len(axes) == 2 * len(scales or axes))
    if not crops and shape == source.shape:
        return []
    return [
        Stretch(
            axis,
            transform,
            source.shape[axis],
            shape[axis],
            scales[n] if scales else None,
            *bounds[n :: len(axes)],
        )
        for n, axis in enumerate(axes)
    ]
