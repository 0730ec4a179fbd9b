"""Sequences as tensors.

Kernels know no sequences. These rules bring each to a SequenceConstruct or a SplitToSequence, and
then let its readers go to the tensors behind it.
"""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, input_at, operands
from netweld.rewrite.building.sizing import moved_axis, reshaped, sizes_at, unsqueezed
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import ANY_OP, Declined, Outcome, Replacement, rule
from netweld.rewrite.sequences import carried as carried_sequences

_MOST_LISTED = 256  # or a long chain of insertions would take quadratic time


@dataclass(frozen=True)
class _Pieces:
    """A SplitToSequence. `length` is that of each piece but the last, unless `split` lists them."""

    data: ir.Value
    rank: int
    axis: int
    split: ir.Value | None
    is_listed: bool
    length: int | None
    drops_axis: bool


def _pieces(sequence: ir.Value | None, context: Context) -> _Pieces | None:
    node = context.producer(sequence, "SplitToSequence")
    if node is None:
        return None
    data, split, facts = operands(node)[0], input_at(node, 1), context.facts
    rank, split_rank = facts.rank(data), 0 if split is None else facts.rank(split)
    if not rank or split_rank not in (0, 1):
        return None
    axis = attribute(node, "axis", 0) % rank
    if split_rank and _holds_ones(split, context):  # as repeat_interleave is exported
        return _Pieces(data, rank, axis, None, False, 1, False)
    (length,) = (1,) if split is None else (not split_rank and facts.ints(split)) or (None,)
    drops_axis = not split_rank and not attribute(node, "keepdims", 1)
    if (drops_axis and length != 1) or (length is not None and length < 1):
        return None
    return _Pieces(data, rank, axis, split, bool(split_rank), length, drops_axis)


def _holds_ones(split: ir.Value | None, context: Context) -> bool:
    filled = context.producer(split, "ConstantOfShape")
    value = filled and attribute(filled, "value")
    return set(value.numpy().flat if value else context.facts.ints(split) or ()) == {1}


def _whole(context: Context, number: ir.Value | None, shape: list[int]) -> ir.Value:
    wide = context.op("Cast", number, to=ir.DataType.INT64)
    return context.op("Reshape", wide, context.int64(shape))


def _bounds(pieces: _Pieces, context: Context) -> tuple[ir.Value, ir.Value]:
    """Where each piece starts and ends. The last end may lie past the tensor's."""
    split = context.int64(1) if pieces.split is None else pieces.split
    lengths = _whole(context, split, [-1] if pieces.is_listed else [])
    if pieces.is_listed:
        starts = context.op("CumSum", lengths, context.int64(0), exclusive=1)
    else:
        size = sizes_at(context, pieces.data, pieces.axis)
        starts = context.op("Range", context.int64(0), size, lengths)
    return starts, context.op("Add", starts, lengths)


@rule("SequenceLength", compiler_only=True)
def count_pieces(node: ir.Node, context: Context) -> Outcome:
    """SequenceLength(SplitToSequence(x))  ->  Shape(x)[axis]"""
    pieces = _pieces(node.inputs[0], context)
    if pieces is None:
        return None
    context.facts.outdated = True
    if pieces.length == 1:
        return Replacement.of(node, sizes_at(context, pieces.data, pieces.axis))
    return Replacement.of(node, sizes_at(context, _bounds(pieces, context)[0], 0))


@rule("SequenceAt", compiler_only=True)
def gather_piece(node: ir.Node, context: Context) -> Outcome:
    """SequenceAt(SplitToSequence(x), i)  ->  Gather(x, i), or a Slice of pieces that differ"""
    pieces = _pieces(node.inputs[0], context)
    if pieces is None:
        return None
    context.facts.outdated = True
    data, axis, length = pieces.data, pieces.axis, pieces.length
    index = _whole(context, node.inputs[1], [] if pieces.drops_axis else [1])
    if length == 1:
        return Replacement.of(node, context.op("Gather", data, index, axis=axis))
    start, end = (context.op("Gather", each, index) for each in _bounds(pieces, context))
    size = (context.facts.shape(data) or ())[axis]
    if length and isinstance(size, int) and size % length == 0:  # so that the size stays known
        positions = context.op("Add", start, context.constant(np.arange(length, dtype=np.int64)))
        return Replacement.of(node, context.op("Gather", data, positions, axis=axis))
    return Replacement.of(node, context.op("Slice", data, start, end, context.int64([axis])))


