"""Elementwise ops: each is a formula, which fusion then joins to its neighbours."""

import math
import operator
from collections.abc import Callable
from functools import reduce

import numpy as np
import onnx_ir as ir

from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import is_read, operand, output_for, source
from netweld.lower.schedule.loops import OwnLoop
from netweld.program.expression import Expr, Operand, constant, where

Build = Callable[..., Expr]

FORMULAS = {"Clip"}

# Which ops get float64 at all is decided in `lower/nodes/doubles.py`.
_FLOATS = ("float32", "float64")
NUMBERS = (*_FLOATS, "int32", "int64")
_ORDERED = (*NUMBERS, "int8", "uint8")
_INTEGERS = _ORDERED[len(_FLOATS) :]
_NARROW = {"int8", "uint8", "int16", "uint16"}
_ANY = (*_ORDERED, "bool")


def define_formula(
    context: Context, node: ir.Node, build: Build, count: int | None = None, *, alone: bool = False
) -> None:
    """With `alone`, the loop is never fused into another kernel."""
    sources = [value and source(context, value) for value in node.inputs[:count]]
    present = [given for given in sources if given]
    output = output_for(context, present, context.output_shape, context.dtype(node.outputs[0]))
    formula = build(node, *(given and operand(context, given, output) for given in sources))
    need(formula.dtype == output.dtype)
    context.define(context.emit(output, formula, work=OwnLoop() if alone else None))


def formula(op_type: str, dtypes: tuple[str, ...], build: Build, unless: str = "") -> None:
    """`build` gets the node and its operands, which are all of one of these types."""
    FORMULAS.add(op_type)

    @lowers(op_type, unless=unless)
    def lower(context: Context, node: ir.Node) -> None:
        found = {context.dtype(value) for value in node.inputs if value}
        is_native = found <= set(dtypes)
        need(len(found) == 1 and (is_native or ("int32" in dtypes and found <= _NARROW)))
        define_formula(context, node, build if is_native else through_int32(build))


def through_int32(build: Build) -> Build:
    """For narrow integers, whose results then wrap as they should."""

    def widened(node: ir.Node, *operands: Expr) -> Expr:
        dtype = operands[0].dtype
        wide = build(node, *(x.cast("int32") if dtype in _NARROW else x for x in operands))
        return wide if wide.dtype == "bool" else wide.cast(dtype)

    return widened


def _applying(op: str) -> Build:
    return lambda node, first, *rest: reduce(lambda a, b: a.apply(op, b), rest, first)


def _function(op: str) -> Build:
    return lambda node, x: x.apply(op)


def _comparing(op: str) -> Build:
    return lambda node, a, b: a.compare(op, b)


def _clamped(x: Expr, low: Operand, high: Operand) -> Expr:
    return x.apply("at_least", low).apply("at_most", high)


def sigmoid(x: Expr) -> Expr:
    return x.apply("sigmoid") if x.dtype == "float32" else x.like(1) / ((-x).apply("exp") + 1)


def log1p(x: Expr) -> Expr:
    """For x from 0 up. The quotient makes up for what adding 1 rounds away."""
    total = x + 1
    return where(total.compare("equal", 1), x, total.apply("log") * (x / (total - 1)))


def softplus(x: Expr) -> Expr:
    return x.apply("at_least", 0) + log1p((-x.apply("abs")).apply("exp"))


def _expm1(x: Expr) -> Expr:
    """For x up to 0, through tanh, which keeps the digits near 0."""
    half = (x * 0.5).apply("tanh")
    return half * 2 / (x.like(1) - half)


def _below_zero(x: Expr, negative: Expr, positive: Expr | None = None) -> Expr:
    return where(x.compare("less", 0), negative, positive or x)


def leaky_relu(x: Expr, alpha: float) -> Expr:
    return _below_zero(x, x * alpha)


def elu(x: Expr, alpha: float) -> Expr:
    return _below_zero(x, _expm1(x) * alpha)


def hard_sigmoid(x: Expr, alpha: float, beta: float) -> Expr:
    return _clamped(x * alpha + beta, 0, 1)


def _gelu(node: ir.Node, x: Expr) -> Expr:
    if attribute(node, "approximate") == "tanh":
        root = math.sqrt(2 / math.pi)
        curve = (x * (x * x * (0.044715 * root) + root)).apply("tanh")
    else:
        curve = (x * math.sqrt(0.5)).apply("erf")
    return x * (curve * 0.5 + 0.5)


def _selu(node: ir.Node, x: Expr) -> Expr:
    alpha = attribute(node, "alpha", 1.6732632423543772)
    gamma: float = attribute(node, "gamma", 1.0507009873554805)
    return _below_zero(x, _expm1(x) * alpha) * gamma


def _celu(node: ir.Node, x: Expr) -> Expr:
    alpha = attribute(node, "alpha", 1.0)
    need(alpha > 0)
    return _below_zero(x, _expm1(x / alpha) * alpha)


def _shrink(node: ir.Node, x: Expr) -> Expr:
    bias, limit = attribute(node, "bias", 0.0), attribute(node, "lambd", 0.5)
    return where(
        x.compare("less", -limit), x + bias, where(x.compare("greater", limit), x - bias, 0)
    )


def _is_infinite(node: ir.Node, x: Expr) -> Expr:
    wanted = {math.inf: "detect_positive", -math.inf: "detect_negative"}
    above, below = (end if attribute(node, name, 1) else math.nan for end, name in wanted.items())
    return x.compare("equal", above).apply("or", x.compare("equal", below))


def _sign(node: ir.Node, x: Expr) -> Expr:
    return where(x.compare("greater", 0), x.like(1), _below_zero(x, x.like(-1)))


