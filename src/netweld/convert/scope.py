"""The ONNX values that stand for one subgraph's tensors."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Order, Placed
from netweld.convert.quantization import Encoding, dequantized
from netweld.convert.readers import leads_to_windows
from netweld.convert.results import Complex, Packed, Result, is_complex
from netweld.dims import Size
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import tensor_record
from netweld.graph.query import Array
from netweld.limits import MAX_RANK, MAX_WINDOW
from netweld.shapes.facts import Element

_NIBBLE = ir.DataType.INT4

Caller = Callable[[int, Emitter, Sequence[ir.Value]], list[ir.Value]]


class Scope:
    def __init__(self, emit: Emitter, call: Caller) -> None:
        self.emit = emit
        self.call = call
        """Converts another subgraph into an emitter, from its inputs to its outputs."""
        self._versions: dict[ir.Value, dict[Order, ir.Value]] = {}
        self._constants: dict[ir.Value, Array] = {}
        self._packed: dict[ir.Value, Packed] = {}
        self._imaginary: dict[ir.Value, ir.Value] = {}
        self._encodings: Mapping[ir.Value, Encoding] | None = None
        self._reads_imaginary = False

    @contextmanager
    def reading(
        self, encodings: Mapping[ir.Value, Encoding] | None, *, imaginary: bool = False
    ) -> Iterator[None]:
        """With `encodings`, `value` and `placed` give numbers rather than stored elements."""
        before = self._encodings, self._reads_imaginary
        self._encodings, self._reads_imaginary = encodings, imaginary
        try:
            yield
        finally:
            self._encodings, self._reads_imaginary = before

    def encoding(self, tensor: ir.Value | None) -> Encoding | None:
        """How the op that is being converted understands one of its tensors."""
        return None if tensor is None else (self._encodings or {}).get(tensor)

    def bind(self, tensor: ir.Value, result: Result) -> None:
        if isinstance(result, Complex):
            self._imaginary[tensor] = ir.Value(name=tensor.name)
            self.bind(self._imaginary[tensor], result.imaginary)
            self.bind(tensor, result.real)
        elif isinstance(result, Packed):
            self._packed[tensor] = result
        elif isinstance(result, Placed):
            self._versions[tensor] = {layout.normalized(result.order): result.value}
        elif isinstance(result, ir.Value):
            self._versions[tensor] = {(): result}
        else:
            self._constants[tensor] = result

    def known(self, tensor: ir.Value | None) -> Array | None:
        """The stored elements of a constant or an expanded one."""
        if tensor is None:
            return None
        if tensor in self._packed:
            return self._packed[tensor].encoding.real(self._packed[tensor].data)
        data = self._constants.get(tensor)
        if tensor.const_value is not None:
            data = tensor.const_value.numpy()
        if data is not None and data.dtype.kind == "c":
            return data.imag if self._reads_imaginary else data.real
        return data.astype(np.int8) if data is not None and tensor.dtype == _NIBBLE else data

    def is_constant(self, tensor: ir.Value | None) -> bool:
        if tensor is None:
            return False
        return tensor.const_value is not None or tensor in self._constants or tensor in self._packed

    def order(self, tensor: ir.Value | None) -> Order:
        """The order that costs nothing."""
        if tensor is None or self.is_constant(tensor):
            return ()
        return next(iter(self._versions.get(self._part(tensor), ())), ())

    def placed(self, tensor: ir.Value | None) -> Placed:
        order = self.order(tensor)
        return Placed(self.value(tensor, order), order)

    def value(self, tensor: ir.Value | None, order: Order = ()) -> ir.Value:
        """The tensor with its axes in this order, after leading 1s up to the order's rank."""
        stored, encoding = self.stored(tensor, order), self.encoding(tensor)
        if encoding is None:
            return self.decoded(tensor, stored)
        return dequantized(self.emit, stored, self._arranged(encoding, tensor, order))

    def stored(self, tensor: ir.Value | None, order: Order = ()) -> ir.Value:
        if tensor is None:
            raise ModelError("it lacks an input that it needs")
        tensor = self._part(tensor)
        versions = self._versions.setdefault(tensor, {})
        key = layout.normalized(order)
        if key not in versions:
            versions[key] = self._reordered(tensor, key)
        return versions[key]

    def decoded(self, tensor: ir.Value | None, stored: ir.Value) -> ir.Value:
        """The numbers that a tensor's elements stand for, after a move that keeps its channels."""
        if (encoding := self.encoding(tensor)) is not None:
            return dequantized(self.emit, stored, encoding)
        return stored if self._encodings is None else self.emit.widened(stored)

    def imaginary(self, tensor: ir.Value | None, order: Order = ()) -> ir.Value:
        with self.reading(self._encodings, imaginary=True):
            return self.value(tensor, order)

    def optional(self, tensor: ir.Value | None) -> ir.Value | None:
        return None if tensor is None else self.value(tensor)

    def dims(self, tensor: ir.Value | None) -> tuple[Size, ...]:
        """The tensor's shape as TFLite sees it. Inferred: stored shapes may be stale."""
        if tensor in self._packed:
            return self._packed[tensor].data.shape
        if (data := self.known(tensor)) is not None:
            return data.shape
        order = self.order(tensor)
        stored = self.emit.dims(self.stored(tensor, order))
        return tuple(stored[layout.position(axis, order)] for axis in range(len(stored)))

    def extents(self, tensor: ir.Value | None) -> list[Entry]:
        """The same as entries, for arithmetic in the graph."""
        order = self.order(tensor)
        stored = self.emit.sizes(self.stored(tensor, order))
        return [stored[layout.position(axis, order)] for axis in range(len(stored))]

    def has_rank(self, tensor: ir.Value | None) -> bool:
        return self.emit.fact(self.stored(tensor, self.order(tensor))).shape is not None

    def shared_order(self, tensors: Sequence[ir.Value | None], result: ir.Value) -> Order:
        """The order in which to combine tensors: that of a permuted one of the highest rank."""
        computed = [tensor for tensor in tensors if not self.is_constant(tensor)]
        orders = [self.order(tensor) for tensor in computed]
        if not any(orders):
            # Transposing an image first lets its padding and scaling fold into the convolution.
            ranks = [len(self.dims(tensor)) for tensor in computed if self.has_rank(tensor)]
            is_image = len(computed) == 1 and ranks == [4]
            return layout.channels_first(4) if is_image and leads_to_windows(result) else ()
        rank = max(len(self.dims(tensor)) for tensor in tensors)
        fitting = [order for order in orders if len(order) == rank]
        preferred = layout.channels_first(rank)
        return preferred if preferred in fitting else next(iter(fitting), ())

    def sizes(self, tensor: ir.Value | None) -> list[Size] | None:
        """The elements of a small integer tensor, if there is a formula for each."""
        if (data := self.known(tensor)) is not None:
            return [int(element) for element in data.flat]
        elements = self.emit.fact(self.stored(tensor)).values
        found = [element for element in elements or () if element is not None]
        return found if elements is not None and len(found) == len(elements) else None

    def elements(self, tensor: ir.Value) -> tuple[Element, ...] | None:
        """What inference knows of a computed tensor's elements."""
        if self.is_constant(tensor) or self.order(tensor):
            return None
        return self.emit.fact(self.stored(tensor)).elements

    def ints(self, tensor: ir.Value | None, what: str) -> list[int]:
        return as_ints(self.sizes(tensor), what)

    def entries(self, tensor: ir.Value | None) -> list[Entry]:
        """The elements of a small integer tensor, as numbers where they are known."""
        if (data := self.known(tensor)) is not None:
            return [int(element) for element in data.flat]
        emit, vector = self.emit, self.int64(tensor)
        count = math.prod(as_ints(emit.dims(vector), "number of indices"))
        if count > 2 * MAX_RANK:
            raise ModelError(f"it has {count} indices, more than a tensor has axes")
        vector = vector if len(emit.dims(vector)) == 1 else emit.with_sizes(vector, [count])
        elements = emit.fact(vector).values or [None] * count
        return [
            element if isinstance(element, int) else emit.op("Gather", vector, emit.vector([index]))
            for index, element in enumerate(elements)
        ]

    def int64(self, tensor: ir.Value | None) -> ir.Value:
        return self.emit.cast(self.stored(tensor), ir.DataType.INT64)

    def _part(self, tensor: ir.Value) -> ir.Value:
        """The key for the part of a complex tensor that is being read."""
        if not self._reads_imaginary or not is_complex(tensor):
            return tensor
        if tensor not in self._imaginary:
            data = self.known(tensor)
            if data is None:
                raise _missing_data(tensor)
            self._imaginary[tensor] = ir.Value(name=tensor.name)
            self.bind(self._imaginary[tensor], data)
        return self._imaginary[tensor]

    def _arranged(self, encoding: Encoding, tensor: ir.Value | None, order: Order) -> Encoding:
        if encoding.axis is None or not layout.normalized(order):
            return encoding
        return replace(
            encoding, axis=layout.position(encoding.axis - len(self.dims(tensor)), order)
        )

    def _constant(self, tensor: ir.Value, data: Array, order: Order) -> ir.Value:
        if order and data.ndim:
            data = np.expand_dims(data, tuple(range(len(order) - data.ndim))).transpose(order)
        return self.emit.constant(data, f"{tensor.name}/data")

    def _reordered(self, tensor: ir.Value, order: Order) -> ir.Value:
        if (packed := self._packed.get(tensor)) is not None:
            stored = self._constant(tensor, packed.data, order)
            return dequantized(self.emit, stored, self._arranged(packed.encoding, tensor, order))
        if (data := self.known(tensor)) is not None:
            return self._constant(tensor, data, order)
        if not self._versions[tensor]:
            raise _missing_data(tensor)
        placed = Placed(self.stored(tensor, self.order(tensor)), self.order(tensor))
        if self.emit.fact(placed.value).shape is None:
            return self.emit.op("Transpose", placed.value, perm=order)
        value, dims = placed.value, self.dims(tensor)
        current = layout.spelled_out(placed.order, len(dims))
        if (missing := len(order) - len(dims)) > 0:
            value = self.emit.op("Unsqueeze", value, self.emit.vector(range(missing)))
            dims = (1,) * missing + dims
            current = (*range(missing), *(axis + missing for axis in current))
        elif order and missing:
            raise ModelError(f"tensor {tensor.name!r} has rank {len(dims)}, not {len(order)}")
        if layout.same_memory(dims, current, order):
            reshaped = self.emit.reshape(value, layout.arranged(dims, order))
            if reshaped is not None:
                return reshaped
        wanted = layout.spelled_out(order, len(dims))
        return self.emit.op("Transpose", value, perm=[current.index(axis) for axis in wanted])


def as_ints(sizes: Sequence[Size] | None, what: str) -> list[int]:
    numbers = [size for size in sizes or () if isinstance(size, int)]
    if sizes is None or len(numbers) != len(sizes):
        raise UnsupportedError(f"its {what} must be known before it runs; try fixing input shapes")
    return numbers


def require_modest(count: int, what: str) -> None:
    """Guards the tables that conversion builds from a number in the file."""
    if count > MAX_WINDOW:
        raise UnsupportedError(f"its {what} has {count} elements, and the limit is {MAX_WINDOW}")


def _missing_data(tensor: ir.Value) -> Exception:
    record = tensor_record(tensor)
    if record.table["is_variable"]:
        return UnsupportedError(f"tensor {tensor.name!r} is a variable, and state is not supported")
    if record.buffer.data is not None or record.table.get("external_buffer"):
        return UnsupportedError(f"the way that tensor {tensor.name!r} is stored is not supported")
    return ModelError(f"tensor {tensor.name!r} has no data, and no op computes it")
