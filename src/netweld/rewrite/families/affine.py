"""Scales and shifts, folded into the weights of a neighbouring layer."""

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, constant_tensor, operands, use_count
from netweld.rewrite.context import Context
from netweld.rewrite.elementwise import AFFINE_OPS, FLOATS, affine_of
from netweld.rewrite.layers import LAYER_OPS, Layer, layer_of, layer_producing
from netweld.rewrite.registry import Declined, Outcome, Replacement, rule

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

    A scale always folds. A shift folds only where every output reads the whole kernel from real
    data, so neither into a padded Conv nor into a ConvTranspose.
    """
    value = operands(node)[0]
    source = context.producer(value, *AFFINE_OPS)
    if source is None or _completes_gelu(source, context):
        return None
    layer = layer_of(node, context)
    if not isinstance(layer, Layer):
        return None
    affine = affine_of(source, context, layer.rank)
    if affine is None or use_count(value) != 1:
        return None
    vectors = affine.per_channel(layer.rank, layer.input_channel_axis, layer.input_channels)
    if vectors is None:
        return _NOT_PER_CHANNEL
    if not context.facts.same_shape(affine.input, value):
        return Declined("the constant may widen the layer's input")
    if affine.shift is not None:
        if not layer.takes_bias:
            return None
        if _reads_padding(node):
            return Declined("the shift would also apply to the padding")
        if affine.cancels_digits():
            return Declined("the shift is large enough to cancel significant digits")
    folded = layer.preceded_by(affine.input, *vectors, context)
    return folded if isinstance(folded, Declined) else Replacement.of(node, folded)


def _reads_padding(node: ir.Node) -> bool:
    if node.op_type != "Conv":
        return node.op_type == "ConvTranspose"
    weight = constant_tensor(node.inputs[1])
    if weight is not None and attribute(node, "auto_pad", "NOTSET").startswith("SAME"):
        return any(size != 1 for size in weight.shape.numpy()[2:])
    return any(attribute(node, "pads", ()))


def _completes_gelu(node: ir.Node, context: Context) -> bool:
    """Runtimes fuse a spelled-out Gelu, and would no longer see one without its factor 0.5."""
    if node.op_type != "Mul" or context.for_compiler:
        return False
    values = operands(node)
    for ops in (("Mul",), ("Add",), ("Erf", "Tanh")):
        producers = list(filter(None, (context.producer(value, *ops) for value in values)))
        values = [value for producer in producers for value in operands(producer)]
    return bool(values)


@rule("Mul", "Div")
def fold_scalar_into_distant_layer(node: ir.Node, context: Context) -> Outcome:
    """Transpose(Reshape(layer(x, W, b))) * s  ->  Transpose(Reshape(layer(x, W * s, b * s)))

    A scalar passes through ops that only rearrange, and through a MatMul of two activations:
    the scale of attention ends up in the query's projection.
    """
    affine = affine_of(node, context)
    if affine is None or affine.scale is None or affine.scale.size != 1:
        return None
    if not context.facts.same_shape(affine.input, node.outputs[0]):
        return None
    if affine.dtype == ir.DataType.FLOAT16 and abs(affine.scale.item()) > 1:
        return None  # the tensors on the way could overflow
    value = affine.input
    for _ in range(_MAX_DISTANCE):
        reader = context.producer(value, *_LAYOUT_OPS, "MatMul")
        if reader is None or use_count(value) != 1 or reader.graph is not node.graph:
            return None
        value = operands(reader)[0]
        layer = layer_producing(value, context)
        if isinstance(layer, Layer) and use_count(value) == 1:
            scale = np.full(layer.output_channels, affine.scale.item())
            folded = layer.followed_by(scale, None, context)
            if isinstance(folded, Declined):
                return folded
            context.place_draft(before=reader)
            return Replacement({node.outputs[0]: affine.input}, {(reader, 0): folded})
    return None


@rule("Add")
def fuse_matmul_add(node: ir.Node, context: Context) -> Outcome:
    """MatMul(a, b) + c  ->  Gemm(a, b, c)

    Both factors are matrices, and `c` does not widen the product.
    """
    for product, addend in (operands(node), operands(node)[::-1]):
        matmul = context.producer(product, "MatMul")
        if matmul is None or use_count(product) != 1:
            continue
        if any(context.facts.rank(value) != 2 for value in matmul.inputs):
            continue
        if context.facts.dtype(product) not in FLOATS:
            continue
        if context.for_compiler and constant_tensor(addend) is None:
            continue  # the compiler fuses a residual by itself
        if not context.facts.same_shape(product, node.outputs[0]):
            return Declined("the addend may widen the product, which Gemm cannot do")
        return Replacement.of(node, context.op("Gemm", *matmul.inputs, addend))
    return None
