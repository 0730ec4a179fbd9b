"""Ops that make a tensor from its positions."""

import math

import onnx_ir as ir

from netweld.graph.query import attribute
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import scalar
from netweld.lower.ops.reduction import normal_axes
from netweld.program.expression import constant, load, where

_WINDOWS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@lowers("ConstantOfShape")
def lower_fill(context: Context, node: ir.Node) -> None:
    value, dtype = attribute(node, "value"), context.dtype(node.outputs[0])
    number = constant(0 if value is None else value.numpy().item(), dtype)
    context.define(context.table((), lambda: number).broadcast_to(context.output_shape))


@lowers("Range")
def lower_range(context: Context, node: ir.Node) -> None:
    start, step, shape = scalar(context, 0), scalar(context, 2), context.output_shape
    at = context.position(shape, 0).cast(start.dtype)
    context.define(context.filled(shape, start + at.apply("rounded_mul", step)))


@lowers("EyeLike")
def lower_eye(context: Context, node: ir.Node) -> None:
    shape = context.output_shape
    need(len(shape) == 2)
    distance = context.position(shape, 1) - context.position(shape, 0)
    on_diagonal = distance.compare("equal", attribute(node, "k", 0))
    context.define(context.filled(shape, on_diagonal.cast(context.dtype(node.outputs[0]))))


@lowers("OneHot")
def lower_one_hot(context: Context, node: ir.Node) -> None:
    indices, values = context.plain(context.input()), context.plain(context.input(2))
    shape = context.output_shape
    (axis,) = normal_axes([attribute(node, "axis", -1)], len(shape))
    context.require(shape[axis] - 1, "its depth is not positive")
    values = context.taken_as(values, (2,))
    off, on = (load(values.sliced(0, n, 1).permuted([])) for n in range(2))
    index = load(indices.with_axis(axis, shape[axis])).cast("int64")
    index = where(index.compare("less", 0), index + shape[axis], index)
    is_hot = index.compare("equal", context.position(shape, axis))
    context.define(context.filled(shape, where(is_hot, on, off)))


@lowers(*_WINDOWS)
def lower_window(context: Context, node: ir.Node) -> None:
    shape = context.output_shape
    period = shape[0] if attribute(node, "periodic", 1) else shape[0] - 1
    angle = context.position(shape, 0).cast("float32") / period * (2 * math.pi)
    first, *others = _WINDOWS[node.op_type]
    if node.op_type == "HammingWindow" and context.opset >= 29:
        first, others = attribute(node, "alpha", 0.54), [-attribute(node, "beta", 0.46)]
    total = constant(first)
    for harmonic, factor in enumerate(others, 1):
        total += (angle * harmonic).apply("cos") * factor
    context.define(context.filled(shape, total.cast(context.dtype(node.outputs[0]))))
