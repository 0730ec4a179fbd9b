"""Ops that only reshape."""

import numpy as np
import onnx_ir as ir

from netweld.dims import product
from netweld.formats.tflite.records import DOMAIN
from netweld.formats.tflite.tensors import plain_constant
from netweld.graph.query import input_at, operands, sole_reader, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.activations import HOSTS, STANDALONE
from netweld.rewrite.tflite.building import described_like, indices, new_op, rebuilt
from netweld.rewrite.tflite.matching import RESCALES, is_rewritable, producer, same_encoding
from netweld.rewrite.tflite.transposes import BINARY, UNARY, is_movable, permutation

_ALWAYS = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_SOMETIMES = ("PACK", "UNPACK", "TRANSPOSE", "STRIDED_SLICE")
_MOST_RANK = 8
_MOST_OPS_BETWEEN = 8


def only_reshapes(node: ir.Node | None, context: Context) -> bool:
    if node is None or node.op_type not in (*_ALWAYS, *_SOMETIMES) or not is_rewritable(node):
        return False
    if input_at(node, 0) is None or node.op_type in _ALWAYS:
        return input_at(node, 0) is not None
    if node.op_type in ("PACK", "UNPACK"):
        return len(node.inputs) == 1
    before, after = (context.facts.shape(value) for value in (node.inputs[0], node.outputs[0]))
    if before is None or after is None or product(before) != product(after):
        return False
    if node.op_type == "STRIDED_SLICE":
        strides = plain_constant(input_at(node, 3))
        return strides is not None and bool(np.all(strides > 0))
    order = permutation(node) or []
    moving = [axis for axis in order if len(order) == len(before) and before[axis] != 1]
    return len(order) == len(before) and moving == sorted(moving)


def _reshaped(x: ir.Value, like: ir.Value, context: Context) -> ir.Value | Declined:
    """A RESHAPE to a constant shape, in which one size may be open."""
    shape = context.facts.shape(like) or ()
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    if not 0 < len(sizes) <= _MOST_RANK or sizes.count(-1) > 1 or 0 in sizes:
        return Declined("no constant shape says the same")
    target = indices(sizes, context, "shape")
    return new_op("RESHAPE", [x, target], context, new_shape=np.array(sizes, np.int32)).outputs[0]


def _as_reshape(node: ir.Node, x: ir.Value, context: Context) -> Outcome:
    if not same_encoding(x, node.outputs[0]):
        return RESCALES
    y = _reshaped(x, node.outputs[0], context)
    return y if isinstance(y, Declined) else Replacement.of(node, y)


@rule(*_ALWAYS, *_SOMETIMES, domain=DOMAIN)
def remove_redundant_tflite_reshape(node: ir.Node, context: Context) -> Outcome:
    """RESHAPE(RESHAPE(x, a), b)  ->  RESHAPE(x, b);  RESHAPE(x, shape of x)  ->  x

    SQUEEZE and EXPAND_DIMS count as RESHAPE, and so does a PACK or UNPACK of one tensor, a
    TRANSPOSE that moves only axes of size 1, and a STRIDED_SLICE that takes everything.
    """
    if not only_reshapes(node, context):
        return None
    x, result = operands(node)[0], node.outputs[0]
    if only_reshapes(inner := x.producer(), context):
        assert inner is not None
        source = operands(inner)[0]
        if not same_encoding(source, x):
            return RESCALES
        if node.op_type == "RESHAPE":
            return Replacement.of(node, rebuilt(node, [source, *node.inputs[1:]], context))
        if context.facts.same_shape(source, result) and not result.is_graph_output():
            return Replacement.of(node, source) if same_encoding(source, result) else RESCALES
        if use_count(x) == 1:
            return _as_reshape(node, source, context)
    if not context.facts.same_shape(x, result):
        return None
    return Replacement.of(node, x) if same_encoding(x, result) else RESCALES


@rule("RESHAPE", domain=DOMAIN)
def fold_tflite_reshape_target(node: ir.Node, context: Context) -> Outcome:
    """RESHAPE(x, PACK(SHAPE(x)[0], 64))  ->  RESHAPE(x, [-1, 64]), where one size is open"""
    target = input_at(node, 1)
    if target is None or target.producer() is None or not only_reshapes(node, context):
        return None
    if context.facts.elements(target) is None:
        return None
    return _as_reshape(node, operands(node)[0], context)


@rule(*UNARY, *BINARY, domain=DOMAIN)
def move_tflite_reshape_past_elementwise(node: ir.Node, context: Context) -> Outcome:
    """RELU(RESHAPE(x))  ->  RESHAPE(RELU(x))

    Also past arithmetic with a scalar. Only where the RESHAPE then meets another, or an activation
    meets an op that it can join.
    """
    x = _sole_data(node)
    inner = None if x is None or use_count(x) > 1 else x.producer()
    if x is None or inner is None or not only_reshapes(inner, context):
        return None
    source, result = operands(inner)[0], node.outputs[0]
    joins = node.op_type in STANDALONE and producer(source, *HOSTS) and use_count(source) == 1
    if not (joins and same_encoding(x, result)) and not _leads_to_reshape(result, context):
        return None
    if not same_encoding(source, x):
        return RESCALES
    if (context.facts.rank(source) or _MOST_RANK) > max(context.facts.rank(x) or 0, 4):
        return Declined("kernels broadcast over only so many axes")
    y = rebuilt(node, [source if value is x else value for value in node.inputs], context)
    described_like(y, result, source)
    if inner.op_type == "RESHAPE":
        moved: ir.Value | Declined = rebuilt(inner, [y, *inner.inputs[1:]], context)
    else:
        moved = _reshaped(y, result, context)
    context.facts.outdated = True
    return moved if isinstance(moved, Declined) else Replacement.of(node, moved)


def _sole_data(node: ir.Node) -> ir.Value | None:
    """The one input of an elementwise op whose others are scalar constants."""
    if node.op_type not in (*UNARY, *BINARY) or not is_rewritable(node):
        return None
    data = [v for v in operands(node) if v.const_value is None or len(v.const_value.shape) > 0]
    return data[0] if len(data) == 1 and all(map(is_movable, (*data, *node.outputs))) else None


def _leads_to_reshape(value: ir.Value, context: Context) -> bool:
    for _ in range(_MOST_OPS_BETWEEN):
        reader = sole_reader(value)
        if reader is None or _sole_data(reader) is not value:
            return (
                reader is not None and reader.inputs[0] is value and only_reshapes(reader, context)
            )
        value = reader.outputs[0]
    return False


def _substitution(op_type: str, condition: str) -> None:
    def substitute(node: ir.Node, context: Context) -> Outcome:
        is_view = only_reshapes(node, context)
        return _as_reshape(node, operands(node)[0], context) if is_view else None

    substitute.__name__ = f"write_tflite_{op_type.lower()}_as_reshape"
    substitute.__doc__ = f"{op_type}(x){condition}  ->  RESHAPE(x), even if nothing else then goes"
    rule(op_type, domain=DOMAIN, on_request=True)(substitute)


_substitution("PACK", " of one tensor")
_substitution("SQUEEZE", "")
_substitution("STRIDED_SLICE", " of everything")
_substitution("TRANSPOSE", " of axes of size 1")
