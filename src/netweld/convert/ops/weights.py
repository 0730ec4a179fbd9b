"""Ops that expand stored weights. Constants are expanded here, once."""

import numpy as np
import onnx_ir as ir

from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import tensor_record


@converts("DENSIFY")
def densify(node: ir.Node, scope: Scope) -> Result:
    data = scope.known(node.inputs[0])
    if data is None:
        raise UnsupportedError("its input is not a constant")
    return data


@converts("DEQUANTIZE")
def dequantize(node: ir.Node, scope: Scope) -> Result:
    (tensor,) = node.inputs
    data, emit = scope.known(tensor), scope.emit
    if (
        tensor is None
        or not tensor_record(tensor).is_quantized
        or tensor.dtype == ir.DataType.FLOAT16
    ):
        if data is not None:
            return data.astype(np.float32)
        placed = scope.placed(tensor)
        return Placed(emit.cast(placed.value, ir.DataType.FLOAT), placed.order)

    parameters = tensor_record(tensor).table["quantization"]
    if parameters["details"] is not None:
        raise UnsupportedError("only per-tensor and per-channel quantization can be expanded")
    shape = [1] * len(scope.dims(tensor))
    if len(parameters["scale"]) > 1:
        shape[parameters["quantized_dimension"]] = -1
    scale = parameters["scale"].reshape(shape)
    stored_zero = parameters["zero_point"]
    zero = np.array([0] if stored_zero is None else stored_zero, np.float32).reshape(shape)
    if data is not None:
        return np.asarray((data.astype(np.float32) - zero) * scale)
    centred = emit.op("Sub", emit.cast(scope.value(tensor), ir.DataType.FLOAT), emit.constant(zero))
    return emit.op("Mul", centred, emit.constant(scale))
