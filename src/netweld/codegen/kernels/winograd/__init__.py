"""Winograd convolution."""

from netweld.codegen.kernels.winograd.emitter import emit_winograd

__all__ = ["emit_winograd"]
