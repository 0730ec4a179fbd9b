"""Builds the nodes that read and rearrange a tensor's sizes when the model runs."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.rewrite.engine.context import Context


def sizes_at(context: Context, x: ir.Value, axes: int | Sequence[int]) -> ir.Value:
    return context.op("Gather", context.op("Shape", x), context.int64(axes))


def unsqueezed(context: Context, x: ir.Value, axis: int = 0) -> ir.Value:
    return context.op_with_axes("Unsqueeze", x, [axis])


def reshaped(context: Context, x: ir.Value, parts: Sequence[ir.Value]) -> ir.Value:
    """To the parts laid end to end, in which a 0 is a size."""
    shape = context.op("Concat", *parts, axis=0)
    return context.needing_opset(context.op("Reshape", x, shape, allowzero=1), 14)


def moved_axis(context: Context, x: ir.Value, rank: int, source: int, target: int) -> ir.Value:
    order = [axis for axis in range(rank) if axis != source]
    order.insert(target, source)
    return x if source == target else context.op("Transpose", x, perm=order)
