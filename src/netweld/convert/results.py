"""What a converted op may give for each of its outputs."""

from dataclasses import dataclass

import onnx_ir as ir

from netweld.convert.layout import Placed
from netweld.convert.quantization import Encoding
from netweld.graph.query import Array


@dataclass(frozen=True)
class Packed:
    """A float constant that stays quantized in the converted model."""

    data: Array
    encoding: Encoding


@dataclass(frozen=True)
class Complex:
    """ONNX computes on no complex type, so the parts are two float tensors."""

    real: Placed
    imaginary: Placed


Result = Placed | ir.Value | Array | Packed | Complex
"""What an op's output became: a value in some order, one in TFLite's order, or a constant."""


def is_complex(tensor: ir.Value | None) -> bool:
    return tensor is not None and tensor.dtype in (ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)
