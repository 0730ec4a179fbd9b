"""Pow, Mod and the rarer functions, which may call the C library.

A call in an epilogue would spill every accumulator, so such a formula gets a loop of its own.
"""

import math

import onnx_ir as ir

from netweld.graph.query import attribute, constant_array
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.elementwise import define_formula, through_int32
from netweld.program.expression import Expr, where

_MAX_UNROLLED_EXPONENT = 64


def power(x: Expr, exponent: float) -> Expr:
    if exponent < 0:
        return x.like(1) / power(x, -exponent)
    if exponent == 0.5:
        return x.apply("sqrt")
    if exponent != int(exponent):
        return (x.apply("log") * exponent).apply("exp")
    if exponent < 2:
        return x if exponent else x.like(1)
    root = power(x, exponent // 2)
    return root * root * x if exponent % 2 else root * root


def _c_power(x: Expr, exponent: float) -> Expr:
    """To a fractional power, -0 and minus infinity count as positive."""
    if exponent.is_integer():
        return power(x, exponent)
    has_no_root = x.compare("less", 0).apply("and", x.compare("greater", -math.inf))
    return power(where(has_no_root, x, x.apply("abs")), exponent)


@lowers("Pow", unless="on integers, except to one constant whole power up to 64")
def lower_pow(context: Context, node: ir.Node) -> None:
    array, dtype = constant_array(node.inputs[1]), context.dtype(node.inputs[0])
    on_floats = dtype.startswith("float")
    if array is not None and array.size == 1:
        exponent = float(array.item())
        # These are rounded several times, even where the power is a whole number.
        is_rough = exponent not in (0.5, -1) and (exponent < 0 or not exponent.is_integer())
        is_strict = context.last_bit_counts or dtype == "float64"
        if abs(exponent) <= _MAX_UNROLLED_EXPONENT and not (is_rough and is_strict):
            need(on_floats or (exponent >= 0 and exponent.is_integer()))
            define_formula(context, node, lambda node, x: _c_power(x, exponent), 1)
            return
    need(on_floats)
    define_formula(context, node, lambda node, x, y: x.apply("pow", y.cast(x.dtype)), alone=True)


def _modulo(node: ir.Node, a: Expr, b: Expr) -> Expr:
    on_floats = a.dtype.startswith("float")
    rest = a.apply("fmod" if on_floats else "remainder", b)
    if attribute(node, "fmod"):
        return rest
    signs_differ = rest.compare("less", 0).apply("xor", b.compare("less", 0))
    floored = where(signs_differ.apply("and", rest.compare("unequal", 0)), rest + b, rest)
    return floored.apply("copysign", b) if on_floats else floored


@lowers("Mod")
def lower_mod(context: Context, node: ir.Node) -> None:
    dtype = context.dtype(node.inputs[0])
    need(dtype == context.dtype(node.inputs[1]) and dtype != "bool")
    define_formula(context, node, through_int32(_modulo), alone=dtype.startswith("float"))


@lowers("Tan", "Sinh", "Cosh", "Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh", "Expm1", "Log1p")
def lower_rare_function(context: Context, node: ir.Node) -> None:
    need(context.dtype(node.inputs[0]) == "float32")
    define_formula(context, node, lambda node, x: x.apply(node.op_type.lower()), alone=True)
