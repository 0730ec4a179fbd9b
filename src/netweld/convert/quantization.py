"""How a tensor's integers stand for real numbers, as QuantizeLinear and DequantizeLinear."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import TensorRecord, text
from netweld.graph.query import Array

_BYTE_STEPS = 255
_SYMMETRIC_STEPS = 127
_SMALLEST_SCALE = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True, eq=False)
class Encoding:
    """real = (stored - zero) * scale, with one pair for the tensor or for each place on `axis`."""

    scale: Array
    zero: Array
    axis: int | None = None

    def is_like(self, other: "Encoding | None") -> bool:
        if other is None or self.axis != other.axis:
            return False
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)

    def real(self, stored: Array) -> Array:
        trailing = 0 if self.axis is None else stored.ndim - self.axis - 1
        shape = self.scale.shape + (1,) * trailing
        centred = stored.astype(np.float32) - self.zero.astype(np.float32).reshape(shape)
        return np.asarray(centred * self.scale.reshape(shape))

    def saturates_within(self, low: float, high: float, dtype: ir.DataType) -> bool:
        """Whether quantizing alone clamps at least as tightly as these bounds."""
        limits = np.iinfo(dtype.numpy())
        first, last = (np.round(bound / self.scale) + self.zero for bound in (low, high))
        return bool(np.all(first <= limits.min) and np.all(last >= limits.max))


def encoding_of(record: TensorRecord) -> Encoding | None:
    """None for plain numbers, which old converters mark with a scale of 0."""
    if not record.is_quantized:
        return None
    parameters, name = record.table["quantization"], text(record.table["name"])
    if parameters["details"] is not None:
        raise UnsupportedError(f"tensor {name!r} is quantized neither per tensor nor per channel")
    scale, zero = parameters["scale"], parameters["zero_point"]
    zero = np.zeros(1, np.int64) if zero is None or not len(zero) else zero
    if not np.isfinite(scale).all() or (scale < 0).any() or len(zero) not in (1, len(scale)):
        raise ModelError(f"tensor {name!r} has scales or zero points that are not valid")
    if len(scale) == 1:
        return Encoding(scale.reshape(()), zero.reshape(())) if scale.any() else None
    shape = [] if record.table["shape"] is None else record.table["shape"].tolist()
    # The first per-channel files gave a depthwise bias its filter's axis.
    axis = 0 if len(shape) == 1 else parameters["quantized_dimension"]
    if not 0 <= axis < len(shape) or shape[axis] != len(scale):
        raise ModelError(f"tensor {name!r} has {len(scale)} scales, which fit no axis {axis}")
    return Encoding(scale, np.broadcast_to(zero, scale.shape), axis)


def dequantized(emit: Emitter, stored: ir.Value, encoding: Encoding) -> ir.Value:
    dtype = emit.fact(stored).dtype
    assert dtype is not None
    if dtype.bitwidth > 16:
        return _dequantized_sums(emit, stored, encoding)
    return _linear("DequantizeLinear", emit, stored, encoding, dtype)


def _dequantized_sums(emit: Emitter, stored: ir.Value, encoding: Encoding) -> ir.Value:
    """DequantizeLinear takes int32 without a zero point, and no int64 at all."""
    if stored.const_value is not None:
        data = stored.const_value.numpy()
        if encoding.zero.any() or not np.array_equal(data, data.astype(np.int32)):
            return emit.constant(encoding.real(data))
    elif encoding.zero.any():
        real = emit.cast(stored, ir.DataType.FLOAT)
        centred = emit.op("Sub", real, emit.scalar(encoding.zero.item(), real))
        return emit.op("Mul", centred, emit.constant(encoding.scale))
    narrow = emit.cast(stored, ir.DataType.INT32)
    return _linear("DequantizeLinear", emit, narrow, encoding, ir.DataType.INT32)


def quantized(emit: Emitter, real: ir.Value, encoding: Encoding, dtype: ir.DataType) -> ir.Value:
    if dtype.bitwidth < 8:
        raise UnsupportedError("its result has fewer than 8 bits")
    if dtype.bitwidth <= 16:
        return _linear("QuantizeLinear", emit, real, encoding, dtype)
    steps = emit.op("Round", emit.op("Div", real, emit.constant(encoding.scale)))
    return emit.saturated(emit.op("Add", steps, emit.scalar(encoding.zero.item(), real)), dtype)


def _linear(
    op_type: str, emit: Emitter, x: ir.Value, encoding: Encoding, dtype: ir.DataType
) -> ir.Value:
    zero = np.asarray(encoding.zero).astype(dtype.numpy())
    if not np.array_equal(zero, encoding.zero):
        raise ModelError(f"a zero point is beyond the range of {dtype.name.lower()}")
    per_axis = {} if encoding.axis is None else {"axis": encoding.axis}
    return emit.op(op_type, x, emit.constant(encoding.scale), emit.constant(zero), **per_axis)


def on_own_range(emit: Emitter, x: ir.Value, *, symmetric: bool) -> ir.Value:
    """Each `x[i]` rounded to 8 bits over its own range, as a dynamic-range layer reads it."""
    dims = emit.dims(x)
    axes = None if dims[0] == 1 else emit.vector(range(1, len(dims)))
    per_row = {} if axes is None else {"axis": 0}

    def extreme(op_type: str, values: ir.Value) -> ir.Value:
        return emit.op(op_type, values, axes, keepdims=0)

    def scale_for(span: ir.Value, steps: int) -> ir.Value:
        step = emit.op("Div", span, emit.scalar(steps, x))
        return emit.op("Max", step, emit.scalar(_SMALLEST_SCALE, x))

    if symmetric:
        scale = scale_for(extreme("ReduceMax", emit.op("Abs", x)), _SYMMETRIC_STEPS)
        zero = emit.op("Expand", emit.constant(np.array(0, np.int8)), emit.op("Shape", scale))
    else:
        low = emit.op("Min", extreme("ReduceMin", x), emit.scalar(0, x))
        high = emit.op("Max", extreme("ReduceMax", x), emit.scalar(0, x))
        scale = scale_for(emit.op("Sub", high, low), _BYTE_STEPS)
        steps_below = emit.op("Round", emit.op("Div", emit.op("Neg", low), scale))
        zero = emit.cast(steps_below, ir.DataType.UINT8)
    stored = emit.op("QuantizeLinear", x, scale, zero, **per_row)
    return emit.op("DequantizeLinear", stored, scale, zero, **per_row)
