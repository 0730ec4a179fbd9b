"""Rules for TFLite and Circle ops. Importing a family registers it."""

from netweld.rewrite.tflite import (
    activations,
    affine,
    cleanup,
    constants,
    convolutions,
    fully_connected,
    gates,
    hinges,
    no_ops,
    normalization,
    reductions,
    transposes,
    views,
)
from netweld.rewrite.tflite.files import bodies, finish

__all__ = [
    "activations",
    "affine",
    "bodies",
    "cleanup",
    "constants",
    "convolutions",
    "finish",
    "fully_connected",
    "gates",
    "hinges",
    "no_ops",
    "normalization",
    "reductions",
    "transposes",
    "views",
]
