"""The conversions, by op family. Importing a family registers it."""

from netweld.convert.ops import (
    blocks,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    lstm,
    matrix,
    padding,
    recurrent,
    reduction,
    resampling,
    scattering,
    shaping,
    spectra,
    weights,
)
from netweld.convert.ops.elementwise import fused_activation
from netweld.convert.ops.lookups import looked_up

__all__ = [
    "blocks",
    "control",
    "convolution",
    "detection",
    "elementwise",
    "fused_activation",
    "indexing",
    "looked_up",
    "lstm",
    "matrix",
    "padding",
    "recurrent",
    "reduction",
    "resampling",
    "scattering",
    "shaping",
    "spectra",
    "weights",
]
