"""Memory for new weights, so that folding a model larger than RAM does not hold it all."""

import math
import mmap
import tempfile
from typing import Any

import numpy as np

from netweld.errors import NetweldError
from netweld.graph.memory import release_pages
from netweld.graph.query import Array

_SMALL_BYTES = 4096
_ALIGNMENT = 64


class Storage:
    """Hands out heap memory up to a quota, then pages of unlinked temporary files."""

    def __init__(self, heap_bytes: int = 256 << 20, segment_bytes: int = 256 << 20) -> None:
        self._heap_left = heap_bytes
        self._segment_bytes = segment_bytes
        self._segment: Array = np.empty(0, np.uint8)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size <= max(self._heap_left, _SMALL_BYTES) or dtype.hasobject:
            self._heap_left -= size
            return np.empty(shape, dtype)
        if size > len(self._segment):
            self._segment = _map_temporary_file(max(size, self._segment_bytes))
        taken = self._segment[:size]
        self._segment = self._segment[size + -size % _ALIGNMENT :]
        return taken.view(dtype).reshape(shape)

    def copy(self, array: Array) -> Array:
        kept = self.empty(array.shape, array.dtype)
        kept[...] = array
        release_pages(array)
        release_pages(kept)
        return kept


def _map_temporary_file(size: int) -> Array:
    try:
        with tempfile.TemporaryFile() as file:
            # Written out, not sparse: on a full disk a sparse mapping kills the process.
            block = bytes(1 << 20)
            for _ in range(-(-size // len(block))):
                file.write(block)
            file.flush()
            return np.frombuffer(mmap.mmap(file.fileno(), size), np.uint8)
    except OSError as error:
        raise NetweldError(
            f"cannot hold the folded weights in {tempfile.gettempdir()}: {error.strerror}; "
            "set TMPDIR to a folder with more room"
        ) from error
