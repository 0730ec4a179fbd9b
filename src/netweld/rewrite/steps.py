"""Finds the ops that turn a difference in the last bit into a whole step.

`Floor((x + 1) / 41 - 1)` is exact for whole numbers; with merged constants it is often off by one.
"""

import itertools

import onnx_ir as ir

from netweld.graph.query import attribute, is_op, readers
from netweld.rewrite.elementwise import FLOATS
from netweld.rewrite.registry import Declined

ROUNDING_OPS = ("Floor", "Ceil", "Round", "Mod", "Range", "Equal", "Cast", "CastLike")
THRESHOLD_OPS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Sign")
# Through these, an exact element may stay exact.
_CARRIERS = (
    *("Add", "Sub", "Mul", "Div"),
    *("Identity", "Neg", "Abs", "Relu", "Clip", "Min", "Max", "Where", "Concat", "Split"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Gather", "Slice"),
)
_MOST_VALUES = 24
_MOST_READERS = 16


def step_after(node: ir.Node, *steps: str) -> Declined | None:
    """Declines if the node's result reaches one of those ops, or a Resize as its scales."""
    values = [node.outputs[0]]
    for value in itertools.islice(values, _MOST_VALUES):
        for reader in itertools.islice(readers(value), _MOST_READERS):
            is_scale = is_op(reader, "Resize", "Upsample") and reader.inputs[0] is not value
            if _carries(reader):
                values += (output for output in reader.outputs if output not in values)
            elif is_scale or is_op(reader, *steps):
                return Declined(f"the {reader.op_type} that follows would magnify any rounding")
    return None


def _carries(reader: ir.Node) -> bool:
    if is_op(reader, "Cast"):
        return attribute(reader, "to") in FLOATS
    return is_op(reader, *_CARRIERS)
