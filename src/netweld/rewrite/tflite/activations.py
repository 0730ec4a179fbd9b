"""Standalone activations join the op before them."""

import math

import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option, tensor_record
from netweld.graph.query import input_at, use_count
from netweld.rewrite.context import Context
from netweld.rewrite.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.editing import (
    is_float32,
    is_rewritable,
    producer,
    rebuilt,
    same_encoding,
    takes_activation,
)

ACTIVATION = "fused_activation_function"
RANGES = {0: (-math.inf, math.inf), 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""The fused activations that every kernel applies, as the ranges that they clamp to."""

_STANDALONE = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}

# CONCATENATION has the field too, but LiteRT refuses a model that sets it.
_HOSTS = (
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


@rule(*_STANDALONE, domain=DOMAIN)
def fuse_tflite_activation(node: ir.Node, context: Context) -> Outcome:
    """RELU(op(x))  ->  op(x, activation=RELU)

    Also RELU6 and RELU_N1_TO_1, after a convolution, a pool, FULLY_CONNECTED or arithmetic.
    """
    host = producer(input_at(node, 0), *_HOSTS)
    if host is None or not is_rewritable(node) or not takes_activation(host):
        return None
    x = host.outputs[0]
    if not is_float32(x) and not tensor_record(x).is_quantized:
        return None
    if use_count(x) > 1:
        return Declined(f"the {host.op_type}'s result is also read elsewhere")
    if not same_encoding(x, node.outputs[0]):
        return Declined("quantized tensors are never rescaled")
    combined = _combined(option(host, ACTIVATION), _STANDALONE[node.op_type])
    if combined is None:
        return Declined(f"the {host.op_type} has another activation already")
    fused = rebuilt(host, host.inputs, context, fused_activation_function=combined)
    return Replacement.of(node, fused)


def _combined(first: int, second: int) -> int | None:
    if first not in RANGES:
        return None
    lows, highs = zip(RANGES[first], RANGES[second], strict=True)
    return next((kind for kind, span in RANGES.items() if span == (max(lows), min(highs))), None)
