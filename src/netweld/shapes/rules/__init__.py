"""Shape and value rules, one module per op family. Importing this fills the registry."""

from netweld.shapes.rules import (
    arithmetic,
    classical,
    control,
    elementwise,
    generators,
    indexing,
    joining,
    linear,
    reductions,
    reshaping,
    resizing,
    sequences,
    signals,
    slicing,
    windows,
)

__all__ = [
    "arithmetic",
    "classical",
    "control",
    "elementwise",
    "generators",
    "indexing",
    "joining",
    "linear",
    "reductions",
    "reshaping",
    "resizing",
    "sequences",
    "signals",
    "slicing",
    "windows",
]
