"""What lies downstream of a tensor, where that decides how to convert the op that makes it."""

import onnx_ir as ir

from netweld.convert.arithmetic import MOVES

_HORIZON = 8
"""The most ops to look through, which keeps conversion linear in the size of the graph."""

_WINDOWS = {"CONV_2D", "DEPTHWISE_CONV_2D", "AVERAGE_POOL_2D", "MAX_POOL_2D"}
_PREPROCESSING = {"ADD", "SUB", "MUL", "DIV", "PAD", "PADV2", "MIRROR_PAD"}
_KEEP_ELEMENTS = {*MOVES, "REDUCE_MAX", "TOPK_V2"}


def leads_to_windows(tensor: ir.Value) -> bool:
    """Whether only convolutions and pools read it, at most after padding and arithmetic."""
    for _ in range(_HORIZON):
        uses = tensor.uses()
        if tensor.is_graph_output() or not uses:
            return False
        if all(use.node.op_type in _WINDOWS and use.idx == 0 for use in uses):
            return True
        reader = next(iter(uses)).node
        if len(uses) > 1 or reader.op_type not in _PREPROCESSING or len(reader.outputs) != 1:
            return False
        (tensor,) = reader.outputs
    return False


def reaches_output(tensor: ir.Value) -> bool:
    """Whether the caller sees its elements as they are."""
    tensors = {tensor}
    for _ in range(_HORIZON):
        if any(found.is_graph_output() for found in tensors):
            return True
        readers = (use.node for found in tensors for use in found.uses())
        tensors = {y for node in readers if node.op_type in _KEEP_ELEMENTS for y in node.outputs}
    return False
