"""Ops that work element by element, in whatever axis order their inputs have."""

import onnx_ir as ir

from netweld.convert.arithmetic import is_circle
from netweld.convert.emitter import Emitter
from netweld.convert.formulas import CLAMPS, FORMULAS, clip, formula, is_float, shifted_right
from netweld.convert.layout import Order, Placed
from netweld.convert.readers import reaches_output
from netweld.convert.registry import converts
from netweld.convert.results import Complex, Result, is_complex
from netweld.convert.scope import Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import CUSTOM_DOMAIN, option

_FUSED_ACTIVATIONS = {1: "RELU", 2: "RELU_N1_TO_1", 3: "RELU6"}
TANH = 4
_COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
_COMPARED_STEPS = 256


def cell_activation(node: ir.Node, value: ir.Value, emit: Emitter) -> ir.Value:
    number = option(node, "fused_activation_function")
    op_type = {**_FUSED_ACTIVATIONS, TANH: "TANH"}.get(number)
    if number and op_type is None:
        raise UnsupportedError("its activation is none of TANH, RELU, RELU6 and RELU_N1_TO_1")
    return value if op_type is None else formula(op_type, emit, value)


def fused_activation(node: ir.Node, value: ir.Value, scope: Scope) -> ir.Value:
    number = option(node, "fused_activation_function")
    if number == 0 or "_SEQUENCE_" in node.op_type:  # in which it is the cell's own function
        return value
    # LiteRT's kernels disagree on a fused TANH or SIGN_BIT: most ignore it, XNNPACK refuses it.
    if number not in _FUSED_ACTIVATIONS:
        raise UnsupportedError("its fused activation is none of RELU, RELU6 and RELU_N1_TO_1")
    low, high = CLAMPS[_FUSED_ACTIVATIONS[number]]
    encoding, dtype = scope.encoding(node.outputs[0]), node.outputs[0].dtype
    if encoding is not None and dtype is not None and encoding.saturates_within(low, high, dtype):
        return value
    return clip(scope.emit, scope.emit.widened(value), low, high)


@converts(*FORMULAS)
def elementwise(node: ir.Node, scope: Scope) -> Result:
    order = scope.shared_order(node.inputs, node.outputs[0])
    emit, operands = scope.emit, [scope.value(tensor, order) for tensor in node.inputs]
    if _is_coarse(node, scope):
        # LiteRT compares them as whole numbers of 256ths.
        steps = emit.scalar(_COMPARED_STEPS, operands[0])
        operands = [emit.op("Round", emit.op("Mul", operand, steps)) for operand in operands]
    if node.op_type == "MUL" and is_complex(node.outputs[0]):
        return _complex_product(node, order, scope)
    y, dtype = formula(node.op_type, emit, *operands), node.outputs[0].dtype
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
    bits = (node.outputs[0].dtype or ir.DataType.INT32).bitwidth
    return shifted_right(scope.emit, x, count, bits)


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
    saturates = is_float(emit, x.value) and dtype.is_integer() and dtype.bitwidth >= 8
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
    condition, chosen, other = (scope.value(tensor, order) for tensor in node.inputs)
    return Placed(emit.where(condition, chosen, other), order)
