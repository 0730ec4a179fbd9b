"""Attention, and the update of its cache."""

import math
from dataclasses import replace

import onnx_ir as ir

from netweld.graph.marks import PLAIN_SOFTMAX
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import is_read, with_rank
from netweld.lower.operands.inlining import inlined
from netweld.lower.schedule.attention import Attending
from netweld.program.attention import Heads, Reach
from netweld.program.expression import Expr, constant, load, result, where
from netweld.program.view import View, replaced


def by_heads(context: Context, index: int, count: str) -> View:
    """An input as (batch, heads, positions, depth)."""
    view = context.floats(index)
    if view.rank != 4:
        heads = attribute(context.node, count, 0)
        need(view.rank == 3 and heads > 0)
        batch, positions, width = view.shape
        context.require_equal(width % heads, 0)
        split = context.reshaped(view, (batch, positions, heads, width // heads))
        view = split.permuted([0, 2, 1, 3])
    return view if view.blocked == 3 else context.plain(view)


def _after_past(context: Context, new: View, index: int) -> View:
    if input_at(context.node, index) is None:
        return new
    past = context.floats(index)
    need(past.rank == 4)
    past = context.taken_as(past, replaced(new.shape, 2, past.shape[2]))
    whole = context.memory.allocate(new.dtype, replaced(new.shape, 2, past.shape[2] + new.shape[2]))
    context.emit(whole.sliced(2, 0, past.shape[2]), load(past), "Concat")
    context.emit(whole.sliced(2, past.shape[2], new.shape[2]), load(new), "Concat")
    return whole


def _mask(context: Context, query: View) -> Expr:
    """A square mask is computed where it is used, so that memory stays linear in the keys."""
    view = with_rank(context.plain(context.input(3)), 4)
    need(view.dtype in ("bool", "float32"))
    mask = inlined(context, context.broadcast(view, (*query.shape[:3], view.shape[3])), (2, 3))
    return where(mask, constant(0.0), -math.inf) if view.dtype == "bool" else mask


def _reach(context: Context, node: ir.Node, query: View) -> Reach:
    left, right = (attribute(node, f"{side}_window_size", -1) for side in ("left", "right"))
    need(min(left, right) >= -1)
    right = 0 if attribute(node, "is_causal") else right
    left, right = (min(n, 1 << 60) if n >= 0 else None for n in (left, right))
    reach = Reach(0, left, right)
    if input_at(node, 6) is not None:
        need(context.dtype(node.inputs[6]) == "int64" and input_at(node, 4) is None)
        return replace(reach, lengths=context.taken_as(context.input(6), query.shape[:1]))
    has_past = input_at(node, 4) is not None
    return replace(reach, offset=context.shape(node.inputs[4])[2]) if has_past else reach


@lowers("Attention", unless="with a softmax in float64")
def lower_attention(context: Context, node: ir.Node) -> None:
    """The function body takes over where the scores are wanted, or the heads are not known."""
    need(not any(map(is_read, node.outputs[3:])))
    need(attribute(node, "softmax_precision", 0) != ir.DataType.DOUBLE)
    need((input_at(node, 4) is None) == (input_at(node, 5) is None))
    query = by_heads(context, 0, "q_num_heads")
    key, value = (by_heads(context, index, "kv_num_heads") for index in (1, 2))
    batch, count, _, depth = query.shape
    need(count == key.shape[1] or static([count])[0] % max(static(key.shape[1:2])[0], 1) == 0)
    need(key.shape[1] != 0)
    key = context.taken_as(key, (batch, *key.shape[1:3], depth))
    value = context.taken_as(value, (*key.shape[:3], value.shape[3]))
    key, value = presents = _after_past(context, key, 4), _after_past(context, value, 5)
    mask = None
    if input_at(node, 3) is not None:
        # Keys beyond a short mask are hidden.
        mask, (*_, length) = _mask(context, query), (1, *context.shape(node.inputs[3]))
        context.require(key.shape[2] - length, "its mask is longer than its keys")
        key, value = key.sliced(2, 0, length), value.sliced(2, 0, length)
    scale = attribute(node, "scale")
    scale = max(static([depth])[0], 1) ** -0.5 if scale is None else scale
    softcap = max(attribute(node, "softcap", 0.0), 0.0)
    unseen = math.nan if PLAIN_SOFTMAX in node.metadata_props else 0.0
    heads = Heads(query, key, value, scale, softcap, mask, _reach(context, node, query), unseen)
    # The heads of a position lie side by side, as the projection that follows wants them.
    output = context.memory.allocate("float32", (*query.shape[:3], value.shape[3]), (0, 2, 1, 3))
    context.emit(output, result(), work=Attending(heads), vector_axis=3)
    if len(context.output_shape) == 3:
        output = context.reshaped(output.permuted([0, 2, 1, 3]), context.output_shape)
    for index, view in enumerate((output, *presents)[: len(node.outputs)]):
        if is_read(node.outputs[index]) or index == 0:
            context.define(view, index)
