"""Constant folding, through each op's conversion to ONNX."""

import math

import numpy as np
import onnx_ir as ir

from netweld import formats
from netweld.convert.arithmetic import keeps_elements
from netweld.convert.model import convert_alone
from netweld.convert.results import is_complex
from netweld.errors import NetweldError
from netweld.evaluate.interpreter import Interpreter
from netweld.formats.tflite.records import DOMAIN, tensor_record
from netweld.graph.query import Array, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import as_ints
from netweld.rewrite.engine.registry import ANY_OP, Declined, Outcome, Replacement, is_pure, rule
from netweld.rewrite.families.constants import too_large
from netweld.rewrite.tflite.building import new_constant
from netweld.rewrite.tflite.matching import is_rewritable

_MOST_BYTES_OF_SIZES = 256
"""A result as small as this may decide a shape."""
_EXPANDING = ("DEQUANTIZE", "DENSIFY")


@rule(ANY_OP, domain=DOMAIN)
def fold_known_tflite_values(node: ir.Node, context: Context) -> Outcome:
    """STRIDED_SLICE(SHAPE(x), 1)  ->  64, where inference proves that number"""
    if not is_rewritable(node) or not is_pure(node) or node.outputs[0].is_graph_output():
        return None
    result = node.outputs[0]
    if (
        result.dtype not in (ir.DataType.INT32, ir.DataType.INT64)
        or tensor_record(result).is_quantized
    ):
        return None
    numbers, shape = as_ints(context.facts.elements(result)), context.facts.static_shape(result)
    limits = np.iinfo(result.dtype.numpy())
    if not numbers or shape is None or not limits.min <= min(numbers) <= max(numbers) <= limits.max:
        return None
    data = np.array(numbers, result.dtype.numpy()).reshape(shape)
    return (
        Replacement.of(node, new_constant(data, context, like=result))
        if data.nbytes <= context.fold_limit
        else None
    )


@rule(ANY_OP, domain=DOMAIN)
def fold_tflite_constants(node: ir.Node, context: Context) -> Outcome:
    """op(constants)  ->  constant

    For any op that converts to ONNX, under the fold limit. Float16, quantized and sparse weights
    stay as they are stored, and of quantized ops only those that move elements fold.
    """
    if node.op_type in _EXPANDING or not _reads_constants(node):
        return None
    tensors = [tensor_record(value) for value in (*operands(node), *node.outputs)]
    if any(tensor.table["sparsity"] for tensor in tensors):
        return Declined("sparse weights stay sparse")
    if any(tensor.is_quantized for tensor in tensors) and not keeps_elements(node):
        return Declined("each runtime rounds quantized arithmetic in its own way")
    return _folded(node, context, is_limited=True)


@rule("DEQUANTIZE", domain=DOMAIN, on_request=True)
def fold_tflite_dequantize(node: ir.Node, context: Context) -> Outcome:
    """DEQUANTIZE(constant)  ->  float32 constant, whatever its size"""
    return _folded(node, context, is_limited=False) if _reads_constants(node) else None


@rule("DENSIFY", domain=DOMAIN, on_request=True)
def fold_tflite_densify(node: ir.Node, context: Context) -> Outcome:
    """DENSIFY(constant)  ->  dense constant, whatever its size"""
    return _folded(node, context, is_limited=False) if _reads_constants(node) else None


def _reads_constants(node: ir.Node) -> bool:
    inputs = operands(node)
    if not inputs or any(value.const_value is None for value in inputs):
        return False
    return is_rewritable(node, len(node.outputs)) and is_pure(node)


def _folded(node: ir.Node, context: Context, *, is_limited: bool) -> Outcome:
    if any(value.is_graph_output() for value in node.outputs):
        return Declined("an op must write each output")
    if any(v.dtype is None or v.dtype.bitwidth < 8 or is_complex(v) for v in node.outputs):
        return None
    try:
        model, facts = convert_alone(node)
        counts = [as_ints(fact.shape) for fact in facts]
        if None in counts and node.op_type not in ("WHERE", "UNIQUE"):
            return Declined("the size of the result is not known")
        widths = [fact.dtype.bitwidth // 8 if fact.dtype else 0 for fact in facts]
        predicted = sum(math.prod(n or ()) * size for n, size in zip(counts, widths, strict=True))
        if is_limited and (declined := too_large(node, predicted, context)):
            return declined
        arrays = Interpreter(formats.to_proto(model)).run({})
    except NetweldError as error:
        return Declined(f"it cannot be evaluated: {error}")
    results: dict[ir.Value, Array] = {
        value: np.asarray(array)
        for value, array in zip(node.outputs, arrays, strict=True)
        if use_count(value)
    }
    if not all(array.size for array in results.values()):
        return Declined("a constant cannot be empty")
    if is_limited and (
        declined := too_large(node, sum(a.nbytes for a in results.values()), context)
    ):
        return declined
    if predicted <= _MOST_BYTES_OF_SIZES or None in counts:
        context.facts.outdated = True
    return Replacement({old: _constant_for(old, array, context) for old, array in results.items()})


def _constant_for(old: ir.Value, data: Array, context: Context) -> ir.Value:
    return new_constant(
        data, context, like=old, quantization=tensor_record(old).table["quantization"]
    )
