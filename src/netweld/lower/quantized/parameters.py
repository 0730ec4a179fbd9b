"""The scale and zero point of a QuantizeLinear or DequantizeLinear, as formulas and as arrays."""

import numpy as np
import onnx_ir as ir

from netweld.graph.quantized import dequantizer
from netweld.graph.query import Array, attribute, constant_array, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.operands.elementwise import Source, operand, source
from netweld.program.expression import Expr, constant
from netweld.program.quantized import NO_ZERO, centred
from netweld.program.view import View

CODES = ("uint8", "int8", "uint16", "int16")


def parameter(context: Context, value: ir.Value | None, axis: int, rank: int) -> Source:
    """One number, as a constant or a view without axes, or one for each position along `axis`."""
    if value is None:
        return NO_ZERO
    given, shape = source(context, value), context.shape(value)
    need(len(shape) <= 1)
    if isinstance(given, Expr):
        return given if given.dtype == "float32" else constant(given.number, "int32")
    if shape in ((), (1,)):
        return given.permuted([])
    need(-rank <= axis < rank)
    for _ in range(axis % rank + 1, rank):
        given = given.with_axis(1)
    return given


def parameters(context: Context, node: ir.Node, rank: int) -> tuple[Source, Source]:
    ends = [context.shapes.of(value).dtype for value in (*node.inputs[:2], *node.outputs) if value]
    need(ir.DataType.FLOAT16 not in ends and ends[1] == ir.DataType.FLOAT)
    need(not attribute(node, "block_size") and not attribute(node, "precision"))
    axis = attribute(node, "axis", 1)
    scale, zero = (parameter(context, input_at(node, index), axis, rank) for index in (1, 2))
    return scale, zero


def centred_like(context: Context, codes: Expr, zero: Source, output: View, dtype: str) -> Expr:
    return centred(codes, operand(context, zero, output).cast("int32"), dtype)


def single_grid(context: Context, value: ir.Value | None) -> tuple[View, Expr, Expr] | None:
    """The codes, scale and zero point of a value that is dequantized with one constant of each."""
    node = dequantizer(value)
    if node is None or context.dtype(node.inputs[0]) not in CODES:
        return None
    codes = context.view(node.inputs[0])
    scale, zero = parameters(context, node, codes.rank)
    return (codes, scale, zero) if isinstance(scale, Expr) and isinstance(zero, Expr) else None


def along_axis(numbers: Array, axis: int, like: Array) -> Array:
    """Ready to be broadcast."""
    if numbers.size == 1:
        return numbers.reshape([1] * like.ndim)
    need(-like.ndim <= axis < like.ndim and numbers.shape == (like.shape[axis],))
    return numbers.reshape([-1 if each == axis % like.ndim else 1 for each in range(like.ndim)])


def centred_array(codes: Array, zero: ir.Value | None, axis: int) -> Array | None:
    """8-bit constants less their zero point, if that is constant too."""
    zeros = np.zeros(1, np.int8) if zero is None else constant_array(zero)
    if zeros is None or codes.dtype not in (np.int8, np.uint8):
        return None
    if codes.dtype == np.int8 and not zeros.any():
        return codes
    return np.asarray(codes.astype(np.int16) - along_axis(zeros, axis, codes))
