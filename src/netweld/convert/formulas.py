"""Each elementwise TFLite op as ONNX ops on the same operands."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from netweld.convert.emitter import Emitter

_NAMESAKES = {
    "ABS": "Abs",
    "ADD": "Add",
    "BITWISE_XOR": "BitwiseXor",
    "CEIL": "Ceil",
    "COS": "Cos",
    "DIV": "Div",
    "ELU": "Elu",
    "EQUAL": "Equal",
    "EXP": "Exp",
    "FLOOR": "Floor",
    "GREATER": "Greater",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS": "Less",
    "LESS_EQUAL": "LessOrEqual",
    "LOG": "Log",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "MUL": "Mul",
    "NEG": "Neg",
    "POW": "Pow",
    "ROUND": "Round",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
CLAMPS = {"RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1)}


def clip(emit: Emitter, x: ir.Value, low: float, high: float) -> ir.Value:
    if high < math.inf:
        return emit.op("Clip", x, emit.scalar(low, x), emit.scalar(high, x))
    return emit.op("Relu", x) if is_float(emit, x) else emit.op("Max", x, emit.scalar(low, x))


def _square(emit: Emitter, x: ir.Value) -> ir.Value:
    return emit.op("Mul", x, x)


def is_float(emit: Emitter, x: ir.Value) -> bool:
    dtype = emit.fact(x).dtype
    return dtype is not None and dtype.is_floating_point()


def _floor_mod(emit: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    if not is_float(emit, x):
        return emit.op("Mod", x, y)
    remainder = emit.op("Mod", x, y, fmod=1)
    signs = emit.op("Mul", emit.op("Sign", remainder), y)
    has_wrong_sign = emit.op("Less", signs, emit.scalar(0, x))
    return emit.op("Where", has_wrong_sign, emit.op("Add", remainder, y), remainder)


def _floor_div(emit: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    quotient, remainder = emit.op("Div", x, y), _floor_mod(emit, x, y)
    if is_float(emit, x):
        # LiteRT divides in float64, where 1 / 0.1f is below 10. The remainder is exact.
        whole = emit.op("Floor", quotient)
        is_nearly_next = emit.op("Greater", emit.op("Div", remainder, y), emit.scalar(0.5, x))
        is_too_high = emit.op("And", emit.op("Equal", whole, quotient), is_nearly_next)
    else:
        whole, cut = quotient, emit.op("Sub", x, emit.op("Mul", quotient, y))
        is_too_high = emit.op("Not", emit.op("Equal", cut, remainder))
    return emit.op("Where", is_too_high, emit.op("Sub", whole, emit.scalar(1, x)), whole)


def _prelu(emit: Emitter, x: ir.Value, slope: ir.Value) -> ir.Value:
    """ONNX's PRelu broadcasts only the slope."""
    sizes, slopes = emit.fact(x).shape or (), emit.dims(slope)
    pairs = zip(reversed(slopes), reversed(sizes), strict=False)
    if len(slopes) <= len(sizes) and all(size != 1 or count == 1 for count, size in pairs):
        return emit.op("PRelu", x, slope)
    return emit.op("Where", emit.op("Less", x, emit.scalar(0, x)), emit.op("Mul", x, slope), x)


def _atan2(emit: Emitter, y: ir.Value, x: ir.Value) -> ir.Value:
    y, x = (emit.cast(part, ir.DataType.FLOAT) for part in (y, x))
    zero, one = emit.scalar(0, x), emit.scalar(1, x)

    def has_minus(part: ir.Value) -> ir.Value:
        return emit.op("Less", emit.op("Add", part, emit.op("Div", one, part)), zero)  # -0 too

    rise, run = emit.op("Abs", y), emit.op("Abs", x)
    # Two zeros have a slope of 0, and two infinities one of 1.
    slope = emit.op(
        "Where", emit.op("Equal", rise, run), emit.op("Sign", run), emit.op("Div", rise, run)
    )
    acute = emit.op("Atan", slope)
    angle = emit.op("Where", has_minus(x), emit.op("Sub", emit.scalar(math.pi, x), acute), acute)
    return emit.op("Where", has_minus(y), emit.op("Neg", angle), angle)


def shifted_right(emit: Emitter, x: ir.Value, count: ir.Value, bits: int) -> ir.Value:
    """ONNX shifts only unsigned integers."""
    powers = emit.constant(2 ** np.arange(bits, dtype=np.int64))
    divisor = emit.op("Gather", powers, clip(emit, count, 0, bits - 1))
    return _floor_div(emit, emit.cast(x, ir.DataType.INT64), divisor)


_UNARY: dict[str, Callable[[Emitter, ir.Value], ir.Value]] = {
    **{name: partial(clip, low=low, high=high) for name, (low, high) in CLAMPS.items()},
    "RSQRT": lambda emit, x: emit.op("Div", emit.scalar(1, x), emit.op("Sqrt", x)),
    "SQUARE": _square,
}
_BINARY: dict[str, Callable[[Emitter, ir.Value, ir.Value], ir.Value]] = {
    "ADD_N": lambda emit, x, y: emit.op("Add", x, y),
    "ATAN2": _atan2,
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "NOT_EQUAL": lambda emit, x, y: emit.op("Not", emit.op("Equal", x, y)),
    "PRELU": _prelu,
    "SQUARED_DIFFERENCE": lambda emit, x, y: _square(emit, emit.op("Sub", x, y)),
}


FORMULAS = (*_NAMESAKES, *_UNARY, *_BINARY)


def formula(op_type: str, emit: Emitter, *operands: ir.Value) -> ir.Value:
    first, *others = operands
    if op_type in _UNARY:
        return _UNARY[op_type](emit, first)
    if op_type in _BINARY:
        return reduce(partial(_BINARY[op_type], emit), others, first)
    return emit.op(_NAMESAKES[op_type], first, *others)
