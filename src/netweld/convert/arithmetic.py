"""What each op computes on: stored elements, or the numbers that they stand for.

Converters see only float32, float64, bool and integers of 32 bits or more. A quantized operand is
dequantized for them and a narrow one widened, and the result is stored the same way back.
"""

from dataclasses import replace

import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.convert.quantization import Encoding, encoding_of
from netweld.errors import ModelError
from netweld.formats.tflite.records import Dialect, subgraph_record, tensor_record
from netweld.graph.query import input_at

MOVES = {
    *("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "CONCATENATION", "PACK", "UNPACK"),
    *("SLICE", "STRIDED_SLICE", "SPLIT", "SPLIT_V", "REVERSE_V2", "REVERSE_SEQUENCE", "TILE"),
    *("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP", "BROADCAST_TO", "FILL", "ZEROS_LIKE"),
    *("PAD", "PADV2", "MIRROR_PAD", "DEPTH_TO_SPACE", "SPACE_TO_DEPTH", "DYNAMIC_UPDATE_SLICE"),
    *("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND", "RESIZE_NEAREST_NEIGHBOR", "DENSIFY"),
}
"""Ops that copy elements, whatever they stand for."""

_PASS_THROUGH = {"CAST", "ONE_HOT", "SHAPE", "RANK", "IF", "WHILE", "STABLEHLO_COMPOSITE"}
_ON_ONE_SCALE = {
    *("MAXIMUM", "MINIMUM", "SELECT", "SELECT_V2", "TOPK_V2", "REDUCE_MAX", "REDUCE_MIN"),
    *("AVERAGE_POOL_2D", "MAX_POOL_2D", "RESIZE_BILINEAR"),
}
"""LiteRT never rescales in these, so their operands are read in the result's encoding."""
_IGNORE_SCALES = {
    *(
        "NEG",
        "FLOOR_DIV",
        "FLOOR_MOD",
        "BITWISE_XOR",
        "RIGHT_SHIFT",
        "SCATTER_ND",
        "WHERE",
        "UNIQUE",
    ),
    *("SPARSE_TO_DENSE", "MATRIX_DIAG", "MATRIX_SET_DIAG"),
}
_ORDERINGS = {"LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"}
_ON_REALS = {
    *("FAKE_QUANT", "ATAN2", "LOCAL_RESPONSE_NORMALIZATION", "RFFT2D"),
    *(
        "ELU",
        "EXP",
        "GELU",
        "HARD_SWISH",
        "LEAKY_RELU",
        "LOG",
        "LOGISTIC",
        "PRELU",
        "RSQRT",
        "SQRT",
    ),
    *("SIN", "COS", "TANH", "CEIL", "FLOOR", "ROUND", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"),
}

_LAYERS = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1, 2)),
    "TRANSPOSE_CONV": (2, 1, 3),
}
"""Where the input, the weights and the bias are."""

_ENCODED = (ir.DataType.INT4, ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16)
_CHANGES_ENCODING = ("QUANTIZE", "DEQUANTIZE")


def encoding(tensor: ir.Value | None) -> Encoding | None:
    """A scale on a float or on a wider integer means nothing to most ops."""
    if tensor is None or tensor.dtype not in _ENCODED:
        return None
    return encoding_of(tensor_record(tensor))


def is_circle(node: ir.Node) -> bool:
    """Circle's quantizer gives each tensor its own range, and means every op on real numbers."""
    return node.graph is not None and subgraph_record(node.graph).file.dialect is Dialect.CIRCLE


def keeps_elements(node: ir.Node) -> bool:
    if node.op_type not in MOVES:
        return node.op_type in _PASS_THROUGH
    dtype = node.outputs[0].dtype
    if node.op_type == "EMBEDDING_LOOKUP" and (table := input_at(node, 1)):
        return table.dtype == dtype
    if is_circle(node) or (node.op_type == "CONCATENATION" and dtype == ir.DataType.UINT8):
        stated = list(filter(None, map(encoding, (*node.inputs, *node.outputs))))
        return all(stated[0].is_like(other) for other in stated)
    return True


def encodings(node: ir.Node) -> dict[ir.Value, Encoding]:
    """How the op understands each of its quantized operands and results."""
    tensors = [tensor for tensor in (*node.inputs, *node.outputs) if tensor is not None]
    if node.op_type in _CHANGES_ENCODING:
        integers = (t for t in tensors if t.dtype is not None and t.dtype.is_integer())
        return {t: stated for t in integers if (stated := encoding_of(tensor_record(t)))}
    found = {tensor: stated for tensor in tensors if (stated := encoding(tensor))}
    for tensor in tensors if node.op_type in _ON_REALS else ():
        if tensor not in found and tensor.dtype is not None and tensor.dtype.is_integer():
            raise ModelError(f"tensor {tensor.name!r} holds integers, and has no scale")
    orders_int16 = node.op_type in _ORDERINGS and tensors[0].dtype == ir.DataType.INT16
    if (node.op_type in _IGNORE_SCALES or orders_int16) and not is_circle(node):
        return {}
    if node.op_type in _ON_ONE_SCALE and not is_circle(node):
        return dict.fromkeys(found, found[node.outputs[0]]) if node.outputs[0] in found else {}
    if node.op_type in _LAYERS:
        x, weight, bias = (input_at(node, index) for index in _LAYERS[node.op_type])
        if x in found and weight in found and bias is not None:
            found[bias] = sum_encoding(found[x], found[weight])
    return found


def sum_encoding(x: Encoding, weight: Encoding) -> Encoding:
    """A bias is added to the integer sum, whatever scale the file states for it."""
    axis = None if weight.axis is None else 0
    return replace(weight, scale=x.scale * weight.scale, zero=weight.zero * 0, axis=axis)


def is_dynamic_range(x: ir.Value | None, weight: ir.Value | None) -> bool:
    """Whether a layer has float inputs and integer weights, and so quantizes as it runs."""
    return x is not None and x.dtype == ir.DataType.FLOAT and encoding(weight) is not None


def rounded_if_whole(tensor: ir.Value, mean: ir.Value, emit: Emitter) -> ir.Value:
    """For a tensor of plain integers, which LiteRT rounds away from zero and a Cast would cut."""
    if tensor.dtype is None or not tensor.dtype.is_integer() or encoding(tensor):
        return mean
    return emit.op("Add", mean, emit.op("Mul", emit.op("Sign", mean), emit.scalar(0.5, mean)))
