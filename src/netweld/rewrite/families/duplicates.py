"""Common subexpressions and duplicate constants."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import onnx_ir as ir

from netweld import evaluate
from netweld.graph.query import constant_tensor, is_sparse, use_count
from netweld.rewrite.context import Context
from netweld.rewrite.registry import ANY_OP, Declined, Outcome, Replacement, rule

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")
_SMALL_BYTES = 256
_SAMPLE_ELEMENTS = 32
_BY_IDENTITY = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS, ir.AttributeType.TENSORS)


@rule(ANY_OP)
def merge_equal_nodes(node: ir.Node, context: Context) -> Outcome:
    """a = op(x); b = op(x)  ->  a = op(x); b = a

    Random ops draw independently, so they stay apart. So do custom ops and ops with subgraphs.
    """
    if node.op_type in ("Constant", "Identity") or not node.outputs[0].name:
        return None
    inputs = tuple(map(_operand_key, node.inputs))
    key = (
        node.op_type,
        frozenset(inputs) if node.op_type in _COMMUTATIVE else inputs,
        frozenset((name, _attribute_key(found)) for name, found in node.attributes.items()),
        tuple(bool(value.name) for value in node.outputs),
    )
    earlier = context.earlier_equal(key, node.outputs[0])
    twin = context.producer(earlier, node.op_type)
    # The value may have passed to a rewritten node since it was filed.
    if twin is None or len(twin.outputs) != len(node.outputs) or twin.outputs[0] is not earlier:
        return None
    if evaluate.is_random(node):
        return Declined("equal random ops draw different numbers")
    pairs = zip(node.outputs, twin.outputs, strict=True)
    return Replacement({old: new for old, new in pairs if use_count(old)})


def _operand_key(value: ir.Value | None) -> Hashable:
    tensor = constant_tensor(value)
    if tensor is None or tensor.nbytes > _SMALL_BYTES or is_sparse(value):
        return value
    return _content(tensor)


def _attribute_key(found: ir.Attr) -> Hashable:
    if found.type == ir.AttributeType.TENSOR:
        return _content(found.as_tensor())
    # By its text, as 0.0 == -0.0.
    return id(found) if found.type in _BY_IDENTITY else repr(found.value)


def _content(tensor: ir.TensorProtocol) -> Hashable:
    """Equal exactly where type, shape and bits are."""
    array = tensor.numpy()
    if tensor.dtype == ir.DataType.STRING:
        return tensor.dtype, array.shape, tuple(array.flat)
    if array.nbytes <= _SMALL_BYTES:
        return tensor.dtype, array.shape, array.tobytes()
    bits = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return tensor.dtype, array.shape, hashlib.sha256(bits.data).digest()


def _sample(tensor: ir.TensorProtocol) -> Hashable:
    """Tells nearly all weights apart without reading them."""
    array = tensor.numpy()
    step = max(1, array.size // _SAMPLE_ELEMENTS)
    picked = array.flat[::step]
    return tensor.dtype, array.shape, None if array.dtype.hasobject else picked.tobytes()


@rule(scope="graph", files_only=True)
def merge_equal_constants(node: ir.Node, context: Context) -> Outcome:
    """two constants of equal type, shape and bits  ->  one"""
    assert node.graph is not None
    made = (inner.outputs[0] for inner in node.graph if inner.op_type == "Constant")
    constants = [
        value
        for value in (*node.graph.initializers.values(), *made)
        if constant_tensor(value) is not None and not (value.is_graph_output() or is_sparse(value))
    ]
    merged = {
        duplicate: first
        for similar in _groups(constants, _sample)
        for first, *duplicates in _groups(similar, _content)
        for duplicate in duplicates
    }
    return Replacement(merged) if merged else None


def _groups(
    constants: Iterable[ir.Value], key: Callable[[ir.TensorProtocol], Hashable]
) -> list[list[ir.Value]]:
    groups = defaultdict(list)
    for value in constants:
        tensor = constant_tensor(value)
        assert tensor is not None
        groups[key(tensor)].append(value)
    return [group for group in groups.values() if len(group) > 1]
