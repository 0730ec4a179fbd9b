"""The names of ONNX Runtime's inner modules, which libraries import from.

The imports are relative, because this package is also loaded as `onnxruntime.capi`.
"""

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
