"""Raises a model's opset in place, respelling the ops whose signature or meaning changed.

onnx.version_converter would do this through a copy that holds every weight and drops notes.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir

from netweld.errors import InputError, UnsupportedError
from netweld.graph.query import (
    attribute,
    describe,
    has_reference_attribute,
    input_at,
    is_standard,
    operands,
    use_count,
)
from netweld.rewrite.apply import apply
from netweld.rewrite.context import Context
from netweld.rewrite.elementwise import float_constant
from netweld.rewrite.prepare import contexts
from netweld.rewrite.registry import Replacement

Adapter = Callable[[ir.Node, Context], ir.Value | None]
"""Returns the first output of the node's new form, or None if the node may stay."""

_ADAPTERS: dict[int, dict[str, Adapter]] = {}


def upgrade_opset(model: ir.Model, target: int) -> None:
    current, newest = model.opset_imports.get("", target), onnx.defs.onnx_opset_version()
    if not isinstance(target, int) or not current <= target <= newest:
        raise InputError(
            f"cannot change the opset from {current} to {target!r}: "
            f"it can only be raised, and the newest is {newest}"
        )
    for context in contexts(model):
        if "" not in context.opsets:
            continue
        start = context.opset
        for version in sorted(v for v in _ADAPTERS if start < v <= target):
            context.opsets[""] = version - 1
            _adapt(context, _ADAPTERS[version])
        context.opsets[""] = target
        for node in context.root.all_nodes():
            _check_schema(node, start, target)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", target)], True)
    model.ir_version = max(model.ir_version, needed)


def _adapt(context: Context, adapters: dict[str, Adapter]) -> None:
    context.start_sweep()
    nodes = [node for node in context.positions if is_standard(node) and node.op_type in adapters]
    if nodes:
        context.facts.infer_afresh()  # while the graph is still wholly of the old opset
    for node in nodes:
        if has_reference_attribute(node):
            raise _cannot(node, "an attribute comes from the function's caller")
        context.node = node
        if (first := adapters[node.op_type](node, context)) is not None:
            new = first.producer()
            assert new is not None
            pairs = zip(node.outputs, new.outputs, strict=False)
            apply(Replacement({old: value for old, value in pairs if old.name}), context)


def _check_schema(node: ir.Node, start: int, target: int) -> None:
    if not is_standard(node) or not onnx.defs.has(node.op_type, start):
        return
    schema = onnx.defs.get_schema(node.op_type, target)
    if schema.since_version <= start:
        return
    if schema.deprecated or len(node.outputs) > schema.max_output:
        raise _cannot(node, f"opset {target} no longer has this form of it")
    for name in node.attributes:
        if name not in schema.attributes:
            raise _cannot(node, f"opset {target} no longer has its attribute {name!r}")


def _cannot(node: ir.Node, reason: str) -> UnsupportedError:
    return UnsupportedError(f"cannot upgrade {describe(node)}: {reason}")


def _since(version: int, *ops: str) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        _ADAPTERS.setdefault(version, {}).update(dict.fromkeys(ops, adapter))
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
            raise _cannot(node, "the type of its input is unknown")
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
    (12, ["Dropout"], {"ratio": "float32"}),
    (13, ["Squeeze", "Unsqueeze", "ReduceSum"], {"axes": "int64"}),
    (13, ["Split"], {"split": "int64"}),
    (18, [f"Reduce{name}" for name in _REDUCTIONS], {"axes": "int64"}),
):
    _since(_version, *_ops)(partial(_move_to_inputs, _kinds))


@_since(9, "BatchNormalization")
def _batch_normalization(node: ir.Node, context: Context) -> ir.Value | None:
    if attribute(node, "spatial", 1):
        node.attributes.pop("spatial", None)
    return None


@_since(9, "Scan")
@_since(21, "GroupNormalization")
def _refuse(node: ir.Node, context: Context) -> ir.Value | None:
    raise _cannot(node, "its inputs changed their meaning")


@_since(10, "Dropout")
def _dropout_mask(node: ir.Node, context: Context) -> ir.Value | None:
    for mask in node.outputs[1:]:
        if use_count(mask):
            raise _cannot(node, "its mask changed type")
        mask.type = mask.shape = None
    return None


@_since(10, "Upsample")
def _upsample(node: ir.Node, context: Context) -> ir.Value | None:
    return context.op("Resize", *node.inputs, mode=attribute(node, "mode"))


@_since(11, "Resize")
def _resize(node: ir.Node, context: Context) -> ir.Value | None:
    """Opset 10 picks the nearest pixel by floor when it enlarges, and by ceil when it shrinks."""
    data, scales = operands(node)
    rounding = None
    if attribute(node, "mode", "nearest") == "nearest":
        factors = float_constant(scales)
        shrinks = factors is not None and bool(np.any(factors < 1))
        if factors is not None and shrinks and np.any(factors > 1):
            raise _cannot(node, "it enlarges one axis and shrinks another")
        rounding = "ceil" if shrinks else "floor"
    region = context.constant(np.empty(0, np.float32))
    changes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
    return context.like(node, data, region, scales, **changes)


@_since(11, "Scatter")
def _scatter(node: ir.Node, context: Context) -> ir.Value | None:
    return context.op("ScatterElements", *node.inputs, axis=attribute(node, "axis"))


@_since(13, "Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: ir.Node, context: Context) -> ir.Value | None:
    """The old form works on all axes from `axis` on, as one."""
    data, axis, rank = (
        node.inputs[0],
        attribute(node, "axis", 1),
        context.facts.rank(node.inputs[0]),
    )
    if axis == -1 or (rank is not None and axis == rank - 1):
        return context.like(node, data, axis=-1)
    rows = context.like(node, context.op("Flatten", data, axis=axis), axis=-1)
    return context.op("Reshape", rows, context.op("Shape", data))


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
