"""Reductions, and the normalizations built on them."""

import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.formats.tflite.records import option

_REDUCTIONS = {
    "MEAN": "ReduceMean",
    "REDUCE_ALL": "ReduceMin",
    "REDUCE_ANY": "ReduceMax",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "REDUCE_PROD": "ReduceProd",
    "SUM": "ReduceSum",
}
_GLOBAL_POOLS = {"MEAN": "GlobalAveragePool", "REDUCE_MAX": "GlobalMaxPool"}
_L2_EPSILON = 1e-6


@converts(*_REDUCTIONS)
def reduction(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    rank, keep = len(emit.dims(x.value)), bool(option(node, "keep_dims"))
    axes = sorted({range(rank)[axis] for axis in scope.ints(node.inputs[1], "axes")})
    stored_axes = sorted(layout.position(axis, x.order) for axis in axes)
    if not axes:
        return x
    is_pool = node.op_type in _GLOBAL_POOLS and emit.fact(x.value).dtype == ir.DataType.FLOAT
    if is_pool and stored_axes == list(range(2, rank)):
        y = emit.op(_GLOBAL_POOLS[node.op_type], x.value)
        y = y if keep else emit.op("Flatten", y)
    else:
        is_logical = emit.fact(x.value).dtype == ir.DataType.BOOL
        data = emit.cast(x.value, ir.DataType.INT32) if is_logical else x.value
        y = emit.op(_REDUCTIONS[node.op_type], data, emit.vector(stored_axes), keepdims=int(keep))
    return Placed(y, x.order if keep else layout.without(x.order, axes))


@converts("ARG_MAX", "ARG_MIN")
def arg_extreme(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    (axis,) = scope.ints(node.inputs[1], "axis")
    axis = range(len(scope.emit.dims(x.value)))[axis]
    op_type = "ArgMax" if node.op_type == "ARG_MAX" else "ArgMin"
    y = scope.emit.op(op_type, x.value, axis=layout.position(axis, x.order), keepdims=0)
    return Placed(y, layout.without(x.order, [axis]))


@converts("TOPK_V2")
def top_k(node: ir.Node, scope: Scope) -> list[Result]:
    count = scope.emit.op("Reshape", scope.int64(node.inputs[1]), scope.emit.vector([1]))
    return list(scope.emit.node("TopK", [scope.value(node.inputs[0]), count], outputs=2))


@converts("CUMSUM")
def cumulative_sum(node: ir.Node, scope: Scope) -> Result:
    flags = {name: int(option(node, name)) for name in ("exclusive", "reverse")}
    return scope.emit.op("CumSum", *map(scope.value, node.inputs), **flags)


@converts("SOFTMAX", "LOG_SOFTMAX")
def softmax(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    axis = layout.position(-1, x.order)
    if node.op_type == "LOG_SOFTMAX":
        return Placed(emit.op("LogSoftmax", x.value, axis=axis), x.order)
    beta = option(node, "beta")
    logits = x.value if beta == 1 else emit.op("Mul", x.value, emit.scalar(beta, x.value))
    return Placed(emit.op("Softmax", logits, axis=axis), x.order)


@converts("L2_NORMALIZATION")
def l2_normalization(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    norm = emit.op("ReduceL2", x.value, emit.vector([layout.position(-1, x.order)]))
    divisor = emit.op("Max", norm, emit.scalar(_L2_EPSILON, norm))
    return Placed(emit.op("Div", x.value, divisor), x.order)


@converts("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(node: ir.Node, scope: Scope) -> Result:
    order, size = layout.channels_first(4), 2 * option(node, "radius") + 1
    y = scope.emit.op(
        "LRN",
        scope.value(node.inputs[0], order),
        size=size,
        alpha=float(option(node, "alpha")) * size,  # ONNX averages the window, TFLite sums it
        beta=float(option(node, "beta")),
        bias=float(option(node, "bias")),
    )
    return Placed(y, order)


@converts("INSTANCE_NORM")
def instance_normalization(node: ir.Node, scope: Scope) -> Result:
    emit, (tensor, gamma, beta) = scope.emit, node.inputs
    dims = scope.dims(tensor)
    # Circle's three-dimensional form is channels-first already.
    order = layout.channels_first(4) if len(dims) == 4 else ()
    x = scope.value(tensor, order)
    channels = emit.op("Shape", x, start=1, end=2)
    vectors = [
        emit.op("Expand", emit.op("Reshape", scope.value(vector), emit.vector([-1])), channels)
        for vector in (gamma, beta)
    ]
    epsilon = float(option(node, "epsilon"))
    return Placed(emit.op("InstanceNormalization", x, *vectors, epsilon=epsilon), order)
