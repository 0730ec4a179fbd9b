"""Ops that rearrange a tensor."""

import itertools
import math
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, integers, normal_axis, replaces, require
from netweld.graph.query import Array

_TO_THE_END = (2**31 - 1, 2**63 - 1)


@replaces("Reshape")
def reshape(op: Op, x: Array, shape: Array) -> Array:
    sizes = integers(shape)
    require(min(sizes, default=0) >= -1, f"the target shape {sizes} is negative")
    if not op.get("allowzero"):
        require(0 not in sizes[x.ndim :], f"a 0 in {sizes} has no size to copy")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return x.reshape(sizes)


@replaces("Flatten")
def flatten(op: Op, x: Array) -> Array:
    axis = op["axis"]
    require(-x.ndim <= axis <= x.ndim, f"axis {axis} is out of range for rank {x.ndim}")
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@replaces("Squeeze")
def squeeze(op: Op, x: Array, axes: Array | None = None) -> Array:
    listed = {
        normal_axis(a, x.ndim) for a in integers(op.get("axes", ()) if axes is None else axes)
    }
    return np.squeeze(x, tuple(listed) or None)


@replaces("Unsqueeze")
def unsqueeze(op: Op, x: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(x, integers(op["axes"] if axes is None else axes))


@replaces("Concat")
def concat(op: Op, *inputs: Array) -> Array:
    axis = normal_axis(op["axis"], inputs[0].ndim)
    adding = [piece for piece in inputs if piece.shape[axis : axis + 1] != (0,)]
    return np.concatenate(adding or inputs[:1], axis)


@replaces("Slice")
def slice_(
    op: Op, x: Array, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Array:
    if op.opset < 10:
        starts, ends, axes = op["starts"], op["ends"], op.get("axes")
    starts, ends = integers(starts), integers(ends)
    axes = range(len(starts)) if axes is None or not np.size(axes) else integers(axes)
    steps = [1] * len(starts) if steps is None or not steps.size else integers(steps)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    cuts: dict[int, slice] = {}
    for start, end, listed, step in zip(starts, ends, axes, steps, strict=True):
        axis = normal_axis(listed, x.ndim)
        require(axis not in cuts, f"axis {axis} is listed twice")
        # Python would give nothing for a backward slice that starts before the first element.
        start = max(start, -x.shape[axis])
        cuts[axis] = slice(start, None if end in _TO_THE_END else end, step)
    return np.asarray(x[tuple(cuts.get(axis, slice(None)) for axis in range(x.ndim))])


@replaces("Split")
def split(op: Op, x: Array, lengths: Array | None = None) -> tuple[Array, ...]:
    size = x.shape[normal_axis(op["axis"], x.ndim)]
    sizes = integers(op.get("split", ()) if lengths is None else lengths)
    if not sizes:
        require(op.opset >= 18 or size % op.outputs == 0, f"{size} does not split evenly")
        sizes = [-(-size // op.outputs)] * (op.outputs - 1)
        sizes.append(size - sum(sizes))
    require(len(sizes) == op.outputs, f"{len(sizes)} sizes do not fit {op.outputs} outputs")
    return tuple(pieces(x, sizes, op["axis"]))


def pieces(x: Array, sizes: list[int], axis: int) -> list[Array]:
    size = x.shape[normal_axis(axis, x.ndim)]
    require(
        sum(sizes) == size and min(sizes, default=0) >= 0,
        f"the sizes {sizes} do not add up to {size}",
    )
    return np.split(x, list(itertools.accumulate(sizes[:-1])), axis)[: len(sizes)]


@replaces("ReverseSequence")
def reverse_sequence(op: Op, x: Array, lengths: Array) -> Any:
    require(lengths.shape == (x.shape[op["batch_axis"]],), "it needs one length per sequence")
    require(
        ((lengths >= 0) & (lengths <= x.shape[op["time_axis"]])).all(), "a length is out of range"
    )
    return op.reference(x, lengths)
