"""Padding, in whatever axis order the input has."""

import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.arithmetic import encoding
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.formats.tflite.records import option
from netweld.graph.query import input_at

_SYMMETRIC = 1

Pair = tuple[Entry, Entry]


@converts("PAD", "PADV2", "MIRROR_PAD")
def pad(node: ir.Node, scope: Scope) -> Result:
    emit, order = scope.emit, scope.shared_order(node.inputs[:1], node.outputs[0])
    x, pairs = (
        scope.value(node.inputs[0], order),
        layout.arranged(pairs_of(node.inputs[1], scope), order),
    )
    if node.op_type == "MIRROR_PAD" and option(node, "mode") == _SYMMETRIC:
        return Placed(_mirror_with_edge(x, pairs, emit), order)
    if node.op_type == "MIRROR_PAD":
        return Placed(padded(x, pairs, None, emit, mode="reflect"), order)
    given = scope.optional(input_at(node, 2))
    filler = zero_of(node.outputs[0], x, emit) if given is None else emit.as_scalar(given)
    return Placed(padded(x, pairs, filler, emit), order)


def pairs_of(tensor: ir.Value | None, scope: Scope) -> list[Pair]:
    """The rows of a tensor of shape [n, 2]."""
    flat = scope.entries(tensor)
    return list(zip(flat[::2], flat[1::2], strict=True))


def zero_of(tensor: ir.Value, like: ir.Value, emit: Emitter) -> ir.Value | None:
    """The element that stands for 0, unless that is 0."""
    stated = encoding(tensor)
    is_stored = emit.fact(like).dtype == tensor.dtype
    return emit.scalar(stated.zero.flat[0], like) if stated is not None and is_stored else None


def padded(
    x: ir.Value, pairs: list[Pair], filler: ir.Value | None, emit: Emitter, mode: str = "constant"
) -> ir.Value:
    dtype = emit.fact(x).dtype
    if dtype is not None and dtype.bitwidth == 16:  # which ONNX Runtime's Pad lacks
        x, filler = emit.widened(x), filler and emit.widened(filler)
    amounts = emit.vector([pair[side] for side in (0, 1) for pair in pairs])
    return emit.op("Pad", x, amounts, filler, mode=mode)


def _mirror_with_edge(x: ir.Value, pairs: list[Pair], emit: Emitter) -> ir.Value:
    """ONNX's own mirror mode never repeats the edge."""
    for axis, ((before, after), size) in enumerate(zip(pairs, emit.sizes(x), strict=True)):
        if before == after == 0:
            continue
        places = emit.positions(emit.entry("Add", size, before, after))
        twice = emit.entry("Max", emit.entry("Mul", size, 2), 1)
        folded = emit.entry("Mod", emit.entry("Sub", places, before), twice)
        picked = emit.entry("Min", folded, emit.entry("Sub", twice, 1, folded))
        x = emit.op("Gather", x, emit.vector([picked]), axis=axis)
    return x
