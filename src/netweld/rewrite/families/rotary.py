"""Rotary position embeddings."""

from itertools import product

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, operands, use_count
from netweld.rewrite.attention.heads import size_of
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.elementwise import float_scalar

_MAX_STEPS = 8


@rule("Add", files_only=True)
def fuse_rotary_embedding(node: ir.Node, context: Context) -> Outcome:
    """x * cos + Concat(-x[h:], x[:h]) * sin  ->  RotaryEmbedding(x, cos[:h], sin[:h])

    From opset 23. `x` is (batch, heads, positions, 2h). Both tables are the same for all heads,
    and are shown to have two equal halves.
    """
    terms = [context.producer(value, "Mul") for value in node.inputs]
    if terms[0] is None or terms[1] is None:
        return None
    sides = [[operands(term), operands(term)[::-1]] for term in filter(None, terms)]
    for (x, cos), (turned, sin) in (*product(*sides), *product(*sides[::-1])):
        shape = context.facts.shape(x) or ()
        if len(shape) != 4 or not isinstance(depth := shape[3], int) or depth % 2 or not depth:
            continue
        if not _is_quarter_turn(turned, x, depth // 2, context):
            continue
        if context.facts.dtype(x) not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
            return None
        if any(use_count(value) > 1 for value in (turned, *operands(node))):
            return Declined("an intermediate result is also read elsewhere")
        tables = [(1, 1, 1, *(context.facts.shape(table) or ()))[-4:] for table in (cos, sin)]
        if any(len(table) < 4 or table[1] != 1 or table[3] != depth for table in tables):
            return Declined("the tables are not one row per position, for all heads")
        if not context.facts.same_shape(x, node.outputs[0]):
            return Declined("the tables may widen the result")
        if not all(_has_equal_halves(table, context) for table in (cos, sin)):
            return Declined("the halves of a table may differ")
        if not context.may_use_opset(23):
            return Declined("RotaryEmbedding needs opset 23; pass --opset 23")
        halves = (_half_table(table, x, depth // 2, context) for table in (cos, sin))
        return Replacement.of(node, context.op("RotaryEmbedding", x, *halves))
    return None


def _which_half(value: ir.Value | None, x: ir.Value, half: int, context: Context) -> int | None:
    node, shape = context.producer(value, "Slice", "Split"), context.facts.shape(x) or ()
    if node is None or node.inputs[0] is not x or context.facts.shape(value) != (*shape[:3], half):
        return None
    if node.op_type == "Split":
        return list(node.outputs).index(value) if value and len(node.outputs) == 2 else None
    names = (("starts", 1), ("axes", 3), ("steps", 4))
    starts, axes, steps = (context.int_list(node, *name) for name in names)
    if axes not in ((3,), (-1,)) or steps not in ((), (1,)) or not starts:
        return None
    return {0: 0, half: 1, -half: 1}.get(starts[0])


def _is_quarter_turn(turned: ir.Value, x: ir.Value, half: int, context: Context) -> bool:
    joined = context.producer(turned, "Concat")
    if joined is None or len(joined.inputs) != 2 or attribute(joined, "axis") not in (3, -1):
        return False
    negated = context.producer(joined.inputs[0], "Neg")
    halves = (negated.inputs[0] if negated else None, joined.inputs[1])
    return [_which_half(value, x, half, context) for value in halves] == [1, 0]


def _has_equal_halves(table: ir.Value, context: Context) -> bool:
    """Follows ops that treat all columns alike, back to a constant or to Concat(a, a)."""
    for _ in range(_MAX_STEPS):
        if (array := constant_array(table)) is not None:
            low, high = np.split(array, 2, axis=-1)
            return bool(np.array_equal(low, high))
        moving = ("Unsqueeze", "Squeeze", "Reshape", "Expand", "Slice", "Gather")
        node = context.producer(table, "Concat", "Cos", "Sin", "Cast", "Mul", *moving)
        if node is None:
            return False
        source, *others = operands(node)
        before, after = (context.facts.shape(value) or (0,) for value in (source, table))
        if node.op_type == "Concat":
            return others == [source] and attribute(node, "axis") in (-1, len(after) - 1)
        if before[-1] != after[-1] or not _spares_columns(node, len(before), context):
            return False
        table = source
    return False


def _spares_columns(node: ir.Node, rank: int, context: Context) -> bool:
    if node.op_type == "Gather":
        return attribute(node, "axis", 0) not in (-1, rank - 1)
    if node.op_type == "Slice":
        return context.int_list(node, "steps", 4) in ((), (1,), (1, 1))
    return node.op_type != "Mul" or float_scalar(node.inputs[1]) is not None


def _half_table(table: ir.Value, x: ir.Value, half: int, context: Context) -> ir.Value:
    """As (batch, positions, half), which the op does not broadcast to."""
    shape, wanted = context.facts.shape(table) or (), context.facts.shape(x) or ()
    cut = context.op("Slice", table, *map(context.int64, ([0], [half], [-1])))
    cut = context.op_with_axes("Squeeze", cut, [1]) if len(shape) == 4 else cut
    if len(shape) == 4 and shape[::2] == wanted[::2]:
        return cut
    sizes = [size_of(x, 0, context), size_of(x, 2, context), context.int64([1])]
    return context.op("Expand", cut, context.op("Concat", *sizes, axis=0))
