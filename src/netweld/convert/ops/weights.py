"""Ops that change how a tensor is stored. Sparse and float16 constants are expanded, once."""

import numpy as np
import onnx_ir as ir

from netweld.convert.layout import Placed
from netweld.convert.registry import converts
from netweld.convert.results import Packed, Result
from netweld.convert.scope import Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option


@converts("DENSIFY")
def densify(node: ir.Node, scope: Scope) -> Result:
    data = scope.known(node.inputs[0])
    if data is None:
        raise UnsupportedError("its input is not a constant")
    return data


@converts("QUANTIZE", "DEQUANTIZE")
def change_encoding(node: ir.Node, scope: Scope) -> Result:
    """Reading the operand and storing the result is all that there is to do."""
    (tensor,) = node.inputs
    data, encoding = scope.known(tensor), scope.encoding(tensor)
    if data is None or node.op_type == "QUANTIZE":
        return scope.placed(tensor)
    return data.astype(np.float32) if encoding is None else Packed(data, encoding)


@converts("FAKE_QUANT")
def fake_quantize(node: ir.Node, scope: Scope) -> Result:
    """Rounds to a grid, which is moved so that 0 is on it."""
    emit, x = scope.emit, scope.placed(node.inputs[0])
    low, high = np.float32(option(node, "min")), np.float32(option(node, "max"))
    if not (low < high and 0 < option(node, "num_bits") <= 16) or option(node, "narrow_range"):
        raise UnsupportedError("its range is empty or narrow, or has over 16 bits")
    last = 2 ** option(node, "num_bits") - 1
    step = (high - low) / np.float32(last)
    zero = np.float32(np.clip(np.floor(float(-low / step) + 0.5), 0, last))
    numbers = np.array([-zero * step, (last - zero) * step, 1 / step, step, 0.5], np.float32)
    least, most, per_unit, width, half = (emit.scalar(number, x.value) for number in numbers)
    steps = emit.op("Mul", emit.op("Sub", emit.op("Clip", x.value, least, most), least), per_unit)
    whole = emit.op("Floor", emit.op("Add", steps, half))
    return Placed(emit.op("Add", emit.op("Mul", whole, width), least), x.order)
