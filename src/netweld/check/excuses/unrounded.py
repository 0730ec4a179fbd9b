"""A quantized model without the rounding of its activations, which stands in for the float one."""

import re

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from netweld import formats, shapes
from netweld.check import variants
from netweld.check.engines import as_onnx
from netweld.expand import EXPANSIONS
from netweld.expand.registry import OPSET
from netweld.formats.tflite.records import tensor_record
from netweld.graph import edit
from netweld.graph.names import value_names
from netweld.graph.query import all_graphs, constant_array, is_op, operands
from netweld.rewrite import all_rules, rewrite
from netweld.rewrite.opsets.upgrade import upgrade_opset

_QUANTIZING = re.compile(r"Quantize|QLinear|QGemm|QAttention|Integer|NBits")
_STEPS = (ir.DataType.INT8, ir.DataType.UINT8, ir.DataType.INT16, ir.DataType.UINT16)
_SPELLING_RULES = (
    *("expand_into_standard_ops", "dequantize_integer_product"),
    *("fold_constants", "merge_equal_nodes"),  # so that equal scales can be seen to be equal
)


def is_quantized(model: ir.Model) -> bool:
    if formats.source_format(model) == ".onnx":
        return any(_QUANTIZING.search(n.op_type) for graph in all_graphs(model) for n in graph)
    read = (value for node in model.graph for value in operands(node))
    return any(value.dtype in _STEPS and tensor_record(value).is_quantized for value in read)


def spelled_out(model: ir.Model) -> ir.Model:
    """A copy in which QuantizeLinear and DequantizeLinear surround ordinary ops."""
    copy = variants.repeatable(as_onnx(model))
    InlinePass()(copy)
    if any((node.domain, node.op_type) in EXPANSIONS for node in copy.graph.all_nodes()):
        upgrade_opset(copy, max(OPSET, copy.opset_imports.get("", 0)))
        others = [rule.name for rule in all_rules() if rule.name not in _SPELLING_RULES]
        rewrite(copy, skip=others, for_compiler=True)
    return copy


def unrounded(spelled: ir.Model) -> ir.Model:
    """A copy in which quantizing and dequantizing an activation only clips it."""
    copy = variants.repeatable(spelled)
    inferred, names = shapes.infer(copy), value_names(copy.graph)
    for node in variants.nodes_on_data(copy.graph):
        source = operands(node)[0].producer() if is_op(node, "DequantizeLinear") else None
        if source is None or not is_op(source, "QuantizeLinear") or not _undoes(node, source):
            continue
        dtype = inferred.of(source.outputs[0]).dtype
        if dtype is None or dtype not in _STEPS:
            continue
        if inferred.of(operands(node)[1]).shape not in ((), (1,)):
            continue
        limits, added, clipped = np.iinfo(dtype.numpy()), [], operands(source)[0]
        for op_type, limit in (("Max", limits.min), ("Min", limits.max)):
            step = variants.constant_node(np.array(limit, dtype.numpy()))
            bound = ir.node("DequantizeLinear", [step.outputs[0], *node.inputs[1:]])
            added += [step, bound, ir.node(op_type, [clipped, bound.outputs[0]])]
            clipped = added[-1].outputs[0]
        for new in added:
            new.name = new.outputs[0].name = names.fresh("unrounded")
        node.prepend(added)
        edit.swap_producers(node.outputs[0], clipped)
    return copy


def _undoes(dequantize: ir.Node, quantize: ir.Node) -> bool:
    """Whether both have the same scale and zero point."""
    ours, theirs = operands(dequantize)[1:], operands(quantize)[1:]
    return len(ours) == len(theirs) and all(map(_are_equal, ours, theirs))


def _are_equal(one: ir.Value, other: ir.Value) -> bool:
    first, second = constant_array(one), constant_array(other)
    if first is None or second is None:
        return one is other
    return np.array_equal(first.ravel(), second.ravel())
