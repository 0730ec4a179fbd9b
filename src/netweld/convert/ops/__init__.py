"""The conversions, by op family. Importing a family registers it."""

from netweld.convert.ops import (
    control,
    convolution,
    elementwise,
    indexing,
    matrix,
    padding,
    reduction,
    resampling,
    shaping,
    weights,
)
from netweld.convert.ops.elementwise import fused_activation

__all__ = [
    "control",
    "convolution",
    "elementwise",
    "fused_activation",
    "indexing",
    "matrix",
    "padding",
    "reduction",
    "resampling",
    "shaping",
    "weights",
]
