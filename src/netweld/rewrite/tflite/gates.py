"""Gelu and HardSwish, spelled out."""

import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option
from netweld.graph.query import use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.activations import match_gelu
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.polynomial import Polynomial, expand, expand_op, matches, term
from netweld.rewrite.tflite.activations import ACTIVATION, RANGES, Bounds, clamp_of, within
from netweld.rewrite.tflite.building import new_op
from netweld.rewrite.tflite.matching import is_float32, is_rewritable
from netweld.rewrite.tflite.twins import AsOnnx, twin_of

_MOST_OPS = 8


def _gives_floats(node: ir.Node) -> bool:
    return is_rewritable(node) and is_float32(node.outputs[0])


@rule("MUL", "DIV", "ADD", domain=DOMAIN)
def fuse_tflite_gelu(node: ir.Node, context: Context) -> Outcome:
    """0.5 * x * (1 + Erf(x / sqrt(2)))  ->  GELU(x)

    As `fuse_gelu`, with TANH or with TensorFlow's custom Erf.
    """
    found = match_gelu(node, AsOnnx.of(context)) if _gives_floats(node) else None
    if not isinstance(found, tuple):
        return found
    x, exact = found
    return Replacement.of(node, *new_op("GELU", [x], context, approximate=not exact).outputs)


@rule("MUL", "DIV", domain=DOMAIN)
def fuse_tflite_hard_swish(node: ir.Node, context: Context) -> Outcome:
    """x * RELU6(x + 3) / 6  ->  HARD_SWISH(x)

    The factors may come in any order, and the clamp may be fused, or be to 0 and 1.
    """
    view = AsOnnx.of(context)
    polynomial = expand(node.outputs[0], view) if _gives_floats(node) else {}
    factors = next(iter(polynomial), ()) if len(polynomial) == 1 else ()
    for x, gated in (factors, factors[::-1]) if len(factors) == 2 else ():
        ramp, (low, top) = _clamped(gated, view)
        if low != 0 or not matches(polynomial, {term(x, gated): 1 / top}, x.dtype):
            continue
        if not matches(ramp, {(x,): top / 6, (): top / 2}, x.dtype):
            return Declined("the ramp is not x / 6 + 1 / 2") if (x,) in ramp else None
        declined = magnified(gated, context)
        return declined or Replacement.of(node, *new_op("HARD_SWISH", [x], context).outputs)
    return None


def _clamped(value: ir.Value, view: AsOnnx) -> tuple[Polynomial, Bounds]:
    """The value as a polynomial between bounds, looking through ops that nothing else reads."""
    bounds = RANGES[0]
    for _ in range(_MOST_OPS):
        node = value.producer()
        if node is None or use_count(value) > 1:
            break
        if (clamp := clamp_of(node, view)) is not None:
            value, bounds = clamp[0], within(bounds, clamp[1])
        elif (kind := twin_of(node)) and option(node, ACTIVATION) in RANGES:
            ramp = expand_op(node, kind, view) or {}
            return ramp, within(bounds, RANGES[option(node, ACTIVATION)])
        else:
            break
    return {}, RANGES[0]
