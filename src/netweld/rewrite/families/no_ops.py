"""Ops that change nothing."""

import numpy as np
import onnx_ir as ir

from netweld.dims import broadcast
from netweld.graph.query import attribute, constant_array, input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import Sizes
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule

# The neutral constant of each op, and the sides on which it is neutral.
_NEUTRAL = {
    "Add": (0, (1, 0)),
    "Sub": (0, (1,)),
    "Mul": (1, (1, 0)),
    "Div": (1, (1,)),
    "Pow": (1, (1,)),
    "And": (True, (1, 0)),
    "Or": (False, (1, 0)),
    "Xor": (False, (1, 0)),
}
_BROADCASTING = (*_NEUTRAL, "Where", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")


def _pass_through(node: ir.Node) -> Replacement:
    return Replacement.of(node, operands(node)[0])


@rule("Identity", "Concat", "Split", "Sum", "Mean", "Min", "Max")
def remove_identity(node: ir.Node, context: Context) -> Outcome:
    """Identity(x)  ->  x

    Also a Concat, Sum, Mean, Min or Max of one tensor and a Split into one. An Identity stays where
    it alone gives a graph output its name.
    """
    if len(node.outputs) > 1 or (len(node.inputs) > 1 and node.op_type != "Split"):
        return None
    return _pass_through(node)


@rule("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
def remove_idle_reshape(node: ir.Node, context: Context) -> Outcome:
    """Reshape(x), Expand(x) or Tile(x) to the shape of x  ->  x"""
    if context.facts.same_shape(node.inputs[0], node.outputs[0]):
        return _pass_through(node)
    return None


@rule("Dropout")
def remove_dropout(node: ir.Node, context: Context) -> Outcome:
    """Dropout(x)  ->  x, unless it may be training or its mask is read"""
    if (mode := input_at(node, 2)) is not None:
        training = constant_array(mode)
        if training is None or training.any():
            return Declined("it may run in training mode")
    if any(map(use_count, node.outputs[1:])):
        return Declined("its mask is read")
    return _pass_through(node)


@rule(*_NEUTRAL)
def remove_neutral_arithmetic(node: ir.Node, context: Context) -> Outcome:
    """x + 0, x - 0, x * 1, x / 1, x ** 1, x and true, x or false  ->  x

    The constant must not widen x. `x * 0` and `x - x` stay, since they are NaN where x is not
    finite.
    """
    neutral, sides = _NEUTRAL[context.kind(node)]
    for side in sides:
        tensor, data = context.tensor(node.inputs[side]), operands(node)[1 - side]
        constant = None if tensor is None else tensor.numpy()
        if constant is None or constant.size == 0 or constant.flat[0] != neutral:
            continue
        if not constant.min() == constant.max() == neutral:
            continue
        if constant.ndim and not context.facts.same_shape(data, node.outputs[0]):
            return Declined("the constant may widen the other operand")
        if context.kind(node) in ("Add", "Sub") and _is_a_divisor(node.outputs[0], context):
            return Declined("adding 0 turns -0 into 0, which shows in the division that follows")
        return Replacement.of(node, data)
    return None


def _is_a_divisor(value: ir.Value, context: Context) -> bool:
    divisors = ("Div", 1), ("Reciprocal", 0)
    return any((context.kind(use.node), use.idx) in divisors for use in value.uses())


@rule("Neg", "Not", "Relu", "Abs", "Floor", "Ceil")
def remove_repeated_op(node: ir.Node, context: Context) -> Outcome:
    """Neg(Neg(x)), Not(Not(x))  ->  x;  Relu(Relu(x))  ->  Relu(x), as for Abs, Floor and Ceil"""
    inner = context.producer(node.inputs[0], node.op_type)
    if inner is None:
        return None
    undoes = node.op_type in ("Neg", "Not")
    return Replacement.of(node, operands(inner if undoes else node)[0])


@rule("Where")
def remove_decided_where(node: ir.Node, context: Context) -> Outcome:
    """Where(all true, a, b)  ->  a;  Where(all false, a, b)  ->  b"""
    condition = constant_array(node.inputs[0])
    if condition is None or (condition.any() and not condition.all()):
        return None
    chosen = operands(node)[1 if condition.any() else 2]
    if not context.facts.same_shape(chosen, node.outputs[0]):
        return Declined("another operand may widen the chosen one")
    return Replacement.of(node, chosen)


@rule(*_BROADCASTING)
def remove_expand_before_broadcast(node: ir.Node, context: Context) -> Outcome:
    """Expand(x, s) + y  ->  x + y, where the op broadcasts to the same shape by itself

    A ConstantOfShape becomes a scalar in the same way.
    """
    for index, value in enumerate(node.inputs):
        widener = context.producer(value, "Expand", "ConstantOfShape")
        if widener is None:
            continue
        shapes = [context.facts.shape(operand) for operand in node.inputs]
        shapes[index] = (
            context.facts.shape(widener.inputs[0]) if widener.op_type == "Expand" else ()
        )
        result = _broadcast_shapes(shapes)
        if result is None or result != context.facts.shape(node.outputs[0]):
            continue
        if widener.op_type == "Expand":
            return Replacement(inputs={(node, index): operands(widener)[0]})
        fill = attribute(widener, "value", ir.tensor(np.float32(0))).numpy()
        return Replacement(inputs={(node, index): context.constant(fill.reshape(()))})
    return None


def _broadcast_shapes(shapes: list[Sizes | None]) -> Sizes | None:
    result: Sizes = ()
    for shape in shapes:
        if shape is None:
            return None
        rank = max(len(result), len(shape))
        padded = [(1,) * (rank - len(sizes)) + sizes for sizes in (result, shape)]
        result = tuple(map(broadcast, *padded))
    return result
