"""Training leaves subnormal weights in dead channels, and each can cost 100 cycles a product."""

import numpy as np

from netweld.graph.query import Array

_SIGN, _SMALLEST_NORMAL = 1 << 31, 1 << 23
# Beside a weight this large, a subnormal one is far below the rounding of a sum.
_DWARFING = 2.0**-40


def without_subnormals(weights: Array) -> Array:
    """The same array unless it has both subnormal entries and ordinary ones."""
    if weights.dtype != np.float32 or not weights.size:
        return weights
    # The least magnitude of each sign, in two quick passes.
    least = int(weights.view(np.uint32).min()), int(weights.view(np.int32).min()) + _SIGN
    if min(least) >= _SMALLEST_NORMAL:
        return weights
    sizes = np.abs(weights)
    subnormal = (sizes > 0) & (sizes < np.finfo(np.float32).tiny)
    if not subnormal.any() or not sizes.max() >= _DWARFING:
        return weights
    return np.where(subnormal, np.float32(0), weights)
