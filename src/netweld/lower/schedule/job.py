"""A dense convolution or matrix product, over axes (*outer, *pixels, channels)."""

import math
from dataclasses import dataclass

from netweld.dims import Size, product
from netweld.lower.schedule.packing import Filters
from netweld.program.dots import FMA, Dot
from netweld.program.expression import Expr
from netweld.program.kernels import Window
from netweld.program.view import View


@dataclass(frozen=True)
class Product:
    """Constant weights come with one outer axis, the groups.

    A source of integers has a scalar `zero` point, which padding reads.
    """

    source: View
    weights: Filters | View
    windows: tuple[Window, ...]
    padded: bool
    output: View
    formula: Expr
    prologue: Expr | None = None
    zero: Expr | None = None
    dot: Dot = FMA
    limits: View | None = None

    @property
    def is_pointwise(self) -> bool:
        return not self.padded and all(window == Window() for window in self.windows)

    @property
    def pixel_axes(self) -> range:
        return range(self.output.rank - 1 - len(self.windows), self.output.rank - 1)

    @property
    def pixels(self) -> Size:
        return product(self.output.shape[axis] for axis in self.pixel_axes)

    @property
    def taps(self) -> int:
        return math.prod(window.size for window in self.windows)

    @property
    def depth(self) -> Size:
        """The steps of one sum."""
        return self.dot.steps(self.source.shape[-1]) * self.taps

    @property
    def flops(self) -> Size:
        return 2 * product(self.output.shape) * self.source.shape[-1] * self.taps
