"""Activations that an exporter spelled out."""

import math

import onnx_ir as ir

from netweld.graph.query import attribute, input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.elementwise import float_scalar
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.polynomial import Polynomial, expand, matches, term

# Runtimes have the fused ops for these types only.
FUSED_TYPES = (ir.DataType.FLOAT, ir.DataType.FLOAT16)
_TANH_SCALE = math.sqrt(2 / math.pi)


def _gated(
    node: ir.Node, context: Context, *gates: str
) -> tuple[Polynomial, ir.Value, ir.Node] | None:
    """The node as a polynomial with a term `x * gate(...)`; also that x, and the gate."""
    if context.facts.dtype(node.outputs[0]) not in FUSED_TYPES:
        return None
    polynomial = expand(node.outputs[0], context)
    for factors in (factors for factors in polynomial if len(factors) == 2):
        for data, gated in (factors, factors[::-1]):
            gate = context.producer(gated, *gates)
            if gate is not None and use_count(gated) == 1 and use_count(data) > 1:
                return polynomial, data, gate
    return None


def _argument(gate: ir.Node, data: ir.Value, context: Context) -> Polynomial:
    value = operands(gate)[0]
    return {(data,): 1.0} if value is data else expand(value, context)


@rule("Mul", "Div", "Add")
def fuse_gelu(node: ir.Node, context: Context) -> Outcome:
    """0.5 * x * (1 + Erf(x / sqrt(2)))  ->  Gelu(x), from opset 20

    The factors may come in any order. The form with Tanh becomes `Gelu(approximate="tanh")`.
    """
    if not isinstance(found := match_gelu(node, context), tuple):
        return found
    if not context.may_use_opset(20):
        return Declined("Gelu needs opset 20; pass --opset 20")
    x, exact = found
    fused = context.op("Gelu", x, approximate=None if exact else "tanh")
    return Replacement.of(node, context.needing_opset(fused, 20))


def match_gelu(node: ir.Node, context: Context) -> tuple[ir.Value, bool] | Declined | None:
    """The input of the Gelu that the node completes, and whether that is the form with Erf."""
    if (found := _gated(node, context, "Erf", "Tanh")) is None:
        return None
    polynomial, x, gate = found
    dtype, exact = context.facts.dtype(x), context.kind(gate) == "Erf"
    argument: Polynomial = {(x,): math.sqrt(0.5)}
    if not exact:
        argument = {(x,): _TANH_SCALE, (x, x, x): _TANH_SCALE * 0.044715}
    product = term(x, gate.outputs[0])
    sign = math.copysign(1, polynomial[product])  # both gates are odd: Keras writes 1 - Erf(-x)
    if not matches(polynomial, {(x,): 0.5, product: 0.5 * sign}, dtype):
        return None
    argument = {factors: sign * number for factors, number in argument.items()}
    if not matches(_argument(gate, x, context), argument, dtype):
        return Declined(f"the argument of {gate.op_type} is not Gelu's")
    return x, exact


@rule("Mul", "Div")
def fuse_hard_swish(node: ir.Node, context: Context) -> Outcome:
    """x * Clip(x + 3, 0, 6) / 6  ->  HardSwish(x); below opset 14, x * HardSigmoid(x)"""
    if (found := _gated(node, context, "Clip", "HardSigmoid")) is None:
        return None
    polynomial, x, gate = found
    dtype, product = context.facts.dtype(x), term(x, gate.outputs[0])
    if gate.op_type == "Clip":
        top = _ceiling_above_zero(gate)
        if top is None or not matches(polynomial, {product: 1 / top}, dtype):
            return None
        ramp = {key: number / top for key, number in _argument(gate, x, context).items()}
    elif operands(gate)[0] is x and polynomial == {product: 1.0} and context.opset >= 14:
        ramp = {(x,): attribute(gate, "alpha", 0.2), (): attribute(gate, "beta", 0.5)}
    else:
        return None
    if not matches(ramp, {(x,): 1 / 6, (): 0.5}, dtype):
        return Declined("the ramp is not x / 6 + 1 / 2")
    if gate.op_type == "Clip" and (declined := _ramp_magnified(gate, context)):
        return declined
    if context.opset >= 14:
        return Replacement.of(node, context.op("HardSwish", x))
    return Replacement.of(node, context.op("Mul", x, context.op("HardSigmoid", x, alpha=1 / 6)))


@rule("Mul", "Div")
def fuse_hard_sigmoid(node: ir.Node, context: Context) -> Outcome:
    """Clip(x + b, 0, m) / m  ->  HardSigmoid(x, alpha=1 / m, beta=b / m)"""
    clipped = next((v for v in operands(node) if context.producer(v, "Clip")), None)
    clip, dtype = context.producer(clipped, "Clip"), context.facts.dtype(clipped)
    if clipped is None or clip is None or use_count(clipped) != 1 or dtype not in FUSED_TYPES:
        return None
    top = _ceiling_above_zero(clip)
    if top is None or not matches(expand(node.outputs[0], context), {(clipped,): 1 / top}, dtype):
        return None
    if declined := _ramp_magnified(clip, context):
        return declined
    x, slope, offset = operands(clip)[0], 1.0, 0.0
    ramp = expand(x, context)
    variables = [factors for factors in ramp if factors]
    if use_count(x) == 1 and len(variables) == 1 and len(variables[0]) == 1:
        x, slope, offset = variables[0][0], ramp[variables[0]], ramp.get((), 0.0)
    return Replacement.of(node, context.op("HardSigmoid", x, alpha=slope / top, beta=offset / top))


def _ramp_magnified(clip: ir.Node, context: Context) -> Declined | None:
    """The fused ops multiply by a reciprocal, and `Clip(count, 0, 41) / 41` no longer reaches 1."""
    return magnified(operands(clip)[0], context)


def clip_bounds(clip: ir.Node) -> tuple[float | None, float | None]:
    """Each is None if it arrives at run time."""
    low, high = (
        attribute(clip, name, default) if value is None else float_scalar(value)
        for name, default, value in (
            ("min", -math.inf, input_at(clip, 1)),
            ("max", math.inf, input_at(clip, 2)),
        )
    )
    return low, high


def _ceiling_above_zero(clip: ir.Node) -> float | None:
    low, high = clip_bounds(clip)
    return high if low == 0 and high is not None and 0 < high < math.inf else None


@rule("Clip")
def remove_relu_before_clip(node: ir.Node, context: Context) -> Outcome:
    """Clip(Relu(x), low, high)  ->  Clip(x, low, high), where low is at least 0"""
    relu, (low, _) = context.producer(node.inputs[0], "Relu"), clip_bounds(node)
    if relu is None or low is None or not low >= 0 or use_count(relu.outputs[0]) != 1:
        return None
    return Replacement(inputs={(node, 0): operands(relu)[0]})
