"""Weights that are mapped from a file."""

import mmap

import numpy as np

from netweld.graph.query import Array


def release_pages(array: Array) -> None:
    """Let go of the pages that using a mapped array brought in; they can be read again."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    mapping = owner.obj if isinstance(owner, memoryview) else None
    if isinstance(mapping, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
