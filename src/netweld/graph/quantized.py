"""Questions about QuantizeLinear and DequantizeLinear, and the ops that stand between them."""

import onnx_ir as ir

from netweld.graph.query import attribute, constant_tensor, input_at, is_op, readers

LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm")

_MOVES = (
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Identity", "Expand", "Tile"),
    *("Slice", "Split", "Gather", "Concat", "DepthToSpace", "SpaceToDepth"),
)
_MOST_MOVES = 8


def only_moves(node: ir.Node) -> bool:
    """Whether each result is one of the data's elements or zero, whatever their scale."""
    if is_op(node, "MaxPool"):
        return len(node.outputs) == 1
    if is_op(node, "Resize", "Upsample"):
        crops = attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        return attribute(node, "mode", "nearest") == "nearest" and not crops
    if is_op(node, "Pad") and len(node.inputs) > 1:
        filler = constant_tensor(input_at(node, 2))
        return input_at(node, 2) is None or (filler is not None and not filler.numpy().any())
    return is_op(node, *_MOVES)


def dequantizer(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that gives the value, unless its scales are by blocks."""
    node = value.producer() if value else None
    if node is None or not is_op(node, "DequantizeLinear"):
        return None
    return None if attribute(node, "block_size") else node


def _comes_from_codes(value: ir.Value | None) -> bool:
    for _ in range(_MOST_MOVES):
        node = value.producer() if value else None
        if node is None or not only_moves(node):
            break
        value = node.inputs[0]
    return dequantizer(value) is not None


def _is_weight(value: ir.Value, rank: int) -> bool:
    return any(
        is_op(reader, *(LAYERS if rank == 2 else LAYERS[:2]))
        and input_at(reader, 1) is value
        and _comes_from_codes(reader.inputs[0])
        for reader in readers(value)
    )


def gives_integer_weights(node: ir.Node) -> bool:
    """Whether the node dequantizes 8-bit constants for a layer whose input is quantized too."""
    output = node.outputs[0]
    if dequantizer(output) is None:
        return False
    codes, scale = (constant_tensor(input_at(node, index)) for index in (0, 1))
    if codes is None or scale is None or scale.dtype != ir.DataType.FLOAT:
        return False
    turned = [reader.outputs[0] for reader in readers(output) if is_op(reader, "Transpose")]
    return codes.dtype in (ir.DataType.INT8, ir.DataType.UINT8) and any(
        _is_weight(value, len(codes.shape)) for value in (output, *turned)
    )
