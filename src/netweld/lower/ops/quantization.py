"""QuantizeLinear and DequantizeLinear, as formulas: a pair of them fuses into its neighbours."""

import onnx_ir as ir

from netweld.graph.query import constant_array, is_op
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand
from netweld.lower.quantized.parameters import CODES, centred_like, parameters
from netweld.lower.quantized.tables import BYTES
from netweld.program.expression import load
from netweld.program.quantized import known, looked_up, quantized

_UNLESS = "by blocks, with float16, or other than 8-bit and 16-bit integers"


def from_table(context: Context, node: ir.Node) -> bool:
    """Lowers a Gather of one in 256 bytes by another byte."""
    table, indices = constant_array(node.inputs[0]), node.inputs[1]
    widening = indices.producer() if indices else None
    if table is None or table.shape != (256,) or table.dtype.name not in BYTES:
        return False
    if widening is None or not is_op(widening, "Cast") or widening.graph is not node.graph:
        return False
    if context.dtype(widening.inputs[0]) not in BYTES:
        return False
    codes = context.view(widening.inputs[0])
    entries = context.memory.constant(table, table.dtype.name)
    output = context.like(codes, codes.shape, entries.dtype)
    everywhere = entries.permuted([]).broadcast_to(codes.shape)
    context.define(context.emit(output, looked_up(everywhere, load(codes))))
    context.relabel("Table")
    return True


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
