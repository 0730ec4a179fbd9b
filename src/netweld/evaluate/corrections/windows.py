"""The geometry that convolutions and pools share."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, check_size, require
from netweld.graph.query import Array


@dataclass(frozen=True)
class Axis:
    """How windows cover one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    windows: int

    def positions(self) -> Array:
        """[window, tap] -> index into the unpadded input, which may lie outside it."""
        starts = np.arange(self.windows) * self.stride - self.before
        return np.add.outer(starts, np.arange(self.kernel) * self.dilation)

    def reach(self) -> int:
        """From the start of the first window to the end of the last."""
        return max(self.windows - 1, 0) * self.stride + (self.kernel - 1) * self.dilation + 1


def per_axis(op: Op, name: str, count: int, default: int) -> list[int]:
    values = list(op.get(name) or [default] * count)
    require(len(values) == count, f"{name} has {len(values)} entries, where {count} are needed")
    require(min(values, default=default) >= default, f"{name} {values} is too small")
    return values


def geometry(op: Op, sizes: Sequence[int], kernel: Sequence[int]) -> list[Axis]:
    rank = len(sizes)
    require(len(kernel) == rank > 0, f"a {len(kernel)}-D kernel does not fit {rank} spatial axes")
    strides, dilations = per_axis(op, "strides", rank, 1), per_axis(op, "dilations", rank, 1)
    auto_pad = op.get("auto_pad") or "NOTSET"
    pads = per_axis(op, "pads", 2 * rank, 0) if auto_pad == "NOTSET" else [0] * 2 * rank
    axes = []
    for index, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
        extent = (kernel[index] - 1) * dilations[index] + 1
        before, after = pads[index], pads[rank + index]
        if auto_pad.startswith("SAME"):
            total = max((-(-size // stride) - 1) * stride + extent - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        room = size + before + after - extent
        windows = int(room / stride) + 1  # truncated, so a pool's only window may overhang
        if op.get("ceil_mode"):
            windows = -(-room // stride) + 1
            if (windows - 1) * stride >= size + before:  # it would start in the padding
                windows -= 1
        require(windows >= 0, f"a window of {extent} does not fit a size of {size}")
        axes.append(Axis(size, kernel[index], stride, dilations[index], before, after, windows))
    return axes


def padded(x: Array, axes: Sequence[Axis], fill: Any) -> Array:
    """The input from the first window's start, and at least up to the last one's end."""
    widths = [(axis.before, max(axis.reach() - axis.before - axis.size, 0)) for axis in axes]
    if not any(map(any, widths)):
        return x
    shape = [*x.shape[:2], *(a.size + sum(w) for a, w in zip(axes, widths, strict=True))]
    check_size(shape, x.dtype)
    result = np.full(shape, fill, x.dtype)
    result[interior(axes)] = x
    return result


def interior(axes: Sequence[Axis]) -> tuple[Any, ...]:
    """The index of the input within its padding."""
    return (..., *(slice(axis.before, axis.before + axis.size) for axis in axes))


def taps(axes: Sequence[Axis]) -> Iterator[tuple[tuple[Any, ...], tuple[Any, ...]]]:
    """Each kernel position as an index of the weights, and of what it meets in the padded input."""
    for tap in itertools.product(*(range(axis.kernel) for axis in axes)):
        cuts = (
            slice(at * axis.dilation, at * axis.dilation + axis.windows * axis.stride, axis.stride)
            for at, axis in zip(tap, axes, strict=True)
        )
        yield (..., *tap), (..., *cuts)
