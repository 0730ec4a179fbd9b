"""Ops that work element by element, in whatever axis order their inputs have."""

from collections.abc import Callable
from functools import partial, reduce

import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.readers import reaches_output
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option

_NAMESAKES = {
    "ABS": "Abs",
    "ADD": "Add",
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
    "PRELU": "PRelu",
    "RELU": "Relu",
    "ROUND": "Round",
    "SELECT_V2": "Where",
    "SIGN": "Sign",
    "SIN": "Sin",
    "SQRT": "Sqrt",
    "SUB": "Sub",
    "TANH": "Tanh",
}
_FUSED_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}


def _clip(emit: Emitter, x: ir.Value, low: float, high: float) -> ir.Value:
    return emit.op("Clip", x, emit.scalar(low, x), emit.scalar(high, x))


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
    if _is_float(emit, x):
        return emit.op("Floor", emit.op("Div", x, y))
    return emit.op("Div", emit.op("Sub", x, emit.op("Mod", x, y)), y)


_UNARY: dict[str, Callable[[Emitter, ir.Value], ir.Value]] = {
    "RELU6": lambda emit, x: _clip(emit, x, 0, 6),
    "RELU_0_TO_1": lambda emit, x: _clip(emit, x, 0, 1),
    "RELU_N1_TO_1": lambda emit, x: _clip(emit, x, -1, 1),
    "RSQRT": lambda emit, x: emit.op("Div", emit.scalar(1, x), emit.op("Sqrt", x)),
    "SQUARE": _square,
    "ZEROS_LIKE": lambda emit, x: emit.op("Expand", emit.scalar(0, x), emit.op("Shape", x)),
}
_BINARY: dict[str, Callable[[Emitter, ir.Value, ir.Value], ir.Value]] = {
    "ADD_N": lambda emit, x, y: emit.op("Add", x, y),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": _floor_mod,
    "NOT_EQUAL": lambda emit, x, y: emit.op("Not", emit.op("Equal", x, y)),
    "SQUARED_DIFFERENCE": lambda emit, x, y: _square(emit, emit.op("Sub", x, y)),
}


def _apply(op_type: str, emit: Emitter, first: ir.Value, *others: ir.Value) -> ir.Value:
    if op_type in _UNARY:
        return _UNARY[op_type](emit, first)
    if op_type in _BINARY:
        return reduce(partial(_BINARY[op_type], emit), others, first)
    return emit.op(_NAMESAKES[op_type], first, *others)


def fused_activation(node: ir.Node, value: ir.Value, emit: Emitter) -> ir.Value:
    number = option(node, "fused_activation_function")
    if number == 0:
        return value
    # LiteRT's kernels disagree on a fused TANH or SIGN_BIT: most ignore it, XNNPACK refuses it.
    if number not in _FUSED_ACTIVATIONS:
        raise UnsupportedError("its fused activation is none of RELU, RELU6 and RELU_N1_TO_1")
    return _apply(_FUSED_ACTIVATIONS[number], emit, value)


@converts(*_NAMESAKES, *_UNARY, *_BINARY)
def elementwise(node: ir.Node, scope: Scope) -> Result:
    order = scope.shared_order(node.inputs, node.outputs[0])
    first, *others = (scope.value(tensor, order) for tensor in node.inputs)
    return Placed(_apply(node.op_type, scope.emit, first, *others), order)


@converts("LOGISTIC")
def logistic(node: ir.Node, scope: Scope) -> Result:
    emit, x = scope.emit, scope.placed(node.inputs[0])
    if not reaches_output(node.outputs[0]):
        return Placed(emit.op("Sigmoid", x.value), x.order)
    # Scores that the caller sees keep their digits: ONNX Runtime's Sigmoid has none below 1e-7.
    one, decay = emit.scalar(1, x.value), emit.op("Exp", emit.op("Neg", x.value))
    return Placed(emit.op("Div", one, emit.op("Add", decay, one)), x.order)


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
    x, dtype = scope.placed(node.inputs[0]), node.outputs[0].dtype
    if dtype is None:
        raise UnsupportedError("ONNX lacks the type that it casts to")
    return Placed(scope.emit.cast(x.value, dtype), x.order)


@converts("SELECT")
def select(node: ir.Node, scope: Scope) -> Result:
    """Unlike SELECT_V2, a vector condition picks along the first axis."""
    condition, chosen, other = map(scope.value, node.inputs)
    rank = len(scope.emit.dims(chosen))
    if len(scope.emit.dims(condition)) == 1 and rank > 1:
        condition = scope.emit.op("Unsqueeze", condition, scope.emit.vector(range(1, rank)))
    return scope.emit.op("Where", condition, chosen, other)
