"""Scales and shifts, folded into the weights of a neighbouring layer."""

import numpy as np
import onnx_ir as ir

from netweld.dims import product
from netweld.graph.query import attribute, constant_tensor, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.families.transposes import permutation
from netweld.rewrite.patterns.elementwise import (
    AFFINE_OPS,
    FLOATS,
    Affine,
    affine_of,
    affine_producer,
)
from netweld.rewrite.patterns.last_bit import magnified
from netweld.rewrite.patterns.layers import LAYER_OPS, Layer, layer_of, layer_producing
from netweld.rewrite.patterns.linear import CANCELS

_NOT_PER_CHANNEL = Declined("the constant is neither a scalar nor per-channel")
_LAYOUT_OPS = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
_MAX_DISTANCE = 6


@rule(*AFFINE_OPS)
def fold_affine_into_layer(node: ir.Node, context: Context) -> Outcome:
    """layer(x, W, b) * s + t  ->  layer(x, W * s, b * s + t)

    The layer is a Conv, ConvTranspose, Gemm or MatMul, and nothing else reads its output. The
    constants are scalar or per-channel, as broadcasting against the output's rank decides.
    Declined where the new weights would overflow or underflow their type, or where copies of
    shared weights would add more than 1% to the model (at least 16 times the fold limit).
    Hand-made weights stay as they are where the last bit decides, and so does a shift that cancels
    a large bias.
    """
    data = [v for v in operands(node) if not v.is_initializer() and constant_tensor(v) is None]
    if not data or (len(data) > 1 and node.op_type != "BatchNormalization"):
        return None
    layer = layer_producing(data[0], context)
    if not isinstance(layer, Layer):
        return layer
    affine = affine_of(node, context, layer.rank)
    if affine is None or affine.input is not data[0]:
        return Declined("it is not a scale and shift by finite constants that no caller overrides")
    if affine.shift is not None and not layer.takes_bias:
        return None
    if use_count(affine.input) != 1:
        return Declined(f"the output of the {layer.node.op_type} is also read elsewhere")
    vectors = affine.per_channel(layer.rank, layer.channel_axis, layer.output_channels)
    if vectors is None:
        return _NOT_PER_CHANNEL
    folded = layer.followed_by(*vectors, context)
    return folded if isinstance(folded, Declined) else Replacement.of(node, folded)


@rule(*LAYER_OPS)
def fold_affine_before_layer(node: ir.Node, context: Context) -> Outcome:
    """layer(x * s + t, W, b)  ->  layer(x, W * s, b + W t)

    A shift folds only where every output reads the whole kernel from real data, so neither into a
    padded Conv nor into a ConvTranspose, and only where its products with the folded weights are
    small enough to cancel safely. Hand-made weights stay as they are where the last bit decides.
    """
    value = operands(node)[0]
    source = context.producer(value, *AFFINE_OPS)
    if source is None:
        return None
    if node.op_type in ("Gemm", "MatMul") and _completes_gelu(source, context):
        return Declined("runtimes fuse a transformer's Gelu only while it has its factor 0.5")
    layer = layer_of(node, context)
    if not isinstance(layer, Layer):
        return None
    affine = affine_of(source, context, layer.rank)
    if affine is None or use_count(value) != 1:
        return None
    vectors = affine.per_channel(*layer.input_geometry)
    if vectors is None:
        return _NOT_PER_CHANNEL
    if not context.facts.same_shape(affine.input, value):
        return Declined("the constant may widen the layer's input")
    if affine.shift is not None:
        if not layer.takes_bias:
            return None
        if _reads_padding(node):
            return Declined("the shift would also apply to the padding")
    if _cancels_digits(affine, layer, context):
        return CANCELS
    folded = layer.preceded_by(affine.input, *vectors, context)
    return folded if isinstance(folded, Declined) else Replacement.of(node, folded)


def _cancels_digits(affine: Affine, layer: Layer, context: Context) -> bool:
    """Once the scale of `(x - mean) / std` is in the weights, the mean looks harmless."""
    if affine.shift is not None:
        return affine.cancels_digits() or affine.dwarfs_result()
    earlier = affine_producer(affine.input, context, layer.rank)
    if earlier is None or earlier.per_channel(*layer.input_geometry) is None:
        return False
    return not earlier.dwarfs_result() and earlier.then(affine).dwarfs_result()


def _reads_padding(node: ir.Node) -> bool:
    if node.op_type != "Conv":
        return node.op_type == "ConvTranspose"
    weight = constant_tensor(node.inputs[1])
    if weight is not None and attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
        return any(size != 1 for size in weight.shape.numpy()[2:])
    return any(attribute(node, "pads", ()))


