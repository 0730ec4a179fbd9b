"""The ops of `ai.onnx.ml`. Where their specification is silent, ONNX Runtime decides."""

from netweld.evaluate.ml import encoders, features, linear, support_vectors, trees

__all__ = ["encoders", "features", "linear", "support_vectors", "trees"]
