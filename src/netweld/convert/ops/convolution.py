"""Convolutions and pools, which leave their results channels-first."""

import math
import struct
from collections.abc import Sequence
from typing import Any

import onnx_ir as ir

from netweld.convert.arithmetic import encoding, is_dynamic_range, rounded_if_whole
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Order, Placed, channels_first
from netweld.convert.quantization import on_own_range
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, as_ints
from netweld.dims import Size, ceil_div
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, operator_record, option, tensor_record
from netweld.formats.tflite.tensors import stored_shape
from netweld.formats.tflite.windows import SAME, VALID, Window, same_padding, window_of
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


def _padding(node: ir.Node, sizes: Sequence[Size], window: Window) -> dict[str, Any] | None:
    """None where no attribute can say it."""
    if option(node, "padding") != SAME:
        return {}
    pads = same_padding(sizes, window)
    if pads is not None:
        return {"pads": [before for before, _ in pads] + [after for _, after in pads]}
    # ONNX's formula goes negative where a window is narrower than its stride, and ONNX
    # Runtime lacks it with dilation.
    pairs = zip(window.strides, window.extents, strict=True)
    if max(window.dilations) > 1 or any(stride > extent for stride, extent in pairs):
        return None
    return {"auto_pad": "SAME_UPPER"}


def _nothing(
    node: ir.Node, x: ir.Value, window: Window, channels: Entry, emit: Emitter
) -> ir.Value | None:
    """The empty result of a window that is larger than its image, which ONNX does not define."""
    sizes = emit.dims(x)[2:]
    is_short = [isinstance(n, int) and n < k for n, k in zip(sizes, window.extents, strict=True)]
    if option(node, "padding") != VALID or not any(is_short):
        return None
    counts = [
        emit.entry("Div", emit.entry("Max", emit.entry("Add", size, stride - extent), 0), stride)
        for size, stride, extent in zip(
            emit.sizes(x)[2:], window.strides, window.extents, strict=True
        )
    ]
    return emit.filled(0, x, [emit.sizes(x)[0], channels, *counts])


def _padded_as_same(x: ir.Value, window: Window, emit: Emitter, filler: float = 0) -> ir.Value:
    before, after = [], []
    for size, stride, extent in zip(emit.sizes(x)[2:], window.strides, window.extents, strict=True):
        last_step = emit.entry("Mod", emit.entry("Add", size, stride - 1), stride)
        total = emit.entry("Max", emit.entry("Sub", extent - 1, last_step), 0)
        before.append(emit.entry("Div", total, 2))
        after.append(emit.entry("Sub", total, before[-1]))
    return emit.op("Pad", x, emit.vector([0, 0, *before, 0, 0, *after]), emit.scalar(filler, x))


def _behind_padding(node: ir.Node, scope: Scope) -> tuple[ir.Value, list[int]] | None:
    """What a quantized PAD in front reads and adds. No rule folds it past a DequantizeLinear."""
    tensor = node.inputs[0]
    pad, wanted = tensor and tensor.producer(), scope.encoding(tensor)
    if not pad or pad.op_type != "PAD" or wanted is None or option(node, "padding") != VALID:
        return None
    source, amounts = input_at(pad, 0), scope.known(input_at(pad, 1))
    if source is None or amounts is None or not wanted.is_like(encoding(source)):
        return None
    if amounts.shape != (4, 2) or amounts[[0, 3]].any() or amounts.min() < 0:
        return None
    return source, amounts[1:3].T.ravel().tolist()


@converts("CONV_2D", "DEPTHWISE_CONV_2D", "CONV_3D")
def convolution(node: ir.Node, scope: Scope) -> Result:
    emit, filter_order, (tensor, taps) = scope.emit, _FILTER_ORDERS[node.op_type], node.inputs[:2]
    order = channels_first(len(filter_order))
    source, pads = _behind_padding(node, scope) or (tensor, None)
    x, weight = scope.decoded(tensor, scope.stored(source, order)), scope.value(taps, filter_order)
    _, channels, *sizes = emit.dims(x)
    outputs, group_size, *kernel = as_ints(emit.dims(weight), "filter shape")
    is_depthwise = node.op_type == "DEPTHWISE_CONV_2D"
    if not isinstance(channels, int):
        channels = (
            outputs // max(option(node, "depth_multiplier"), 1) if is_depthwise else group_size
        )
    if channels % group_size or outputs % (channels // group_size):
        raise ModelError(f"its filter does not fit an input of {channels} channels")
    if is_dynamic_range(tensor, taps) and (stated := scope.encoding(taps)) is not None:
        has_one_scale = stated.scale.min() == stated.scale.max()
        is_dense = channels == group_size and not is_depthwise
        x = on_own_range(emit, x, symmetric=has_one_scale and is_dense)

    window = window_of(node, kernel)
    if not pads and (empty := _nothing(node, x, window, outputs, emit)):
        return Placed(empty, order)
    padding = {"pads": pads} if pads else _padding(node, sizes, window)
    y = emit.op(
        "Conv",
        _padded_as_same(x, window, emit) if padding is None else x,
        weight,
        scope.optional(input_at(node, 2)),
        strides=window.strides,
        dilations=window.dilations,
        group=channels // group_size,
        **padding or {},
    )
    return Placed(y, order)


@converts("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D")
def pool(node: ir.Node, scope: Scope) -> Result:
    emit, order = scope.emit, channels_first(4)
    x = emit.cast(scope.value(node.inputs[0], order), ir.DataType.FLOAT)
    window = window_of(node, [option(node, "filter_height"), option(node, "filter_width")])
    if empty := _nothing(node, x, window, emit.sizes(x)[1], emit):
        return Placed(empty, order)
    if node.op_type == "MAX_POOL_2D":
        return Placed(_pooled("MaxPool", node, x, window, emit), order)
    if node.op_type == "L2_POOL_2D":
        mean = _pooled("AveragePool", node, emit.op("Mul", x, x), window, emit)
        return Placed(emit.op("Sqrt", mean), order)
    y = _pooled("AveragePool", node, x, window, emit)
    return Placed(rounded_if_whole(node.outputs[0], y, emit), order)


def _pooled(op_type: str, node: ir.Node, x: ir.Value, window: Window, emit: Emitter) -> ir.Value:
    sizes = emit.dims(x)[2:]
    padding = _padding(node, sizes, window)
    slide = {"kernel_shape": window.kernel, "strides": window.strides}
    if padding is not None:
        if list(sizes) == window.kernel and not any(padding.get("pads", ())):
            return emit.op(f"Global{op_type}", x)
        return emit.op(op_type, x, **slide, **padding)
    if op_type == "MaxPool":
        return emit.op(op_type, _padded_as_same(x, window, emit, -math.inf), **slide)
    ones = emit.filled(1, x, [1, 1, *emit.sizes(x)[2:]])
    means = (emit.op(op_type, _padded_as_same(part, window, emit), **slide) for part in (x, ones))
    return emit.op("Div", *means)


@converts("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE")
def transposed_convolution(node: ir.Node, scope: Scope) -> Result:
    filter_order = _FILTER_ORDERS[node.op_type]
    x = scope.value(node.inputs[2], channels_first(len(filter_order)))
    weight = scope.value(node.inputs[1], filter_order)
    shape = scope.sizes(node.inputs[0])
    if shape is None:
        raise UnsupportedError("its output shape depends on data")
    window = window_of(node, as_ints(scope.emit.dims(weight)[2:], "filter shape"))
    if is_dynamic_range(node.inputs[2], node.inputs[1]):
        x = on_own_range(scope.emit, x, symmetric=False)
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
