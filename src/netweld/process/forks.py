"""Makes a fork safe while other threads are in netweld.

A child has only the thread that forked, so a lock that another one held stays held for ever. The
fork therefore waits for the locks that netweld cannot replace, and the child replaces the others.
"""

import os
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType
from weakref import WeakSet

# These lock themselves for a fork. Imported first, they do so after the wait below, so an import
# that it waits for can use them.
import logging  # noqa: F401  # isort: skip
import concurrent.futures.thread  # noqa: F401  # isort: skip

_POLL_SECONDS = 0.002
_forking = threading.local()


class Lock:
    """A reentrant lock that is free in a forked child."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_locks: WeakSet[Lock] = WeakSet()


def holds_python_lock(frame: FrameType | None) -> bool:
    """Whether netweld's code has led this stack into an import or a `cached_property`."""
    locked = False
    while frame is not None:
        code = frame.f_code
        if locked and frame.f_globals.get("__name__", "").partition(".")[0] == "netweld":
            return True
        locked |= code.co_filename == "<frozen importlib._bootstrap>"
        locked |= code.co_qualname == "cached_property.__get__"
        frame = frame.f_back
    return False


def _others_hold_python_locks() -> bool:
    stacks = sys._current_frames()
    del stacks[threading.get_ident()]
    return any(map(holds_python_lock, stacks.values()))


def _before_fork() -> None:
    held = _forking.held = ExitStack()
    while True:
        ffi = sys.modules.get("llvmlite.binding.ffi")
        if hasattr(ffi, "lib"):
            held.enter_context(ffi.lib._lock)  # type: ignore[union-attr]
        if not _others_hold_python_locks():
            return
        held.close()  # an import may need LLVM
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    vars(_forking).pop("held", ExitStack()).close()


def _in_child() -> None:
    _after_fork()
    for lock in _locks:
        lock._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
