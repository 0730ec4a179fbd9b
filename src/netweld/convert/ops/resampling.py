"""Resizing. LiteRT's own arithmetic decides which pixels an output takes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.convert.arithmetic import rounded_if_whole
from netweld.convert.emitter import Emitter, Entry
from netweld.convert.layout import Placed, channels_first
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, require_modest
from netweld.dims import Size
from netweld.errors import ModelError
from netweld.formats.tflite.records import option
from netweld.graph.query import Array

_NCHW = channels_first(4)
_RESIZABLE = (ir.DataType.FLOAT, ir.DataType.INT8, ir.DataType.UINT8)
_PROBED_SIZE = 4096
"""Stands in for an open size. A whole factor has the same float32 ratio at every size."""
_FIXED_POINT = (ir.DataType.INT8, ir.DataType.INT16)
_PARTS = 1024
"""For those types, a position is a whole number of these parts of a pixel."""


@dataclass(frozen=True)
class _Grid:
    aligned: bool
    centred: bool

    @staticmethod
    def of(node: ir.Node) -> "_Grid":
        return _Grid(bool(option(node, "align_corners")), bool(option(node, "half_pixel_centers")))

    def spans(self, old: Entry, new: Entry, emit: Emitter) -> tuple[Entry, Entry]:
        """The lengths that are laid over each other."""
        shrink = emit.entry("Min", emit.entry("Sub", new, 1), 1) if self.aligned else 0
        return emit.entry("Sub", old, shrink), emit.entry("Sub", new, shrink)


def _wanted_sizes(node: ir.Node, scope: Scope) -> list[Entry]:
    sizes = scope.entries(node.inputs[1])
    for size in (size for size in sizes if isinstance(size, int)):
        require_modest(size, "output")
        if size < 1:
            raise ModelError(f"its output size is {size}")
    return sizes


def _whole_factors(old: Sequence[Size], new: Sequence[Size] | None) -> list[int] | None:
    factors = []
    for before, after in zip(old, new or (), strict=new is not None):
        factor = after // before
        if not isinstance(factor, int) or factor * before != after:
            return None
        factors.append(factor)
    return factors or None


def _scaled(x: ir.Value, factors: list[int], emit: Emitter, **attributes: str) -> ir.Value:
    scales = emit.constant(np.array([1, 1, *factors], np.float32))
    return emit.node("Resize", [x, None, scales], outputs=1, domain="", **attributes)[0]


@converts("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(node: ir.Node, scope: Scope) -> Result:
    emit, x, grid = scope.emit, scope.value(node.inputs[0], _NCHW), _Grid.of(node)
    wanted, dims = _wanted_sizes(node, scope), emit.dims(x)[2:]
    factors = None if grid.aligned else _whole_factors(dims, scope.sizes(node.inputs[1]))
    if factors and emit.fact(x).dtype in _RESIZABLE:
        sizes = [dim if isinstance(dim, int) else _PROBED_SIZE for dim in dims]
        if all(_repeats(size, k, grid) for size, k in zip(sizes, factors, strict=True)):
            plain = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return Placed(_scaled(x, factors, emit, mode="nearest", **plain), _NCHW)
    for axis, (old, new) in enumerate(zip(emit.sizes(x)[2:], wanted, strict=True), start=2):
        if isinstance(old, int) and isinstance(new, int):
            picked = emit.constant(_nearest_pixels(old, new, grid))
        else:
            picked = _nearest_pixels_in_graph(old, new, grid, emit)
        x = emit.op("Gather", x, picked, axis=axis)
    return Placed(x, _NCHW)


def _repeats(size: int, factor: int, grid: _Grid) -> bool:
    """Rounding says no for some factors, such as 41."""
    require_modest(size * factor, "output")
    picked = _nearest_pixels(size, size * factor, grid)
    return np.array_equal(picked, np.arange(size * factor) // factor)


def _nearest_pixels(old: int, new: int, grid: _Grid) -> Array:
    shrink = 1 if grid.aligned and new > 1 else 0
    scale = np.float32(old - shrink) / np.float32(new - shrink)
    places = (np.arange(new, dtype=np.float32) + np.float32(grid.centred / 2)) * scale
    picked = np.floor(places.astype(np.float64) + grid.aligned / 2)
    return np.asarray(np.minimum(picked, old - 1), np.int64)


def _nearest_pixels_in_graph(old: Entry, new: Entry, grid: _Grid, emit: Emitter) -> ir.Value:
    spans = (
        emit.cast(emit.vector([span]), ir.DataType.FLOAT) for span in grid.spans(old, new, emit)
    )
    scale, places = emit.op("Div", *spans), emit.cast(emit.positions(new), ir.DataType.FLOAT)
    places = emit.op("Add", places, emit.scalar(0.5, places)) if grid.centred else places
    places = emit.op("Mul", places, scale)
    if grid.aligned:  # doubling is exact, and adding a half is not
        halves = emit.cast(emit.op("Add", places, places), ir.DataType.INT64)
        picked = emit.entry("Div", emit.entry("Add", halves, 1), 2)
    else:
        picked = emit.cast(places, ir.DataType.INT64)
    return emit.vector([emit.entry("Min", picked, emit.entry("Sub", old, 1))])


@converts("RESIZE_BILINEAR")
def resize_bilinear(node: ir.Node, scope: Scope) -> Result:
    emit, grid, wanted = scope.emit, _Grid.of(node), _wanted_sizes(node, scope)
    if grid.aligned and grid.centred:
        raise ModelError("it aligns both corners and centres")
    x = emit.cast(scope.value(node.inputs[0], _NCHW), ir.DataType.FLOAT)
    dims, pairs = emit.dims(x)[2:], list(zip(emit.sizes(x)[2:], wanted, strict=True))
    factors = None if grid.aligned else _whole_factors(dims, scope.sizes(node.inputs[1]))
    spans = [(1, k) for k in factors] if factors else [grid.spans(*pair, emit) for pair in pairs]
    transform = "align_corners" if grid.aligned else "half_pixel" if grid.centred else "asymmetric"
    attributes = {"mode": "linear", "coordinate_transformation_mode": transform}

    if node.outputs[0].dtype in _FIXED_POINT and not all(_is_exact(*s, grid) for s in spans):
        for axis, (old, new) in enumerate(pairs, start=2):
            x = _interpolated_in_parts(x, axis, old, new, grid, emit)
    elif factors:
        x = _scaled(x, factors, emit, **attributes)
    else:
        target = emit.op("Concat", emit.op("Shape", x, end=2), emit.vector(wanted), axis=0)
        x = emit.op("Resize", x, None, None, target, **attributes)
    return Placed(rounded_if_whole(node.outputs[0], x, emit), _NCHW)


def _is_exact(old: Entry, new: Entry, grid: _Grid) -> bool:
    if not isinstance(old, int) or not isinstance(new, int):
        return False
    return old * _PARTS % (new * (1 + grid.centred)) == 0


def _interpolated_in_parts(
    x: ir.Value, axis: int, old: Entry, new: Entry, grid: _Grid, emit: Emitter
) -> ir.Value:
    """The step is rounded, so that positions drift along the axis by up to several pixels."""
    length, count = grid.spans(old, new, emit)
    scaled = emit.entry("Add", emit.entry("Mul", length, _PARTS), emit.entry("Div", count, 2))
    step = emit.entry("Div", scaled, count)
    first = emit.entry("Sub", emit.entry("Div", step, 2), _PARTS // 2) if grid.centred else 0
    places = emit.entry("Add", emit.entry("Mul", emit.positions(new), step), first)
    last = emit.entry("Sub", old, 1)
    places = emit.entry("Min", emit.entry("Max", places, 0), emit.entry("Mul", last, _PARTS))
    before = emit.entry("Div", places, _PARTS)
    after = emit.entry("Min", emit.entry("Add", before, 1), last)
    low, high = (emit.op("Gather", x, emit.vector([side]), axis=axis) for side in (before, after))
    parts = emit.cast(emit.vector([emit.entry("Mod", places, _PARTS)]), ir.DataType.FLOAT)
    weight = emit.op("Div", parts, emit.scalar(_PARTS, x))
    weight = emit.op("Unsqueeze", weight, emit.vector([1])) if axis == 2 else weight
    return emit.op("Add", low, emit.op("Mul", emit.op("Sub", high, low), weight))
