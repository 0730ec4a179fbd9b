"""Clamps become standalone activations, and those join the op before them."""

import math

import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option, tensor_record
from netweld.graph.query import input_at, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.building import new_op, rebuilt, takes_activation
from netweld.rewrite.tflite.matching import (
    float_constant,
    is_float32,
    is_rewritable,
    producer,
    same_encoding,
)

Bounds = tuple[float, float]

ACTIVATION = "fused_activation_function"
RANGES: dict[int, Bounds] = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""The fused activations that every kernel applies, as the ranges that they clamp to."""

STANDALONE = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}

# CONCATENATION has the field too, but LiteRT refuses a model that sets it.
HOSTS = (
    "ADD",
    "AVERAGE_POOL_2D",
    "CONV_2D",
    "CONV_3D",
    "DEPTHWISE_CONV_2D",
    "DIV",
    "FULLY_CONNECTED",
    "L2_POOL_2D",
    "MAX_POOL_2D",
    "MUL",
    "SUB",
    "TRANSPOSE_CONV",
)


@rule(*STANDALONE, domain=DOMAIN)
def fuse_tflite_activation(node: ir.Node, context: Context) -> Outcome:
    """RELU(op(x))  ->  op(x, activation=RELU)

    Also RELU6 and RELU_N1_TO_1, after a convolution, a pool, FULLY_CONNECTED or arithmetic.
    """
    host = producer(input_at(node, 0), *HOSTS)
    if host is None or not is_rewritable(node) or not takes_activation(host):
        return None
    x = host.outputs[0]
    if not is_float32(x) and not tensor_record(x).is_quantized:
        return None
    if use_count(x) > 1:
        return Declined(f"the {host.op_type}'s result is also read elsewhere")
    if not same_encoding(x, node.outputs[0]):
        return Declined("quantized tensors are never rescaled")
    own = RANGES.get(option(host, ACTIVATION))
    combined = own and _kind_of(within(own, RANGES[STANDALONE[node.op_type]]))
    if combined is None:
        return Declined(f"the {host.op_type} has another activation already")
    fused = rebuilt(host, host.inputs, context, fused_activation_function=combined)
    return Replacement.of(node, fused)


@rule("MINIMUM", "MAXIMUM", *STANDALONE, domain=DOMAIN)
def fuse_tflite_clamps(node: ir.Node, context: Context) -> Outcome:
    """MINIMUM(MAXIMUM(x, 0), 6), MINIMUM(RELU(x), 6)  ->  RELU6(x)

    In either order, and likewise for RELU and RELU_N1_TO_1. The inner one may be fused.
    """
    if (outer := clamp_of(node, context)) is None:
        return None
    (x, bounds), source = outer, outer[0].producer()
    inner = clamp_of(source, context) if source and use_count(x) == 1 else None
    if inner is not None and (kind := _kind_of(within(inner[1], bounds))):
        x = inner[0]
    elif node.op_type in STANDALONE:
        return None
    elif (host := producer(x, *HOSTS)) and use_count(x) == 1 and option(host, ACTIVATION) in RANGES:
        kind = _kind_of(within(RANGES[option(host, ACTIVATION)], bounds))
    else:
        kind = _kind_of(bounds)
    op_type = next((name for name, number in STANDALONE.items() if number == kind), None)
    return Replacement.of(node, *new_op(op_type, [x], context).outputs) if op_type else None


def clamp_of(node: ir.Node, context: Context) -> tuple[ir.Value, Bounds] | None:
    """The input and the bounds of an op that does nothing but clamp a float32 tensor."""
    if not is_rewritable(node) or not all(map(is_float32, node.inputs)) or not node.inputs:
        return None
    if node.op_type == "RELU_0_TO_1":
        return operands(node)[0], (0, 1)
    if node.op_type in STANDALONE:
        return operands(node)[0], RANGES[STANDALONE[node.op_type]]
    if node.op_type not in ("MINIMUM", "MAXIMUM") or len(node.inputs) != 2:
        return None
    for x, other in (operands(node), operands(node)[::-1]):
        bound = float_constant(other)
        if bound is None or not bound.size or bound.min() != bound.max():
            continue
        if not bound.ndim or context.facts.same_shape(x, node.outputs[0]):
            number = float(bound.min())
            return x, (-math.inf, number) if node.op_type == "MINIMUM" else (number, math.inf)
    return None


def within(first: Bounds, second: Bounds) -> Bounds:
    return max(first[0], second[0]), min(first[1], second[1])


def _kind_of(bounds: Bounds) -> int | None:
    return next((kind for kind, span in RANGES.items() if span == bounds), None)
