"""The lowering of each op, by family. Importing this fills the registry."""

from netweld.lower.ops import (
    convolution,
    elementwise,
    indexing,
    joining,
    matmul,
    normalization,
    padding,
    pooling,
    reduction,
    reshaping,
    resizing,
    slicing,
)

__all__ = [
    "convolution",
    "elementwise",
    "indexing",
    "joining",
    "matmul",
    "normalization",
    "padding",
    "pooling",
    "reduction",
    "reshaping",
    "resizing",
    "slicing",
]
