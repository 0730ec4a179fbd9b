"""The ONNX values that stand for one subgraph's tensors."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from netweld.convert import layout
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Order, Placed
from netweld.convert.readers import leads_to_windows
from netweld.dims import Size
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite.records import tensor_record
from netweld.graph.query import Array
from netweld.limits import MAX_RANK, MAX_WINDOW

Result = Placed | ir.Value | Array
"""What an op's output became: a value in some order, one in TFLite's order, or a constant."""

Caller = Callable[[int, Emitter, Sequence[ir.Value]], list[ir.Value]]


class Scope:
    def __init__(self, emit: Emitter, call: Caller) -> None:
        self.emit = emit
        self.call = call
        """Converts another subgraph into an emitter, from its inputs to its outputs."""
        self._versions: dict[ir.Value, dict[Order, ir.Value]] = {}
        self._constants: dict[ir.Value, Array] = {}

    def bind(self, tensor: ir.Value, result: Result) -> None:
        if isinstance(result, Placed):
            self._versions[tensor] = {layout.normalized(result.order): result.value}
        elif isinstance(result, ir.Value):
            self._versions[tensor] = {(): result}
        else:
            self._constants[tensor] = result

    def known(self, tensor: ir.Value | None) -> Array | None:
        """The tensor's data, if it is a constant or an expanded one."""
        if tensor is not None and tensor.const_value is not None:
            return tensor.const_value.numpy()
        return None if tensor is None else self._constants.get(tensor)

    def placed(self, tensor: ir.Value | None) -> Placed:
        """The tensor in the order that costs nothing."""
        if tensor is None or self.known(tensor) is not None or tensor not in self._versions:
            return Placed(self.value(tensor))
        order, value = next(iter(self._versions[tensor].items()))
        return Placed(value, order)

    def value(self, tensor: ir.Value | None, order: Order = ()) -> ir.Value:
        """The tensor with its axes in this order, after leading 1s up to the order's rank."""
        if tensor is None:
            raise ModelError("it lacks an input that it needs")
        versions = self._versions.setdefault(tensor, {})
        key = layout.normalized(order)
        if key not in versions:
            versions[key] = self._reordered(tensor, key)
        return versions[key]

    def optional(self, tensor: ir.Value | None) -> ir.Value | None:
        return None if tensor is None else self.value(tensor)

    def dims(self, tensor: ir.Value | None) -> tuple[Size, ...]:
        """The tensor's shape as TFLite sees it. Inferred: stored shapes may be stale."""
        if (data := self.known(tensor)) is not None:
            return data.shape
        placed = self.placed(tensor)
        stored = self.emit.dims(placed.value)
        return tuple(stored[layout.position(axis, placed.order)] for axis in range(len(stored)))

    def shared_order(self, tensors: Sequence[ir.Value | None], result: ir.Value) -> Order:
        """The order in which to combine tensors: that of a permuted one of the highest rank."""
        computed = [self.placed(tensor) for tensor in tensors if self.known(tensor) is None]
        orders = [placed.order for placed in computed]
        if not any(orders):
            # Transposing an image first lets its padding and scaling fold into the convolution.
            is_image = (
                len(computed) == 1 and len(self.emit.fact(computed[0].value).shape or ()) == 4
            )
            return layout.channels_first(4) if is_image and leads_to_windows(result) else ()
        rank = max(len(self.dims(tensor)) for tensor in tensors)
        fitting = [order for order in orders if len(order) == rank]
        preferred = layout.channels_first(rank)
        return preferred if preferred in fitting else next(iter(fitting), ())

    def sizes(self, tensor: ir.Value | None) -> list[Size] | None:
        """The elements of a small integer tensor, if there is a formula for each."""
        if (data := self.known(tensor)) is not None:
            return [int(element) for element in data.flat]
        elements = self.emit.fact(self.value(tensor)).values
        found = [element for element in elements or () if element is not None]
        return found if elements is not None and len(found) == len(elements) else None

    def ints(self, tensor: ir.Value | None, what: str) -> list[int]:
        return as_ints(self.sizes(tensor), what)

    def entries(self, tensor: ir.Value | None) -> list[Entry]:
        """The elements of an integer vector, as numbers where they are known."""
        if (data := self.known(tensor)) is not None:
            return [int(element) for element in data.flat]
        emit, vector = self.emit, self.int64(tensor)
        (count,) = as_ints(emit.dims(vector), "length of indices")
        if count > MAX_RANK:
            raise ModelError(f"it has {count} indices, more than a tensor has axes")
        elements = emit.fact(vector).values or [None] * count
        return [
            element if isinstance(element, int) else emit.op("Gather", vector, emit.vector([index]))
            for index, element in enumerate(elements)
        ]

    def int64(self, tensor: ir.Value | None) -> ir.Value:
        return self.emit.cast(self.value(tensor), ir.DataType.INT64)

    def _reordered(self, tensor: ir.Value, order: Order) -> ir.Value:
        if (data := self.known(tensor)) is not None:
            if order and data.ndim:
                data = np.expand_dims(data, tuple(range(len(order) - data.ndim))).transpose(order)
            return self.emit.constant(data, f"{tensor.name}/data")
        if not self._versions[tensor]:
            raise _missing_data(tensor)
        placed = self.placed(tensor)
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
