"""Conv: which kernel a grouping gets, and how its input is laid out for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, product
from netweld.graph.query import Array, attribute, constant_array, input_at
from netweld.lower.nodes.context import Context, NoKernel, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, per_channel
from netweld.lower.operands.layers import Layer, layer_of, leave_room
from netweld.lower.operands.stems import filters_by_phase, has_phases, phases_as_channels
from netweld.lower.operands.subnormals import without_subnormals
from netweld.lower.operands.windows import geometry
from netweld.lower.ops.padding import padded_with
from netweld.lower.schedule.convolution import Convolution, Phase
from netweld.lower.schedule.integers import depthwise_dot, largest_sum, recoded
from netweld.lower.schedule.packing import Filters
from netweld.lower.tensors.channels import MAX_CHANNELS, Channels, Pick
from netweld.program.expression import constant, load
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


def _allows_winograd(context: Context, layer: Layer) -> bool:
    if layer.zero is not None:
        return context.setting.winograd and layer.bits == 8
    return context.setting.winograd and not context.rounding.against_mixing(context.node)


def emit_phases(
    context: Context,
    layer: Layer,
    phases: list[Phase],
    bias: View | None,
    channels: int,
    sliding: bool,
    sizes: Shape | None = None,
) -> View:
    """`sizes` are the spatial ones, where they are not the node's own."""
    shape = (context.output_shape[0], channels, *(sizes or context.output_shape[2:]))
    context.require_equal(layer.source.shape[0], shape[0])
    output = context.memory.allocate(layer.dtype, shape, blocked=1)
    formula = layer.formula(context, output, 1)
    if bias is not None:
        formula += operand(context, per_channel(context, bias, shape), output)
    work = Convolution(
        layer.source, tuple(phases), sliding, _allows_winograd(context, layer), layer.zero
    )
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


def _sums_fit_floats(layer: Layer, phases: list[Phase]) -> bool:
    arrays = [phase.weights.array for phase in phases if isinstance(phase.weights, Filters)]
    filters = (array.reshape(array.shape[0] * array.shape[1], -1) for array in arrays)
    return layer.zero is None or all(255 * largest_sum(array) < 2**24 for array in filters)


def _for_sliding(context: Context, layer: Layer, phases: list[Phase]) -> Layer:
    """Bytes as the instruction takes them, or else numbers whose padding is zero."""
    if layer.zero is None:
        return layer
    isa, layer = context.setting.machine.isa, replace(layer, source=context.blocked(layer.source))
    dot, *others = {
        depthwise_dot(isa, layer.source, phase.weights.array, phase.windows[-1])
        for phase in phases
        if isinstance(phase.weights, Filters)
    }
    return layer.as_type(context, dot.source) if dot and not others else layer.without_zero(context)


def _suits_whole_blocks(context: Context, layer: Layer, grouping: Grouping) -> bool:
    """Bytes are multiplied so fast that narrow groups can be padded to a block with zeros."""
    dot, channels = context.setting.machine.isa.bytes, grouping.groups * grouping.inputs
    is_fast = layer.zero is not None and layer.bits == 8 and dot is not None and not dot.saturates
    return is_fast and grouping.inputs * 4 >= context.lanes > 4 and channels % context.lanes == 0


