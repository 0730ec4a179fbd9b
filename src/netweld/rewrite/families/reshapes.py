"""Reshape, Flatten, Squeeze and Unsqueeze."""

import onnx_ir as ir

from netweld.graph.query import attribute, constant_tensor, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import Sizes
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.transposes import permutation

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2")


@rule(*_VIEWS, "Transpose")
def merge_reshapes(node: ir.Node, context: Context) -> Outcome:
    """Reshape(Unsqueeze(Flatten(x)))  ->  Reshape(x)

    A Transpose that moves only axes of size 1 counts as a reshape.
    """
    inner = context.producer(node.inputs[0], *_VIEWS, "Transpose")
    if inner is None or not _keeps_order(inner, context) or not _keeps_order(node, context):
        return None
    source = operands(inner)[0]
    before, after = context.facts.shape(source), context.facts.shape(node.outputs[0])
    if before is not None and before == after:
        return Replacement.of(node, source)
    if use_count(inner.outputs[0]) > 1 and node.op_type != "Reshape":
        return None  # no node would be saved
    if before is not None and after is not None and node.op_type != "Reshape":
        for op_type, axes in (
            ("Unsqueeze", _inserted_ones(before, after)),
            ("Squeeze", _inserted_ones(after, before)),
        ):
            if axes:
                return Replacement.of(node, context.op_with_axes(op_type, source, axes))
    if (target := _constant_target(node, before, context)) is not None:
        return Replacement.of(node, context.op("Reshape", source, context.int64(target)))
    if node.op_type == "Reshape" and _target_ignores_input(node, before, context):
        return Replacement(inputs={(node, 0): source})
    return Declined("no single op gives the shape for every input size")


@rule("Reshape")
def make_reshape_target_constant(node: ir.Node, context: Context) -> Outcome:
    """Reshape(x, [batch, length, 12, 64])  ->  Reshape(x, [0, 0, 12, 64])

    0 copies a dim of x. One dim may be -1, but only where the others are proved positive: next to
    an empty batch, -1 has no solution.
    """
    data, computed = operands(node)
    if constant_tensor(computed) is not None or context.facts.shape(node.outputs[0]) is None:
        return None
    target = _constant_target(node, context.facts.shape(data), context)
    if target is None:
        return Declined("the target cannot be written with 0 and -1 for every input size")
    return Replacement.of(node, context.like(node, data, context.int64(target), allowzero=None))


@rule("Squeeze", "Unsqueeze")
def fold_squeeze_into_reduction(node: ir.Node, context: Context) -> Outcome:
    """Unsqueeze(ReduceSum(x, axes, keepdims=0), axes)  ->  ReduceSum(x, axes, keepdims=1)

    Likewise a Squeeze of the reduced axes turns `keepdims` off.
    """
    reduction = context.producer(node.inputs[0], *_REDUCTIONS)
    if reduction is None or use_count(reduction.outputs[0]) != 1:
        return None
    keeps, rank = node.op_type == "Unsqueeze", context.facts.rank(reduction.inputs[0])
    reduced, own = context.int_list(reduction, "axes", 1), context.int_list(node, "axes", 1)
    if not rank or not reduced or not own or bool(attribute(reduction, "keepdims", 1)) == keeps:
        return None
    if len(own) != len(reduced) or {a % rank for a in own} != {a % rank for a in reduced}:
        return None
    return Replacement.of(node, context.like(reduction, *reduction.inputs, keepdims=int(keeps)))


def _keeps_order(node: ir.Node, context: Context) -> bool:
    if node.op_type != "Transpose":
        return True
    shape, order = context.facts.shape(node.inputs[0]), permutation(node, context)
    if shape is None or order is None:
        return False
    moved = [axis for axis in order if shape[axis] != 1]
    return moved == sorted(moved)


def _inserted_ones(short: Sizes, long: Sizes) -> list[int] | None:
    """The axes of `long` to squeeze to get `short`."""
    axes, matched = [], 0
    for axis, size in enumerate(long):
        if matched < len(short) and size == short[matched]:
            matched += 1
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return axes if matched == len(short) else None


def _constant_target(node: ir.Node, source: Sizes | None, context: Context) -> list[int] | None:
    """A target that takes a tensor of shape `source` to the shape of the node's output."""
    shape = context.facts.shape(node.outputs[0])
    if shape is None:
        return None
    target = []
    for axis, size in enumerate(shape):
        if isinstance(size, int) and size > 0:
            target.append(size)
        else:
            target.append(0 if source is not None and source[axis : axis + 1] == (size,) else -1)
    if -1 not in target:
        return target
    given = context.facts.partial_elements(node.inputs[1]) if node.op_type == "Reshape" else None
    # Where the original solved for a -1, it has already required the other dims to be positive.
    solved = given.index(-1) if given is not None and -1 in given else None
    positive = [
        context.facts.is_positive(size) or solved not in (None, axis)
        for axis, size in enumerate(shape)
        if target[axis] != -1
    ]
    return target if target.count(-1) == 1 and all(positive) else None


def _target_ignores_input(reshape: ir.Node, source: Sizes | None, context: Context) -> bool:
    """Whether no entry copies a dim in which `source` differs from the Reshape's input."""
    if attribute(reshape, "allowzero", 0):
        return True
    target = context.facts.elements(reshape.inputs[1])
    current = context.facts.shape(reshape.inputs[0])
    if target is None:
        return False
    shared = [a == b for a, b in zip(source or (), current or (), strict=False)]
    return all(
        entry == -1 or context.facts.is_positive(entry) or shared[axis : axis + 1] == [True]
        for axis, entry in enumerate(target)
    )
