"""Scales and shifts with no layer near."""

import math

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, is_op, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.elementwise import AFFINE_OPS, Affine, affine_of
from netweld.rewrite.patterns.last_bit import magnified

_OUT_OF_RANGE = Declined("the merged constants would leave the range of their type")


@rule(*AFFINE_OPS)
def merge_affine_chain(node: ir.Node, context: Context) -> Outcome:
    """(x * a + b) * c + d  ->  x * (a * c) + (b * c + d)

    A chain with a BatchNormalization in it becomes that one op, if all constants are per-channel.
    Floating point only, never where a large shift rounds on purpose, and never where the last bit
    decides.
    """
    if not any(context.producer(value, *AFFINE_OPS) for value in node.inputs):
        return None
    whole, chain = affine_of(node, context), [node]
    while whole is not None and len(chain) < 3 and use_count(whole.input) == 1:
        source = context.producer(whole.input, *AFFINE_OPS)
        inner = affine_of(source, context)
        if source is None or inner is None:
            return None
        if _merged_elements(inner, whole) > _affordable_elements(inner, whole, context):
            return Declined("the merged constants would be larger than the fold limit allows")
        with np.errstate(all="ignore"):
            if inner.cancels_digits() or inner.swallows_shift_of(whole):
                return Declined("a shift is large enough to cancel significant digits")
            whole = inner.then(whole)
        chain.append(source)
        norm = next((link for link in chain if is_op(link, "BatchNormalization")), None)
        if norm is not None and (outcome := _as_normalization(whole, norm, node, context)):
            return magnified(source.outputs[0], context) or outcome
        if len(whole.constants) < len(chain):
            return magnified(source.outputs[0], context) or _as_arithmetic(whole, node, context)
    return None


def _merged_elements(inner: Affine, outer: Affine) -> int:
    shapes = [part.shape for part in inner.constants + outer.constants]
    rank = max(map(len, shapes))
    padded = ((1,) * (rank - len(shape)) + shape for shape in shapes)
    return math.prod(map(max, zip(*padded, strict=True)))


def _affordable_elements(inner: Affine, outer: Affine, context: Context) -> float:
    sizes = [part.size for part in inner.constants + outer.constants]
    scales = inner.scale is not None or outer.scale is not None
    shifts = inner.shift is not None or outer.shift is not None
    return (sum(sizes) + context.fold_limit / inner.dtype.itemsize) / (scales + shifts)


def _as_arithmetic(whole: Affine, node: ir.Node, context: Context) -> Outcome:
    result = whole.input
    for op_type, part in (("Mul", whole.scale), ("Add", whole.shift)):
        if part is not None:
            if (rounded := whole.rounded(part)) is None:
                return _OUT_OF_RANGE
            result = context.op(op_type, result, context.constant(rounded))
    return Replacement.of(node, result)


def _as_normalization(whole: Affine, norm: ir.Node, node: ir.Node, context: Context) -> Outcome:
    rank, parameters = context.facts.rank(whole.input), context.facts.static_shape(norm.inputs[1])
    if not rank or not parameters or not context.facts.same_shape(whole.input, node.outputs[0]):
        return None
    vectors = whole.per_channel(rank, 1, parameters[0])
    if vectors is None or vectors[0] is None or vectors[1] is None:
        return None
    # With mean 0, variance 1 - epsilon and this epsilon, the divisor is exactly 1 in any type.
    parts: list[Array] = [vectors[0], vectors[1], np.zeros(parameters), np.full(parameters, 0.5)]
    constants = [context.constant(r) for r in map(whole.rounded, parts) if r is not None]
    if len(constants) != len(parts):
        return _OUT_OF_RANGE
    return Replacement.of(node, context.like(norm, whole.input, *constants, epsilon=0.5))
