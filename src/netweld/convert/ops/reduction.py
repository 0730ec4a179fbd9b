"""Reductions, and the normalizations built on them."""

import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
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
    listed = scope.ints(node.inputs[1], "axes") if rank else []
    axes = sorted({range(rank)[axis] for axis in listed})
    stored_axes = sorted(layout.position(axis, x.order) for axis in axes)
    if not axes:
        return x
    is_pool = node.op_type in _GLOBAL_POOLS and emit.fact(x.value).dtype == ir.DataType.FLOAT
    if is_pool and stored_axes == list(range(2, rank)) and 0 not in emit.dims(x.value):
        y = emit.op(_GLOBAL_POOLS[node.op_type], x.value)
        y = y if keep else emit.op("Flatten", y)
    else:
        y = _reduced(_REDUCTIONS[node.op_type], x.value, stored_axes, keep, emit)
    return Placed(y, x.order if keep else layout.without(x.order, axes))


def _reduced(op_type: str, x: ir.Value, axes: list[int], keep: bool, emit: Emitter) -> ir.Value:
    dtype = emit.fact(x).dtype
    if dtype == ir.DataType.BOOL:
        extreme = _reduced(op_type, emit.cast(x, ir.DataType.INT32), axes, keep, emit)
        return emit.op("Greater", extreme, emit.scalar(0, extreme))  # right for no elements too
    if op_type == "ReduceMean" and dtype is not None and dtype.is_integer():
        total = _reduced("ReduceSum", emit.cast(x, ir.DataType.INT64), axes, keep, emit)
        sizes = emit.sizes(x)
        count = emit.entry("Max", emit.entry("Mul", *(sizes[axis] for axis in axes)), 1)
        return emit.op("Div", total, emit.as_scalar(emit.vector([count])))
    return emit.op(op_type, x, emit.vector(axes), keepdims=int(keep))


@converts("ARG_MAX", "ARG_MIN")
def arg_extreme(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    (axis,) = scope.ints(node.inputs[1], "axis")
    axis = range(len(scope.emit.dims(x.value)))[axis]
    op_type = "ArgMax" if node.op_type == "ARG_MAX" else "ArgMin"
    is_logical = scope.emit.fact(x.value).dtype == ir.DataType.BOOL
    data = scope.emit.cast(x.value, ir.DataType.INT32) if is_logical else x.value
    y = scope.emit.op(op_type, data, axis=layout.position(axis, x.order), keepdims=0)
    return Placed(y, layout.without(x.order, [axis]))


@converts("TOPK_V2")
def top_k(node: ir.Node, scope: Scope) -> list[Result]:
    count = scope.emit.op("Reshape", scope.int64(node.inputs[1]), scope.emit.vector([1]))
    return list(scope.emit.node("TopK", [scope.value(node.inputs[0]), count], outputs=2))


@converts("CUMSUM")
def cumulative_sum(node: ir.Node, scope: Scope) -> Result:
    flags = {name: int(option(node, name)) for name in ("exclusive", "reverse")}
    x, axis = map(scope.value, node.inputs)
    return scope.emit.op("CumSum", x, scope.emit.as_scalar(axis), **flags)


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
    emit, order = scope.emit, layout.channels_first(4)
    x, radius = scope.value(node.inputs[0], order), option(node, "radius")
    alpha, beta, bias = (float(option(node, name)) for name in ("alpha", "beta", "bias"))
    size = 2 * radius + 1
    if alpha > 0 and beta > 0:
        # ONNX averages the window, and TFLite sums it.
        y = emit.op("LRN", x, size=size, alpha=alpha * size, beta=beta, bias=bias)
        return Placed(y, order)
    # ONNX Runtime's LRN refuses these.
    squares = emit.op("Unsqueeze", emit.op("Mul", x, x), emit.vector([1]))
    window = emit.filled(alpha, x, [1, 1, size, 1, 1])
    total = emit.op("Conv", squares, window, pads=[radius, 0, 0] * 2)
    base = emit.op("Add", emit.op("Squeeze", total, emit.vector([1])), emit.scalar(bias, x))
    return Placed(emit.op("Mul", x, emit.op("Pow", base, emit.scalar(-beta, x))), order)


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


@converts("RMS_NORM")
def rms_normalization(node: ir.Node, scope: Scope) -> Result:
    emit, (x, gamma) = scope.emit, map(scope.value, node.inputs)
    mean = emit.op("ReduceMean", emit.op("Mul", x, x), emit.vector([-1]))
    root = emit.op("Sqrt", emit.op("Add", mean, emit.scalar(option(node, "epsilon"), x)))
    return emit.op("Mul", emit.op("Div", x, root), gamma)