for _name, _op in {"Add": "add", "Sum": "add", "Sub": "sub", "Mul": "mul", "Div": "div"}.items():
    formula(_name, NUMBERS, _applying(_op))
for _name in ("Max", "Min"):
    formula(_name, _ORDERED, _applying(_name.lower()))
for _name in ("And", "Or", "Xor"):
    formula(_name, ("bool",), _applying(_name.lower()))
    formula(f"Bitwise{_name}", _INTEGERS, _applying(_name.lower()))
for _name in ("Sqrt", "Floor", "Ceil", "Round", "Exp", "Log", "Erf", "Tanh", "Sin", "Cos"):
    formula(_name, _FLOATS, _function(_name.lower()))
for _name in ("Neg", "Abs"):
    formula(_name, NUMBERS, _function(_name.lower()))
for _name in ("Less", "Greater"):
    formula(_name, _ORDERED, _comparing(_name.lower()))
    formula(f"{_name}OrEqual", _ORDERED, _comparing(f"{_name.lower()}_equal"))

formula("Equal", _ANY, _comparing("equal"))
formula("BitwiseNot", _INTEGERS, lambda node, x: x.apply("xor", -1))
formula("Not", ("bool",), lambda node, x: x.apply("xor", 1))
formula("Mean", _FLOATS, lambda node, *terms: reduce(operator.add, terms) / len(terms))
formula("Sign", NUMBERS, _sign)
formula("Reciprocal", _FLOATS, lambda node, x: x.like(1) / x)
formula("IsNaN", _FLOATS, lambda node, x: x.compare("unequal", x))
formula("IsInf", _FLOATS, _is_infinite)
formula("Relu", NUMBERS, lambda node, x: x.apply("at_least", 0))
formula("LeakyRelu", _FLOATS, lambda node, x: leaky_relu(x, attribute(node, "alpha", 0.01)))
formula("PRelu", NUMBERS, lambda node, x, slope: _below_zero(x, x * slope))
formula("Elu", _FLOATS, lambda node, x: elu(x, attribute(node, "alpha", 1.0)))
formula("Selu", _FLOATS, _selu)
formula("Celu", _FLOATS, _celu, unless="with a negative alpha")
formula("Sigmoid", _FLOATS, lambda node, x: sigmoid(x))
formula("Swish", _FLOATS, lambda node, x: x * sigmoid(x * attribute(node, "alpha", 1.0)))
formula("HardSwish", _FLOATS, lambda node, x: x * _clamped(x * (1 / 6) + 0.5, 0, 1))
formula("Gelu", _FLOATS, _gelu)
formula("Softplus", _FLOATS, lambda node, x: softplus(x))
formula("Softsign", _FLOATS, lambda node, x: x / (x.apply("abs") + 1))
formula("Mish", _FLOATS, lambda node, x: x * softplus(x).apply("tanh"))
formula("Shrink", _FLOATS, _shrink)
formula(
    "HardSigmoid",
    _FLOATS,
    lambda node, x: hard_sigmoid(x, attribute(node, "alpha", 0.2), attribute(node, "beta", 0.5)),
)
formula(
    "ThresholdedRelu",
    _FLOATS,
    lambda node, x: where(x.compare("greater", attribute(node, "alpha", 1.0)), x, 0),
)


@lowers("Clip")
def lower_clip(context: Context, node: ir.Node) -> None:
    """A bound that is left out is the largest finite number, so infinities do not pass."""
    found = {context.dtype(value) for value in node.inputs if value}
    need(len(found) == 1 and found <= set(_ORDERED))
    is_half = context.shapes.of(node.outputs[0]).dtype == ir.DataType.FLOAT16
    wide = "float64" if found == {"float64"} and context.opset >= 11 else "float32"
    largest = float(np.finfo("float16" if is_half else wide).max)

    def clipped(node: ir.Node, x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
        for op, bound in (
            ("at_least", low or attribute(node, "min", -largest if x.dtype in _FLOATS else None)),
            ("at_most", high or attribute(node, "max", largest if x.dtype in _FLOATS else None)),
        ):
            x = x if bound is None else x.apply(op, bound)
        return x

    define_formula(context, node, clipped)


@lowers("Where")
def lower_where(context: Context, node: ir.Node) -> None:
    need(context.dtype(node.inputs[0]) == "bool")
    need(context.dtype(node.inputs[1]) == context.dtype(node.inputs[2]))
    define_formula(context, node, lambda node, *operands: where(*operands))


@lowers("Cast", "CastLike")
def lower_cast(context: Context, node: ir.Node) -> None:
    dtype = context.dtype(node.outputs[0])
    if context.shapes.of(node.outputs[0]).dtype == ir.DataType.FLOAT16:
        define_formula(context, node, lambda node, x: x.cast(dtype).apply("round_to_half"), 1)
    elif dtype == context.dtype(node.inputs[0]):
        context.define(context.tensor(node.inputs[0]))
    else:
        define_formula(context, node, lambda node, x: x.cast(dtype), 1)


@lowers("Identity")
def lower_identity(context: Context, node: ir.Node) -> None:
    context.define(context.tensor(node.inputs[0]))


@lowers("Dropout", unless="in training")
def lower_dropout(context: Context, node: ir.Node) -> None:
    need(input_at(node, 2) is None or not context.array(2).any())
    context.define(context.tensor(node.inputs[0]))
    if len(node.outputs) > 1 and is_read(node.outputs[1]):
        mask = context.memory.allocate(context.dtype(node.outputs[1]), context.output_shape)
        # ONNX defines the mask only from opset 12 on. Before, ONNX Runtime gives zeros.
        context.define(context.emit(mask, constant(int(context.opset >= 12), mask.dtype)), 1)
