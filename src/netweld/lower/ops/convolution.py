"""Conv and ConvTranspose: which kernel a grouping gets, and how its input is laid out for it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, ceil_div, maximum, product
from netweld.graph.query import attribute, constant_array, input_at
from netweld.lower.channels import MAX_CHANNELS, Channels, Pick
from netweld.lower.context import Context, need, static
from netweld.lower.op import Op
from netweld.lower.operands import operand, per_channel
from netweld.lower.ops.padding import padded_with
from netweld.lower.registry import lowers
from netweld.lower.schedule.convolution import Phase, schedule_phases
from netweld.lower.schedule.packing import Filters
from netweld.lower.windows import auto_pad, first_share, geometry, per_axis, stated_pads
from netweld.program.expression import constant, result
from netweld.program.kernels import Window
from netweld.program.view import View, replaced

# With fewer input channels, blocks would be mostly filler: the convolution reads planes instead.
_FEWEST_BLOCKED_CHANNELS = 8
_MAX_PHASES = 256


@dataclass(frozen=True)
class _Grouping:
    groups: int
    inputs: int
    outputs: int


def _grouping(context: Context, node: ir.Node, source: View) -> _Grouping:
    groups = attribute(node, "group", 1)
    channels, filters = static([source.shape[1], context.output_shape[1]])
    need(groups > 0 and channels > 0 and channels % groups == filters % groups == 0)
    return _Grouping(groups, channels // groups, filters // groups)


def _picked(context: Context, view: View, channels: Sequence[int | None]) -> Channels:
    need(len(channels) <= 4 * MAX_CHANNELS)
    view = context.blocked(view)
    picks: list[Pick] = [None if channel is None else (view, channel) for channel in channels]
    return Channels(view.dtype, view.shape[:1], view.shape[2:], tuple(picks), np.arange(len(picks)))


def _in_whole_blocks(groups: int, size: int, lanes: int) -> list[int | None]:
    """Channel numbers, with each group filled up to whole blocks."""
    spare = [None] * (-size % lanes)
    return [
        n for group in range(groups) for n in (*range(group * size, (group + 1) * size), *spare)
    ]


def _emit(
    context: Context,
    source: View,
    phases: list[Phase],
    bias: View | None,
    channels: int,
    sliding: bool,
) -> View:
    shape = replaced(context.output_shape, 1, channels)
    context.require_equal(source.shape[0], shape[0])
    output, formula = context.memory.allocate("float32", shape, blocked=1), result()
    if bias is not None:
        formula += operand(context, per_channel(context, bias, shape), output)
    first = phases[0]
    groups = len(first.weights.array) if isinstance(first.weights, Filters) else 1
    runtime_weights = [first.weights] if isinstance(first.weights, View) else []
    pointwise = len(phases) == 1 and not first.padded and set(first.windows) == {Window()}
    context.emit(
        output,
        formula,
        sources=[source, *runtime_weights],
        schedule=partial(schedule_phases, context.setting, phases, sliding),
        vector_axis=1,
        takes_prologue=pointwise and groups == 1 and source.blocked == 1 and not runtime_weights,
    )
    op = context.items[-1]
    if sliding and isinstance(op, Op) and isinstance(first.weights, Filters):
        op.name = "nchwc.DepthwiseConv" if first.weights.array.shape[2] == 1 else op.name
    return output


def _refiltered(
    phases: list[Phase], tag: str, spare: int = 0, groups: int | None = None
) -> list[Phase]:
    """The phases with filters of zeros added to each group, or cut into more groups."""
    changed = []
    for phase in phases:
        assert isinstance(phase.weights, Filters)
        array = phase.weights.array
        array = np.pad(array, [(0, spare * (axis == 1)) for axis in range(array.ndim)])
        array = array.reshape(groups, 1, *array.shape[2:]) if groups else array
        changed.append(replace(phase, weights=Filters(array, (phase.weights.key, tag))))
    return changed


def _convolve(context: Context, node: ir.Node, source: View, phases: list[Phase]) -> None:
    lanes, grouping = context.lanes, _grouping(context, node, source)
    groups, inputs, outputs = grouping.groups, grouping.inputs, grouping.outputs
    bias = context.floats(2) if input_at(node, 2) else None
    channels = groups * outputs
    if groups == 1:
        context.define(_emit(context, source, phases, bias, channels, sliding=False))
    elif inputs == 1 and outputs > 1:
        repeated = _picked(context, source, [n // outputs for n in range(channels)])
        phases = _refiltered(phases, "repeated", groups=channels)
        context.define(_emit(context, context.realized(repeated), phases, bias, channels, True))
    elif inputs == outputs and inputs < lanes and lanes % inputs == 0:
        context.define(_emit(context, context.blocked(source), phases, bias, channels, True))
    else:
        spread = _picked(context, source, _in_whole_blocks(groups, inputs, lanes))
        numbers = _in_whole_blocks(groups, outputs, lanes)
        if outputs % lanes and bias is not None:
            values = np.pad(context.array(2).reshape(groups, -1), [(0, 0), (0, -outputs % lanes)])
            bias = context.memory.constant(values.reshape(-1), "float32")
        phases = _refiltered(phases, "filled", -outputs % lanes) if outputs % lanes else phases
        wide = _emit(context, context.realized(spread), phases, bias, len(numbers), sliding=False)
        real = [place for place, number in enumerate(numbers) if number is not None]
        context.define(context.realized(_picked(context, wide, real)))


def _runtime_weights(context: Context, node: ir.Node) -> View:
    """As (1, taps, inputs, outputs)."""
    need(attribute(node, "group", 1) == 1)
    weights = context.floats(1)
    flat = context.reshaped(
        context.plain(weights), (*weights.shape[:2], product(weights.shape[2:]))
    )
    return context.blocked(flat.permuted([2, 1, 0]), 2, compact=True).with_axis(0)


@lowers("Conv", unless="grouped, with weights that are not constant")
def lower_conv(context: Context, node: ir.Node) -> None:
    source, shape = context.floats(), context.output_shape
    filters, inputs, *kernel = static(context.shape(node.inputs[1]))
    windows, ends = geometry(node, kernel, source.shape, shape)
    grouping = _grouping(context, node, source)
    need((filters, inputs) == (grouping.groups * grouping.outputs, grouping.inputs) and filters)
    array = constant_array(node.inputs[1])
    weights: Filters | View
    if array is None:
        weights = _runtime_weights(context, node)
    else:
        array = array.reshape(grouping.groups, grouping.outputs, inputs, *kernel)
        weights = Filters(array, (node.inputs[1], grouping.groups))
    padded = any(pad != 0 for pad in (*ends, *(window.before for window in windows)))
    for size, count, window, end in zip(source.shape[2:], shape[2:], windows, ends, strict=True):
        room = size + window.before + end - (count - 1) * window.stride - window.span
        context.require(room, f"a size of {size} is too small for its kernel")
    if grouping.groups == 1 and source.blocked != 1:
        is_stem = inputs < _FEWEST_BLOCKED_CHANNELS
        if not is_stem and (padded or source.strides[1] != 1 or inputs % context.lanes == 0):
            source = context.blocked(source)
        elif padded:
            before = [0, 0, *(window.before for window in windows)]
            source = padded_with(
                context, context.plain(source), before, [0, 0, *ends], constant(0), None
            )
            windows, padded = [replace(window, before=0) for window in windows], False
        else:
            source = context.plain(source)
    _convolve(context, node, source, [Phase(weights, tuple(windows), padded)])


def _phases_along(window: Window, before: int) -> list[tuple[Window, list[int]]]:
    """For outputs `start`, `start + stride` and so on: a plain window, and its taps."""
    phases = []
    for start in range(window.stride):
        reach = [start + before - tap * window.dilation for tap in range(window.size)]
        taps = [tap for tap in reversed(range(window.size)) if reach[tap] % window.stride == 0]
        first = reach[taps[0]] // window.stride if taps else 0
        dilation = window.dilation // math.gcd(window.stride, window.dilation)
        phases.append((Window(len(taps), 1, dilation if taps[1:] else 1, -first), taps))
    return phases


@lowers("ConvTranspose", unless="with weights that are not constant")
def lower_conv_transpose(context: Context, node: ir.Node) -> None:
    """One plain convolution for each remainder of the output position modulo the stride."""
    source, shape, array = context.floats(), context.output_shape, context.array(1)
    rank, grouping = source.rank - 2, _grouping(context, node, source)
    need(rank > 0 and array.ndim == source.rank == len(shape) and array.size)
    need(array.shape[:2] == (grouping.groups * grouping.inputs, grouping.outputs))
    strides, dilations = (per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    need(math.prod(strides) <= _MAX_PHASES)
    extra, axes = per_axis(node, "output_padding", rank, 0), []
    for axis, steps in enumerate(zip(array.shape[2:], strides, dilations, strict=True)):
        window = Window(*steps)
        before: Size = stated_pads(node, rank)[axis]
        if attribute(node, "output_shape") or auto_pad(node).startswith("SAME"):
            full = (source.shape[axis + 2] - 1) * window.stride + window.span + extra[axis]
            before = first_share(node, maximum(full - shape[axis + 2], 0))
        axes.append(list(enumerate(_phases_along(window, *static([before])))))
    array = array.reshape(grouping.groups, grouping.inputs, *array.shape[1:]).swapaxes(1, 2)
    phases = []
    for combination in itertools.product(*axes):
        starts = tuple(start for start, _ in combination)
        windows, taps = zip(*(phase for _, phase in combination), strict=True)
        counts = [
            ceil_div(n - s, step) for n, s, step in zip(shape[2:], starts, strides, strict=True)
        ]
        part = array[(..., *np.ix_(*(np.array(listed, int) for listed in taps)))]
        weights = Filters(part, (node.inputs[1], grouping.groups, tuple(map(tuple, taps))))
        padded = set(windows) != {Window()} or tuple(counts) != source.shape[2:]
        phases.append(
            Phase(weights, windows, padded, tuple(zip(starts, counts, strides, strict=True)))
        )
    _convolve(context, node, context.blocked(source), phases)
