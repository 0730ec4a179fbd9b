"""Builds the one additive mask that stands for all that is done to the scores."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, constant_array, operands
from netweld.rewrite.attention.scores import ABSORBING, Step
from netweld.rewrite.engine.context import Context

_MOVING = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Slice", "Gather", "Tile")
_MAX_SOURCES = 64


def is_additive(steps: Sequence[Step]) -> bool:
    """A fill that a score would show through can be told from a sum only if it is the sole mask.

    Then a wholly hidden row is uniform, as it is with a fill that swallows every score.
    """
    fills = [step.number for step in steps if step.kind in ("Where", "WhereNot")]
    return len(steps) == 1 or all(fill <= ABSORBING for fill in fills)


def combined(
    steps: Sequence[Step],
    dtype: ir.DataType,
    by_heads: Callable[[ir.Value], ir.Value],
    context: Context,
) -> ir.Value | None:
    def number(given: float) -> ir.Value:
        return context.constant(np.array(given, dtype.numpy()))

    mask = None
    for kind, operand, constant in steps:
        if operand is None:
            mask = context.op(kind, mask, number(constant))
        elif kind in ("Where", "WhereNot"):
            choices = [mask or number(0), number(min(constant, ABSORBING))]
            mask = context.op("Where", by_heads(operand), *choices[:: 1 if kind == "Where" else -1])
        elif mask is None:
            mask = by_heads(operand) if kind == "Add" else context.op("Neg", by_heads(operand))
        else:
            mask = context.op(kind, mask, by_heads(operand))
    return mask


def _constants_behind(mask: ir.Value, context: Context) -> list[Array] | None:
    """The float constants that a mask is made of, if all else in it is integers and truths."""
    found, pending, seen = [], [mask], {mask}
    while pending and len(seen) < _MAX_SOURCES:
        value = pending.pop()
        dtype = context.facts.dtype(value) if value.producer() not in context.draft.nodes else None
        if dtype is not None and not dtype.is_floating_point():
            continue
        if (array := constant_array(value)) is not None:
            found.append(array)
            continue
        kinds = (*_MOVING, "Where", "Cast", "Add", "Sub", "Mul", "Neg", "Max", "Trilu", "Concat")
        if (node := context.producer(value, *kinds, "ConstantOfShape")) is None:
            return None
        if "value" in node.attributes:
            found.append(node.attributes["value"].as_tensor().numpy())
        pending += set(operands(node)[node.op_type == "Where" :]) - seen
        seen.update(pending)
    return None if pending else found


def may_hide_a_row(mask: ir.Value, context: Context) -> bool:
    """Whether a whole row may be minus infinity. A mask of integers is taken to hold 0 and 1."""
    if (array := constant_array(mask)) is not None:
        return bool(np.isneginf(array).all(-1 if array.ndim else None).any())
    constants = _constants_behind(mask, context)
    return constants is None or not all(np.isfinite(array).all() for array in constants)


def above_lowest(mask: ir.Value, dtype: ir.DataType, context: Context) -> ir.Value:
    """ONNX Runtime takes the lowest finite number for minus infinity, and the model does not."""
    lowest = np.finfo(dtype.numpy()).min
    constants = _constants_behind(mask, context)
    if constants is not None and not any(
        (np.abs(a[np.isfinite(a)]) > -lowest / 4).any() for a in constants
    ):
        return mask
    is_lowest = context.op("Equal", mask, context.constant(np.array(lowest)))
    return context.op("Where", is_lowest, context.constant(np.nextafter(lowest, -lowest)), mask)


def with_hidden_rows_as_nan(
    result: ir.Value, mask: ir.Value, dtype: ir.DataType, context: Context
) -> ir.Value:
    """Attention gives zeros for them. Zero times the row's largest mask is NaN just there."""
    largest = context.op("ReduceMax", mask, context.int64([-1]))
    zero = context.constant(np.zeros((), dtype.numpy()))
    return context.op("Add", result, context.op("Mul", largest, zero))
