"""QuantizeLinear and DequantizeLinear, as formulas: a pair of them fuses into its neighbours."""

import onnx_ir as ir

from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand
from netweld.lower.quantized.parameters import CODES, centred_like, parameters
from netweld.program.expression import load
from netweld.program.quantized import known, quantized

_UNLESS = "by blocks, with float16, or other than 8-bit and 16-bit integers"


@lowers("QuantizeLinear", unless=_UNLESS)
def lower_quantize(context: Context, node: ir.Node) -> None:
    data, dtype = context.floats(), context.dtype(node.outputs[0])
    need(dtype in CODES)
    output = context.like(data, data.shape, dtype)
    scale, zero = (operand(context, p, output) for p in parameters(context, node, data.rank))
    steps = load(data) if known(scale) == 1 else load(data) / scale
    context.define(context.emit(output, quantized(steps, zero.cast("int32"), dtype)))


@lowers("DequantizeLinear", unless=_UNLESS)
def lower_dequantize(context: Context, node: ir.Node) -> None:
    codes = context.input()
    need(codes.dtype in (*CODES, "int32") and context.dtype(node.outputs[0]) == "float32")
    output = context.like(codes, codes.shape, "float32")
    scale, zero = parameters(context, node, codes.rank)
    steps = centred_like(context, load(codes), zero, output, "float32")
    context.define(
        context.emit(output, steps.apply("rounded_mul", operand(context, scale, output)))
    )
