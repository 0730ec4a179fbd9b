"""Conv: which kernel a grouping gets, and how its input is laid out for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.dims import product
from netweld.graph.query import attribute, constant_array, input_at
from netweld.lower.channels import MAX_CHANNELS, Channels, Pick
from netweld.lower.context import Context, need, static
from netweld.lower.operands import operand, per_channel
from netweld.lower.ops.padding import padded_with
from netweld.lower.registry import lowers
from netweld.lower.schedule.convolution import Convolution, Phase
from netweld.lower.schedule.packing import Filters
from netweld.lower.windows import geometry
from netweld.program.expression import constant, result
from netweld.program.kernels import Window
from netweld.program.view import Shape, View

# With fewer input channels, blocks would be mostly filler: the convolution reads planes instead.
_FEWEST_BLOCKED_CHANNELS = 8


@dataclass(frozen=True)
class Grouping:
    groups: int
    inputs: int
    outputs: int


def grouping_of(context: Context, node: ir.Node, source: View) -> Grouping:
    groups = attribute(node, "group", 1)
    channels, filters = static([source.shape[1], context.output_shape[1]])
    need(groups > 0 and channels > 0 and channels % groups == filters % groups == 0)
    return Grouping(groups, channels // groups, filters // groups)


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


def _allows_winograd(context: Context) -> bool:
    return context.setting.winograd and not context.rounding.against_mixing(context.node)


def emit_phases(
    context: Context,
    source: View,
    phases: list[Phase],
    bias: View | None,
    channels: int,
    sliding: bool,
    sizes: Shape | None = None,
) -> View:
    """`sizes` are the spatial ones, where they are not the node's own."""
    shape = (context.output_shape[0], channels, *(sizes or context.output_shape[2:]))
    context.require_equal(source.shape[0], shape[0])
    output, formula = context.memory.allocate("float32", shape, blocked=1), result()
    if bias is not None:
        formula += operand(context, per_channel(context, bias, shape), output)
    work = Convolution(source, tuple(phases), sliding, _allows_winograd(context))
    context.emit(output, formula, work=work, vector_axis=1)
    weights = phases[0].weights
    if sliding and isinstance(weights, Filters) and weights.array.shape[2] == 1:
        context.relabel("nchwc.DepthwiseConv")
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


def convolve(
    context: Context, node: ir.Node, source: View, phases: list[Phase], bias_input: int = 2
) -> None:
    lanes, grouping = context.lanes, grouping_of(context, node, source)
    groups, inputs, outputs = grouping.groups, grouping.inputs, grouping.outputs
    bias = context.floats(bias_input) if input_at(node, bias_input) else None
    channels = groups * outputs
    if groups == 1:
        context.define(emit_phases(context, source, phases, bias, channels, sliding=False))
    elif inputs == 1 and outputs > 1:
        repeated = _picked(context, source, [n // outputs for n in range(channels)])
        phases = _refiltered(phases, "repeated", groups=channels)
        context.define(
            emit_phases(context, context.realized(repeated), phases, bias, channels, True)
        )
    elif inputs == outputs and inputs < lanes and lanes % inputs == 0:
        context.define(emit_phases(context, context.blocked(source), phases, bias, channels, True))
    else:
        spread = _picked(context, source, _in_whole_blocks(groups, inputs, lanes))
        numbers = _in_whole_blocks(groups, outputs, lanes)
        if outputs % lanes and bias is not None:
            values = np.pad(
                context.array(bias_input).reshape(groups, -1), [(0, 0), (0, -outputs % lanes)]
            )
            bias = context.memory.constant(values.reshape(-1), "float32")
        phases = _refiltered(phases, "filled", -outputs % lanes) if outputs % lanes else phases
        wide = emit_phases(
            context, context.realized(spread), phases, bias, len(numbers), sliding=False
        )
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


def _repays_blocks(context: Context, weights: Filters | View, windows: Sequence[Window]) -> bool:
    """Winograd needs blocks, and on a large window it saves more than their filler costs."""
    is_large = all(w.stride <= 2 and w.size >= 3 * w.stride and w.size > 4 for w in windows[-2:])
    is_wide = isinstance(weights, Filters) and weights.array.shape[1] >= 4 * context.lanes
    return len(windows) > 1 and is_large and is_wide and _allows_winograd(context)


@lowers("Conv", unless="grouped, with weights that are not constant")
def lower_conv(context: Context, node: ir.Node) -> None:
    source, shape = context.floats(), context.output_shape
    filters, inputs, *kernel = static(context.shape(node.inputs[1]))
    windows, ends = geometry(node, kernel, source.shape, shape)
    grouping = grouping_of(context, node, source)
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
        is_stem = inputs < _FEWEST_BLOCKED_CHANNELS and not _repays_blocks(
            context, weights, windows
        )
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
    convolve(context, node, source, [Phase(weights, tuple(windows), padded)])
