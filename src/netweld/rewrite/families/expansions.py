"""Ops that the compiler knows only through standard ones."""

import numpy as np
import onnx_ir as ir

from netweld.expand import EXPANSIONS, Expansion, Undetermined, expansion_of
from netweld.expand.ops.dynamic_quantization import scaled_convolution, scaled_matmul
from netweld.graph.opsets import opset_of
from netweld.graph.query import attribute, constant_tensor, input_at, is_op, operands, sole_reader
from netweld.rewrite.building.expanding import expanded
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import ANY_DOMAIN, Declined, Outcome, rule

_SCALED = {"MatMulInteger": Expansion(scaled_matmul), "ConvInteger": Expansion(scaled_convolution)}
_UNDETERMINED = Declined("the types or shapes of its inputs are not known")


@rule(*sorted({op_type for _, op_type in EXPANSIONS}), domain=ANY_DOMAIN, compiler_only=True)
def expand_into_standard_ops(node: ir.Node, context: Context) -> Outcome:
    """QLinearAdd(a, b)  ->  QuantizeLinear(DequantizeLinear(a) + DequantizeLinear(b)), and the like

    Covers ONNX's quantized ops and ONNX Runtime's own.
    """
    expansion = expansion_of(node.domain, node.op_type, opset_of(node, context.opset))
    if expansion is None:
        return None
    try:
        return expanded(expansion, node, node.inputs, context)
    except Undetermined:
        return _UNDETERMINED


@rule("Cast", "Mul", compiler_only=True)
def dequantize_integer_product(node: ir.Node, context: Context) -> Outcome:
    """Cast(MatMulInteger(a, b)) * (s * t)  ->  DequantizeLinear(a, s) @ DequantizeLinear(b, t)

    Likewise for ConvInteger. A sum that is read as an integer stays one: float32 would round it.
    """
    for cast in [node] if node.op_type == "Cast" else [v.producer() for v in operands(node)]:
        if cast is None or (product := _product_cast_by(cast, context)) is None:
            continue
        scales = _scales(cast, product, context)
        if (scales is None) != (cast is node):
            continue  # with scales the Mul is replaced, and without them the Cast
        x_scale, w_scale = (
            scale or context.constant(np.ones((), np.float32)) for scale in scales or (None, None)
        )
        inputs = [*product.inputs[:2], x_scale, w_scale, input_at(product, 2), input_at(product, 3)]
        try:
            return expanded(_SCALED[product.op_type], product, inputs, context)
        except Undetermined:
            return _UNDETERMINED
    return None


def _product_cast_by(cast: ir.Node, context: Context) -> ir.Node | None:
    if not is_op(cast, "Cast") or attribute(cast, "to") != ir.DataType.FLOAT:
        return None
    product = context.producer(cast.inputs[0], *_SCALED)
    return product if product is not None and sole_reader(product.outputs[0]) is cast else None


def _scales(
    cast: ir.Node, product: ir.Node, context: Context
) -> tuple[ir.Value | None, ir.Value] | None:
    """The activation's and the weight's, from the Mul that alone reads the Cast."""
    sums, facts = cast.outputs[0], context.facts
    reader = sole_reader(sums)
    if reader is None or not is_op(reader, "Mul") or reader.graph is not cast.graph:
        return None
    if not facts.same_shape(sums, reader.outputs[0]):
        return None
    (factor,) = (value for value in operands(reader) if value is not sums)
    pair = context.producer(factor, "Mul")
    scales = (
        sorted(operands(pair), key=lambda v: constant_tensor(v) is not None) if pair else [factor]
    )
    shapes = [facts.static_shape(value) for value in scales]
    if product.op_type == "MatMulInteger" and shapes[-1] is not None and len(shapes[-1]) == 1:
        shapes.pop()  # one for each column
    if not all(shape is not None and set(shape) <= {1} for shape in shapes):
        return None
    return scales[0] if pair else None, scales[-1]
