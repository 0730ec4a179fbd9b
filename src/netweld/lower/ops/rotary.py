"""RotaryEmbedding: each pair of channels turns by its position's angle."""

from dataclasses import replace

import onnx_ir as ir

from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.attention import by_heads
from netweld.lower.ops.indexing import checked_offset
from netweld.program.expression import Expr, load, take
from netweld.program.view import Shape


def _table(context: Context, index: int, shape: Shape) -> Expr:
    """The cosines or sines, over (batch, heads, positions, pairs)."""
    table = context.plain(context.floats(index))
    need(table.rank == (2 if input_at(context.node, 3) else 3))
    context.require_equal(table.shape[-1], shape[3])
    if table.rank == 3:
        return load(context.broadcast(table.with_axis(1), shape))
    positions = context.plain(context.input(3))
    need(positions.rank == 2)
    positions = context.broadcast(positions.with_axis(1).with_axis(3), shape)
    first_row = replace(table, shape=shape, strides=(0, 0, 0, table.strides[1]))
    return take(first_row, checked_offset(context, table, 0, positions))


@lowers("RotaryEmbedding")
def lower_rotary_embedding(context: Context, node: ir.Node) -> None:
    x = context.plain(by_heads(context, 0, "num_heads"))
    depth = x.shape[3]
    pairs = (attribute(node, "rotary_embedding_dim") or depth) // 2
    context.require(depth - 2 * pairs, "it turns more channels than a head has")
    is_packed = len(context.output_shape) == 3
    output = context.memory.allocate("float32", x.shape, (0, 2, 1, 3) if is_packed else None)
    starts, step = ((0, 1), 2) if attribute(node, "interleaved") else ((0, pairs), 1)
    real, imaginary = (load(x.sliced(3, start, pairs, step)) for start in starts)
    cos, sin = (_table(context, index, (*x.shape[:3], pairs)) for index in (1, 2))
    turned = real * cos - imaginary * sin, real * sin + imaginary * cos
    for start, formula in zip(starts, turned, strict=True):
        context.emit(output.sliced(3, start, pairs, step), formula)
    if (rest := depth - 2 * pairs) != 0:
        context.emit(output.sliced(3, 2 * pairs, rest), load(x.sliced(3, 2 * pairs, rest)))
    if is_packed:
        output = context.reshaped(output.permuted([0, 2, 1, 3]), context.output_shape)
    context.define(output)