@rule("ConcatFromSequence", compiler_only=True)
def rejoin_pieces(node: ir.Node, context: Context) -> Outcome:
    """ConcatFromSequence(SplitToSequence(x))  ->  x, or a Transpose and Reshape of it"""
    pieces, stacks = _pieces(node.inputs[0], context), bool(attribute(node, "new_axis", 0))
    if pieces is None or not pieces.rank - pieces.drops_axis + stacks:
        return None
    rows, rank = pieces.data, pieces.rank - pieces.drops_axis  # the rank of a piece
    axis = attribute(node, "axis") % (rank + stacks)
    if not stacks and not pieces.drops_axis and axis == pieces.axis:
        return Replacement.of(node, rows)
    if pieces.length != 1:
        return Declined("the pieces may differ in size")
    context.facts.outdated = True
    if not pieces.drops_axis:
        rows = unsqueezed(context, rows, pieces.axis + 1)
    rows = moved_axis(context, rows, rank + 1, pieces.axis, axis)
    if stacks:
        return Replacement.of(node, rows)
    sizes = [sizes_at(context, rows, [each]) for each in range(rank + 1)]
    sizes[axis : axis + 2] = [context.op("Mul", *sizes[axis : axis + 2])]
    return Replacement.of(node, reshaped(context, rows, sizes))


def _listed(sequence: ir.Value | None, context: Context) -> list[ir.Value] | None:
    source = context.producer(sequence, "SequenceConstruct", "SequenceEmpty")
    return None if source is None else operands(source)


@rule("SequenceInsert", "SequenceErase", compiler_only=True)
def edit_constructed_sequence(node: ir.Node, context: Context) -> Outcome:
    """SequenceInsert(SequenceConstruct(a), b)  ->  SequenceConstruct(a, b); likewise for erasing"""
    items, inserts = _listed(node.inputs[0], context), node.op_type == "SequenceInsert"
    if items is None or len(items) >= _MOST_LISTED:
        return None
    given, count = input_at(node, 1 + inserts), len(items)
    position = (count - 1 + inserts,) if given is None else context.facts.ints(given)
    if position is None or len(position) != 1 or not -count <= position[0] < count + inserts:
        return None
    if inserts:
        items.insert(position[0], operands(node)[1])
    elif count == 1:
        return None
    else:
        del items[position[0]]
    return Replacement.of(node, context.op("SequenceConstruct", *items))


@rule("ConcatFromSequence", compiler_only=True)
def stack_constructed_sequence(node: ir.Node, context: Context) -> Outcome:
    """ConcatFromSequence(SequenceConstruct(a, b), new_axis)  ->  Concat(Unsqueeze(a), ...)"""
    items, axis = _listed(node.inputs[0], context), attribute(node, "axis")
    if not items or not attribute(node, "new_axis", 0):
        return None
    rows = [unsqueezed(context, item, axis) for item in items]
    return Replacement.of(node, context.op("Concat", *rows, axis=axis))


@rule("SequenceAt", compiler_only=True)
def join_indexed_sequence(node: ir.Node, context: Context) -> Outcome:
    """SequenceAt(SequenceConstruct(a, b), i)  ->  SequenceAt(SplitToSequence(Concat(a, b)), i)

    For an index that arrives at run time, and tensors that differ along one axis at most.
    """
    source = context.producer(node.inputs[0], "SequenceConstruct")
    if source is None or context.facts.ints(node.inputs[1]) is not None:
        return None
    items, shape = operands(source), context.facts.items(node.inputs[0]).shape
    if shape is None or shape.count(None) > 1:
        return Declined("its tensors may differ along several axes")
    if None in shape:
        axis = shape.index(None)
        lengths = context.op("Concat", *(sizes_at(context, x, [axis]) for x in items), axis=0)
        joined = context.op("Concat", *items, axis=axis)
        sequence = context.op("SplitToSequence", joined, lengths, axis=axis)
    else:
        stack = context.op("Concat", *(unsqueezed(context, x) for x in items), axis=0)
        sequence = context.op("SplitToSequence", stack, keepdims=0)
    context.place_draft(before=source)  # outside any Loop that reads it
    return Replacement(inputs={(node, 0): sequence})


@rule(ANY_OP, scope="graph", compiler_only=True)
def carry_sequences_as_tensors(node: ir.Node, context: Context) -> Outcome:
    """Loop(..., SequenceInsert(list, x))  ->  SplitToSequence(Loop(..., x))

    Covers a list that is only appended to, through any Loops and Ifs, and SequenceMap. Its tensors
    must have one rank, and differ along one axis at most unless they are only concatenated.
    """
    if node.graph is not context.root or not carried_sequences.dissolve(context):
        return None
    context.node = context.root[-1]
    return Replacement()
