"""For each opset, how to respell the ops whose signature, defaults or meaning changed in it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.errors import UnsupportedError
from netweld.expand import EXPANSIONS
from netweld.graph.query import attribute, describe, input_at, operands, use_count
from netweld.rewrite.building.expanding import expanded
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Replacement
from netweld.rewrite.patterns.elementwise import float_constant

Adapter = Callable[[ir.Node, Context], ir.Value | Replacement | None]
"""Returns the node's new form, or just its first output, or None if the node may stay."""

ADAPTERS: dict[int, dict[str, Adapter]] = {}

# In the meta of a node that one adapter makes, for a later one.
_NEVER_SHRINKS = "netweld.never_shrinks"
_RESTORES_SHAPE = "netweld.restores_shape"


def cannot_upgrade(node: ir.Node, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot upgrade {describe(node)}: {reason}")


def _since(version: int, *ops: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        ADAPTERS.setdefault(version, {}).update(dict.fromkeys(ops, adapter))
        return adapter

    return register


def _move_to_inputs(kinds: dict[str, str], node: ir.Node, context: Context) -> ir.Value | None:
    """Attributes become the inputs after the first; "data" stands for the first one's type."""
    if not any(name in node.attributes for name in kinds):
        return None
    inputs: list[ir.Value | None] = []
    for name, kind in kinds.items():
        given, dtype = attribute(node, name), context.facts.dtype(node.inputs[0])
        if given is None:
            inputs.append(None)
        elif kind != "data":
            array = np.array(given, kind)
            inputs.append(context.constant(array.reshape(1) if name == "k" else array))
        elif dtype is None:
            raise cannot_upgrade(node, "the type of its input is unknown")
        else:
            with np.errstate(over="ignore"):
                inputs.append(context.constant(np.array(given).astype(dtype.numpy())))
    return context.like(node, node.inputs[0], *inputs, **dict.fromkeys(kinds))


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
for _version, _ops, _kinds in (
    (9, ["Upsample"], {"scales": "float32"}),
    (10, ["Slice"], {"starts": "int64", "ends": "int64", "axes": "int64"}),
    (10, ["TopK"], {"k": "int64"}),
    (11, ["Clip"], {"min": "data", "max": "data"}),
    (11, ["Pad"], {"pads": "int64", "value": "data"}),
    (13, ["Squeeze", "Unsqueeze", "ReduceSum"], {"axes": "int64"}),
    (13, ["Split"], {"split": "int64"}),
    (18, [f"Reduce{name}" for name in _REDUCTIONS], {"axes": "int64"}),
):
    _since(_version, *_ops)(partial(_move_to_inputs, _kinds))


def _marked(value: ir.Value, mark: str) -> ir.Value:
    node = value.producer()
    assert node is not None
    node.meta[mark] = True
    return value


@_since(9, "MeanVarianceNormalization")
@_since(10, "Affine", "Crop", "DynamicSlice", "ImageScaler")
@_since(10, "ParametricSoftplus", "Scale", "ScaledTanh")
def _experimental(node: ir.Node, context: Context) -> Replacement:
    if context.facts.dtype(node.inputs[0]) is None:
        raise cannot_upgrade(node, "the type of its input is unknown")
    return expanded(EXPANSIONS["", node.op_type], node, node.inputs, context)


@_since(9, "BatchNormalization")
def _batch_normalization(node: ir.Node, context: Context) -> ir.Value | None:
    """With `spatial=0`, each element of a sample has statistics of its own."""
    if attribute(node, "spatial", 1):
        node.attributes.pop("spatial", None)
        return None
    if len(node.outputs) > 1:
        raise cannot_upgrade(node, "it trains statistics for each element")
    data, *vectors = operands(node)
    flat = [context.op("Reshape", vector, context.int64([-1])) for vector in vectors]
    rows = context.like(node, context.op("Flatten", data), *flat, spatial=None)
    return _in_shape_of(data, rows, context)


def _in_shape_of(data: ir.Value, rows: ir.Value, context: Context) -> ir.Value:
    return _marked(context.op("Reshape", rows, context.op("Shape", data)), _RESTORES_SHAPE)


@_since(14, "Reshape")
def _reshape(node: ir.Node, context: Context) -> ir.Value | None:
    """Only now can a Reshape restore any empty shape."""
    return context.like(node, *node.inputs, allowzero=1) if _RESTORES_SHAPE in node.meta else None


@_since(9, "Scan")
def _scan(node: ir.Node, context: Context) -> ir.Value | None:
    raise cannot_upgrade(node, "its inputs changed their meaning")


@_since(10, "Dropout")
@_since(12, "Dropout")
def _dropout(node: ir.Node, context: Context) -> ir.Value | Replacement | None:
    """The mask becomes boolean in opset 10. ONNX Runtime fills it with ones only from 12 on."""
    data, mask = node.inputs[0], node.outputs[-1]
    if len(node.outputs) > 1 and use_count(mask):
        if (dtype := context.facts.dtype(mask)) is None:
            raise cannot_upgrade(node, "the type of its input is unknown")
        zero = ir.tensor(np.zeros(1, dtype.numpy()))
        zeros = context.op("ConstantOfShape", context.op("Shape", data), value=zero)
        return Replacement.of(node, context.op("Identity", data), zeros)
    for unread in node.outputs[1:]:
        unread.type = unread.shape = None
    return _move_to_inputs({"ratio": "float32"}, node, context) if context.opset >= 11 else None


@_since(10, "Upsample")
def _upsample(node: ir.Node, context: Context) -> ir.Value | None:
    return _marked(context.op("Resize", *node.inputs, mode=attribute(node, "mode")), _NEVER_SHRINKS)


@_since(11, "Resize")
def _resize(node: ir.Node, context: Context) -> ir.Value | None:
    """Opset 10 picks the nearest pixel by floor where it enlarges, and by ceil where it shrinks."""
    data, scales = operands(node)
    region, factors = context.constant(np.empty(0, np.float32)), float_constant(scales)

    def resized(source: ir.Value, by: ir.Value, rounding: str | None) -> ir.Value:
        changes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return context.like(node, source, region, by, **changes)

    if attribute(node, "mode", "nearest") != "nearest":
        return resized(data, scales, None)
    if _NEVER_SHRINKS in node.meta or (factors is not None and np.all(factors >= 1)):
        return resized(data, scales, "floor")
    if factors is not None and np.all(factors <= 1):
        return resized(data, scales, "ceil")
    one = context.constant(np.ones((), np.float32))
    shrunk = resized(data, context.op("Min", scales, one), "ceil")
    return resized(shrunk, context.op("Max", scales, one), "floor")


@_since(13, "Resize")
def _resize_as_tensorflow(node: ir.Node, context: Context) -> ir.Value | None:
    """Opset 13 drops this mode. Half a pixel further and rounded down is rounded to nearest."""
    names = "coordinate_transformation_mode", "mode", "nearest_mode"
    settings = [attribute(node, name, "nearest") for name in names]
    if settings != ["tf_half_pixel_for_nn", "nearest", "floor"]:
        return None
    changes = {"coordinate_transformation_mode": None, "nearest_mode": "round_prefer_ceil"}
    return context.like(node, *node.inputs, **changes)


@_since(11, "Scatter")
def _scatter(node: ir.Node, context: Context) -> ir.Value | None:
    return context.op("ScatterElements", *node.inputs, axis=attribute(node, "axis"))


@_since(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: ir.Node, context: Context) -> ir.Value | None:
    """The old form works on all axes from `axis` on, as one."""
    data, axis = operands(node)[0], attribute(node, "axis", 1)
    shape = context.facts.shape(data)
    if axis == -1 or (shape and all(size == 1 for size in shape[axis:][1:])):
        return context.like(node, data, axis=axis)
    rows = context.like(node, context.op("Flatten", data, axis=axis), axis=-1)
    return _in_shape_of(data, rows, context)


@_since(16, "RoiAlign")
def _roi_align(node: ir.Node, context: Context) -> ir.Value | None:
    return context.like(node, *node.inputs, coordinate_transformation_mode="output_half_pixel")


@_since(18, "Split")
def _split(node: ir.Node, context: Context) -> ir.Value | None:
    if input_at(node, 1) is not None:
        return None
    return context.like(node, node.inputs[0], num_outputs=len(node.outputs))


@_since(20, "DFT")
def _dft(node: ir.Node, context: Context) -> ir.Value | None:
    axis = context.int64(attribute(node, "axis", 1))
    return context.like(node, node.inputs[0], input_at(node, 1), axis, axis=None)


@_since(20, "GridSample")
def _grid_sample(node: ir.Node, context: Context) -> ir.Value | None:
    mode = attribute(node, "mode", "bilinear").removeprefix("bi")
    return context.like(node, *node.inputs, mode=mode)


@_since(21, "GroupNormalization")
def _group_normalization(node: ir.Node, context: Context) -> ir.Value | None:
    """The scale and the bias were per group, and are now per channel."""
    data, *vectors = operands(node)
    channels = context.op("Shape", data, start=1, end=2)

    def per_channel(vector: ir.Value) -> ir.Value:
        column = context.op("Unsqueeze", vector, context.int64([1]))
        repeats = context.op("Div", channels, context.op("Shape", vector))
        return context.op("Reshape", context.op("Expand", column, repeats), context.int64([-1]))

    return context.like(node, data, *map(per_channel, vectors))


@_since(29, "HammingWindow")
def _hamming_window(node: ir.Node, context: Context) -> ir.Value | None:
    return context.like(node, *node.inputs, alpha=25 / 46, beta=21 / 46)
