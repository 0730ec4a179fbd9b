"""Memory that starts on a cache line."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
LINE_BYTES = 64


def aligned_bytes(size: int, *, zeroed: bool = False) -> Array:
    memory = (np.zeros if zeroed else np.empty)(size + LINE_BYTES, np.uint8)
    skipped = -memory.ctypes.data % LINE_BYTES
    return memory[skipped : skipped + size]


def whole_lines(size: int) -> int:
    return -(-size // LINE_BYTES) * LINE_BYTES
