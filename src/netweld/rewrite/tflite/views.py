"""RESHAPE and TRANSPOSE that change nothing, or follow their own kind."""

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import input_at, use_count
from netweld.rewrite.context import Context
from netweld.rewrite.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.editing import (
    is_rewritable,
    new_constant,
    producer,
    rebuilt,
    same_encoding,
)

_RESCALES = Declined("quantized tensors are never rescaled")


@rule("RESHAPE", domain=DOMAIN)
def remove_redundant_tflite_reshape(node: ir.Node, context: Context) -> Outcome:
    """RESHAPE(RESHAPE(x, a), b)  ->  RESHAPE(x, b);  RESHAPE(x, shape of x)  ->  x

    SQUEEZE and EXPAND_DIMS count as the inner RESHAPE.
    """
    x = input_at(node, 0)
    if x is None or not is_rewritable(node):
        return None
    result = node.outputs[0]
    inner = producer(x, "RESHAPE", "SQUEEZE", "EXPAND_DIMS")
    if inner is not None and (source := input_at(inner, 0)) is not None:
        if not same_encoding(source, x):
            return _RESCALES
        return Replacement.of(node, rebuilt(node, [source, *node.inputs[1:]], context))
    if not context.facts.same_shape(x, result):
        return None
    return Replacement.of(node, x) if same_encoding(x, result) else _RESCALES


@rule("TRANSPOSE", domain=DOMAIN)
def remove_redundant_tflite_transpose(node: ir.Node, context: Context) -> Outcome:
    """TRANSPOSE(TRANSPOSE(x, p), q)  ->  TRANSPOSE(x, p[q]);  TRANSPOSE(x, 0 1 2 ...)  ->  x"""
    x, order = input_at(node, 0), _permutation(node)
    if x is None or order is None or not is_rewritable(node):
        return None
    if order == sorted(order):
        return Replacement.of(node, x) if same_encoding(x, node.outputs[0]) else _RESCALES

    inner = producer(x, "TRANSPOSE")
    first = None if inner is None else _permutation(inner)
    if inner is None or first is None or len(first) != len(order) or not inner.inputs[0]:
        return None
    source, both = inner.inputs[0], [first[axis] for axis in order]
    if not same_encoding(source, x) or not same_encoding(x, node.outputs[0]):
        return _RESCALES
    if both != sorted(both) and use_count(x) > 1:
        return Declined("the first TRANSPOSE is also read elsewhere")
    combined = new_constant(np.array(both, np.int32), context, like=node.inputs[1])
    return Replacement.of(node, rebuilt(node, [source, combined], context))


def _permutation(node: ir.Node) -> list[int] | None:
    data = plain_constant(input_at(node, 1))
    if data is None or data.ndim != 1:
        return None
    order = [int(axis) + (len(data) if axis < 0 else 0) for axis in data]
    return order if sorted(order) == list(range(len(order))) else None
