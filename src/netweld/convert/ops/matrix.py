"""Matrix products."""

import onnx_ir as ir

from netweld.convert.arithmetic import is_dynamic_range
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed, channels_first
from netweld.convert.quantization import on_own_range
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, as_ints
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph.query import input_at


def rows_on_own_range(node: ir.Node, x: ir.Value, emit: Emitter) -> ir.Value:
    """The last axis as the dynamic-range form of this op reads it."""
    symmetric, sizes = not option(node, "asymmetric_quantize_inputs"), emit.sizes(x)
    if len(sizes) == 2:
        return on_own_range(emit, x, symmetric=symmetric)
    rows = emit.op("Flatten", x, axis=len(sizes) - 1)
    return emit.with_sizes(on_own_range(emit, rows, symmetric=symmetric), sizes)


@converts("FULLY_CONNECTED")
def fully_connected(node: ir.Node, scope: Scope) -> Result:
    if option(node, "weights_format"):
        raise UnsupportedError("its weights are shuffled")
    emit, (tensor, weight), bias = scope.emit, node.inputs[:2], _bias(node, scope)
    (depth,) = as_ints(scope.dims(weight)[1:], "weight shape")
    keeps_dims = option(node, "keep_num_dims") and len(scope.dims(tensor)) != 2
    is_dynamic = is_dynamic_range(tensor, weight)
    data, order = scope.known(weight), channels_first(4)
    if keeps_dims and scope.order(tensor) == order and data is not None and not is_dynamic:
        pointwise = scope.decoded(weight, emit.constant(data[:, :, None, None]))
        return Placed(emit.op("Conv", scope.value(tensor, order), pointwise, bias), order)

    x = scope.stored(tensor)
    if not keeps_dims and (emit.fact(x).shape or ())[1:] != (depth,):
        x = emit.op("Reshape", x, emit.vector([-1, depth]))
    x = rows_on_own_range(node, x, emit) if is_dynamic else scope.decoded(tensor, x)
    if not keeps_dims:
        return emit.op("Gemm", x, scope.value(weight), bias, transB=1)
    y = emit.op("MatMul", x, scope.value(weight, (1, 0)))
    return y if bias is None else emit.op("Add", y, bias)


def _bias(node: ir.Node, scope: Scope) -> ir.Value | None:
    """LiteRT asks only that it has an element for each output."""
    tensor, emit = input_at(node, 2), scope.emit
    if tensor is None or len(scope.dims(tensor)) == 1:
        return scope.optional(tensor)
    return scope.decoded(tensor, emit.op("Reshape", scope.stored(tensor), emit.vector([-1])))


@converts("BATCH_MATMUL")
def batch_matmul(node: ir.Node, scope: Scope) -> Result:
    emit, orders = scope.emit, []
    for tensor, flag in zip(node.inputs, ("adjoint_lhs", "adjoint_rhs"), strict=True):
        last = len(scope.dims(tensor)) - 1
        orders.append((*range(last - 1), last, last - 1) if option(node, flag) else ())
    dtypes = [tensor and tensor.dtype for tensor in (node.inputs[0], node.outputs[0])]
    if dtypes == [ir.DataType.INT8, ir.DataType.INT32]:  # which ignores scales and zero points
        return emit.op("MatMulInteger", *map(scope.stored, node.inputs, orders))
    left, right = map(scope.value, node.inputs, orders)
    left = rows_on_own_range(node, left, emit) if is_dynamic_range(*node.inputs) else left
    return emit.op("MatMul", left, right)
