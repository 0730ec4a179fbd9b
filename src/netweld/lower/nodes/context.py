"""What the lowering of an op may ask for and do."""

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.dims import Dim, Size
from netweld.graph.matrices import stays_packed
from netweld.graph.opsets import opset_of
from netweld.graph.origins import origins
from netweld.graph.query import Array, constant_array, constant_tensor, input_at
from netweld.lower.nodes.constants import Foldable, evaluated
from netweld.lower.nodes.symbols import NoKernel as NoKernel
from netweld.lower.nodes.symbols import Symbols
from netweld.lower.nodes.symbols import need as need
from netweld.lower.op import Op, Work
from netweld.lower.schedule.loops import Shuffling
from netweld.lower.schedule.setting import Setting
from netweld.lower.tensors import layouts
from netweld.lower.tensors.channels import Channels, Pick, as_slice
from netweld.program.expression import Expr, constant, load, position, result, where
from netweld.program.interpreter import computed
from netweld.program.view import Shape, View
from netweld.rounding import Rounding
from netweld.shapes import Shapes

STORAGE = {
    ir.DataType.FLOAT: "float32",
    ir.DataType.FLOAT16: "float32",
    ir.DataType.DOUBLE: "float64",
    ir.DataType.INT64: "int64",
    ir.DataType.INT32: "int32",
    ir.DataType.INT16: "int16",
    ir.DataType.UINT16: "uint16",
    ir.DataType.INT8: "int8",
    ir.DataType.UINT8: "uint8",
    ir.DataType.BOOL: "bool",
}
# A larger table is computed by each run, rather than kept among the weights.
_MAX_CONSTANT_TABLE = 1 << 22
_MAX_SIZES_READ = 256


@dataclass(frozen=True)
class Opaque:
    """A value that only Python can read: a sequence, another element type, an unknown shape."""

    buffer: int


Tensor = View | Channels | Opaque


