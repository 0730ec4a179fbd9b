"""Axis orders. A tensor stays in the order that its producer gave it until a reader needs another.

An order lists the TFLite axes as the ONNX value has them: NHWC held as NCHW is (0, 3, 1, 2).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from netweld.dims import Size, product

Order = tuple[int, ...]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Placed:
    """An ONNX value that holds a TFLite tensor with its axes in this order."""

    value: ir.Value
    order: Order = ()
    """Empty for TFLite's own order."""


def channels_first(rank: int) -> Order:
    return (0, rank - 1, *range(1, rank - 1))


def spelled_out(order: Order, rank: int) -> Order:
    return order or tuple(range(rank))


def normalized(order: Order) -> Order:
    return () if order == tuple(range(len(order))) else order


def arranged(per_axis: Sequence[Item], order: Order) -> list[Item]:
    """Something listed by TFLite axis, in the order of the ONNX value's axes."""
    return [per_axis[axis] for axis in spelled_out(order, len(per_axis))]


def position(axis: int, order: Order) -> int:
    """Where a TFLite axis is in the ONNX value."""
    return order.index(range(len(order))[axis]) if order else axis


def without(order: Order, removed: Sequence[int]) -> Order:
    """The order that remains when these non-negative axes go."""
    kept = [axis for axis in order if axis not in removed]
    return tuple(sorted(kept).index(axis) for axis in kept)


def same_memory(dims: Sequence[Size], first: Order, second: Order) -> bool:
    """Whether two orders differ only in where they put axes of size 1."""
    moving = [
        [axis for axis in spelled_out(order, len(dims)) if dims[axis] != 1]
        for order in (first, second)
    ]
    return moving[0] == moving[1]


def order_after_reshape(old: Sequence[Size], order: Order, new: Sequence[Size]) -> Order | None:
    """The order in which a reshape moves nothing, if it only splits and merges neighbours."""
    pending = [axis for axis, dim in enumerate(old) if dim != 1]
    stored = [axis for axis in order if old[axis] != 1]
    targets = [axis for axis, dim in enumerate(new) if dim != 1]
    groups: dict[int, list[int]] = {}
    while pending:
        counts = _shortest_match([old[axis] for axis in pending], [new[axis] for axis in targets])
        if counts is None:
            return None
        merged, pending = pending[: counts[0]], pending[counts[0] :]
        start = stored.index(merged[0])
        if stored[start : start + len(merged)] != merged:
            return None
        groups[start], targets = targets[: counts[1]], targets[counts[1] :]
    if targets:
        return None
    result = [axis for start in sorted(groups) for axis in groups[start]]
    found = (*(axis for axis, dim in enumerate(new) if dim == 1), *result)
    usual = [(), channels_first(len(new))] if len(new) > 2 else [()]
    return next((choice for choice in usual if same_memory(new, choice, found)), found)


def _shortest_match(old: Sequence[Size], new: Sequence[Size]) -> tuple[int, int] | None:
    """The fewest leading dims of each side that are proved to hold as many elements."""
    lengths = {product(new[:count]): count for count in range(len(new), 0, -1)}
    for count in range(1, len(old) + 1):
        if (size := product(old[:count])) in lengths:
            return count, lengths[size]
    return None
