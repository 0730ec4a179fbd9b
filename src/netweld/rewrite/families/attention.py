"""Attention."""

from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.graph.marks import PLAIN_SOFTMAX
from netweld.graph.query import (
    attribute,
    constant_array,
    input_at,
    is_op,
    operands,
    readers,
    sole_reader,
    use_count,
)
from netweld.rewrite.attention import masks
from netweld.rewrite.attention.heads import (
    Layout,
    layout_of,
    size_of,
    spread,
    unrepeated,
    untransposed,
)
from netweld.rewrite.attention.scores import ABSORBING, Scores, weights_of
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import as_ints
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule


@rule("MatMul")
def fuse_attention(node: ir.Node, context: Context) -> Outcome:
    """Softmax(q @ Transpose(k) * scale + mask) @ v  ->  Attention(q, k, v, mask), from opset 23

    Takes scales on either operand or on the scores, a soft cap, any number of added masks, and
    masks that Where fills with -1e9 or less. A row that is wholly masked keeps its result: zeros
    behind an IsNaN guard, NaN without one, and the mean of the values under a finite mask.
    """
    weights = weights_of(operands(node)[0], context)
    if weights is None or context.opset < 9:
        return None
    scores, value = weights.scores, operands(node)[1]
    layout, dtype = layout_of(scores, value, context), context.facts.dtype(value)
    if layout is None or dtype is None or dtype != context.facts.dtype(scores.query):
        return None
    if dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return None
    if weights.is_shared:
        return Declined("the scores or the weights are also read elsewhere")
    if not masks.is_additive(scores.steps):
        return Declined("scores would show through a mask's fill")
    if not 1e-30 < scores.scale < 1e30:
        return Declined("the scale is out of range")
    if not context.may_use_opset(23):
        return Declined("Attention needs opset 23; pass --opset 23")
    inputs = _inputs(node, scores, layout, context)
    if isinstance(inputs, Declined):
        return inputs
    mask = masks.combined(scores.steps, dtype, partial(layout.by_heads, context=context), context)
    is_wider = context.facts.dtype(weights.softmax.outputs[0]) != dtype
    if mask is not None:
        lifted = mask if context.for_compiler else masks.above_lowest(mask, dtype, context)
        inputs.append(_covering(lifted, inputs, scores, context))
    result = context.op(
        "Attention",
        *inputs,
        scale=float(np.float32(scores.scale)),
        softcap=scores.softcap or None,
        softmax_precision=int(ir.DataType.FLOAT) if is_wider else None,
    )
    fused = context.needing_opset(result, 23).producer()
    if fused is not None and context.for_compiler and not weights.is_guarded:
        fused.metadata_props[PLAIN_SOFTMAX] = "1"
    elif mask is not None and not weights.is_guarded and masks.may_hide_a_row(mask, context):
        result = masks.with_hidden_rows_as_nan(result, inputs[3], dtype, context)
    is_flat = context.facts.rank(node.outputs[0]) == 3
    return Replacement.of(node, layout.merging(result, context) if is_flat else result)


def _inputs(
    node: ir.Node, scores: Scores, layout: Layout, context: Context
) -> list[ir.Value] | Declined:
    """Queries, keys and values. Attention broadcasts less than MatMul and Add do."""
    given = [scores.query, scores.transposed_key, operands(node)[1]]
    given += [step.operand for step in scores.steps if step.operand is not None]
    found = [context.facts.shape(value) for value in (node.outputs[0], *given)]
    whole, *shapes = (layout.shape(shape) for shape in found if shape is not None)
    if len(shapes) != len(given) or any(len(shape) != 4 for shape in shapes):
        return Declined("the shape of a mask is not known")
    heads = [shape[1] for shape in shapes[:3]]
    if heads[0] != whole[1] or heads[1] != heads[2] or heads[1] not in (1, whole[1]):
        return Declined("the queries, keys and values may differ in their heads")
    if shapes[1][3] != shapes[2][2] and shapes[1][3] == 1:
        return Declined("one key is broadcast")
    query, transposed_key, value, *terms = (layout.by_heads(each, context) for each in given)
    key = untransposed(transposed_key, context)
    for axis, others in ((0, [key, value, *terms]), (2, terms)):
        for other, shape in zip(others, shapes[len(shapes) - len(others) :], strict=True):
            if shapes[0][axis] != whole[axis] and shape[axis] not in (1, shapes[0][axis]):
                query = spread(query, axis, other, context)
    key, value = (
        each if shape[0] == whole[0] else spread(each, 0, query, context)
        for each, shape in zip((key, value), shapes[1:], strict=False)
    )
    return [query, key, value]


def _covering(mask: ir.Value, inputs: list[ir.Value], scores: Scores, context: Context) -> ir.Value:
    """A mask is padded along the keys, never broadcast. ONNX Runtime wants all its rows, too."""
    shapes = [context.facts.shape(step.operand) or () for step in scores.steps if step.operand]
    *_, rows, _ = context.facts.shape(scores.values[-1]) or ()
    *_, keys = context.facts.shape(scores.transposed_key) or ()
    has_rows = context.for_compiler or any(shape[-2:-1] == (rows,) for shape in shapes)
    if has_rows and any(shape[-1:] == (keys,) for shape in shapes):
        return mask
    sizes = (size_of(value, -2, context) for value in inputs[:2])
    return context.op("Expand", mask, context.op("Concat", *sizes, axis=0))


