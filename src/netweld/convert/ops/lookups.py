"""Functions of quantized int16 tensors.

LiteRT interpolates them from short tables, and errs by up to hundreds of steps. A model is
calibrated and tested with those errors, so each function becomes a lookup of the same answers.
"""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.arithmetic import is_circle
from netweld.convert.layout import Placed
from netweld.convert.scope import Scope
from netweld.formats.tflite.records import option
from netweld.graph.query import Array

Function = Callable[[Array], Array]

_LOWEST, _HIGHEST = -(2**15), 2**15 - 1
_ELEMENTS = np.arange(_LOWEST, _HIGHEST + 1)
_SEGMENTS, _SEGMENT_BITS = 512, 7
_SOFTMAX_REACH = 10
"""A logit further below the largest counts as being this far below."""
_SIGMOID_KNOTS, _SIGMOID_KNOTS_PER_UNIT = 256, 24
_SIGMOID_PARTS = 3 * 4096
"""TANH and LOGISTIC round their input to these parts of 1."""


def _gelu(x: Array) -> Array:
    return np.asarray(x * (1 + np.vectorize(math.erf)(x * math.sqrt(0.5))) / 2)


def _gelu_by_tanh(x: Array) -> Array:
    return np.asarray(x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2)


def looked_up(node: ir.Node, scope: Scope) -> Placed | None:
    """The op's stored result, if it is one of these functions."""
    if len(node.inputs) != 1 or len(node.outputs) != 1:
        return None
    tensor, result = node.inputs[0], node.outputs[0]
    given, wanted = scope.encoding(tensor), scope.encoding(result)
    if tensor is None or given is None or wanted is None or is_circle(node):
        return None
    if not tensor.dtype == result.dtype == ir.DataType.INT16:
        return None
    emit, order = scope.emit, scope.order(tensor)
    step, result_step = given.scale.item(), wanted.scale.item()
    if node.op_type == "SOFTMAX":
        return _softmax(tensor, step * option(node, "beta"), scope)
    table = _table(node, step, result_step)
    if table is None:
        return None
    places = emit.entry("Sub", emit.cast(scope.stored(tensor, order), ir.DataType.INT64), _LOWEST)
    y = emit.op("Gather", emit.constant(table.astype(np.int16)), emit.vector([places]))
    return Placed(y if scope.dims(tensor) else emit.as_scalar(y), order)


def _table(node: ir.Node, step: float, result_step: float) -> Array | None:
    if node.op_type in ("TANH", "LOGISTIC"):
        return _by_sigmoid(step, is_tanh=node.op_type == "TANH")
    functions: dict[str, Function] = {
        "EXP": np.exp,
        "GELU": _gelu_by_tanh if option(node, "approximate") else _gelu,
        "LOG": lambda x: np.where(x > 0, np.log(x), _LOWEST * result_step),
        "RSQRT": lambda x: np.where(x > 0, 1 / np.sqrt(x), _HIGHEST * result_step),
    }
    if node.op_type not in functions:
        return None
    return _interpolated(functions[node.op_type], _LOWEST * step, _HIGHEST * step, result_step)


def _rounded(x: Array) -> Array:
    return np.asarray(np.trunc(x + np.copysign(0.5, x)))


def _knots(function: Function, places: Array) -> Array:
    """Whole numbers, moved so that a straight line errs as much at its middle as at its start."""
    with np.errstate(all="ignore"):
        values, middles = function(places), function((places[:-1] + places[1:]) / 2)
        knots = _rounded(values)
        errors = _rounded((values[1:] + knots[:-1]) / 2) - _rounded(middles)
        knots[:-1] -= np.nan_to_num(_rounded(errors / 2))
    return knots


def _interpolated(function: Function, low: float, high: float, result_step: float) -> Array:
    """The result for each int16, where those span the range from `low` to `high`."""
    steps_per_unit = 2**16 / (2**16 - 1) / result_step
    places = np.linspace(low, high, _SEGMENTS + 1)
    knots = _knots(lambda x: function(x) * steps_per_unit, places)
    knots = np.clip(np.nan_to_num(knots), _LOWEST, _HIGHEST).astype(np.int64)
    segment, offset = np.divmod(_ELEMENTS - _LOWEST, 2**_SEGMENT_BITS)
    rise = np.diff(knots)[segment] * offset + 2 ** (_SEGMENT_BITS - 1)
    return np.asarray(knots[segment] + (rise >> _SEGMENT_BITS))


def _by_sigmoid(step: float, *, is_tanh: bool) -> Array:
    mantissa, exponent = math.frexp(step * _SIGMOID_PARTS)
    factor = math.ldexp(math.floor(mantissa * 2**15), exponent - 15)
    x = np.floor(_ELEMENTS * factor + 0.5) / _SIGMOID_PARTS * (2 if is_tanh else 1)
    places = np.arange(_SIGMOID_KNOTS) / _SIGMOID_KNOTS_PER_UNIT
    knots = _knots(lambda at: 2**16 / (1 + np.exp(-at)), places)
    above_half = np.sign(x) * (np.interp(np.abs(x), places, knots) - 2**15)
    steps = above_half if is_tanh else (above_half + 2**15) / 2
    return np.asarray(np.clip(_rounded(steps), -_HIGHEST, _HIGHEST))


def _softmax(tensor: ir.Value, step: float, scope: Scope) -> Placed:
    emit, order = scope.emit, scope.order(tensor)
    x = emit.cast(scope.stored(tensor, order), ir.DataType.INT64)
    axes = emit.vector([layout.position(-1, order)])
    factor = step * (2**16 - 1) / _SOFTMAX_REACH
    shift = min(math.frexp(factor)[1], 0)  # LiteRT rounds after the product, and after the shift
    below = _rounded(np.ldexp(_rounded((_ELEMENTS - _LOWEST) * math.ldexp(factor, -shift)), shift))
    places = np.clip(2**16 - 1 - below, 0, 2**16 - 1).astype(np.int64)
    by_distance = _interpolated(np.exp, -_SOFTMAX_REACH, 0, 2 / (2**16 - 1))[places]
    reciprocals = _interpolated(lambda at: 1 / (1 + at), 0, 1, 2 / (2**16 - 1))

    def look_up(table: Array, place: ir.Value) -> ir.Value:
        found = emit.op("Gather", emit.constant(table.astype(np.int16)), place)
        return emit.cast(found, ir.DataType.INT64)

    def divided(dividend: ir.Value, divisor: ir.Value) -> ir.Value:
        halves = emit.entry("Div", emit.entry("Mul", dividend, 2), divisor)
        return emit.vector([emit.entry("Div", emit.entry("Add", halves, 1), 2)])

    terms = look_up(by_distance, emit.op("Sub", emit.op("ReduceMax", x, axes), x))
    total = emit.op("ReduceSum", terms, axes)
    # The total is a power of two times a number between 1 and 2, whose reciprocal is looked up.
    powers = emit.constant(2 ** np.arange(32, dtype=np.int64))
    each = emit.op("Unsqueeze", total, emit.vector([-1]))
    reached = emit.op("Where", emit.op("Less", each, powers), emit.vector([1]), powers)
    power = emit.op("ReduceMax", reached, emit.vector([-1]), keepdims=0)
    fraction = divided(emit.op("Mul", emit.op("Sub", total, power), emit.vector([2**16])), power)
    reciprocal = look_up(reciprocals, emit.op("Min", fraction, emit.vector([2**16 - 1])))
    y = emit.op("Min", divided(emit.op("Mul", terms, reciprocal), power), emit.vector([_HIGHEST]))
    return Placed(emit.cast(y, ir.DataType.INT16), order)
