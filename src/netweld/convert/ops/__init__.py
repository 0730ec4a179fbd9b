"""The conversions, by op family. Importing a family registers it."""

from netweld.convert.ops import (
    blocks,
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
from netweld.convert.ops.lookups import looked_up

__all__ = [
    "blocks",
    "control",
    "convolution",
    "elementwise",
    "fused_activation",
    "indexing",
    "looked_up",
    "matrix",
    "padding",
    "reduction",
    "resampling",
    "shaping",
    "weights",
]
