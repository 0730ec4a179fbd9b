"""Descriptions of the kernels that write or read at places that their data names."""

from dataclasses import dataclass
from typing import Annotated

from netweld.program.expression import Expr
from netweld.program.kernels import Kernel, Nest
from netweld.program.roles import Role
from netweld.program.view import View


@dataclass(frozen=True)
class Scatter(Kernel):
    """Writes the formula `offset` elements past each position, or combines it by `op`.

    The nest gives a task the whole of each axis along which two writes can meet, so they are made
    in order. It counts the last axis in vectors only if it goes `by_vectors`.
    """

    output: Annotated[View, Role.WRITTEN]
    offset: Expr
    op: str | None
    nest: Nest
    by_vectors: bool


@dataclass(frozen=True)
class Bins:
    """How a region is cut into bins: its corners are scaled, and moved if `half_pixel`.

    A bin is the mean of `samples` bilinear samples each way, or of one per pixel if that is 0.
    With `largest`, it is the largest of their weighted terms. With `whole_pixels`, the corners are
    rounded, and it is the largest pixel that it touches, or 0.
    """

    scale: float
    half_pixel: bool
    samples: int
    largest: bool
    whole_pixels: bool = False


@dataclass(frozen=True)
class Regions(Kernel):
    """Resamples boxes of a source of (image, height, width, channels). A task is a row of bins.

    `boxes` are (region, 4), as left, top, right and bottom, and `images` gives each one's image.
    """

    source: View
    boxes: View
    images: Expr
    bins: Bins
    blocks: tuple[int, ...]
