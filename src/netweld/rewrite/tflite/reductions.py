"""Reductions merge with each other, and with the TRANSPOSE before them."""

import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.regions import inverse_of
from netweld.rewrite.tflite.building import REDUCTIONS, described_like, indices, rebuilt, transposed
from netweld.rewrite.tflite.matching import is_float32, is_rewritable, producer
from netweld.rewrite.tflite.transposes import plain_permutation


def reduced_axes(node: ir.Node, context: Context) -> list[int] | None:
    """Sorted and non-negative."""
    listed, rank = plain_constant(input_at(node, 1)), context.facts.rank(input_at(node, 0))
    if listed is None or listed.dtype.kind != "i" or not rank or not is_rewritable(node):
        return None
    axes = listed.ravel().tolist()
    return sorted({axis % rank for axis in axes}) if all(-rank <= a < rank for a in axes) else None


@rule(*REDUCTIONS, domain=DOMAIN)
def merge_tflite_reductions(node: ir.Node, context: Context) -> Outcome:
    """MEAN(MEAN(x, a), b)  ->  MEAN(x, a and b), and likewise for sums, products and extremes"""
    inner = producer(input_at(node, 0), node.op_type)
    if inner is None:
        return None
    first, second = reduced_axes(inner, context), reduced_axes(node, context)
    if first is None or second is None:
        return None
    x, keeps = operands(inner)[0], bool(option(inner, "keep_dims"))
    if not all(map(is_float32, (x, inner.outputs[0], node.outputs[0]))):
        return Declined("the first result is rounded to integers")
    if use_count(inner.outputs[0]) > 1:
        return Declined("the first result is also read elsewhere")
    left = [a for a in range(context.facts.rank(x) or 0) if keeps or a not in first]
    later = [left[axis] for axis in second]
    if keeps != bool(option(node, "keep_dims")) and not (keeps and set(first) <= set(later)):
        return Declined("only one of them keeps its axes")
    if not node.op_type.startswith("REDUCE_M") and (
        declined := magnified(node.outputs[0], context)
    ):
        return declined
    return Replacement.of(
        node, rebuilt(node, [x, indices(sorted({*first, *later}), context, "axes")], context)
    )


@rule(*REDUCTIONS, domain=DOMAIN)
def fold_tflite_transpose_into_reduction(node: ir.Node, context: Context) -> Outcome:
    """MEAN(TRANSPOSE(x), axes)  ->  MEAN(x, the same axes of x)

    Where the axes that are left change places, the TRANSPOSE moves to the smaller result.
    """
    source = producer(input_at(node, 0), "TRANSPOSE")
    order = plain_permutation(source)
    axes = reduced_axes(node, context) if order else None
    if (
        source is None
        or order is None
        or not axes
        or len(order) != context.facts.rank(node.inputs[0])
    ):
        return None
    left = [
        axis for place, axis in enumerate(order) if option(node, "keep_dims") or place not in axes
    ]
    after = [sorted(left).index(axis) for axis in left]
    if after != sorted(after) and use_count(source.outputs[0]) > 1:
        return Declined("the TRANSPOSE is also read elsewhere")
    original = indices(sorted(order[axis] for axis in axes), context, "axes")
    y, result = rebuilt(node, [source.inputs[0], original], context), node.outputs[0]
    if after != sorted(after):
        y = transposed(described_like(y, result, result, inverse_of(after)), after, context)
    return Replacement.of(node, y)
