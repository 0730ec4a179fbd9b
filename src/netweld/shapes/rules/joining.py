"""Concat and Split."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from netweld import dims
from netweld.dims import Size
from netweld.shapes.facts import Fact, Shape, can_track, static
from netweld.shapes.nodes.registry import rule
from netweld.shapes.nodes.site import Site, Unknown


def joined_shape(site: Site, shapes: Sequence[Shape | None], axis: int) -> list[Size | None]:
    known = [shape for shape in shapes if shape is not None]
    if not known:
        raise Unknown
    rank = len(known[0])
    axis = site.axis(axis, rank)
    for shape in known:
        site.check(len(shape) == rank, f"its inputs have ranks {rank} and {len(shape)}")
    # ONNX Runtime skips a piece that adds nothing, whatever its other sizes are.
    first, *others = [shape for shape in known if shape[axis] != 0] or known[:1]
    if first[axis] == 0 and len(known) < len(shapes):
        raise Unknown(rank)
    joined = list(first)
    for shape in others:
        for index, size in enumerate(shape):
            if index == axis:
                joined[index] = site.capped(joined[index] + size)
            else:
                joined[index] = site.unify(joined[index], size, f"the sizes of axis {index}")
    is_complete = len(known) == len(shapes)
    return [size if is_complete or index != axis else None for index, size in enumerate(joined)]


@rule("Concat")
def concat(site: Site) -> Fact:
    facts, axis = site.facts(), site.attribute("axis", 1)
    shape = joined_shape(site, [fact.shape for fact in facts], axis)
    is_small = site.tracks(shape) and all(can_track(fact.dtype, fact.shape) for fact in facts)
    if not is_small or not any(fact.has_elements for fact in facts):
        return site.tensor(shape)
    pieces = [array for array in map(Fact.array, facts) if array.size]
    return site.tensor(shape, np.concatenate(pieces, axis).flat if pieces else ())


def split_parts(site: Site, axis: int, lengths: Sequence[Size | None]) -> list[Fact]:
    """The first input, cut along the axis."""
    data, shape = site.fact(), site.shape()
    shapes = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    fixed = static(lengths)
    if fixed is None or not data.has_elements:
        return [site.tensor(part, dtype=data.dtype) for part in shapes]
    arrays = np.split(data.array(), list(accumulate(fixed))[:-1], axis)
    return [
        site.tensor(part, array.flat, dtype=data.dtype)
        for part, array in zip(shapes, arrays, strict=False)
    ]


def check_lengths(site: Site, total: Size, lengths: Sequence[Size | None]) -> None:
    known = [length for length in lengths if length is not None]
    if len(known) == len(lengths):
        site.unify(total, sum(known), "the size of the axis and the sum of the parts")


@rule("Split")
def split(site: Site) -> list[Fact]:
    shape, count = site.shape(), len(site.node.outputs)
    axis = site.axis(site.attribute("axis", 0), len(shape))
    total = shape[axis]
    try:
        lengths = site.sizes(1, "split")
    except Unknown:
        lengths = (None,) * count
    if lengths:
        site.check(len(lengths) == count, f"it has {count} outputs, but {len(lengths)} lengths")
        check_lengths(site, total, lengths)
    elif (parts := site.attribute("num_outputs")) is not None:
        site.check(parts == count, f"it has {count} outputs, but num_outputs is {parts}")
        chunk = dims.ceil_div(total, count)
        lengths = (*[chunk] * (count - 1), total - chunk * (count - 1))
    else:
        lengths = (site.divide(total, count, f"the size of axis {axis}"),) * count
    return split_parts(site, axis, lengths)