def _by_blocks(phase: Phase, lanes: int) -> Phase:
    assert isinstance(phase.weights, Filters)
    array = phase.weights.array
    size, taps = array.shape[1], array.shape[3:]
    parts = array.reshape(-1, lanes // size, size, size, *taps)
    merged = np.zeros((len(parts), lanes, lanes, *taps), array.dtype)
    for first in range(0, lanes, size):
        merged[:, first : first + size, first : first + size] = parts[:, first // size]
    return replace(phase, weights=Filters(merged, (phase.weights.key, "blocks")))


def _in_its_final_type(context: Context, layer: Layer, phases: list[Phase]) -> Layer:
    """Where the producer can convert the codes. Winograd's input transform does it for itself."""
    weights, windows = phases[0].weights, phases[0].windows
    if layer.zero is None or not isinstance(weights, Filters):
        return layer
    suits_winograd = all(w.stride == 1 for w in windows) and any(w.size > 1 for w in windows)
    if not layer.is_fresh or (suits_winograd and _allows_winograd(context, layer)):
        return layer
    return layer.as_type(context, layer.multiplied_type(context, weights.array[0]))


def _block_by_block(
    context: Context, layer: Layer, phases: list[Phase], addend: ir.Value | None, grouping: Grouping
) -> View:
    """Each group of inputs and of outputs is filled up to whole blocks."""
    lanes, groups, spare = context.lanes, grouping.groups, -grouping.outputs % context.lanes

    def filled(vector: Array) -> Array:
        return np.pad(vector.reshape(groups, -1), [(0, 0), (0, spare)]).reshape(-1)

    spread = _picked(context, layer.source, _in_whole_blocks(groups, grouping.inputs, lanes))
    numbers = _in_whole_blocks(groups, grouping.outputs, lanes)
    bias = context.view(addend) if addend else None
    if spare and addend:
        if (array := constant_array(addend)) is None:
            raise NoKernel
        bias = context.memory.constant(filled(array), "float32")
    if spare:
        layer = replace(layer, scales=None if layer.scales is None else filled(layer.scales))
        phases = _refiltered(phases, "filled", spare)
    layer = replace(layer, source=context.realized(spread))
    wide = emit_phases(context, layer, phases, bias, len(numbers), sliding=False)
    real = [place for place, number in enumerate(numbers) if number is not None]
    return context.realized(_picked(context, wide, real))


def _flushed(context: Context, layer: Layer, array: Array) -> Array:
    """Subnormal numbers stay wherever exact zeros may matter, as they do against Winograd."""
    flushed = without_subnormals(array)
    return flushed if flushed is array or _allows_winograd(context, layer) else array


def _bias(context: Context, layer: Layer, addend: ir.Value) -> View:
    array = constant_array(addend)
    flushed = array if array is None else _flushed(context, layer, array)
    if flushed is None or flushed is array:
        return context.view(addend)
    return context.memory.constant(flushed, "float32")


def convolve(
    context: Context, node: ir.Node, layer: Layer, phases: list[Phase], bias_input: int = 2
) -> None:
    lanes, grouping = context.lanes, grouping_of(context, node, layer.source)
    groups, inputs, outputs = grouping.groups, grouping.inputs, grouping.outputs
    addend = input_at(node, bias_input) if layer.dtype == "float32" else None
    need(addend is None or context.dtype(addend) == "float32")
    bias = _bias(context, layer, addend) if addend else None
    channels = groups * outputs
    is_narrow = inputs == 1 or (inputs == outputs and inputs < lanes and lanes % inputs == 0)
    if groups == 1:
        layer = _in_its_final_type(context, layer, phases)
        context.define(emit_phases(context, layer, phases, bias, channels, sliding=False))
    elif is_narrow and _suits_whole_blocks(context, layer, grouping):
        merged = [_by_blocks(phase, lanes) for phase in phases]
        whole = Grouping(channels // lanes, lanes, lanes)
        context.define(_block_by_block(context, layer, merged, addend, whole))
    elif is_narrow and _sums_fit_floats(layer, phases):
        layer = _for_sliding(context, layer, phases)
        source = context.blocked(layer.source)
        if outputs > inputs:
            source = context.realized(
                _picked(context, source, [n // outputs for n in range(channels)])
            )
            phases = _refiltered(phases, "repeated", groups=channels)
        context.define(
            emit_phases(context, replace(layer, source=source), phases, bias, channels, True)
        )
    else:
        context.define(_block_by_block(context, layer, phases, addend, grouping))


def _runtime_weights(context: Context, node: ir.Node) -> View:
    """As (1, taps, inputs, outputs)."""
    need(attribute(node, "group", 1) == 1)
    weights = context.floats(1)
    flat = context.reshaped(
        context.plain(weights), (*weights.shape[:2], product(weights.shape[2:]))
    )
    return context.blocked(flat.permuted([2, 1, 0]), 2, compact=True).with_axis(0)


def _repays_blocks(
    context: Context, layer: Layer, weights: Filters | View, windows: Sequence[Window]
) -> bool:
    """Winograd needs blocks, and on a large window it saves more than their filler costs."""
    is_large = all(w.stride <= 2 and w.size >= 3 * w.stride and w.size > 4 for w in windows[-2:])
    is_wide = isinstance(weights, Filters) and weights.array.shape[1] >= 4 * context.lanes
    return len(windows) > 1 and is_large and is_wide and _allows_winograd(context, layer)


def _stem_codes(
    context: Context, layer: Layer, windows: Sequence[Window], ends: Sequence[Size]
) -> Layer:
    """A padded copy in planes, or in pixels if they come so, of the type that is multiplied."""
    source, dtype = context.plain(layer.source), layer.multiplied_type(context, None)
    assert layer.zero is not None
    sizes = (n + w.before + end for n, w, end in zip(source.shape[2:], windows, ends, strict=True))
    in_pixels = source.strides[1] == 1 and source.shape[1] != 1
    order = [0, *range(2, source.rank), 1] if in_pixels else None
    output = inside = context.memory.allocate(dtype, (*source.shape[:2], *sizes), order)
    for axis, window in enumerate(windows, 2):
        inside = inside.sliced(axis, window.before, source.shape[axis])
    formula, zero = recoded(load(source), layer.zero, dtype)
    if output.shape != source.shape:
        filler = zero.cast(dtype).with_views(lambda view: view.broadcast_to(output.shape))
        context.emit(output, filler, None)
        context.relabel("Pad")
    context.emit(inside, formula, None)
    context.relabel("Pad" if output.shape != source.shape else "Copy")
    return replace(layer, source=leave_room(context, output), zero=zero, is_fresh=False)


@lowers("ConvInteger", unless="with weights or their zero points not constant")
@lowers("Conv", unless="grouped, with weights that are not constant")
def lower_conv(context: Context, node: ir.Node) -> None:
    layer, shape = layer_of(context, node, 0), context.output_shape
    source, array = layer.source, layer.weights
    filters, inputs, *kernel = static(context.shape(node.inputs[1]))
    windows, ends = geometry(node, kernel, source.shape, shape)
    grouping = grouping_of(context, node, source)
    need((filters, inputs) == (grouping.groups * grouping.outputs, grouping.inputs) and filters)
    weights: Filters | View
    if array is None:
        weights = _runtime_weights(context, node)
    else:
        array = array.reshape(grouping.groups, grouping.outputs, inputs, *kernel)
        flushed = _flushed(context, layer, array)
        weights = Filters(flushed, (layer.key, grouping.groups, flushed is array))
    padded = any(pad != 0 for pad in (*ends, *(window.before for window in windows)))
    for size, count, window, end in zip(source.shape[2:], shape[2:], windows, ends, strict=True):
        room = size + window.before + end - (count - 1) * window.stride - window.span
        context.require(room, f"a size of {size} is too small for its kernel")
    is_narrow = inputs < _FEWEST_BLOCKED_CHANNELS
    if grouping.groups > 1 or source.blocked == 1:
        pass
    elif layer.zero is None:
        is_stem = is_narrow and not _repays_blocks(context, layer, weights, windows)
        if is_narrow and not is_stem and isinstance(weights, Filters) and has_phases(windows):
            source = context.blocked(phases_as_channels(context, context.plain(source)))
            (weights, windows), padded = filters_by_phase(weights, windows), True
        elif not is_stem and (padded or source.strides[1] != 1 or inputs % context.lanes == 0):
            source = context.blocked(source)
        elif padded:
            before = [0, 0, *(window.before for window in windows)]
            source = padded_with(
                context, context.plain(source), before, [0, 0, *ends], constant(0), None
            )
            windows, padded = [replace(window, before=0) for window in windows], False
        else:
            source = context.plain(source)
    elif is_narrow and kernel[-1] > 1 and windows[-1].dilation == 1:
        layer = _stem_codes(context, layer, windows, ends)
        source, windows, padded = layer.source, [replace(w, before=0) for w in windows], False
    else:
        source = context.blocked(source)
    phase = Phase(weights, tuple(windows), padded)
    convolve(context, node, replace(layer, source=source), [phase])
