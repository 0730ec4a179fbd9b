"""Common subexpressions and duplicate constants."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np
import onnx_ir as ir

from netweld import evaluate
from netweld.graph.memory import release_pages
from netweld.graph.query import Array, constant_tensor, is_sparse, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import ANY_OP, Declined, Outcome, Replacement, rule

_COMMUTATIVE = ("Add", "Mul", "And", "Or", "Xor", "Equal")
_SMALL_BYTES = 256
_SAMPLE_ELEMENTS = 32
_CHUNK_BYTES = 32 << 20
_BY_IDENTITY = (ir.AttributeType.GRAPH, ir.AttributeType.GRAPHS, ir.AttributeType.TENSORS)


@rule(ANY_OP)
def merge_equal_nodes(node: ir.Node, context: Context) -> Outcome:
    """a = op(x); b = op(x)  ->  a = op(x); b = a

    Random ops draw independently, so they stay apart. So do custom ops and ops with subgraphs.
    """
    if node.op_type in ("Constant", "Identity") or not node.outputs[0].name:
        return None
    key = _node_key(node)
    twin = context.producer(context.earlier_equal(key, node.outputs[0]), node.op_type)
    if twin is None or _node_key(twin) != key:  # it may have been rewritten since it was filed
        return None
    if evaluate.is_random(node):
        return Declined("equal random ops draw different numbers")
    pairs = {
        old: new for old, new in zip(node.outputs, twin.outputs, strict=True) if use_count(old)
    }
    if any(context.facts.shape(old) != context.facts.shape(new) for old, new in pairs.items()):
        context.facts.outdated = True  # two sizes that depend on data turn out to be one
    return Replacement(pairs)


def _node_key(node: ir.Node) -> Hashable:
    inputs = tuple(map(_operand_key, node.inputs))
    return (
        node.op_type,
        node.version,
        frozenset(inputs) if node.op_type in _COMMUTATIVE else inputs,
        frozenset((name, _attribute_key(found)) for name, found in node.attributes.items()),
        tuple(bool(value.name) for value in node.outputs),
    )


def _operand_key(value: ir.Value | None) -> Hashable:
    tensor = constant_tensor(value)
    if tensor is None or tensor.nbytes > _SMALL_BYTES or is_sparse(value):
        return value
    return _content(tensor)


def _attribute_key(found: ir.Attr) -> Hashable:
    if found.type == ir.AttributeType.TENSOR:
        return _content(found.value)
    # By its text, as 0.0 == -0.0.
    return id(found) if found.type in _BY_IDENTITY else repr(found.value)


def _content(tensor: ir.TensorProtocol) -> Hashable:
    """Equal exactly where type, shape and bits are."""
    array, kind = _stored(tensor)
    if array.dtype.hasobject:
        return kind, tuple(array.flat)
    if array.nbytes <= _SMALL_BYTES:
        return kind, array.tobytes()
    bits, digest = np.ascontiguousarray(array).reshape(-1).view(np.uint8), hashlib.sha256()
    for start in range(0, bits.size, _CHUNK_BYTES):
        digest.update(bits[start : start + _CHUNK_BYTES].data)
        release_pages(bits)
    return kind, digest.digest()


def _stored(tensor: ir.TensorProtocol) -> tuple[Array, Hashable]:
    """The data without a copy (4-bit weights stay packed), and what it is to be read as."""
    if type(tensor) is ir.PackedTensor:
        return np.asarray(tensor.raw), (tensor.dtype, tuple(tensor.shape))
    array = tensor.numpy()
    return array, (tensor.dtype, array.shape, "unpacked")


def _sample(tensor: ir.TensorProtocol) -> Hashable:
    """Tells nearly all weights apart without reading them."""
    array, kind = _stored(tensor)
    picked = array.flat[:: max(1, array.size // _SAMPLE_ELEMENTS)]
    release_pages(array)
    return kind, None if array.dtype.hasobject else picked.tobytes()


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
