"""Every op that onnx.reference gets wrong, lacks at old opsets or computes too slowly."""

from netweld.evaluate.corrections import control

__all__ = ["control"]
