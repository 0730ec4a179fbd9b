"""Resizing, and moves between the spatial axes and the channels or the batch."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from netweld.convert.layout import Placed, channels_first
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope, as_ints, require_modest
from netweld.dims import Size
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph.query import Array

_NCHW = channels_first(4)


@converts("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.value(node.inputs[0], _NCHW)
    dims, wanted = emit.dims(x), scope.sizes(node.inputs[1])
    aligned, centred = option(node, "align_corners"), option(node, "half_pixel_centers")
    factors = None if wanted is None or aligned else _whole_factors(dims[2:], wanted)
    transform = "align_corners" if aligned else "half_pixel" if centred else "asymmetric"
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform}
    is_static = wanted is not None and all(isinstance(size, int) for size in (*dims[2:], *wanted))

    if node.op_type == "RESIZE_NEAREST_NEIGHBOR":
        if is_static and factors is None:
            sizes = zip(as_ints(dims[2:], "size"), as_ints(wanted, "size"), strict=True)
            for axis, (old, new) in enumerate(sizes, start=2):
                picked = _nearest_indices(old, new, aligned=aligned, centred=centred)
                x = emit.op("Gather", x, emit.constant(picked), axis=axis)
            return Placed(x, _NCHW)
        if aligned and centred:
            raise UnsupportedError("it aligns both corners and centres; try fixing input shapes")
        # A whole factor repeats each pixel, wherever its centre is.
        transform = transform if factors is None else "asymmetric"
        attributes = {
            "mode": "nearest",
            "coordinate_transformation_mode": transform,
            "nearest_mode": "floor" if transform == "asymmetric" else "round_prefer_ceil",
        }

    if factors is not None:
        scales = emit.constant(np.array([1, 1, *factors], np.float32))
        return Placed(emit.op("Resize", x, None, scales, **attributes), _NCHW)
    spatial = emit.vector(scope.entries(node.inputs[1]))
    target = emit.op("Concat", emit.op("Shape", x, end=2), spatial, axis=0)
    return Placed(emit.op("Resize", x, None, None, target, **attributes), _NCHW)


def _whole_factors(old: Sequence[Size], new: Sequence[Size]) -> list[int] | None:
    factors = []
    for before, after in zip(old, new, strict=True):
        factor = after // before
        if not isinstance(factor, int) or factor * before != after:
            return None
        factors.append(factor)
    return factors


def _nearest_indices(old: int, new: int, *, aligned: bool, centred: bool) -> Array:
    """In LiteRT's own float32 arithmetic, because engines break ties between pixels differently."""
    require_modest(new, "output")
    if new < 1:
        raise ModelError(f"its output size is {new}")
    shrink = 1 if aligned and new > 1 else 0
    scale = np.float32(old - shrink) / np.float32(new - shrink)
    places = (np.arange(new, dtype=np.float32) + np.float32(0.5 if centred else 0)) * scale
    picked = np.floor(places.astype(np.float64) + (0.5 if aligned else 0))
    return np.asarray(np.minimum(picked, old - 1), np.int64)


@converts("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def depth_and_space(node: ir.Node, scope: Scope) -> Result:
    op_type = "DepthToSpace" if node.op_type == "DEPTH_TO_SPACE" else "SpaceToDepth"
    x = scope.value(node.inputs[0], _NCHW)
    return Placed(scope.emit.op(op_type, x, blocksize=option(node, "block_size")), _NCHW)


def _reshaped(x: ir.Value, dims: Sequence[Size], scope: Scope) -> ir.Value:
    reshaped = scope.emit.reshape(x, dims)
    if reshaped is None:
        raise UnsupportedError("it needs a fixed image size; try fixing input shapes")
    return reshaped


@converts("SPACE_TO_BATCH_ND")
def space_to_batch(node: ir.Node, scope: Scope) -> Result:
    emit = scope.emit
    blocks, pads = scope.ints(node.inputs[1], "blocks"), scope.ints(node.inputs[2], "paddings")
    order = channels_first(len(blocks) + 2)
    amounts = emit.vector([0, 0, *pads[::2], 0, 0, *pads[1::2]])
    x = emit.op("Pad", scope.value(node.inputs[0], order), amounts)
    batch, channels, *sizes = emit.dims(x)
    counts = [size // block for size, block in zip(sizes, blocks, strict=True)]
    split = [dim for pair in zip(counts, blocks, strict=True) for dim in pair]
    x = _reshaped(x, [batch, channels, *split], scope)
    rank = len(split) + 2
    x = emit.op("Transpose", x, perm=[*range(3, rank, 2), 0, 1, *range(2, rank, 2)])
    return Placed(_reshaped(x, [batch * int(np.prod(blocks)), channels, *counts], scope), order)


@converts("BATCH_TO_SPACE_ND")
def batch_to_space(node: ir.Node, scope: Scope) -> Result:
    emit = scope.emit
    blocks, crops = scope.ints(node.inputs[1], "blocks"), scope.ints(node.inputs[2], "crops")
    count = len(blocks)
    order = channels_first(count + 2)
    x = scope.value(node.inputs[0], order)
    stacked, channels, *sizes = emit.dims(x)
    batch = stacked // int(np.prod(blocks))
    x = _reshaped(x, [*blocks, batch, channels, *sizes], scope)
    interleaved = [axis for index in range(count) for axis in (count + 2 + index, index)]
    x = emit.op("Transpose", x, perm=[count, count + 1, *interleaved])
    grown = [size * block for size, block in zip(sizes, blocks, strict=True)]
    x = _reshaped(x, [batch, channels, *grown], scope)
    ends = [size - crop for size, crop in zip(as_ints(grown, "size"), crops[1::2], strict=True)]
    bounds = map(emit.vector, (crops[::2], ends, range(2, count + 2)))
    return Placed(emit.op("Slice", x, *bounds), order)
