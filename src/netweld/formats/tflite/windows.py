"""The sliding window of a convolution or pool, and what SAME padding means for it."""

from collections.abc import Sequence
from dataclasses import dataclass

import onnx_ir as ir

from netweld.dims import Size
from netweld.errors import ModelError
from netweld.formats.tflite.records import option

SAME, VALID = 0, 1


@dataclass(frozen=True)
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]

    def __post_init__(self) -> None:
        if min(*self.kernel, *self.strides, *self.dilations) < 1:
            raise ModelError("its kernel, strides and dilations must be positive")

    @property
    def extents(self) -> list[int]:
        return [(k - 1) * gap + 1 for k, gap in zip(self.kernel, self.dilations, strict=True)]


def window_of(node: ir.Node, kernel: Sequence[int]) -> Window:
    axes = "dhw"[-len(kernel) :]
    return Window(
        list(kernel),
        [option(node, f"stride_{axis}") for axis in axes],
        [option(node, f"dilation_{axis}_factor", 1) for axis in axes],
    )


def same_padding(sizes: Sequence[Size], window: Window) -> list[tuple[int, int]] | None:
    """The padding before and after each axis; None if it changes with a size that is open."""
    pads = []
    for size, stride, extent in zip(sizes, window.strides, window.extents, strict=True):
        remainder = 0 if extent == 1 else size % stride
        if not isinstance(remainder, int):
            return None
        total = max(extent - (remainder or stride), 0)
        pads.append((total // 2, total - total // 2))
    return pads
