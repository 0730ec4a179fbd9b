"""ConvTranspose: a plain convolution for each remainder of the output position by the stride."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.dims import Size, ceil_div, maximum
from netweld.graph.query import Array, attribute, input_at
from netweld.lower.nodes.context import Context, NoKernel, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, per_channel
from netweld.lower.operands.layers import Layer, layer_of
from netweld.lower.operands.windows import auto_pad, first_share, per_axis, stated_pads
from netweld.lower.ops.convolution import convolve, emit_phases, grouping_of
from netweld.lower.schedule.convolution import Phase
from netweld.lower.schedule.packing import Filters
from netweld.program.expression import Expr, constant, take
from netweld.program.kernels import Window

_MAX_PHASES = 256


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


def _phase_by_phase(
    context: Context, node: ir.Node, layer: Layer, array: Array, windows: Sequence[Window]
) -> None:
    axes = [enumerate(_phases_along(window, *static([window.before]))) for window in windows]
    strides, sizes = [window.stride for window in windows], context.output_shape[2:]
    phases = []
    for combination in itertools.product(*axes):
        starts = tuple(start for start, _ in combination)
        plain, taps = zip(*(phase for _, phase in combination), strict=True)
        counts = [ceil_div(n - s, step) for n, s, step in zip(sizes, starts, strides, strict=True)]
        part = array
        for axis, listed in enumerate(taps, 3):
            part = part.take(np.array(listed, int), axis)
        weights = Filters(part, (layer.key, len(array), tuple(map(tuple, taps))))
        padded = set(plain) != {Window()} or tuple(counts) != layer.source.shape[2:]
        phases.append(
            Phase(weights, plain, padded, tuple(zip(starts, counts, strides, strict=True)))
        )
    convolve(context, node, layer, phases)


def _phase_offset(window: Window, step: Size, phase_step: int, at: Expr) -> Expr:
    """Where a position lies, if the phases of the stride are stored apart."""
    at += window.before
    phase = at % window.stride
    return (at - phase) / window.stride * step + phase * phase_step


def _all_phases_at_once(
    context: Context, node: ir.Node, layer: Layer, array: Array, windows: Sequence[Window]
) -> None:
    """So few channels leave room for every phase in one block; a gather then sorts them."""
    shape, rank = context.output_shape, len(windows)
    _, outputs, inputs = array.shape[:3]
    plain = tuple(Window(w.size // w.stride, before=w.size // w.stride - 1) for w in windows)
    split = array.reshape(
        outputs, inputs, *(n for w in windows for n in (w.size // w.stride, w.stride))
    )
    taps, phases = range(2, split.ndim, 2), range(3, split.ndim, 2)
    by_phase = np.flip(split, tuple(taps)).transpose(*phases, 0, 1, *taps)
    weights = by_phase.reshape(1, -1, *by_phase.shape[-rank - 1 :])
    sizes = tuple(ceil_div(n + w.before, w.stride) for n, w in zip(shape[2:], windows, strict=True))
    padded = set(plain) != {Window()} or sizes != layer.source.shape[2:]
    key = (layer.key, tuple(window.stride for window in windows), "phases")
    phase = Phase(Filters(weights, key), plain, padded)
    if layer.scales is not None:
        layer = replace(layer, scales=np.resize(layer.scales, weights.shape[1]))
    wide = emit_phases(context, layer, [phase], None, weights.shape[1], False, sizes)
    offset, phase_step = constant(0, "int64"), weights.shape[1]
    for axis, window in enumerate(windows, 2):
        phase_step //= window.stride
        entry = partial(_phase_offset, window, wide.strides[axis], phase_step)
        offset += context.table_along(shape, axis, entry)
    origin = replace(wide, shape=shape, strides=(wide.strides[0], 1, *[0] * rank), blocked=None)
    output, formula = context.memory.allocate("float32", shape), take(origin, offset)
    if input_at(node, 2):
        formula += operand(context, per_channel(context, context.floats(2), shape), output)
    context.define(context.emit(output, formula, None))
    context.relabel("nchwc.ReorderOutput")


@lowers("ConvTranspose", unless="with weights that are not constant")
def lower_conv_transpose(context: Context, node: ir.Node) -> None:
    layer, shape = layer_of(context, node, 1), context.output_shape
    source, array = layer.source, layer.weights
    if array is None:
        raise NoKernel
    rank, grouping = source.rank - 2, grouping_of(context, node, source)
    need(rank > 0 and array.ndim == source.rank == len(shape) and array.size)
    need(array.shape[:2] == (grouping.groups * grouping.inputs, grouping.outputs))
    strides, dilations = (per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    need(math.prod(strides) <= _MAX_PHASES)
    extra, windows = per_axis(node, "output_padding", rank, 0), []
    for axis, steps in enumerate(zip(array.shape[2:], strides, dilations, strict=True)):
        window = Window(*steps)
        before: Size = stated_pads(node, rank)[axis]
        if attribute(node, "output_shape") or auto_pad(node).startswith("SAME"):
            full = (source.shape[axis + 2] - 1) * window.stride + window.span + extra[axis]
            before = first_share(node, maximum(full - shape[axis + 2], 0))
        windows.append(replace(window, before=before))
    array = array.reshape(grouping.groups, grouping.inputs, *array.shape[1:]).swapaxes(1, 2)
    is_even = all(window.size % window.stride == 0 and window.dilation == 1 for window in windows)
    is_narrow = grouping.outputs < grouping.outputs * math.prod(strides) <= context.lanes
    lower = (
        _all_phases_at_once if grouping.groups == 1 and is_even and is_narrow else _phase_by_phase
    )
    scales = None if layer.scales is None else np.tile(layer.scales, grouping.groups)
    layer = replace(layer, source=context.blocked(source), scales=scales)
    lower(context, node, layer, array, windows)
