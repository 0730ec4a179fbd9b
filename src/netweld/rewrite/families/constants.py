"""Constant folding."""

import math

import numpy as np
import onnx_ir as ir

from netweld import evaluate
from netweld.errors import NetweldError
from netweld.graph.matrices import stays_packed
from netweld.graph.quantized import gives_integer_weights
from netweld.graph.query import (
    Array,
    attribute,
    constant_tensor,
    is_read_only_by,
    is_sparse,
    operands,
    subgraphs,
    use_count,
)
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.facts import as_ints
from netweld.rewrite.engine.registry import ANY_OP, Declined, Outcome, Replacement, rule

_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_SMALL_ELEMENTS = 64
# An evaluation holds its operands, result and temporaries in memory at once.
_MAX_EVALUATED_BYTES = 128 << 20
_MAX_COMPILED_BYTES = 2 << 30
# The compiler expands weights (4-bit to float32 is eightfold), but no huge fill patterns.
_COMPILER_GROWTH_FACTOR = 8
_COMPILER_GROWTH_BYTES = 16 << 20


@rule(ANY_OP)
def fold_known_values(node: ir.Node, context: Context) -> Outcome:
    """Gather(Shape(x), 1)  ->  64, where inference proves that number

    Covers any small integer or boolean tensor, even if its inputs are known only in part.
    """
    if node.op_type in ("Constant", "Identity") or len(node.outputs) != 1:
        return None
    output = node.outputs[0]
    numbers = as_ints(context.facts.elements(output))
    if numbers is None:
        return None
    dtype, shape = context.facts.dtype(output), context.facts.static_shape(output)
    if dtype is None or shape is None or dtype.numpy().kind not in "iub":
        return None
    try:
        array = np.array(numbers, dtype.numpy()).reshape(shape)
    except OverflowError:
        return None
    if array.nbytes > context.fold_limit:
        return None
    return Replacement.of(node, context.constant(array, output.name))


@rule(ANY_OP)
def fold_constants(node: ir.Node, context: Context) -> Outcome:
    """op(constants)  ->  constant

    Never freezes a random op and never dequantizes weights. One fold adds at most `--fold-limit`
    bytes to the file, counting the operands that it makes unnecessary.
    """
    inputs = operands(node)
    if not inputs or any(constant_tensor(value) is None for value in inputs):
        return None
    if any(subgraphs(node)) or (node.op_type == "Identity" and use_count(inputs[0]) > 1):
        return None
    if evaluate.is_random(node):
        return Declined("every run draws new random numbers")
    if node.op_type in ("Cast", "CastLike") and _involves_text(node, context):
        return Declined("each runtime has its own way to write and read numbers as text")
    if _has_a_kernel(node) if context.for_compiler else _dequantizes(node, context):
        return Declined("quantized weights stay quantized")
    if not context.for_compiler and any(map(is_sparse, inputs)):
        return Declined("sparse weights stay sparse")

    unforeseen = any(context.facts.static_shape(value) is None for value in node.outputs)
    if unforeseen:
        context.facts.update(node)  # an operand may have become constant since inference
    if declined := too_large(node, _predicted_bytes(node, context), context):
        return declined
    results = _evaluate(node, context)
    if results is None or isinstance(results, Declined):
        return results
    if declined := too_large(node, sum(array.nbytes for array in results.values()), context):
        return declined
    for value, array in results.items():
        if unforeseen or (array.size <= _SMALL_ELEMENTS and _may_decide_a_shape(value, context)):
            context.facts.outdated = True
    return Replacement({old: context.constant(array, old.name) for old, array in results.items()})


def _may_decide_a_shape(value: ir.Value, context: Context) -> bool:
    if context.facts.elements(value) is not None:
        return False
    dtype = context.facts.dtype(value)
    if dtype is None or not dtype.is_floating_point():
        return True
    return any(use.node.op_type in ("Resize", "Upsample", "Range") for use in value.uses())


def _involves_text(node: ir.Node, context: Context) -> bool:
    return ir.DataType.STRING in map(context.facts.dtype, (*node.inputs, *node.outputs))


def _has_a_kernel(node: ir.Node) -> bool:
    """Whether it gives weights that kernels read in their quantized form."""
    return gives_integer_weights(node) or stays_packed(node.outputs[0])


def _dequantizes(node: ir.Node, context: Context) -> bool:
    if node.op_type == "DequantizeLinear":
        return True
    source, target = constant_tensor(node.inputs[0]), context.facts.dtype(node.outputs[0])
    if node.op_type not in ("Cast", "CastLike") or source is None or target is None:
        return False
    is_narrow = source.dtype != ir.DataType.BOOL and source.dtype.bitwidth <= 8
    return source.size > 1 and is_narrow and target.bitwidth > 8


def _predicted_bytes(node: ir.Node, context: Context) -> int:
    total = 0
    for value in node.outputs:
        shape, dtype = context.facts.static_shape(value), context.facts.dtype(value)
        if shape is not None and dtype is not None:
            total += math.prod(shape) * dtype.numpy().itemsize
    return total


def too_large(node: ir.Node, result_bytes: int, context: Context) -> Declined | None:
    tensors = {value: constant_tensor(value) for value in operands(node)}
    sizes = {value: tensor.nbytes for value, tensor in tensors.items() if tensor is not None}
    read = sum(sizes.values())
    if context.for_compiler:
        limit = max(_COMPILER_GROWTH_BYTES, _COMPILER_GROWTH_FACTOR * read)
        if result_bytes > min(limit, _MAX_COMPILED_BYTES):
            return Declined(f"the result would take {result_bytes:,} bytes")
        return None
    growth = result_bytes - sum(n for value, n in sizes.items() if is_read_only_by(value, node))
    if growth > context.fold_limit:
        return Declined(
            f"the file would grow by {growth:,} bytes; the fold limit is {context.fold_limit:,}"
        )
    limit = max(_MAX_EVALUATED_BYTES, context.fold_limit)
    if node.op_type not in (*_VIEWS, "Identity") and max(read, result_bytes) > limit:
        return Declined(f"evaluating it would hold more than {limit:,} bytes in memory")
    return None


def _evaluate(node: ir.Node, context: Context) -> dict[ir.Value, Array] | Declined | None:
    """The outputs that are read; None if one of them is not a tensor."""
    tensors = [constant_tensor(value) for value in node.inputs]
    arrays = [None if tensor is None else tensor.numpy() for tensor in tensors]
    data, output = arrays[0], node.outputs[0]
    # Rearranging needs no evaluator, and a view leaves memory-mapped weights where they are.
    shape = context.facts.static_shape(output)
    if data is not None and shape is not None and math.prod(shape) == data.size:
        if node.op_type in (*_VIEWS, "Identity"):
            return {output: data.reshape(shape)}
        if node.op_type == "Transpose":
            return {output: context.storage.copy(data.transpose(attribute(node, "perm")))}
    try:
        results = evaluate.run_node(node, arrays, context.opsets)
    except NetweldError as error:
        return Declined(f"it cannot be evaluated: {error}")
    read = {v: result for v, result in zip(node.outputs, results, strict=False) if use_count(v)}
    if not all(isinstance(result, np.ndarray | np.generic) for result in read.values()):
        return None
    for value, result in read.items():
        if context.facts.static_shape(value) not in (None, result.shape):
            return Declined("evaluation and inference disagree about the result's shape")
    return {value: context.storage.copy(np.asarray(result)) for value, result in read.items()}
