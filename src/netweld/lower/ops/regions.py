"""Ops that read windows at places of their own: region pools, DeformConv and MaxPool's indices."""

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import onnx_ir as ir

from netweld.dims import minimum, product
from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.layers import Layer
from netweld.lower.operands.windows import geometry
from netweld.lower.ops.convolution import convolve, grouping_of
from netweld.lower.ops.reduction import collapsed
from netweld.lower.schedule.convolution import Phase
from netweld.lower.schedule.indexed import Resampling
from netweld.lower.schedule.packing import Filters
from netweld.program.expression import Expr, checked, constant, load, result, take, where
from netweld.program.kernels import Pass, Window
from netweld.program.sampling import Bins
from netweld.program.view import View


@lowers("RoiAlign")
def lower_regions(context: Context, node: ir.Node) -> None:
    source, shape = context.floats(), context.output_shape
    need(source.rank == 4 and context.dtype(node.inputs[2]) in ("int32", "int64"))
    boxes = context.taken_as(context.plain(context.floats(1)), (shape[0], 4))
    images = context.taken_as(context.plain(context.input(2)), shape[:1])
    default = "half_pixel" if context.opset >= 16 else "output_half_pixel"
    bins = Bins(
        attribute(node, "spatial_scale", 1.0),
        attribute(node, "coordinate_transformation_mode", default) == "half_pixel",
        attribute(node, "sampling_ratio", 0),
        attribute(node, "mode", "avg") == "max",
    )
    need(bins.samples >= 0)
    _resample(context, source, boxes, load(images), bins)


@lowers("MaxRoiPool")
def lower_region_maxima(context: Context, node: ir.Node) -> None:
    regions = context.taken_as(context.plain(context.floats(1)), (context.output_shape[0], 5))
    image = load(regions.sliced(1, 0, 1).permuted([0]))
    # NaN fails the comparison.
    image = where(image.compare("greater_equal", 0), image, 2.0**62).apply("at_most", 2.0**62)
    bins = Bins(attribute(node, "spatial_scale", 1.0), False, 0, largest=True, whole_pixels=True)
    _resample(context, context.floats(), regions.sliced(1, 1, 4), image, bins)


def _resample(context: Context, source: View, boxes: View, image: Expr, bins: Bins) -> None:
    shape, typical = context.output_shape, context.setting.typical
    for axis in (0, 2, 3):
        context.require(source.shape[axis] - minimum(shape[0], 1), "its input is empty")
    reads = typical(product(shape)) * 4 * (bins.samples or 2) ** 2
    is_repaid = source.blocked is not None or 2 * reads > typical(product(source.shape))
    source = context.blocked(source) if is_repaid else source
    work = Resampling(source, boxes, checked(image, source.shape[0]), bins)
    output = context.memory.allocate("float32", shape, blocked=1)
    context.define(context.emit(output, result(), work=work, vector_axis=1))


def _tap_position(window: Window, at: Expr, tap: Expr) -> Expr:
    return at * window.stride + tap * window.dilation - window.before


def indices_of_maxima(
    context: Context, source: View, windows: Sequence[Window], maxima: View
) -> View:
    """The first place in each window that holds its maximum, counted through the whole source."""
    rank, sizes = len(windows), source.shape[2:]
    context.require(2**31 - 1 - product(sizes), "its input is too large")
    shape = (*maxima.shape, *(window.size for window in windows))
    offset, index, is_inside = constant(0, "int64"), constant(0, "int32"), constant(1, "bool")
    for axis, (window, size) in enumerate(zip(windows, sizes, strict=True), 2):
        at = _tap_position(window, *(context.position(shape, a) for a in (axis, axis + rank)))
        inside = at.apply("min", size - 1).apply("max", 0)
        offset, index = offset + inside * source.strides[axis], index * size + inside.cast("int32")
        is_inside = is_inside.apply("and", inside.compare("equal", at))
    x = take(replace(source, shape=shape, strides=(*source.strides[:2], *[0] * 2 * rank)), offset)
    spread = replace(maxima, shape=shape, strides=(*maxima.strides, *[0] * rank))
    y = load(spread)
    both_nan = x.compare("unequal", x).apply("and", y.compare("unequal", y))
    is_it = x.compare("equal", y).apply("or", both_nan).apply("and", is_inside)
    first = Pass("min", where(is_it, index, 2**31 - 1))
    found = collapsed(context, spread, range(rank + 2, len(shape)), ([first], result(0, "int32")))
    index = load(context.plain(found.permuted(range(rank + 2)))).cast("int64")
    if attribute(context.node, "storage_order"):
        steps = [
            (product(sizes[n + 1 :]), size, product(sizes[:n])) for n, size in enumerate(sizes)
        ]
        index = reduce(operator.add, (index / old % size * new for old, size, new in steps))
    image, channel = (context.position(maxima.shape, axis) for axis in (0, 1))
    return context.filled(
        maxima.shape, index + (image * source.shape[1] + channel) * product(sizes)
    )


