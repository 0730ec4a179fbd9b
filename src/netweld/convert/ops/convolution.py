"""Convolutions and pools, which leave their results channels-first."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.convert.layout import Order, Placed, channels_first
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope, as_ints, require_modest
from netweld.dims import Size, ceil_div
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, operator_record, option, tensor_record
from netweld.formats.tflite.tensors import stored_shape
from netweld.formats.tflite.windows import SAME, Window, same_padding, window_of
from netweld.graph.query import input_at

_FILTER_ORDERS: dict[str, Order] = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
    "TRANSPOSE_CONV": (3, 0, 1, 2),
    "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2),
}
"""The axes of each op's filter as ONNX wants them."""

_MEDIAPIPE_OPTIONS = struct.Struct("<3i")
_MEDIAPIPE_SAME = 1


def _padding(node: ir.Node, sizes: Sequence[Size], window: Window) -> dict[str, Any]:
    if option(node, "padding") != SAME:
        return {}
    pads = same_padding(sizes, window)
    if pads is not None:
        return {"pads": [before for before, _ in pads] + [after for _, after in pads]}
    # ONNX's formula goes negative where a window is much narrower than its stride.
    if any(
        stride > extent + 1 for stride, extent in zip(window.strides, window.extents, strict=True)
    ):
        raise UnsupportedError("its stride needs a fixed image size; try fixing input shapes")
    return {"auto_pad": "SAME_UPPER"}


@converts("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolution(node: ir.Node, scope: Scope) -> Result:
    emit, filter_order = scope.emit, _FILTER_ORDERS[node.op_type]
    order = channels_first(len(filter_order))
    x, weight = scope.value(node.inputs[0], order), scope.value(node.inputs[1], filter_order)
    _, channels, *sizes = emit.dims(x)
    outputs, group_size, *kernel = as_ints(emit.dims(weight), "filter shape")
    if not isinstance(channels, int):
        is_depthwise = node.op_type == "DEPTHWISE_CONV_2D"
        channels = (
            outputs // max(option(node, "depth_multiplier"), 1) if is_depthwise else group_size
        )
    if channels % group_size or outputs % (channels // group_size):
        raise ModelError(f"its filter does not fit an input of {channels} channels")

    window = window_of(node, kernel)
    padding, dilations = _padding(node, sizes, window), window.dilations
    if "auto_pad" in padding and max(dilations) > 1:
        # ONNX Runtime lacks automatic padding with dilation, so the gaps become zeros.
        weight, dilations = _spread(weight, window, scope), [1] * len(kernel)
    y = emit.op(
        "Conv",
        x,
        weight,
        scope.optional(input_at(node, 2)),
        strides=window.strides,
        dilations=dilations,
        group=channels // group_size,
        **padding,
    )
    return Placed(y, order)


def _spread(weight: ir.Value, window: Window, scope: Scope) -> ir.Value:
    if weight.const_value is None:
        raise UnsupportedError("its dilation needs a fixed image size; try fixing input shapes")
    taps = weight.const_value.numpy()
    shape = (*taps.shape[:2], *window.extents)
    require_modest(math.prod(shape), "dilated filter")
    spread = np.zeros(shape, taps.dtype)
    spread[tuple(slice(None, None, step) for step in (1, 1, *window.dilations))] = taps
    return scope.emit.constant(spread)


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: ir.Node, scope: Scope) -> Result:
    emit, order = scope.emit, channels_first(4)
    x = scope.value(node.inputs[0], order)
    sizes = emit.dims(x)[2:]
    window = window_of(node, [option(node, "filter_height"), option(node, "filter_width")])
    padding = _padding(node, sizes, window)
    op_type = "MaxPool" if node.op_type == "MAX_POOL_2D" else "AveragePool"
    if node.op_type == "L2_POOL_2D":
        x = emit.op("Mul", x, x)
    if list(sizes) == window.kernel and not any(padding.get("pads", ())):
        y = emit.op(f"Global{op_type}", x)
    else:
        y = emit.op(op_type, x, kernel_shape=window.kernel, strides=window.strides, **padding)
    return Placed(emit.op("Sqrt", y) if node.op_type == "L2_POOL_2D" else y, order)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(node: ir.Node, scope: Scope) -> Result:
    filter_order = _FILTER_ORDERS[node.op_type]
    x = scope.value(node.inputs[2], channels_first(len(filter_order)))
    weight = scope.value(node.inputs[1], filter_order)
    shape = scope.sizes(node.inputs[0])
    if shape is None:
        raise UnsupportedError("its output shape depends on data")
    window = window_of(node, as_ints(scope.emit.dims(weight)[2:], "filter shape"))
    operands = x, weight, scope.optional(input_at(node, 3))
    return _transposed(operands, window, shape[1:-1], option(node, "padding") == SAME, scope)


@converts("Convolution2DTransposeBias", domain=CUSTOM_DOMAIN)
def mediapipe_transposed_convolution(node: ir.Node, scope: Scope) -> Result:
    options = operator_record(node).table["custom_options"]
    if options is None or len(options) < _MEDIAPIPE_OPTIONS.size:
        raise ModelError("its options hold no padding and strides")
    padding, stride_w, stride_h = _MEDIAPIPE_OPTIONS.unpack_from(options)
    tensor, is_same = node.inputs[0], padding == _MEDIAPIPE_SAME
    x = scope.value(tensor, channels_first(4))
    weight = scope.value(node.inputs[1], _FILTER_ORDERS["TRANSPOSE_CONV"])
    kernel = as_ints(scope.emit.dims(weight)[2:], "filter shape")
    window = Window(kernel, [stride_h, stride_w], [1, 1])

    # The op has no input for its output's size. LiteRT takes the stored one.
    sizes = list(scope.emit.dims(x)[2:])
    wanted: Sequence[Size] = stored_shape(tensor_record(node.outputs[0]).table)[1:3]
    if tensor is None or not wanted or sizes != stored_shape(tensor_record(tensor).table)[1:3]:
        wanted = [
            size * stride if is_same else (size - 1) * stride + extent
            for size, stride, extent in zip(sizes, window.strides, kernel, strict=True)
        ]
    return _transposed(
        (x, weight, scope.optional(input_at(node, 2))), window, wanted, is_same, scope
    )


def _transposed(
    operands: tuple[ir.Value, ir.Value, ir.Value | None],
    window: Window,
    output_sizes: Sequence[Size],
    is_same: bool,
    scope: Scope,
) -> Placed:
    """Crops as much as the forward convolution, from the output to the input, would pad."""
    before, after, extra = [], [], []
    sizes = scope.emit.dims(operands[0])[2:]
    for size, wanted, stride, extent in zip(
        sizes, output_sizes, window.strides, window.extents, strict=True
    ):
        forward = (ceil_div(wanted, stride) - 1) * stride + extent - wanted if is_same else 0
        surplus = (size - 1) * stride + extent - wanted
        total, cropped = as_ints([forward, surplus], "padding")
        before.append(max(total, 0) // 2)
        after.append(max(cropped - before[-1], 0))
        extra.append(max(before[-1] - cropped, 0))
        if extra[-1] >= stride:
            raise UnsupportedError(f"an output of {wanted} is too large for an input of {size}")
    y = scope.emit.op(
        "ConvTranspose",
        *operands,
        strides=window.strides,
        dilations=window.dilations,
        pads=before + after,
        output_padding=extra,
    )
    return Placed(y, channels_first(len(sizes) + 2))
