"""Rules for TFLite and Circle ops. Importing a family registers it."""

from netweld.rewrite.tflite import activations, affine, cleanup, convolutions, views
from netweld.rewrite.tflite.files import bodies, finish

__all__ = ["activations", "affine", "bodies", "cleanup", "convolutions", "finish", "views"]
