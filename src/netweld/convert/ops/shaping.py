"""Ops that change a tensor's shape, or compute with shapes."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.dims import Size, product
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph.query import input_at


def _reshaped(tensor: ir.Value | None, dims: Sequence[Size], scope: Scope) -> Placed | None:
    """The tensor with new dims, still permuted if that moves nothing; None if they are too open."""
    x = scope.placed(tensor)
    order = layout.order_after_reshape(scope.dims(tensor), x.order, dims) if x.order else None
    if order is not None and (y := scope.emit.reshape(x.value, layout.arranged(dims, order))):
        return Placed(y, order)
    y = scope.emit.reshape(scope.value(tensor), dims)
    return None if y is None else Placed(y)


@converts("RESHAPE")
def reshape(node: ir.Node, scope: Scope) -> Result:
    emit, tensor, target = scope.emit, node.inputs[0], input_at(node, 1)
    sizes: list[Size] | None
    if target is not None and len(scope.dims(target)) == 1:
        sizes, vector = scope.sizes(target), scope.int64(target)
    else:
        # In the options, the old converter wrote a scalar's shape as [0].
        listed = [int(size) for size in option(node, "new_shape", ())]
        listed = [] if listed == [0] else listed
        sizes, vector = list(listed), emit.vector(listed)

    if sizes is not None and scope.has_rank(tensor):
        total, given = product(scope.dims(tensor)), product([size for size in sizes if size != -1])
        dims = [total // given if size == -1 and given != 0 else size for size in sizes]
        if isinstance(total, int) and isinstance(product(dims), int) and product(dims) != total:
            raise ModelError(f"it cannot give {total} elements the shape {sizes}")
        if -1 not in dims and (y := _reshaped(tensor, dims, scope)):
            return y
    return emit.op("Reshape", scope.value(tensor), vector, allowzero=1)


@converts("SQUEEZE")
def squeeze(node: ir.Node, scope: Scope) -> Result:
    x, dims = scope.placed(node.inputs[0]), scope.dims(node.inputs[0])
    axes = sorted({range(len(dims))[axis] for axis in option(node, "squeeze_dims", ())})
    if not axes and not all(isinstance(dim, int) for dim in dims):
        raise UnsupportedError(
            "its result's rank depends on the input size; try fixing input shapes"
        )
    axes = axes or [axis for axis, dim in enumerate(dims) if dim == 1]
    if not axes:
        return x
    stored_axes = scope.emit.vector(sorted(layout.position(axis, x.order) for axis in axes))
    return Placed(scope.emit.op("Squeeze", x.value, stored_axes), layout.without(x.order, axes))


@converts("EXPAND_DIMS")
def expand_dims(node: ir.Node, scope: Scope) -> Result:
    tensor, (axis,) = node.inputs[0], scope.ints(node.inputs[1], "axis")
    if scope.order(tensor):
        dims = list(scope.dims(tensor))
        dims.insert(range(len(dims) + 1)[axis], 1)
        if y := _reshaped(tensor, dims, scope):
            return y
    return scope.emit.op("Unsqueeze", scope.value(tensor), scope.emit.vector([axis]))


@converts("TRANSPOSE")
def transpose(node: ir.Node, scope: Scope) -> Result:
    """Emits nothing: the same value holds the result in another order."""
    x, rank = scope.placed(node.inputs[0]), len(scope.dims(node.inputs[0]))
    permutation = [range(rank)[axis] for axis in scope.ints(node.inputs[1], "permutation")]
    if len(permutation) != rank:
        raise ModelError(f"it orders {len(permutation)} axes of {rank}")
    order = tuple(permutation.index(axis) for axis in layout.spelled_out(x.order, rank))
    if x.value.const_value is not None:
        return x.value.const_value.numpy().transpose(permutation)
    return Placed(x.value, order)


@converts("CONCATENATION")
def concatenation(node: ir.Node, scope: Scope) -> Result:
    order = scope.shared_order(node.inputs, node.outputs[0])
    parts = [scope.value(tensor, order) for tensor in node.inputs]
    axis = layout.position(option(node, "axis"), order)
    return Placed(scope.emit.op("Concat", *parts, axis=axis), order)


@converts("PACK")
def pack(node: ir.Node, scope: Scope) -> Result:
    emit, axis = scope.emit, option(node, "axis")
    parts = [emit.op("Unsqueeze", scope.value(part), emit.vector([axis])) for part in node.inputs]
    return emit.op("Concat", *parts, axis=axis)


@converts("SHAPE")
def shape(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    stored = emit.op("Shape", x.value)
    places = [x.order.index(axis) for axis in range(len(x.order))]
    return emit.op("Gather", stored, emit.vector(places)) if places else stored


@converts("RANK")
def rank(node: ir.Node, scope: Scope) -> Result:
    return np.array(len(scope.dims(node.inputs[0])), np.int32)


@converts("FILL")
def fill(node: ir.Node, scope: Scope) -> Result:
    filler = scope.emit.as_scalar(scope.value(node.inputs[1]))
    return scope.emit.op("Expand", filler, scope.int64(node.inputs[0]))


@converts("BROADCAST_ARGS")
def broadcast_shapes(node: ir.Node, scope: Scope) -> Result:
    emit = scope.emit
    first, second = (scope.entries(tensor)[::-1] for tensor in node.inputs)
    pairs = [
        [emit.vector([a]), emit.vector([b])] for a, b in zip_longest(first, second, fillvalue=1)
    ]
    one = emit.vector([1])
    return emit.vector([emit.op("Where", emit.op("Equal", a, one), b, a) for a, b in pairs[::-1]])


@converts("BROADCAST_TO")
def broadcast_to(node: ir.Node, scope: Scope) -> Result:
    return scope.emit.op("Expand", scope.value(node.inputs[0]), scope.int64(node.inputs[1]))


@converts("TILE")
def tile(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    repeats = scope.emit.vector(layout.arranged(scope.entries(node.inputs[1]), x.order))
    return Placed(scope.emit.op("Tile", x.value, repeats), x.order)


@converts("RANGE")
def arithmetic_range(node: ir.Node, scope: Scope) -> Result:
    emit = scope.emit
    start, limit, step = (emit.as_scalar(scope.value(tensor)) for tensor in node.inputs)
    known_step = scope.known(node.inputs[2])
    is_exact = known_step is not None and abs(math.frexp(known_step.item())[0]) == 0.5
    if node.outputs[0].dtype != ir.DataType.FLOAT or is_exact:
        return emit.op("Range", start, limit, step)
    # LiteRT counts in float32 where ONNX Runtime uses float64, and adds one step at a time.
    steps = emit.op("Abs", emit.op("Div", emit.op("Sub", limit, start), step))
    count = emit.with_sizes(emit.cast(emit.op("Ceil", steps), ir.DataType.INT64), [1])
    is_first = emit.op("Equal", emit.positions(count), emit.number(0))
    return emit.op("CumSum", emit.op("Where", is_first, start, step), emit.number(0))
