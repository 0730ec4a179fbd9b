"""Control flow and sequences."""

import onnx_ir as ir

from netweld.graph.query import attribute, input_at, is_op, operands
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.shapes.facts import static

_MAX_PIECES = 1024


@rule("If")
def inline_decided_if(node: ir.Node, context: Context) -> Outcome:
    """If(true, then, else)  ->  the nodes of `then`"""
    condition = context.facts.ints(node.inputs[0])
    if condition is None or len(condition) != 1:
        return None
    branch: ir.Graph = attribute(node, "then_branch" if condition[0] else "else_branch")
    if len(branch.outputs) != len(node.outputs):
        return None
    context.facts.outdated = True
    return Replacement(dict(zip(node.outputs, branch.outputs, strict=True)), inlined=branch)


@rule("SplitToSequence")
def replace_sequence_with_split(node: ir.Node, context: Context) -> Outcome:
    """SequenceAt(SplitToSequence(x), i)  ->  Split(x)[i], when every read has a constant index"""
    sequence, axis = node.outputs[0], attribute(node, "axis", 0)
    readers = sequence.consumers()
    if sequence.is_graph_output() or not all(is_op(reader, "SequenceAt") for reader in readers):
        return Declined("the sequence is used as a whole")
    split = input_at(node, 1)
    drops_axis = not attribute(node, "keepdims", 1) and context.facts.rank(split) != 1
    if drops_axis and split and not (context.for_compiler and context.facts.ints(split) == (1,)):
        return Declined("runtimes differ on whether keepdims counts beside a scalar split")
    sizes = _piece_sizes(node, axis, context)
    if not sizes or len(sizes) > _MAX_PIECES:
        return Declined("the number or the sizes of the pieces are not known, or too many")
    picks = {}
    for reader in readers:
        index = context.facts.ints(reader.inputs[1])
        if index is None or len(index) != 1 or not -len(sizes) <= index[0] < len(sizes):
            return Declined("a read has no constant index")
        picks[reader.outputs[0]] = index[0]
    if (numbers := static(sizes)) is not None:
        pieces = context.split(operands(node)[0], axis, numbers)
    else:
        attributes = [ir.AttrInt64("axis", axis)]
        pieces = context.add_node("Split", node.inputs, attributes, outputs=len(sizes)).outputs
    values = {old: pieces[index] for old, index in picks.items()}
    if drops_axis:
        values = {old: context.op_with_axes("Squeeze", new, [axis]) for old, new in values.items()}
    if any(context.facts.shape(old) is None for old in values):
        context.facts.outdated = True
    return Replacement(values)


def _piece_sizes(node: ir.Node, axis: int, context: Context) -> tuple[int | None, ...] | None:
    """A size is None if it arrives at run time, in a list that Split can read as it is."""
    split = input_at(node, 1)
    given = (1,) if split is None else context.facts.ints(split)
    if given is None and context.opset >= 13 and context.facts.dtype(split) == ir.DataType.INT64:
        listed = context.facts.static_shape(split) or ()
        return (None,) * listed[0] if len(listed) == 1 and listed[0] <= _MAX_PIECES else None
    if given is None or context.facts.rank(split) == 1:
        return given
    shape = context.facts.shape(node.inputs[0])
    length = None if shape is None else shape[axis]
    if not isinstance(length, int) or given[0] < 1 or length > given[0] * _MAX_PIECES:
        return None
    return tuple(min(given[0], length - start) for start in range(0, length, given[0]))


@rule("SequenceAt", "ConcatFromSequence")
def bypass_constructed_sequence(node: ir.Node, context: Context) -> Outcome:
    """SequenceAt(SequenceConstruct(a, b), 1)  ->  b;  ConcatFromSequence of it  ->  Concat(a, b)"""
    source = context.producer(node.inputs[0], "SequenceConstruct")
    if source is None:
        return None
    items = operands(source)
    if node.op_type == "ConcatFromSequence":
        if attribute(node, "new_axis", 0):
            return None
        return Replacement.of(node, context.op("Concat", *items, axis=attribute(node, "axis")))
    index = context.facts.ints(node.inputs[1])
    if index is None or len(index) != 1 or not -len(items) <= index[0] < len(items):
        return None
    return Replacement.of(node, items[index[0]])
