"""The geometry that convolutions and pools share."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.dims import Size, maximum
from netweld.graph.query import attribute
from netweld.lower.nodes.context import need
from netweld.program.kernels import Window
from netweld.program.view import Shape


def per_axis(node: ir.Node, name: str, count: int, default: int) -> list[int]:
    values = list(attribute(node, name) or [default] * count)
    need(len(values) == count and all(value >= default for value in values))
    return values


def auto_pad(node: ir.Node) -> str:
    return str(attribute(node, "auto_pad") or "NOTSET")


def stated_pads(node: ir.Node, rank: int) -> list[int]:
    return per_axis(node, "pads", 2 * rank, 0) if auto_pad(node) == "NOTSET" else [0] * 2 * rank


def first_share(node: ir.Node, total: Size) -> Size:
    return total // 2 if auto_pad(node) == "SAME_UPPER" else total - total // 2


def geometry(
    node: ir.Node, kernel: Sequence[int], source: Shape, output: Shape
) -> tuple[list[Window], list[Size]]:
    """A window per spatial axis, and the padding at its end."""
    rank = len(kernel)
    need(len(source) == len(output) == rank + 2 and rank > 0 and all(size > 0 for size in kernel))
    strides, dilations = (per_axis(node, name, rank, 1) for name in ("strides", "dilations"))
    pads = stated_pads(node, rank)
    windows: list[Window] = []
    ends: list[Size] = []
    for axis, steps in enumerate(zip(kernel, strides, dilations, strict=True)):
        before: Size = pads[axis]
        after: Size = pads[rank + axis]
        if auto_pad(node).startswith("SAME"):
            reach = (output[axis + 2] - 1) * strides[axis] + Window(*steps).span
            total = maximum(reach - source[axis + 2], 0)
            before = first_share(node, total)
            after = total - before
        windows.append(Window(*steps, before))
        ends.append(after)
    return windows, ends
