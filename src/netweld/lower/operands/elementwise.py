"""Brings the operands of an elementwise formula into one layout."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.dims import product
from netweld.graph.query import constant_tensor, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.tensors import layouts
from netweld.program.expression import Expr, constant, load
from netweld.program.view import Shape, View

Source = View | Expr


def is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()


def source(context: Context, value: ir.Value | None) -> Source:
    """A single element that is a constant or a size becomes part of the code."""
    tensor = constant_tensor(value)
    if tensor is not None and tensor.size == 1:
        return constant(tensor.numpy().item(), context.dtype(value))
    sizes = context.known_sizes(value) if value and tensor is None else None
    if sizes and len(sizes) == 1:
        return constant(sizes[0], context.dtype(value))
    return context.view(value)


def scalar(context: Context, index: int) -> Expr:
    """An input of one element, with a view of rank 0 if it needs one."""
    given = source(context, input_at(context.node, index))
    if isinstance(given, Expr):
        return given
    context.require_equal(product(given.shape), 1)
    return load(given.permuted([]))


def with_rank(view: View, rank: int) -> View:
    need(view.rank <= rank)
    while view.rank < rank:
        view = view.with_axis(0)
    return view


def per_channel(context: Context, vector: View, shape: Shape) -> View:
    """A 1-D view, ready to be broadcast along axis 1."""
    vector = context.taken_as(vector, shape[1:2])
    for axis in range(1, len(shape) - 1):
        vector = vector.with_axis(axis)
    return vector


def output_for(context: Context, sources: Sequence[Source], shape: Shape, dtype: str) -> View:
    """A new tensor in the layout of the largest operand, a blocked one if there is a tie."""

    def precedence(view: View) -> tuple[int, bool, bool]:
        moving = [
            size for size, stride in zip(view.shape, view.strides, strict=True) if stride != 0
        ]
        volume = context.setting.typical(product(moving))
        return volume, not context.memory.is_constant(view), view.blocked is not None

    views = [with_rank(view, len(shape)) for view in sources if isinstance(view, View)]
    leader = max(views, key=precedence, default=None)
    if leader is None or (leader.blocked is None and leader.shape != shape):
        return context.memory.allocate(dtype, shape)
    if leader.blocked is not None and leader.shape[leader.blocked] != shape[leader.blocked]:
        return context.memory.allocate(dtype, shape)
    return context.like(leader, shape, dtype)


def operand(context: Context, given: Source, output: View) -> Expr:
    """The source broadcast to the output, reordered if vectors could not be loaded from it."""
    if isinstance(given, Expr):
        return given
    view, axis = with_rank(given, output.rank), layouts.vector_axis(output)
    if axis is not None and view.shape[axis] != 1 and view.strides[axis] != 0:
        if output.blocked is not None:
            view = context.blocked(view, axis)
        elif not layouts.suits(view, axis) and layouts.vector_axis(view) is not None:
            view = context.copied(view, layouts.memory_order(output))
    return load(context.broadcast(view, output.shape))
