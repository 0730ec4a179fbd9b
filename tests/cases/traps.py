"""Tiny valid ONNX models that trip careless graph optimizers.

``TRAPS[name]()`` returns ``(ModelProto, [feed, ...])``; data is seeded from the name.
The truth is ONNX Runtime with optimizations off. Attributes on each registered function:

    keeps    optional ``f(optimized_model) -> bool``: structure that has to survive
    oracle   "ort" (default), "reference" (ORT refuses it or departs from the spec), "random"
             (two runs must differ; values are not compared) or "none" (nothing can run it)
    tol      rtol and atol for float outputs
    external save it with external data, optimize file to file into another folder

In the model text, ``[#4]`` is short for four unnamed dimensions, ``[?,?,?,?]``.
"""

from tests.cases.building import TRAPS
from tests.cases.trap_families import (  # noqa: F401
    affine,
    algebra,
    batch_norm,
    blocked_layout,
    control_flow,
    file_size,
    geometry,
    interface,
    shapes,
)

__all__ = ["TRAPS"]
