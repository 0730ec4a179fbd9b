"""Keeps Python's cycle collector from taking a tenth of the time to compile or optimize."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS_PER_COLLECTION = 100_000


@contextmanager
def collected_rarely() -> Iterator[None]:
    """For work that makes many objects which last, and would be searched again and again."""
    usual = gc.get_threshold()
    if not 0 < usual[0] < _OBJECTS_PER_COLLECTION:
        yield
        return
    try:
        gc.set_threshold(_OBJECTS_PER_COLLECTION, *usual[1:])
        yield
    finally:
        gc.set_threshold(*usual)