@rule("Attention")
def share_attention_heads(node: ir.Node, context: Context) -> Outcome:
    """Attention(q, repeat(k), repeat(v))  ->  Attention(q, k, v)

    Each head must be repeated in place, as grouped-query attention does it.
    """
    if not _is_plain(node, context):
        return None
    key, value = (unrepeated(each, 1, context) for each in operands(node)[1:3])
    if key is None or value is None or key[1] != value[1]:
        return None
    return Replacement.of(
        node, context.like(node, node.inputs[0], key[0], value[0], *node.inputs[3:])
    )


@rule("Attention")
def fuse_causal_mask(node: ir.Node, context: Context) -> Outcome:
    """Attention(q, k, v, a constant triangle)  ->  Attention(q, k, v, is_causal=1)"""
    mask = constant_array(input_at(node, 3))
    if mask is None or mask.ndim < 2 or any(node.inputs[4:]) or _has_reach(node):
        return None
    sizes = [(context.facts.shape(value) or (0, 0))[-2] for value in node.inputs[:2]]
    if list(mask.shape[-2:]) != sizes or any(map(use_count, node.outputs[3:])):
        return None
    seen = np.tri(mask.shape[-2], mask.shape[-1]) > 0
    if mask.dtype != bool:
        mask, is_plain = mask == 0, (mask == 0) | (mask.astype(np.float32) <= ABSORBING)
        if not is_plain.all():
            return None
    if not mask.size or not (mask == seen).all():
        return None
    causal = context.like(node, *node.inputs[:3], is_causal=1).producer()
    assert causal is not None
    return Replacement.of(node, *causal.outputs)


@rule("Attention", files_only=True)
def fuse_attention_past(node: ir.Node, context: Context) -> Outcome:
    """Attention(q, Concat(past_k, k), Concat(past_v, v))  ->  Attention(q, k, v, past_k, past_v)"""
    key, value = (context.producer(each, "Concat") for each in node.inputs[1:3])
    if key is None or value is None or key is value or not _is_plain(node, context):
        return None
    for joined in (key, value):
        if len(joined.inputs) != 2 or attribute(joined, "axis") not in (2, -2):
            return None
        if joined.graph is not node.graph or set(readers(joined.outputs[0])) != {node}:
            return None
        if sum(each is joined.outputs[0] for each in node.inputs) > 1:
            return None
    lengths = [context.facts.shape(joined.inputs[1]) for joined in (key, value)]
    if not lengths[0] or not lengths[1] or lengths[0][2] != lengths[1][2]:
        return None
    if _has_reach(node):
        return Declined("a past would move the causal edge")
    (past_key, new_key), (past_value, new_value) = key.inputs, value.inputs
    inputs = [node.inputs[0], new_key, new_value, input_at(node, 3), past_key, past_value]
    fused = context.add_node("Attention", inputs, node.attributes.values(), outputs=3)
    replaced = (node.outputs[0], key.outputs[0], value.outputs[0])
    return Replacement(dict(zip(replaced, fused.outputs, strict=True)))


@rule("Attention", files_only=True)
def merge_attention_heads(node: ir.Node, context: Context) -> Outcome:
    """merge(Attention(split(q), split(k), split(v)))  ->  Attention(q, k, v, q_num_heads=...)"""
    turns = [context.producer(value, "Transpose") for value in node.inputs[:3]]
    turns.append(sole_reader(node.outputs[0]))
    if not all(is_op(turn, "Transpose") and turn and _swaps_heads(turn) for turn in turns):
        return None
    shapes = [as_ints((context.facts.shape(value) or ())[1::2]) for value in node.inputs[:3]]
    sizes = [shape for shape in shapes if shape and len(shape) == 2 and 0 not in shape]
    if len(sizes) < 3 or any(map(use_count, node.outputs[1:])):
        return None
    merged = [
        context.op("Reshape", turn.inputs[0], context.int64([0, 0, heads * depth]))
        for turn, (heads, depth) in zip(filter(None, turns), sizes, strict=False)
    ]
    counts = {"q_num_heads": sizes[0][0], "kv_num_heads": sizes[1][0]}
    result = context.like(node, *merged, *node.inputs[3:], **counts)
    result = context.op("Reshape", result, context.int64([0, 0, sizes[0][0], sizes[2][1]]))
    assert turns[3] is not None
    return Replacement.of(turns[3], result)


def _swaps_heads(transpose: ir.Node) -> bool:
    return tuple(attribute(transpose, "perm", ())) == (0, 2, 1, 3)


def _is_plain(node: ir.Node, context: Context) -> bool:
    """Whether the op has inputs of rank 4, no cache, and one result."""
    has_more = any(node.inputs[4:]) or any(map(use_count, node.outputs[1:]))
    return not has_more and context.facts.rank(node.inputs[1]) == 4


def _has_reach(node: ir.Node) -> bool:
    windows = (attribute(node, f"{side}_window_size", -1) for side in ("left", "right"))
    return bool(attribute(node, "is_causal")) or max(windows) >= 0
