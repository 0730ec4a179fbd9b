"""Brings the operands of a spelled-out attention to (batch, heads, rows, columns)."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import attribute, constant_array, operands
from netweld.rewrite.attention.scores import Scores
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import Sizes


def size_of(value: ir.Value, axis: int, context: Context) -> ir.Value:
    return context.op("Gather", context.op("Shape", value), context.int64([axis]))


@dataclass(frozen=True)
class Layout:
    """A tensor of rank 3 may have `merged` heads in its first axis, for a `batch` of that size.

    If it has none, that axis is the batch. `is_mixed` says that scores of rank 3 are among them.
    """

    batch: Size
    merged: int
    is_mixed: bool

    def shape(self, shape: Sizes) -> Sizes:
        if len(shape) != 3 or not self.is_mixed:
            return (*[1] * (4 - len(shape)), *shape)
        if shape[0] == 1 or self.merged == 1:
            return shape[0], 1, *shape[1:]
        is_whole = shape[0] == self.batch * self.merged
        return self.batch if is_whole else shape[0] // self.merged, self.merged, *shape[1:]

    def by_heads(self, value: ir.Value, context: Context) -> ir.Value:
        """Tensors of a lower rank are left to broadcasting."""
        shape = context.facts.shape(value)
        if shape is None or len(shape) != 3 or not self.is_mixed:
            return value
        wanted, reshape = self.shape(shape), context.producer(value, "Reshape")
        if reshape and reshape.inputs[0] and context.facts.shape(reshape.inputs[0]) == wanted:
            return reshape.inputs[0]
        spread = context.op_with_axes("Unsqueeze", value, [1])
        if wanted[1] == 1:
            return spread
        return context.op("Reshape", spread, context.int64([-1, self.merged, 0, 0]))

    def merging(self, result: ir.Value, context: Context) -> ir.Value:
        """The way back to rank 3."""
        if self.merged != 1:
            result = context.op("Reshape", result, context.int64([-1, 1, 0, 0]))
        return context.op_with_axes("Squeeze", result, [1])


def layout_of(scores: Scores, value: ir.Value, context: Context) -> Layout | None:
    shapes = [context.facts.shape(each) or () for each in scores.values]
    products = [
        context.facts.shape(each) or () for each in (scores.query, scores.transposed_key, value)
    ]
    if not {len(shape) for shape in (*shapes, *products)} <= {3, 4}:
        return None
    if all(len(shape) == 4 for shape in shapes):
        return Layout(1, 1, is_mixed=False) if all(len(s) == 4 for s in products) else None
    leading = {shape[:2] for shape in (*shapes, *products) if len(shape) == 4}
    if not leading:
        return Layout(shapes[0][0], 1, is_mixed=True)
    (batch, heads), *others = leading
    flat = {shape[0] for shape in (*shapes, *products) if len(shape) == 3}
    if others or not isinstance(heads, int) or heads < 1 or flat != {batch * heads}:
        return None
    return Layout(batch, heads, is_mixed=True)


def spread(value: ir.Value, axis: int, like: ir.Value, context: Context) -> ir.Value:
    """Broadcast along one of the four axes."""
    sizes = [size_of(like, axis - 4, context), context.int64([1] * (3 - axis))]
    return context.op("Expand", value, context.op("Concat", *sizes, axis=0))


def untransposed(keys: ir.Value, context: Context) -> ir.Value:
    """torch's newer exporter transposes the keys at rank 3, between two Reshapes."""
    outer = context.producer(keys, "Reshape")
    turn = context.producer(outer.inputs[0], "Transpose") if outer else None
    inner = context.producer(turn.inputs[0], "Reshape") if turn else None
    if turn and inner and outer not in context.draft.nodes:
        source = operands(inner)[0]
        first, flat, last = (context.facts.shape(v) or () for v in (source, turn.inputs[0], keys))
        wanted = (*last[:2], *last[:1:-1])
        if tuple(attribute(turn, "perm", ())) == (0, 2, 1) and flat[1:] == wanted[2:]:
            if first == wanted:
                return source
            if first == (1, *wanted):
                return context.op_with_axes("Squeeze", source, [0])
    return context.op("Transpose", keys, perm=[0, 1, 3, 2])


def unrepeated(value: ir.Value, axis: int, context: Context) -> tuple[ir.Value, int] | None:
    """What gives this tensor if each entry along an axis is repeated in place, and how often."""
    node, shape = (
        context.producer(value, "Transpose", "Reshape", "Expand", "Gather"),
        context.facts.shape(value),
    )
    source = operands(node)[0] if node else value
    before = context.facts.shape(source)
    if node is None or shape is None or before is None or not isinstance(count := shape[axis], int):
        return None
    if node.op_type == "Transpose":
        order = attribute(node, "perm", range(len(shape))[::-1])
        found = unrepeated(source, order[axis], context)
        return found and (context.like(node, found[0]), found[1])
    if node.op_type == "Expand":
        is_one_head = count > 1 and before == (*shape[:axis], 1, *shape[axis + 1 :])
        return (source, count) if is_one_head else None
    if not isinstance(heads := before[min(axis, len(before) - 1)], int) or not 0 < heads < count:
        return None
    times, few = count // heads, (*shape[:axis], heads, *shape[axis + 1 :])
    if node.op_type == "Gather":
        indices = constant_array(node.inputs[1])
        if indices is None or before != few or attribute(node, "axis", 0) % len(shape) != axis:
            return None
        return (source, times) if np.array_equal(indices, np.arange(heads).repeat(times)) else None
    copies = context.producer(source, "Expand", "Tile")
    once, repeated = ((*few[: axis + 1], n, *few[axis + 1 :]) for n in (1, times))
    if copies is None or before != repeated or context.facts.shape(copies.inputs[0]) != once:
        return None
    return context.op_with_axes("Squeeze", operands(copies)[0], [axis + 1]), times
