"""Slice, Pad and CenterCropPad."""

import numpy as np

from netweld import dims
from netweld.dims import Size
from netweld.shapes.facts import Fact, static
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site
from netweld.shapes.sizes.knowledge import Knowledge

# Exporters write "to the end" as either of these.
_INT32_MAX, _INT64_MAX = 2**31 - 1, 2**63 - 1


def _position(known: Knowledge, index: Size, size: Size, low: int, high: Size) -> Size:
    """The index, wrapped if negative, then clamped to low..high."""
    if isinstance(index, int) and not isinstance(size, int) and abs(index) >= _INT32_MAX:
        return high if index > 0 else known.minimum(low, high)
    if known.at_least(index, 0):
        return known.minimum(index, high)
    return known.minimum(known.maximum(index + size * known.less(index, 0), low), high)


def slice_span(
    known: Knowledge, size: Size, start: Size, end: Size, step: Size
) -> tuple[Size, Size] | None:
    """The first index and the number of elements that a Slice takes from one axis."""
    if known.at_least(step, 0):
        first = _position(known, start, size, 0, size)
        distance = _position(known, end, size, 0, size) - first
    elif known.at_least(0, step) and end not in (_INT32_MAX, _INT64_MAX):
        # Going backwards to those two ends, ONNX Runtime takes all and the specification nothing.
        first = _position(known, start, size, 0, size - 1)
        distance, step = first - _position(known, end, size, -1, size - 1), -step
    else:
        return None
    return first, dims.ceil_div(known.maximum(distance, 0), step)


@rule("Slice")
def slice_(site: Site) -> Fact:
    data, shape = site.fact(), site.shape()
    rank = len(shape)
    starts = site.sizes(1, "starts", rank=rank) or ()
    ends = site.sizes(2, "ends", rank=rank) or ()
    axes = site.axes(3, rank, rank=rank) or tuple(site.axis(n, rank) for n in range(len(starts)))
    steps = site.sizes(4, rank=rank) or (1,) * len(starts)
    site.check(
        len(starts) == len(ends) == len(axes) == len(steps),
        "its starts, ends, axes and steps differ in length",
    )
    result: list[Size | None] = list(shape)
    taken = {}
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        site.check(step != 0, "its step is 0")
        span = None
        if start is not None and end is not None and step is not None:
            span = slice_span(site.known, shape[axis], start, end, step)
        result[axis] = span[1] if span else None
        taken[axis] = span and static((*span, step))
    if not all(taken.values()) or not site.tracks(result, data):
        return site.tensor(result)
    array = data.array()
    for axis, numbers in taken.items():
        first, length, stride = numbers or ()
        array = array.take(np.array([first + n * stride for n in range(length)], int), axis)
    return site.tensor(result, array.flat)


@rule("Pad")
def pad(site: Site) -> Fact:
    shape = site.shape()
    rank = len(shape)
    pads = site.sizes(1, "paddings" if site.opset == 1 else "pads", rank=rank) or ()
    axes = site.axes(3, rank, rank=rank)
    axes = tuple(range(rank)) if axes is None else axes
    site.check(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    copies_edges = site.attribute("mode", "constant") != "constant"
    result: list[Size | None] = list(shape)
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        result[axis] = None if before is None or after is None else shape[axis] + before + after
        if copies_edges and any(isinstance(n, int) and n > 0 for n in (before, after)):
            site.require_at_least(shape[axis], 1, f"the size of padded axis {axis}")
    return site.tensor(result)


@rule("CenterCropPad")
def center_crop_pad(site: Site) -> Fact:
    result: list[Size | None] = list(site.shape())
    sizes = site.sizes(1, rank=len(result)) or ()
    axes = site.axes(2, len(result)) or range(len(result))
    site.check(len(sizes) == len(axes), f"it has {len(sizes)} sizes for {len(axes)} axes")
    for axis, size in zip(axes, sizes, strict=True):
        result[axis] = size
    return site.tensor(result)
