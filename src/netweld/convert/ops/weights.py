"""Ops that change how a tensor is stored. Sparse and float16 constants are expanded, once."""

import numpy as np
import onnx_ir as ir

from netweld.convert.registry import converts
from netweld.convert.scope import Packed, Result, Scope
from netweld.errors import UnsupportedError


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
