"""Every op that onnx.reference gets wrong, lacks at old opsets or computes too slowly."""

from netweld.evaluate.corrections import (
    arithmetic,
    control,
    convolution,
    creation,
    indexing,
    normalization,
    pooling,
    quantization,
    recurrent,
    resize,
    sampling,
    shaping,
)

__all__ = [
    "arithmetic",
    "control",
    "convolution",
    "creation",
    "indexing",
    "normalization",
    "pooling",
    "quantization",
    "recurrent",
    "resize",
    "sampling",
    "shaping",
]
