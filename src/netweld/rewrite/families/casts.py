"""Cast and CastLike."""

import onnx_ir as ir
from onnx_ir import DataType as Type

from netweld.graph.query import attribute, operands
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.elementwise import FLOATS

# The next wider types that hold every value of a type exactly.
_WIDER = {
    Type.BOOL: (Type.INT8, Type.UINT8),
    Type.INT8: (Type.INT16, Type.FLOAT16, Type.BFLOAT16),
    Type.UINT8: (Type.INT16, Type.UINT16, Type.FLOAT16, Type.BFLOAT16),
    Type.INT16: (Type.INT32, Type.FLOAT),
    Type.UINT16: (Type.INT32, Type.UINT32, Type.FLOAT),
    Type.INT32: (Type.INT64, Type.DOUBLE),
    Type.UINT32: (Type.INT64, Type.UINT64, Type.DOUBLE),
    Type.INT64: (),
    Type.UINT64: (),
    Type.FLOAT16: (Type.FLOAT,),
    Type.BFLOAT16: (Type.FLOAT,),
    Type.FLOAT: (Type.DOUBLE,),
    Type.DOUBLE: (),
}


def _holds(wide: Type, narrow: Type) -> bool:
    return wide == narrow or any(_holds(wide, step) for step in _WIDER.get(narrow, ()))


@rule("CastLike")
def replace_cast_like(node: ir.Node, context: Context) -> Outcome:
    """CastLike(x, y)  ->  Cast(x), where the type of y is known"""
    if (dtype := context.facts.dtype(node.inputs[1])) is None:
        return None
    attributes = [*node.attributes.values(), ir.AttrInt64("to", dtype)]
    return Replacement.of(node, *context.add_node("Cast", node.inputs[:1], attributes).outputs)


@rule("Cast")
def remove_idle_cast(node: ir.Node, context: Context) -> Outcome:
    """Cast(x) to the type of x  ->  x"""
    if context.facts.dtype(node.inputs[0]) != attribute(node, "to"):
        return None
    return Replacement.of(node, operands(node)[0])


@rule("Cast")
def merge_casts(node: ir.Node, context: Context) -> Outcome:
    """Cast(Cast(x))  ->  Cast(x), where the first one loses nothing"""
    if (inner := context.producer(node.inputs[0], "Cast")) is None:
        return None
    source = context.facts.dtype(inner.inputs[0])
    middle, target = Type(attribute(inner, "to")), Type(attribute(node, "to"))
    if source is None or target not in _WIDER:
        return None
    if not _holds(middle, source):
        return Declined(f"the cast to {middle.name} may round or overflow")
    through_float = middle in FLOATS and source not in FLOATS
    if through_float and target.is_integer() and not _holds(target, source):
        return Declined("out of range, an integer wraps where a float does not")
    return Replacement(inputs={(node, 0): operands(inner)[0]})
