"""Matrix products."""

import onnx_ir as ir

from netweld.convert.layout import Placed, channels_first
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope, as_ints
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph.query import input_at


@converts("FULLY_CONNECTED")
def fully_connected(node: ir.Node, scope: Scope) -> Result:
    if option(node, "weights_format"):
        raise UnsupportedError("its weights are shuffled")
    emit, bias = scope.emit, scope.optional(input_at(node, 2))
    (depth,) = as_ints(scope.dims(node.inputs[1])[1:], "weight shape")
    image, weight = scope.placed(node.inputs[0]), scope.known(node.inputs[1])
    if option(node, "keep_num_dims") and image.order == channels_first(4) and weight is not None:
        pointwise = emit.constant(weight[:, :, None, None])
        return Placed(emit.op("Conv", image.value, pointwise, bias), image.order)
    x = scope.value(node.inputs[0])
    shape = emit.fact(x).shape
    if option(node, "keep_num_dims") and len(emit.dims(x)) != 2:
        y = emit.op("MatMul", x, scope.value(node.inputs[1], (1, 0)))
        return y if bias is None else emit.op("Add", y, bias)
    if shape is None or shape[1:] != (depth,):
        x = emit.op("Reshape", x, emit.vector([-1, depth]))
    return emit.op("Gemm", x, scope.value(node.inputs[1]), bias, transB=1)


@converts("BATCH_MATMUL")
def batch_matmul(node: ir.Node, scope: Scope) -> Result:
    operands = []
    for tensor, flag in zip(node.inputs, ("adjoint_lhs", "adjoint_rhs"), strict=True):
        last = len(scope.dims(tensor)) - 1
        adjoint = (*range(last - 1), last, last - 1)
        operands.append(scope.value(tensor, adjoint if option(node, flag) else ()))
    return scope.emit.op("MatMul", *operands)