def _completes_gelu(node: ir.Node, context: Context) -> bool:
    if node.op_type != "Mul" or context.for_compiler:
        return False
    values = operands(node)
    for ops in (("Mul",), ("Add",), ("Erf", "Tanh")):
        producers = list(filter(None, (context.producer(value, *ops) for value in values)))
        values = [value for producer in producers for value in operands(producer)]
    return bool(values)


@rule(*AFFINE_OPS)
def fold_affine_into_distant_layer(node: ir.Node, context: Context) -> Outcome:
    """Transpose(layer(x, W, b)) * s + t  ->  Transpose(layer(x, W * s, b * s + t))

    The constants pass through Transposes, and through reshapes that leave their axis whole. A
    scalar factor also passes through a MatMul of two activations, so the scale of attention ends
    up in the query's projection.
    """
    if not any(context.producer(value, *_LAYOUT_OPS, "MatMul") for value in node.inputs):
        return None
    affine = affine_of(node, context)
    if affine is None or not context.facts.same_shape(affine.input, node.outputs[0]):
        return None
    if any(part.size == 0 for part in affine.constants):
        return None
    varying = {
        a - part.ndim for part in affine.constants for a, n in enumerate(part.shape) if n > 1
    }
    if len(varying) > 1:
        return None
    value, axis = affine.input, varying.pop() if varying else None
    for _ in range(_MAX_DISTANCE):
        reader = context.producer(value, *_LAYOUT_OPS, "MatMul")
        if reader is None or use_count(value) != 1 or reader.graph is not node.graph:
            return None
        if reader.op_type == "MatMul" and not _commutes_with_product(affine):
            return None
        if axis is not None and (axis := _axis_before(reader, axis, context)) is None:
            return None
        value = operands(reader)[0]
        layer = layer_producing(value, context)
        if isinstance(layer, Layer) and use_count(value) == 1:
            folded = _fold_along(affine, axis, layer, context)
            if not isinstance(folded, ir.Value):
                return folded
            context.place_draft(before=reader)
            return Replacement({node.outputs[0]: affine.input}, {(reader, 0): folded})
    return None


def _commutes_with_product(affine: Affine) -> bool:
    if affine.shift is not None or affine.scale is None or affine.scale.size != 1:
        return False
    # Applied earlier, a larger factor could overflow float16 on the way.
    return affine.dtype != ir.DataType.FLOAT16 or abs(affine.scale.item()) <= 1


def _axis_before(node: ir.Node, axis: int, context: Context) -> int | None:
    """The input axis that becomes this axis of the output; both count from the end."""
    if node.op_type == "Transpose":
        order = permutation(node, context)
        return None if order is None else order[axis] - len(order)
    before, after = context.facts.shape(node.inputs[0]), context.facts.shape(node.outputs[0])
    if before is None or after is None:
        return None
    place = after[axis], product(after[axis:])
    axes = range(-len(before), 0)
    return next((a for a in axes if (before[a], product(before[a:])) == place), None)


def _fold_along(
    affine: Affine, axis: int | None, layer: Layer, context: Context
) -> ir.Value | Declined | None:
    if affine.shift is not None and not layer.takes_bias:
        return None
    if axis is not None and axis % layer.rank != layer.channel_axis % layer.rank:
        return _NOT_PER_CHANNEL
    scale, shift = (
        None if part is None else np.broadcast_to(part.ravel(), layer.output_channels)
        for part in (affine.scale, affine.shift)
    )
    return layer.followed_by(scale, shift, context)


@rule("Add")
def fuse_matmul_add(node: ir.Node, context: Context) -> Outcome:
    """MatMul(a, b) + c  ->  Gemm(a, b, c)

    Both factors are matrices, and `c` does not widen the product. A file's MatMul of quantized
    weights stays, since runtimes have more integer kernels for it than for Gemm.
    """
    for result, addend in (operands(node), operands(node)[::-1]):
        matmul = context.producer(result, "MatMul")
        if matmul is None or use_count(result) != 1:
            continue
        if any(context.facts.rank(value) != 2 for value in matmul.inputs):
            continue
        if context.facts.dtype(result) not in FLOATS:
            continue
        if context.for_compiler and constant_tensor(addend) is None:
            continue  # the compiler fuses a residual by itself
        if not context.for_compiler and context.producer(matmul.inputs[1], "DequantizeLinear"):
            return Declined("runtimes fuse the MatMul with its DequantizeLinear")
        if not context.facts.same_shape(result, node.outputs[0]):
            return Declined("the addend may widen the product, which Gemm cannot do")
        if declined := magnified(result, context):  # a runtime may start the sum from `c`
            return declined
        return Replacement.of(node, context.op("Gemm", *matmul.inputs, addend))
    return None
