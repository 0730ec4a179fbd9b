"""Moves between the spatial axes and the channels or the batch."""

import math

import onnx_ir as ir

from netweld.convert.layout import Placed, channels_first
from netweld.convert.ops.padding import padded, pairs_of, zero_of
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.formats.tflite.records import option

_NCHW = channels_first(4)


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def depth_and_space(node: ir.Node, scope: Scope) -> Result:
    emit, x, side = scope.emit, scope.value(node.inputs[0], _NCHW), option(node, "block_size")
    to_space = node.op_type == "DEPTH_TO_SPACE"
    if emit.fact(x).dtype == ir.DataType.FLOAT:
        op_type = "DepthToSpace" if to_space else "SpaceToDepth"
        return Placed(emit.op(op_type, x, blocksize=side), _NCHW)
    # ONNX Runtime has those for few other types.
    batch, channels, *sizes = emit.sizes(x)
    channels = emit.entry("Div" if to_space else "Mul", channels, side, side)
    height, width = (emit.entry("Mul" if to_space else "Div", size, side) for size in sizes)
    if to_space:
        split, permutation = [batch, side, side, channels, *sizes], [0, 3, 4, 1, 5, 2]
    else:
        split, permutation = [*emit.sizes(x)[:2], height, side, width, side], [0, 3, 5, 1, 2, 4]
    x = emit.op("Transpose", emit.with_sizes(x, split), perm=permutation)
    return Placed(emit.with_sizes(x, [batch, channels, height, width]), _NCHW)


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: ir.Node, scope: Scope) -> Result:
    emit, blocks = scope.emit, scope.ints(node.inputs[1], "blocks")
    order = channels_first(len(blocks) + 2)
    x, pairs = scope.value(node.inputs[0], order), pairs_of(node.inputs[2], scope)
    x = padded(x, [(0, 0), (0, 0), *pairs], zero_of(node.outputs[0], x, emit), emit)
    batch, channels, *sizes = emit.sizes(x)
    counts = [emit.entry("Div", size, block) for size, block in zip(sizes, blocks, strict=True)]
    split = [dim for pair in zip(counts, blocks, strict=True) for dim in pair]
    x, rank = emit.with_sizes(x, [batch, channels, *split]), len(split) + 2
    x = emit.op("Transpose", x, perm=[*range(3, rank, 2), 0, 1, *range(2, rank, 2)])
    stacked = emit.entry("Mul", batch, math.prod(blocks))
    return Placed(emit.with_sizes(x, [stacked, channels, *counts]), order)


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: ir.Node, scope: Scope) -> Result:
    emit, blocks = scope.emit, scope.ints(node.inputs[1], "blocks")
    count, order = len(blocks), channels_first(len(blocks) + 2)
    x, crops = scope.value(node.inputs[0], order), pairs_of(node.inputs[2], scope)
    stacked, channels, *sizes = emit.sizes(x)
    batch = emit.entry("Div", stacked, math.prod(blocks))
    x = emit.with_sizes(x, [*blocks, batch, channels, *sizes])
    interleaved = [axis for index in range(count) for axis in (count + 2 + index, index)]
    x = emit.op("Transpose", x, perm=[count, count + 1, *interleaved])
    grown = [emit.entry("Mul", size, block) for size, block in zip(sizes, blocks, strict=True)]
    x = emit.with_sizes(x, [batch, channels, *grown])
    ends = [emit.entry("Sub", size, after) for size, (_, after) in zip(grown, crops, strict=True)]
    bounds = map(emit.vector, ([before for before, _ in crops], ends, range(2, count + 2)))
    return Placed(emit.op("Slice", x, *bounds), order)