class Context(Symbols):
    """The state of lowering one graph. `handed` has the buffers that outlast it."""

    def __init__(
        self,
        setting: Setting,
        shapes: Shapes,
        opsets: dict[str, int],
        rounding: Rounding,
        outer: "Context | None" = None,
    ) -> None:
        super().__init__(shapes, setting.memory, outer)
        self.setting, self.opsets, self.rounding = setting, opsets, rounding
        self.lanes = setting.lanes
        self.tensors: ChainMap[ir.Value, Tensor] = (
            outer.tensors.new_child() if outer else ChainMap()
        )
        self.foldable: Foldable = outer.foldable if outer else Foldable(opsets)
        self.first_buffer = len(self.memory.regions)
        self.handed: set[int] = set()
        self._read: dict[ir.Value, list[Size]] = {}
        self._made: dict[object, View] = {}

    def nested(self, graph: ir.Graph) -> "Context":
        if (shapes := self.shapes.within(graph)) is None:
            raise NoKernel
        inner = Context(self.setting, shapes, self.opsets, self.rounding, self)
        inner.node = self.node
        return inner

    @property
    def opset(self) -> int:
        return opset_of(self.node, self.opsets.get("", 1))

    @property
    def last_bit_counts(self) -> bool:
        """Whether the node must round as it is written."""
        return any(map(self.rounding.against_contraction, self.node.outputs))

    def shape(self, value: ir.Value | None) -> Shape:
        shape = self.shapes.of(value).shape if value else None
        if shape is None or not self.knows(shape):
            raise NoKernel
        return shape

    def dtype(self, value: ir.Value | None) -> str:
        declared = self.shapes.of(value).dtype if value else None
        if declared is None or declared not in STORAGE:
            raise NoKernel
        return STORAGE[declared]

    @property
    def output_shape(self) -> Shape:
        return self.shape(self.node.outputs[0])

    def known_sizes(self, value: ir.Value) -> list[Size] | None:
        """The elements of an integer tensor, as formulas that a run can evaluate."""
        fact = self.shapes.of(value)
        if fact.values is None or fact.dtype not in (ir.DataType.INT64, ir.DataType.INT32):
            return None
        sizes = [size for size in fact.values if isinstance(size, int | Dim)]
        return sizes if len(sizes) == len(fact.values) and self.knows(sizes) else None

    def sizes(self, index: int, name: str = "") -> list[Size] | None:
        """An integer input, or the attribute that older opsets have for it; None if absent."""
        if name in self.node.attributes:
            return list(self.node.attributes[name].as_ints())
        value = input_at(self.node, index)
        if value is None:
            return None
        array = constant_array(value)
        sizes = self.known_sizes(value) if array is None else array.reshape(-1).tolist()
        return self._read_sizes(value) if sizes is None else sizes

    def _read_sizes(self, value: ir.Value) -> list[Size]:
        """Has the run read the elements that inference does not know."""
        if value not in self._read:
            count = math.prod(static(self.shape(value)))
            need(self.dtype(value) in ("int32", "int64") and count <= _MAX_SIZES_READ)
            flat = self.reshaped(self.plain(self.view(value)), (count,))
            self._read[value] = [
                size
                if size is not None and self.knows([size])
                else self.measured(flat.sliced(0, number, 1))
                for number, size in enumerate(self.shapes.of(value).values or [None] * count)
            ]
        return self._read[value]

    def integers(self, index: int, name: str = "") -> list[int] | None:
        """As `sizes`, for those that have to be constant."""
        value = input_at(self.node, index)
        if value and name not in self.node.attributes and constant_tensor(value) is None:
            need(self.known_sizes(value) is not None)
        sizes = self.sizes(index, name)
        return None if sizes is None else static(sizes)

    def array(self, index: int) -> Array:
        """An input that has to be constant."""
        array = constant_array(input_at(self.node, index))
        if array is None:
            raise NoKernel
        return array

    def tensor(self, value: ir.Value | None) -> View | Channels:
        if value is None:
            raise NoKernel
        if value not in self.tensors:
            self.tensors[value] = self._from_nothing(value)
        tensor = self.tensors[value]
        if isinstance(tensor, Opaque):
            raise NoKernel
        if isinstance(tensor, View) and value not in self.tensors.maps[0]:
            # A subgraph may know more sizes to be equal than the graph that made the tensor.
            shape, strides = (
                tuple(map(self.shapes.resolve, x)) for x in (tensor.shape, tensor.strides)
            )
            tensor = self.tensors[value] = replace(tensor, shape=shape, strides=strides)
        return tensor

    def _from_nothing(self, value: ir.Value) -> View:
        dtype = self.dtype(value)
        if (tensor := constant_tensor(value)) is not None:
            return self.memory.constant(tensor.numpy(), dtype, key=value)
        if stays_packed(value) and (node := value.producer()):
            # Its reader has no kernel for quantized weights after all.

            def fill(place: Array) -> None:
                place.view(dtype)[...] = evaluated(node, self.opsets)[0].reshape(-1)

            return self.memory.allocate(dtype, self.shape(value), fill=fill)
        sizes = self.known_sizes(value)
        assert sizes is not None, "a value is read before its node is lowered"

        def listed(at: Expr) -> Expr:
            total = constant(sizes[-1] if sizes else 0, dtype)
            for number, size in enumerate(sizes[:-1]):
                total = where(at.compare("equal", number), constant(size, dtype), total)
            return total

        return self.reshaped(self.table((len(sizes),), listed), self.shape(value))

    def view(self, value: ir.Value | None) -> View:
        return self.realized(self.tensor(value))

    def input(self, index: int = 0) -> View:
        return self.view(input_at(self.node, index))

    def floats(self, index: int = 0) -> View:
        need(self.dtype(input_at(self.node, index)) == "float32")
        return self.input(index)

    def define(self, tensor: View | Channels, index: int = 0) -> None:
        value = self.node.outputs[index]
        if tensor.shape != self.shape(value):
            tensor = self.taken_as(self.realized(tensor), self.shape(value))
        self.tensors[value] = tensor

    def rearranged(self, channels: Channels) -> Channels:
        return replace(channels, name=self.node.op_type, origins=origins(self.node))

    def emit(
        self,
        output: View,
        formula: Expr,
        name: str | None = "",
        *,
        work: Work | None = None,
        vector_axis: int | None = None,
        blocked: bool = False,
    ) -> View:
        """Add an op. It counts as the node, or as `name` if given, or not at all if None."""
        label = name or self.node.op_type
        if (blocked or output.blocked is not None) and "." not in label:
            label = f"nchwc.{label}"
        counts_as = None if name is None else object() if name else self.node
        formula = formula.unfused() if self.last_bit_counts else formula
        op = Op(label, origins(self.node), counts_as, output, formula, work, vector_axis)
        self.items.append(op)
        return output

    def relabel(self, name: str | None = None, origins: tuple[str, ...] = ()) -> None:
        """Change how the profile shows the last op."""
        op = self.items[-1]
        assert isinstance(op, Op)
        self.items[-1] = replace(op, name=name or op.name, origins=origins or op.origins)

    def once(self, key: object, make: Callable[[], View]) -> View:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def blocked(self, view: View, axis: int = 1, *, compact: bool = False) -> View:
        """The view in blocks along an axis; with `compact`, never as a mere part of wider rows."""
        if view.blocked == axis:
            return view
        constant = self.memory.is_constant(view)
        # Constants are followed by padding, so a last block may be read whole.
        whole = constant or view.shape[axis] % self.lanes == 0
        if whole and view.strides[axis] == 1 and view.blocked is None and not compact:
            strides = tuple(self.lanes if a == axis else s for a, s in enumerate(view.strides))
            return replace(view, strides=strides, blocked=axis, block=self.lanes)

        def reorder() -> View:
            if packed := self.memory.blocked_constant(view, axis):
                return packed
            output = self.memory.allocate(view.dtype, view.shape, blocked=axis)
            return self.emit(output, load(view), "nchwc.ReorderInput")

        return self.once((view, axis), reorder)

    def copied(self, view: View, order: Sequence[int] | None = None) -> View:
        """A copy without blocks or gaps, in row-major order unless told otherwise."""
        order = tuple(range(view.rank) if order is None else order)
        name = "Copy" if view.blocked is None else "nchwc.ReorderOutput"
        return self.once(
            (view, order),
            lambda: self.emit(
                self.memory.allocate(view.dtype, view.shape, order), load(view), name
            ),
        )

    def dense(self, view: View) -> View:
        return view if view.blocked is None and layouts.is_dense(view) else self.copied(view)

    def plain(self, view: View) -> View:
        return view if view.blocked is None else self.copied(view)

    def reshaped(self, view: View, shape: Shape) -> View:
        moved = layouts.reshaped(view, shape) or layouts.reshaped(self.copied(view), shape)
        assert moved is not None
        return moved

    def like(self, view: View, shape: Shape, dtype: str | None = None) -> View:
        """A new tensor of the same rank, laid out as this one is."""
        spread = any(view.strides[axis] == 0 for axis in layouts.moving_axes(view))
        order = None if spread else layouts.memory_order(view)
        return self.memory.allocate(dtype or view.dtype, shape, order, view.blocked)

    def realized(self, tensor: View | Channels) -> View:
        if isinstance(tensor, View):
            return tensor

        def gather() -> View:
            picks = tensor.in_order()
            if (flat := as_slice(picks, tensor.axis)) is None:
                shape = (*tensor.before, len(picks), *tensor.after)
                flat = self.memory.allocate(tensor.dtype, shape, blocked=tensor.axis)
                self.shuffle(flat, picks, tensor.name)
                self.relabel(origins=tensor.origins)
            return self.reshaped(flat, tensor.shape)

        return self.once(tensor, gather)

    def shuffle(self, output: View, picks: Sequence[Pick], name: str | None = "") -> None:
        sources = list(dict.fromkeys(pick[0] for pick in picks if pick))
        numbered = tuple(pick and (sources.index(pick[0]), pick[1]) for pick in picks)
        self.emit(output, result(0, output.dtype), name, work=Shuffling(tuple(sources), numbered))

    def position(self, shape: Shape, axis: int | None = None, dtype: str = "int64") -> Expr:
        """Each element's index along one axis, or else in row-major order."""
        nothing = self.memory.constant(np.empty(0, dtype), dtype)
        if axis is None:
            return position(replace(layouts.lay_out(dtype, shape)[0], buffer=nothing.buffer))
        return position(along(replace(nothing, shape=(shape[axis],), strides=(1,)), axis, shape))

    def filled(self, shape: Shape, formula: Expr, name: str | None = "") -> View:
        """A new tensor, from a formula whose views have its shape or are scalars."""
        output = self.memory.allocate(formula.dtype, shape)
        return self.emit(output, formula.with_views(lambda view: view.broadcast_to(shape)), name)

    def table(self, shape: Shape, entry: Callable[..., Expr]) -> View:
        """`entry` gets an index per axis. It is computed now if it can be, or else by a kernel."""
        formula = entry(*(self.position(shape, axis) for axis in range(len(shape))))
        sizes = [size for size in shape if isinstance(size, int)]
        if len(sizes) == len(shape) and math.prod(sizes) <= _MAX_CONSTANT_TABLE:
            array = computed(formula, sizes)
            if array is not None:
                return self.memory.constant(array, formula.dtype)
        return self.once((formula.form(), shape), lambda: self.filled(shape, formula, None))

    def table_along(self, shape: Shape, axis: int, entry: Callable[[Expr], Expr]) -> Expr:
        """A table with an entry per position of one axis of `shape`."""
        return load(along(self.table((shape[axis],), entry), axis, shape))

    def generator(self) -> View:
        """Two int64 that outlast the run: the seed of random ops, and the number of their draws."""
        return self.memory.dense_view(self.memory.generator, "int64", (2,))

    def broadcast(self, view: View, shape: Shape) -> View:
        need(view.rank <= len(shape))
        targets = shape[len(shape) - view.rank :]
        for axis, (size, target) in enumerate(zip(view.shape, targets, strict=True)):
            if size not in (1, target):
                self.require(
                    (size - 1) * (size - target), f"{size} must be 1 or {target}", exact=True
                )
                view = self.plain(view) if axis == view.blocked else view
        return view.broadcast_to(shape)

    def taken_as(self, view: View, shape: Shape) -> View:
        """The view under a shape that each run checks to be its own."""
        need(view.rank == len(shape))
        for size, wanted in zip(view.shape, shape, strict=True):
            self.require_equal(size, wanted)
        return replace(view, shape=shape)


def static(sizes: Sequence[Size]) -> list[int]:
    integers = [size for size in sizes if isinstance(size, int)]
    need(len(integers) == len(sizes))
    return integers


def along(vector: View, axis: int, shape: Shape) -> View:
    """A 1-D view as one that varies along one axis of `shape`."""
    for other in range(len(shape)):
        if other != axis:
            vector = vector.with_axis(other, shape[other])
    return vector
