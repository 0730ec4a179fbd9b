"""Ops that work element by element, in whatever axis order their inputs have."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from netweld.convert.arithmetic import is_circle
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Order, Placed
from netweld.convert.readers import reaches_output
from netweld.convert.registry import converts
from netweld.convert.scope import Complex, Result, Scope, is_complex
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, option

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
_CLAMPS = {"RELU": (0, math.inf), "RELU_N1_TO_1": (-1, 1), "RELU6": (0, 6), "RELU_0_TO_1": (0, 1)}
_FUSED_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
TANH = 4
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_COMPARED_STEPS = 256


def _clip(emit: Emitter, x: ir.Value, low: float, high: float) -> ir.Value:
    if high < math.inf:
        return emit.op("Clip", x, emit.scalar(low, x), emit.scalar(high, x))
    return emit.op("Relu", x) if _is_float(emit, x) else emit.op("Max", x, emit.scalar(low, x))


def _square(emit: Emitter, x: ir.Value) -> ir.Value:
    return emit.op("Mul", x, x)


def _is_float(emit: Emitter, x: ir.Value) -> bool:
    dtype = emit.fact(x).dtype
    return dtype is not None and dtype.is_floating_point()


def _floor_mod(emit: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    if not _is_float(emit, x):
        return emit.op("Mod", x, y)
    remainder = emit.op("Mod", x, y, fmod=1)
    signs = emit.op("Mul", emit.op("Sign", remainder), y)
    has_wrong_sign = emit.op("Less", signs, emit.scalar(0, x))
    return emit.op("Where", has_wrong_sign, emit.op("Add", remainder, y), remainder)


def _floor_div(emit: Emitter, x: ir.Value, y: ir.Value) -> ir.Value:
    quotient, remainder = emit.op("Div", x, y), _floor_mod(emit, x, y)
    if _is_float(emit, x):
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


def _right_shift(emit: Emitter, x: ir.Value, count: ir.Value, bits: int) -> ir.Value:
    """ONNX shifts only unsigned integers."""
    powers = emit.constant(2 ** np.arange(bits, dtype=np.int64))
    divisor = emit.op("Gather", powers, _clip(emit, count, 0, bits - 1))
    return _floor_div(emit, emit.cast(x, ir.DataType.INT64), divisor)


_UNARY: dict[str, Callable[[Emitter, ir.Value], ir.Value]] = {
    **{name: partial(_clip, low=low, high=high) for name, (low, high) in _CLAMPS.items()},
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


def _apply(op_type: str, emit: Emitter, first: ir.Value, *others: ir.Value) -> ir.Value:
    if op_type in _UNARY:
        return _UNARY[op_type](emit, first)
    if op_type in _BINARY:
        return reduce(partial(_BINARY[op_type], emit), others, first)
    return emit.op(_NAMESAKES[op_type], first, *others)


def cell_activation(node: ir.Node, value: ir.Value, emit: Emitter) -> ir.Value:
    number = option(node, "fused_activation_function")
    op_type = {**_FUSED_ACTIVATIONS, TANH: "TANH"}.get(number)
    if number and op_type is None:
        raise UnsupportedError("its activation is none of TANH, RELU, RELU6 and RELU_N1_TO_1")
    return value if op_type is None else _apply(op_type, emit, value)


def fused_activation(node: ir.Node, value: ir.Value, scope: Scope) -> ir.Value:
    number = option(node, "fused_activation_function")
    if number == 0 or "_SEQUENCE_" in node.op_type:  # in which it is the cell's own function
        return value
    # LiteRT's kernels disagree on a fused TANH or SIGN_BIT: most ignore it, XNNPACK refuses it.
    if number not in _FUSED_ACTIVATIONS:
        raise UnsupportedError("its fused activation is none of RELU, RELU6 and RELU_N1_TO_1")
    low, high = _CLAMPS[_FUSED_ACTIVATIONS[number]]
    encoding, dtype = scope.encoding(node.outputs[0]), node.outputs[0].dtype
    if encoding is not None and dtype is not None and encoding.saturates_within(low, high, dtype):
        return value
    return _clip(scope.emit, scope.emit.widened(value), low, high)


@converts(*_NAMESAKES, *_UNARY, *_BINARY)
def elementwise(node: ir.Node, scope: Scope) -> Result:
    order = scope.shared_order(node.inputs, node.outputs[0])
    emit, operands = scope.emit, [scope.value(tensor, order) for tensor in node.inputs]
    if _is_coarse(node, scope):
        # LiteRT compares them as whole numbers of 256ths.
        steps = emit.scalar(_COMPARED_STEPS, operands[0])
        operands = [emit.op("Round", emit.op("Mul", operand, steps)) for operand in operands]
    if node.op_type == "MUL" and is_complex(node.outputs[0]):
        return _complex_product(node, order, scope)
    y, dtype = _apply(node.op_type, emit, *operands), node.outputs[0].dtype
    if node.op_type == "FLOOR_DIV" and dtype in (ir.DataType.INT8, ir.DataType.INT16):
        y = emit.op("Min", y, emit.scalar(int(dtype.max), y))  # for the lowest number over -1
    return Placed(y, order)


def _is_coarse(node: ir.Node, scope: Scope) -> bool:
    return (
        node.op_type in _COMPARISONS
        and bool(scope.encoding(node.inputs[0]))
        and not is_circle(node)
    )


def _complex_product(node: ir.Node, order: Order, scope: Scope) -> Complex:
    emit = scope.emit
    (a, b), (c, d) = ((scope.value(z, order), scope.imaginary(z, order)) for z in node.inputs)
    real = emit.op("Sub", emit.op("Mul", a, c), emit.op("Mul", b, d))
    imaginary = emit.op("Add", emit.op("Mul", a, d), emit.op("Mul", b, c))
    return Complex(Placed(real, order), Placed(imaginary, order))


@converts("RIGHT_SHIFT")
def right_shift(node: ir.Node, scope: Scope) -> Result:
    x, count = map(scope.value, node.inputs)
    return _right_shift(scope.emit, x, count, (node.outputs[0].dtype or ir.DataType.INT32).bitwidth)


@converts("ZEROS_LIKE")
def zeros_like(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    return Placed(_zeros_like(scope.emit, x.value), x.order)


def _zeros_like(emit: Emitter, x: ir.Value) -> ir.Value:
    return emit.op("Expand", emit.scalar(0, x), emit.op("Shape", x))


@converts("LOGISTIC")
def logistic(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    if scope.encoding(node.outputs[0]) or not reaches_output(node.outputs[0]):
        return Placed(emit.op("Sigmoid", x.value), x.order)
    # Scores that the caller sees keep their digits: ONNX Runtime's Sigmoid has none below 1e-7.
    one, decay = emit.scalar(1, x.value), emit.op("Exp", emit.op("Neg", x.value))
    return Placed(emit.op("Div", one, emit.op("Add", decay, one)), x.order)


@converts("Erf", "FlexErf", domain=CUSTOM_DOMAIN)
def error_function(node: ir.Node, scope: Scope) -> Result:
    """TensorFlow's own op, which converters leave in a spelled-out Gelu."""
    x = scope.placed(node.inputs[0])
    return Placed(scope.emit.op("Erf", x.value), x.order)