def _corners(
    context: Context, source: View, windows: Sequence[Window], offsets: View, mask: View | None
) -> tuple[View, View]:
    """Where each sample's corners lie, and their weights: (corner, image, group, *taps, *pixels).

    `offsets` is (image, group, *taps, axis, *pixels).
    """
    rank = len(windows)
    kept = [axis for axis in range(offsets.rank) if axis != rank + 2]
    shape = (2**rank, *offsets.permuted(kept).shape)
    place, weight = constant(0, "int64"), constant(1) if mask is None else load(mask)
    for n, (window, size) in enumerate(zip(windows, source.shape[2:], strict=True)):
        tap, pixel = (context.position(shape, a, "int32") for a in (3 + n, 3 + rank + n))
        shift = load(offsets.sliced(rank + 2, n, 1).permuted(kept))
        at = _tap_position(window, pixel, tap).cast("float32") + shift
        is_next = context.position(shape, 0, "int32").apply("and", 2**n).cast("bool")
        index = at.apply("floor") + is_next.cast("float32")
        # NaN fails the comparison, and so becomes 0.
        inside = where(index.compare("greater", 0), index, 0).apply("at_most", size - 1)
        weight *= where(inside.compare("equal", index), -(index - at).apply("abs") + 1, 0)
        place += inside.cast("int32").cast("int64") * source.strides[n + 2]
    return context.filled(shape, place, None), context.filled(shape, weight, None)


@lowers("DeformConv", unless="with weights that are not constant")
def lower_deformable(context: Context, node: ir.Node) -> None:
    """The samples become an image with a row per tap, which an ordinary convolution sums."""
    source, array, (batch, _, *pixels) = context.floats(), context.array(1), context.output_shape
    kernel, groups = array.shape[2:], attribute(node, "offset_group", 1)
    windows, _ = geometry(node, kernel, source.shape, context.output_shape)
    grouping, (channels,) = grouping_of(context, node, source), static(source.shape[1:2])
    need(groups > 0 and channels % groups == 0 and array.shape[1] == grouping.inputs and array.size)
    for size in source.shape[2:]:
        context.require(size - 1, "its input is empty")
        context.require(2**24 - size, "its input is too long for float positions")
    rank, taps, each = len(kernel), math.prod(kernel), channels // groups

    def split(index: int, *inner: int) -> View:
        view = context.plain(context.floats(index))
        view = context.taken_as(view, (batch, groups * math.prod(inner), *pixels))
        return context.reshaped(view, (batch, groups, *inner, *pixels))

    in_blocks = groups == 1 or each % context.lanes == 0
    source = context.taken_as(source, (batch, *source.shape[1:]))
    source = context.blocked(source) if in_blocks else context.plain(source)
    mask = split(4, *kernel) if input_at(node, 4) else None
    tables = _corners(context, source, windows, split(2, *kernel, rank), mask)
    shape = (batch, groups, each, taps, *pixels)
    origin = context.reshaped(source, (batch, groups, each, *source.shape[2:]))
    origin = replace(origin, shape=shape, strides=(*origin.strides[:3], *[0] * (rank + 1)))
    terms = []
    for corner in range(2**rank):
        parts = (table.sliced(0, corner, 1) for table in tables)
        place, weight = (
            load(context.reshaped(part, (batch, groups, 1, taps, *pixels)).broadcast_to(shape))
            for part in parts
        )
        terms.append(where(weight.compare("equal", 0), weight, take(origin, place) * weight))
    height, *others = pixels
    stacked = (batch, channels, height * taps, *others)
    rows = context.memory.allocate("float32", stacked, blocked=1 if in_blocks else None)
    by_tap = context.reshaped(rows, (batch, groups, each, height, taps, *others))
    by_tap = by_tap.permuted([0, 1, 2, 4, 3, *range(5, by_tap.rank)])
    context.emit(by_tap, reduce(operator.add, terms), None)
    array = array.reshape(grouping.groups, grouping.outputs, -1, taps, *[1] * len(others))
    summed = (Window(taps, taps), *[Window()] * len(others))
    phase = Phase(Filters(array, (node.inputs[1], grouping.groups, "taps")), summed, padded=False)
    convolve(context, node, Layer(context.blocked(rows)), [phase], bias_input=3)
