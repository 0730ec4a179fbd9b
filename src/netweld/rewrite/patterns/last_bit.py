"""The guard of every rule that changes how floats are rounded.

`Floor((x + 1) / 41 - 1)` is exact for whole numbers; with merged constants it is often off by one.
"""

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined


def magnified(value: ir.Value, context: Context) -> Declined | None:
    """Declines if a reader depends on the last bit of the value."""
    reader = context.rounding.against_regrouping(value)
    return Declined(f"the {reader} that follows would magnify any rounding") if reader else None


def magnified_fold(
    result: ir.Value, scale: Array | None, shift: Array | None, context: Context
) -> Declined | None:
    """For a layer's result. Scaling by a power of two rounds nothing, wherever it is done."""
    is_exact = shift is None and (scale is None or np.all(np.abs(np.frexp(scale)[0]) == 0.5))
    return None if is_exact else magnified(result, context)
