"""Scale and shift, which is how TensorFlow writes BatchNorm, fold into the layer before them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import Array, input_at, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.last_bit import magnified_fold
from netweld.rewrite.patterns.linear import Linear, per_channel
from netweld.rewrite.tflite.activations import ACTIVATION, RANGES
from netweld.rewrite.tflite.building import new_constant, rebuilt, takes_activation
from netweld.rewrite.tflite.matching import (
    float_constant,
    is_float32,
    is_rewritable,
    may_copy,
    producer,
)

_WEIGHT = 1


@dataclass(frozen=True)
class _Layer:
    rank: int
    """Of the weight, and usually of the output."""
    channel_axis: int
    """The weight's axis of output channels."""
    bias_index: int = 2


_LAYERS = {
    "CONV_2D": _Layer(4, 0),
    "DEPTHWISE_CONV_2D": _Layer(4, 3),
    "CONV_3D": _Layer(5, 4),
    "TRANSPOSE_CONV": _Layer(4, 0, bias_index=3),
    "FULLY_CONNECTED": _Layer(2, 0),
}


@rule("MUL", "ADD", "SUB", "DIV", domain=DOMAIN)
def fold_affine_into_tflite_layer(node: ir.Node, context: Context) -> Outcome:
    """act(layer(x, W, b) * s + t)  ->  act(layer(x, W * s, b * s + t))

    The layer is CONV_2D, DEPTHWISE_CONV_2D, CONV_3D, TRANSPOSE_CONV or FULLY_CONNECTED, and has no
    activation of its own. Only float32 weights are scaled; a shift folds into any float layer.
    Hand-made weights stay as they are where the last bit decides.
    """
    found = _layer_and_constant(node)
    if found is None:
        return None
    layer, operand, constant_is_first = found
    if not is_float32(layer.outputs[0]) or (constant := float_constant(operand)) is None:
        return Declined("quantized tensors are never rescaled")
    if option(layer, ACTIVATION):
        return Declined(f"the {layer.op_type} has an activation of its own")
    if option(node, ACTIVATION) not in RANGES:
        return Declined("not every kernel applies this activation")
    if use_count(layer.outputs[0]) > 1:
        return Declined(f"the {layer.op_type}'s result is also read elsewhere")
    if (channels := _channels(layer)) is None:
        return Declined(f"the {layer.op_type}'s weights are laid out unusually")
    vector = per_channel(constant, _output_rank(layer, context), -1, channels)
    if vector is None:
        return Declined("the constant is not per-channel")
    if node.op_type == "DIV" and constant_is_first:
        return None

    scale, shift = _scale_and_shift(node.op_type, vector, constant_is_first)
    inputs = _folded_inputs(layer, scale, shift, context)
    if isinstance(inputs, Declined):
        return inputs
    if declined := magnified_fold(layer.outputs[0], scale, shift, context):
        return declined
    fused = rebuilt(layer, inputs, context, fused_activation_function=option(node, ACTIVATION))
    return Replacement.of(node, fused)


def _layer_and_constant(node: ir.Node) -> tuple[ir.Node, ir.Value, bool] | None:
    if len(node.inputs) != 2 or not is_rewritable(node):
        return None
    for index, operand in enumerate(node.inputs):
        layer = producer(node.inputs[1 - index], *_LAYERS)
        if layer is None or operand is None or not takes_activation(layer):
            continue
        if operand.const_value is not None or float_constant(operand) is not None:
            return layer, operand, index == 0
    return None


def _channels(layer: ir.Node) -> int | None:
    weight, form = input_at(layer, _WEIGHT), _LAYERS[layer.op_type]
    if weight is None or len(weight.shape or ()) != form.rank or option(layer, "weights_format"):
        return None
    channels = list(weight.shape or ())[form.channel_axis]
    return channels if isinstance(channels, int) else None


def _output_rank(layer: ir.Node, context: Context) -> int:
    """At least 1, which is all that is certain where the rank follows an unknown input's."""
    if option(layer, "keep_num_dims"):
        return context.facts.rank(layer.outputs[0]) or 1
    return _LAYERS[layer.op_type].rank


def _scale_and_shift(
    op_type: str, vector: Array, constant_is_first: bool
) -> tuple[Array | None, Array | None]:
    if op_type == "SUB":
        return (np.full_like(vector, -1), vector) if constant_is_first else (None, -vector)
    if op_type == "DIV":
        with np.errstate(divide="ignore"):
            return 1 / vector, None
    return (vector, None) if op_type == "MUL" else (None, vector)


def _folded_inputs(
    layer: ir.Node, scale: Array | None, shift: Array | None, context: Context
) -> list[ir.Value | None] | Declined:
    form = _LAYERS[layer.op_type]
    weight, bias = layer.inputs[_WEIGHT], input_at(layer, form.bias_index)
    assert weight is not None
    weight_data, bias_data = plain_constant(weight), float_constant(bias)
    if bias is not None and (bias_data is None or bias_data.size != _channels(layer)):
        return Declined("the bias is not a dense float constant")
    if scale is None:
        weight_data = np.empty(0, np.float32)  # a shift needs only the weights' type
    elif weight_data is None or weight_data.dtype != np.float32:
        return Declined("float16, sparse, quantized and computed weights are left as they are")
    elif not may_copy(weight, context):
        return Declined("the weights are shared, and a copy would grow the file too much")

    if bias_data is None and layer.op_type.endswith("CONV_2D"):
        bias_data = np.zeros(_channels(layer) or 0, np.float32)  # LiteRT's kernels need one
    linear = Linear(
        weight_data, None if bias_data is None else bias_data.ravel(), (form.channel_axis,)
    )
    folded = linear.followed_by(scale, shift, context.storage)
    if isinstance(folded, Declined):
        return folded
    inputs = list(layer.inputs)
    if scale is not None:
        inputs[_WEIGHT] = new_constant(folded.weight, context, like=weight)
    if folded.bias is not None:
        inputs[form.bias_index :] = [new_constant(folded.bias, context, like=bias, role="bias")]
    return inputs
