"""Convolutions take the form that kernels run fastest."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.dims import ceil_div
from netweld.errors import ModelError
from netweld.formats.tflite.records import DOMAIN, option, tensor_record
from netweld.formats.tflite.tensors import plain_constant
from netweld.formats.tflite.windows import SAME, VALID, same_padding, window_of
from netweld.graph.query import input_at, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.building import indices, new_constant, rebuilt, widened
from netweld.rewrite.tflite.matching import (
    float_constant,
    is_float32,
    is_rewritable,
    may_copy,
    producer,
    same_encoding,
)

_KERNEL_AXES = {"CONV_2D": slice(1, 3), "DEPTHWISE_CONV_2D": slice(1, 3), "CONV_3D": slice(0, 3)}
_TO_DEPTHWISE = (3, 1, 2, 0)


@rule("CONV_2D", domain=DOMAIN)
def make_tflite_conv_depthwise(node: ir.Node, context: Context) -> Outcome:
    """CONV_2D(x, W[C*m, h, w, 1])  ->  DEPTHWISE_CONV_2D(x, W[1, h, w, C*m], multiplier=m)

    Float16 and int8 filters are transposed as they are stored.
    """
    x, weight, bias = (input_at(node, index) for index in range(3))
    dims = [] if weight is None else list(weight.shape or ())
    if weight is None or x is None or dims[3:] != [1] or not is_rewritable(node):
        return None
    channels = (context.facts.shape(x) or (None,))[-1]
    if channels == 1:
        return None
    outputs = dims[0]
    if (
        not isinstance(channels, int)
        or not isinstance(outputs, int)
        or not channels
        or outputs % channels
    ):
        return Declined("the number of groups is not known")
    widening = producer(weight, "DEQUANTIZE")
    stored = widening.inputs[0] if widening and widening.inputs else weight
    if stored is None or stored.const_value is None or tensor_record(stored).table["sparsity"]:
        return Declined("sparse and computed weights are left as they are")
    is_int8 = x.dtype == weight.dtype == ir.DataType.INT8 and bias is not None
    if not is_int8 and not (is_float32(x) and float_constant(weight) is not None):
        return Declined("the depthwise kernel would quantize differently")
    if not may_copy(stored, context, is_shared=use_count(weight) > 1):
        return Declined("the weights are shared, and a copy would grow the file too much")

    data = stored.const_value.numpy().transpose(_TO_DEPTHWISE)
    quantization = tensor_record(stored).table["quantization"] if is_int8 else None
    quantization = quantization and quantization | {"quantized_dimension": 3}
    moved = new_constant(data, context, like=stored, quantization=quantization)
    if widening is not None:
        moved = widened(widening, moved, context)
    # LiteRT's depthwise kernels need a bias.
    bias = bias or new_constant(np.zeros(outputs, np.float32), context, role="bias")
    is_dilated = any(option(node, f"dilation_{axis}_factor", 1) > 1 for axis in "hw")
    as_op = "DEPTHWISE_CONV_2D", 3 if is_int8 else 2 if is_dilated else 1
    inputs = [x, moved, bias]
    return Replacement.of(
        node, rebuilt(node, inputs, context, as_op=as_op, depth_multiplier=outputs // channels)
    )


@rule(*_KERNEL_AXES, domain=DOMAIN)
def fold_pad_into_tflite_conv(node: ir.Node, context: Context) -> Outcome:
    """conv(PAD(x), VALID)  ->  conv(x, SAME)

    Only where the zeros are exactly those that SAME adds, at every size that the input may have.
    """
    pad = producer(input_at(node, 0), "PAD", "PADV2")
    if pad is None or not is_rewritable(node) or option(node, "padding") != VALID:
        return None
    x, amounts, filler = input_at(pad, 0), plain_constant(input_at(pad, 1)), input_at(pad, 2)
    if x is None or amounts is None or amounts.ndim != 2:
        return Declined("the amounts of padding are not constant")
    if filler is not None and ((fill := float_constant(filler)) is None or fill.any()):
        return Declined("the padding is not zero")
    if not same_encoding(x, pad.outputs[0]):
        return Declined("quantized tensors are never rescaled")
    same = _same_padding_of(node, x, context)
    if same is None:
        return Declined("what SAME adds depends on a size that is not fixed")
    if [tuple(pair) for pair in amounts.tolist()] != [(0, 0), *same, (0, 0)]:
        return Declined(f"the padding is {amounts.tolist()}, and SAME adds {same}")
    return Replacement.of(node, rebuilt(node, [x, *node.inputs[1:]], context, padding=SAME))


def _same_padding_of(conv: ir.Node, x: ir.Value, context: Context) -> list[tuple[int, int]] | None:
    weight = input_at(conv, 1)
    dims = list(weight.shape or ())[_KERNEL_AXES[conv.op_type]] if weight else []
    kernel = [dim for dim in dims if isinstance(dim, int)]
    if not kernel or kernel != dims:
        return None
    try:
        window = window_of(conv, kernel)
    except ModelError:
        return None
    shape = context.facts.shape(x)
    if shape is not None and len(shape) == len(kernel) + 2:
        return same_padding(shape[1:-1], window)
    # Without a stride, SAME is the same at every size.
    return same_padding(window.extents, window) if max(window.strides) == 1 else None


@rule("SLICE", "STRIDED_SLICE", domain=DOMAIN)
def fold_tflite_slice_into_transposed_conv(node: ir.Node, context: Context) -> Outcome:
    """SLICE(TRANSPOSE_CONV(x, VALID))  ->  TRANSPOSE_CONV(x, SAME)

    Only where the slice crops exactly what SAME does for an output of that size.
    """
    conv = producer(input_at(node, 0), "TRANSPOSE_CONV")
    if conv is None or not is_rewritable(node) or option(conv, "padding") != VALID:
        return None
    tensors = input_at(conv, 2), input_at(conv, 1), conv.outputs[0], node.outputs[0]
    given, weight, whole, cropped = (context.facts.static_shape(v) or () for v in tensors)
    if any(len(shape) != 4 for shape in (given, weight, whole, cropped)):
        return Declined("the sizes are not fixed")
    if use_count(conv.outputs[0]) > 1:
        return Declined("the TRANSPOSE_CONV's result is also read elsewhere")
    if not same_encoding(conv.outputs[0], node.outputs[0]):
        return Declined("quantized tensors are never rescaled")
    window = window_of(conv, weight[1:3])
    fits = list(given[1:3]) == [ceil_div(cropped[1 + i], window.strides[i]) for i in (0, 1)]
    before = [pair[0] for pair in same_padding(cropped[1:3], window) or ()]
    if not fits or cropped[::3] != whole[::3] or _first_taken(node, whole) != [0, *before, 0]:
        return Declined("SAME would crop otherwise")
    inputs = [indices(cropped, context, "shape"), *conv.inputs[1:]]
    return Replacement.of(node, rebuilt(conv, inputs, context, padding=SAME))


def _first_taken(node: ir.Node, shape: Sequence[int]) -> list[int] | None:
    """Where a slice begins, if it takes a contiguous block and keeps every axis."""
    starts, strides = plain_constant(input_at(node, 1)), plain_constant(input_at(node, 3))
    if starts is None or starts.shape != (len(shape),):
        return None
    if node.op_type == "STRIDED_SLICE":
        masks = (option(node, f"{name}_mask") for name in ("ellipsis", "new_axis", "shrink_axis"))
        if strides is None or (strides != 1).any() or any(masks):
            return None
    is_open = [option(node, "begin_mask") >> axis & 1 for axis in range(len(shape))]
    return [
        0 if flag else slice(start, None).indices(size)[0]
        for start, size, flag in zip(starts.tolist(), shape, is_open, strict=True)
    ]
