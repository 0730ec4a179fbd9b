"""Padding, in whatever axis order the input has."""

import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.formats.tflite.records import option
from netweld.graph.query import input_at

_SYMMETRIC = 1
_BEFORE_START = -(2**63)


@converts("PAD", "PADV2", "MIRROR_PAD")
def pad(node: ir.Node, scope: Scope) -> Result:
    emit, order = scope.emit, scope.shared_order(node.inputs[:1], node.outputs[0])
    x = Placed(scope.value(node.inputs[0], order), order)
    if option(node, "mode") == _SYMMETRIC:
        return Placed(_mirror_with_edge(x.value, _pairs(node, x, scope), emit), x.order)

    if scope.known(node.inputs[1]) is not None:
        pairs = _pairs(node, x, scope)
        amounts = emit.vector([pair[side] for side in (0, 1) for pair in pairs])
    else:
        rows = scope.int64(node.inputs[1])
        rows = emit.op("Gather", rows, emit.vector(x.order)) if x.order else rows
        amounts = emit.op("Reshape", emit.op("Transpose", rows), emit.vector([-1]))
    filler = scope.optional(input_at(node, 2))
    if filler is not None and emit.dims(filler):
        filler = emit.op("Squeeze", filler)
    mode = "reflect" if node.op_type == "MIRROR_PAD" else "constant"
    return Placed(emit.op("Pad", x.value, amounts, filler, mode=mode), x.order)


def _pairs(node: ir.Node, x: Placed, scope: Scope) -> list[tuple[int, int]]:
    flat = scope.ints(node.inputs[1], "paddings")
    return layout.arranged(list(zip(flat[::2], flat[1::2], strict=True)), x.order)


def _mirror_with_edge(x: ir.Value, pairs: list[tuple[int, int]], emit: Emitter) -> ir.Value:
    """ONNX's own mirror mode never repeats the edge."""
    for axis, (before, after) in enumerate(pairs):
        spans = [
            (before - 1, _BEFORE_START) if before else None,
            (-1, -after - 1) if after else None,
        ]
        head, tail = (
            span and emit.op("Slice", x, *(emit.vector([number]) for number in (*span, axis, -1)))
            for span in spans
        )
        if before or after:
            x = emit.op("Concat", *filter(None, (head, x, tail)), axis=axis)
    return x
