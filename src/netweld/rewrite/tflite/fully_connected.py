"""FULLY_CONNECTED layers that read the same tensor."""

import math

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import Array, input_at, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.polynomial import expand, matches, term
from netweld.rewrite.tflite.activations import ACTIVATION, RANGES
from netweld.rewrite.tflite.building import described_like, new_constant, new_op, rebuilt
from netweld.rewrite.tflite.matching import is_float32, is_rewritable, may_copy, producer
from netweld.rewrite.tflite.twins import AsOnnx

_SHARED = Declined("the weights are shared, and a copy would grow the file too much")


def _weights(layer: ir.Node | None) -> Array | None:
    """Those of a float32 layer, with the bias as a last column."""
    if layer is None or option(layer, "weights_format") or not is_float32(input_at(layer, 0)):
        return None
    weight, bias = plain_constant(input_at(layer, 1)), plain_constant(input_at(layer, 2))
    if weight is None or weight.ndim != 2 or weight.dtype != np.float32:
        return None
    bias = np.zeros(len(weight), np.float32) if input_at(layer, 2) is None else bias
    return (
        np.column_stack([weight, bias.ravel()])
        if bias is not None and bias.size == len(weight)
        else None
    )


def _siblings(
    first: ir.Value | None, second: ir.Value | None
) -> tuple[ir.Node, Array, Array] | None:
    """The first layer, and the weights of both, if only those tell them apart."""
    one, other = (producer(value, "FULLY_CONNECTED") for value in (first, second))
    if one is None or other is None or one is other or one.inputs[:1] != other.inputs[:1]:
        return None
    if option(one, ACTIVATION) or option(other, ACTIVATION):
        return None
    a, b = _weights(one), _weights(other)
    is_alike = bool(option(one, "keep_num_dims")) == bool(option(other, "keep_num_dims"))
    return (
        (one, a, b) if is_alike and a is not None and b is not None and a.shape == b.shape else None
    )


@rule("ADD", domain=DOMAIN)
def merge_tflite_sibling_layers(node: ir.Node, context: Context) -> Outcome:
    """FULLY_CONNECTED(x, A) + FULLY_CONNECTED(x, B)  ->  FULLY_CONNECTED(x, A + B)"""
    found = _siblings(*node.inputs) if len(node.inputs) == 2 and is_rewritable(node) else None
    if found is None or option(node, ACTIVATION) not in RANGES:
        return None
    layer, first, second = found
    if any(value is not None and use_count(value) > 1 for value in node.inputs):
        return Declined("a layer's result is also read elsewhere")
    if declined := magnified(node.outputs[0], context):
        return declined
    weight, total = layer.inputs[1], first + second
    if weight is None or not may_copy(weight, context):
        return _SHARED
    constants = (
        new_constant(total[:, :-1], context, like=weight),
        new_constant(total[:, -1], context, role="bias"),
    )
    activation = option(node, ACTIVATION)
    return Replacement.of(
        node,
        rebuilt(
            layer, [layer.inputs[0], *constants], context, fused_activation_function=activation
        ),
    )


@rule("FULLY_CONNECTED", domain=DOMAIN)
def fuse_tflite_gelu_between_layers(node: ir.Node, context: Context) -> Outcome:
    """FC(FC(x, A) * (1 + Erf(FC(x, A / sqrt(2)))), B / 2)  ->  FC(GELU(FC(x, A)), B)

    This is what is left of a Gelu after a converter has folded its constants into the layers.
    """
    view, data, weight = AsOnnx.of(context), input_at(node, 0), input_at(node, 1)
    if data is None or weight is None or use_count(data) > 1 or not is_rewritable(node):
        return None
    polynomial = expand(data, view)
    singles = [factors[0] for factors in polynomial if len(factors) == 1]
    gates = [v for factors in polynomial for v in factors if view.producer(v, "Erf")]
    if len(singles) != 1 or len(gates) != 1 or (erf := gates[0].producer()) is None:
        return None
    (hidden,), factor = singles, polynomial[(singles[0],)]
    found = _siblings(hidden, erf.inputs[0])
    if found is None or not matches(
        polynomial, {(hidden,): factor, term(hidden, *gates): factor}, data.dtype
    ):
        return None
    if not np.allclose(found[2], found[1] * math.sqrt(0.5), rtol=2e-6, atol=0):
        return Declined("the argument of Erf is not Gelu's")
    if use_count(gates[0]) > 1:
        return Declined("an intermediate result is also read elsewhere")
    if (weights := _weights(node)) is None or not may_copy(weight, context):
        return _SHARED if weights is not None else None
    gelu = described_like(new_op("GELU", [hidden], context).outputs[0], data, data)
    scaled = new_constant(weights[:, :-1] * np.float32(2 * factor), context, like=weight)
    return Replacement.of(node, rebuilt(node, [gelu, scaled, *node.inputs[2:]], context))