@converts("LEAKY_RELU")
def leaky_relu(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    return Placed(scope.emit.op("LeakyRelu", x.value, alpha=float(option(node, "alpha"))), x.order)


@converts("GELU")
def gelu(node: ir.Node, scope: Scope) -> Result:
    x = scope.placed(node.inputs[0])
    form = "tanh" if option(node, "approximate") else "none"
    return Placed(scope.emit.op("Gelu", x.value, approximate=form), x.order)


@converts("CAST")
def cast(node: ir.Node, scope: Scope) -> Result:
    emit, x, dtype = scope.emit, scope.placed(node.inputs[0]), node.outputs[0].dtype
    if dtype is None:
        raise UnsupportedError("ONNX lacks the type that it casts to")
    if is_complex(node.outputs[0]):
        real = emit.cast(x.value, ir.DataType.FLOAT)
        has_own = is_complex(node.inputs[0])
        imaginary = scope.imaginary(node.inputs[0], x.order) if has_own else _zeros_like(emit, real)
        return Complex(Placed(real, x.order), Placed(imaginary, x.order))
    saturates = _is_float(emit, x.value) and dtype.is_integer() and dtype.bitwidth >= 8
    if saturates and not (dtype.bitwidth >= 32 and _comes_from_sizes(x.value, emit)):
        return Placed(emit.saturated(x.value, dtype), x.order)
    return Placed(emit.cast(x.value, dtype), x.order)


def _comes_from_sizes(x: ir.Value, emit: Emitter) -> bool:
    """A scaled size is in range, and shape inference follows it through a plain Cast only."""
    elements = emit.fact(x).elements
    return bool(elements) and not any(e is None or isinstance(e, float) for e in elements or ())


@converts("SELECT", "SELECT_V2")
def select(node: ir.Node, scope: Scope) -> Result:
    emit, order = scope.emit, scope.shared_order(node.inputs, node.outputs[0])
    if node.op_type == "SELECT":
        # Unlike in SELECT_V2, a vector condition picks along the first axis.
        ranks = [len(scope.dims(tensor)) for tensor in node.inputs]
        if ranks[0] == 1 and ranks[1] > 1:
            condition, chosen, other = map(scope.value, node.inputs)
            condition = emit.op("Unsqueeze", condition, emit.vector(range(1, ranks[1])))
            return emit.where(condition, chosen, other)
    return Placed(emit.where(*(scope.value(tensor, order) for tensor in node.inputs)), order)
