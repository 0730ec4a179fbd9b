"""The ops that kernels run on float64: those that exporters leave round sizes, boxes and phases."""

import onnx_ir as ir

from netweld.graph.query import operands
from netweld.shapes import Shapes

_MOVING = """
    Cast CastLike Compress Concat ConstantOfShape Expand Flatten Gather GatherElements GatherND
    Identity NonZero Pad Range Reshape ScatterElements ScatterND Slice Split Squeeze Tile Transpose
    Unsqueeze Where
"""
_COMPUTING = """
    Abs Add Ceil Clip Cos Div Equal Exp Floor Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual
    Log Max Min Mod Mul Neg Pow Reciprocal Relu Round Sign Sin Sqrt Sub Sum Tanh
"""
_REDUCING = "ArgMax ArgMin CumProd CumSum ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum"
ON_DOUBLES = frozenset(f"{_MOVING} {_COMPUTING} {_REDUCING}".split())


def has_doubles(node: ir.Node, shapes: Shapes) -> bool:
    values = (*operands(node), *node.outputs)
    return any(shapes.of(value).dtype == ir.DataType.DOUBLE for value in values)
