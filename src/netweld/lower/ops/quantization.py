"""QuantizeLinear and DequantizeLinear, as formulas: a pair of them fuses into its neighbours."""

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, input_at
from netweld.lower.context import Context, need
from netweld.lower.operands import operand, source
from netweld.lower.ops.reduction import normal_axes
from netweld.lower.registry import lowers
from netweld.program.expression import Expr, constant, load, where
from netweld.program.view import View


def _parameter(context: Context, node: ir.Node, index: int, output: View) -> Expr:
    """One number, or one for each position along `axis`."""
    value = input_at(node, index)
    if value is None:
        return constant(0)
    given, shape = source(context, value), context.shape(value)
    need(len(shape) <= 1)
    if isinstance(given, View) and shape not in ((), (1,)):
        (axis,) = normal_axes([attribute(node, "axis", 1)], output.rank)
        for _ in range(axis + 1, output.rank):
            given = given.with_axis(1)
    return operand(context, given, output).cast("float32")


@lowers(
    "QuantizeLinear", "DequantizeLinear", unless="by blocks, with float16, or other than 8 bits"
)
def lower_quantization(context: Context, node: ir.Node) -> None:
    data, dtype = context.input(), context.dtype(node.outputs[0])
    ends = [context.shapes.of(value).dtype for value in (*node.inputs[:2], *node.outputs) if value]
    need(ir.DataType.FLOAT16 not in ends and ends[1] == ir.DataType.FLOAT)
    need(not attribute(node, "block_size") and not attribute(node, "precision"))
    output = context.like(data, data.shape, dtype)
    scale, zero = (_parameter(context, node, index, output) for index in (1, 2))
    if node.op_type == "DequantizeLinear":
        need(data.dtype in ("int8", "uint8") and dtype == "float32")
        formula = (load(data).cast(dtype) - zero) * scale
    else:
        need(data.dtype == "float32" and dtype in ("int8", "uint8"))
        steps, limits = (load(data) / scale).apply("round") + zero, np.iinfo(dtype)
        steps = where(steps.compare("greater", limits.min), steps, limits.min)
        formula = steps.apply("at_most", limits.max).cast(dtype)
    context.define(context.emit(output, formula))
