"""Reads the way from the product of queries and keys to the weights of the values."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import onnx_ir as ir

from netweld.graph.query import attribute, is_read_only_by, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.patterns.elementwise import float_scalar

# Adding any score to a number this low leaves it as it is.
ABSORBING = -1e30
# No score that takes part is near this.
_HIDING = -1e9
_MAX_STEPS = 12


class Step(NamedTuple):
    """What is done to the scores after the first mask: `Where` keeps them where `operand` holds,
    `WhereNot` where it does not, and both put `number` elsewhere."""

    kind: Literal["Add", "Sub", "Mul", "Max", "Where", "WhereNot"]
    operand: ir.Value | None = None
    number: float = 0.0


@dataclass
class Scores:
    """`values` are all the tensors on the way, from the product on."""

    query: ir.Value
    transposed_key: ir.Value
    values: list[ir.Value]
    scale: float = 1.0
    softcap: float = 0.0
    steps: list[Step] = field(default_factory=list)


class Weights(NamedTuple):
    softmax: ir.Node
    scores: Scores
    is_guarded: bool
    """Whether a row of NaN becomes zeros."""
    is_shared: bool


def scaled(node: ir.Node | None, context: Context) -> tuple[ir.Value, float] | None:
    """The node as a tensor times a positive number."""
    if node is None or node.op_type not in ("Mul", "Div"):
        return None
    left, right = operands(node)
    for data, other in ((left, right), (right, left))[: 1 + (node.op_type == "Mul")]:
        number = float_scalar(other)
        if number and 0 < number < math.inf and context.facts.same_shape(data, node.outputs[0]):
            return data, number if node.op_type == "Mul" else 1 / number
    return None


def _unscaled(value: ir.Value, context: Context) -> tuple[ir.Value, float]:
    total = 1.0
    while found := scaled(context.producer(value, "Mul", "Div"), context):
        value, total = found[0], total * found[1]
    return value, total


def _readings(node: ir.Node, context: Context) -> list[tuple[ir.Value, Step | None]]:
    """Each operand that may be the scores, with what the node does to it."""
    first, *others = operands(node)
    if node.op_type in ("Reshape", "Squeeze", "Unsqueeze"):
        before, after = map(context.facts.shape, (first, node.outputs[0]))
        return [(first, None)] if before and after and before[-2:] == after[-2:] else []
    if node.op_type == "Tanh":
        return [(first, None)]
    if found := scaled(node, context):
        return [(found[0], Step("Mul", None, found[1]))]
    if node.op_type == "Where":
        chosen, otherwise = map(float_scalar, others)
        if otherwise is not None and otherwise <= _HIDING:
            return [(others[0], Step("Where", first, otherwise))]
        is_hiding = chosen is not None and chosen <= _HIDING
        return [(others[1], Step("WhereNot", first, chosen or 0))] if is_hiding else []
    if len(others) != 1:
        return []
    if node.op_type == "Max":
        floor = float_scalar(others[0])
        return [(first, Step("Max", None, floor))] if floor and floor <= ABSORBING else []
    if node.op_type == "Sub":
        return [(first, Step("Sub", others[0]))]
    pairs = ((first, others[0]), (others[0], first)) if node.op_type == "Add" else ()
    return [(scores, Step("Add", mask)) for scores, mask in pairs]


def _scores(value: ir.Value, context: Context, steps: int = _MAX_STEPS) -> Scores | None:
    kinds = ("Reshape", "Squeeze", "Unsqueeze", "Tanh", "Mul", "Div", "Where", "Max", "Sub", "Add")
    node = context.producer(value, "MatMul", *kinds) if steps else None
    if node is None or node.graph is not context.node.graph:
        return None
    if node.op_type == "MatMul":
        (query, first), (key, second) = (_unscaled(each, context) for each in operands(node))
        return Scores(query, key, [value], first * second)
    for operand, step in _readings(node, context):
        if (scores := _scores(operand, context, steps - 1)) is None:
            continue
        scores.values.append(value)
        if node.op_type == "Tanh":
            if scores.steps or scores.softcap:
                return None
            scores.softcap = 1.0
        elif step is not None and step.kind == "Mul":
            scores.scale, scores.softcap = scores.scale * step.number, scores.softcap * step.number
            scores.steps += [step] if scores.steps else []
        elif step is not None and (scores.steps or step.kind != "Max"):
            scores.steps.append(step)
        return scores
    return None


def _before_cast(value: ir.Value, passed: list[ir.Value], context: Context) -> ir.Value:
    """Models in float16 take the softmax in float32."""
    cast = context.producer(value, "Cast")
    types = set(map(context.facts.dtype, (value, cast.inputs[0]))) if cast else None
    if cast is None or types != {ir.DataType.FLOAT, ir.DataType.FLOAT16}:
        return value
    passed.append(value)
    return operands(cast)[0]


def weights_of(value: ir.Value, context: Context) -> Weights | None:
    passed: list[ir.Value] = []
    value, guards = _before_cast(value, passed, context), []
    if choice := context.producer(value, "Where"):
        test = context.producer(choice.inputs[0], "IsNaN")
        if (
            not test
            or float_scalar(choice.inputs[1]) != 0
            or test.inputs[0] is not choice.inputs[2]
        ):
            return None
        passed += [value, test.outputs[0]]
        value, guards = operands(test)[0], [test, choice]
    softmax, rank = context.producer(value, "Softmax"), context.facts.rank(value)
    if softmax is None or rank not in (3, 4):
        return None
    if attribute(softmax, "axis", -1 if context.opset >= 13 else 1) not in (-1, rank - 1):
        return None
    scores = _scores(_before_cast(operands(softmax)[0], passed, context), context)
    if scores is None:
        return None
    is_shared = not is_read_only_by(value, *guards) if guards else _is_shared(value)
    is_shared = is_shared or any(map(_is_shared, (*passed, *scores.values)))
    return Weights(softmax, scores, bool(guards), is_shared)


def _is_shared(value: ir.Value) -> bool:
    return use_count(value) > 1
