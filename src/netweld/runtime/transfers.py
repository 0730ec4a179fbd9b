"""Arrays into and out of a frame. Nothing reaches native code before its rank is checked."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from netweld.errors import InputError
from netweld.program.arrays import Array
from netweld.program.script import Transfer
from netweld.runtime.native import address_of

# What a run holds in Python, by `Transfer.key`.
Objects = dict[int, Any]


def send(transfer: Transfer, given: Any, objects: Objects, subject: str) -> Sequence[int]:
    """Gives the transfer's slots: an address and the sizes."""
    objects[transfer.key] = given
    if transfer.rank is None:
        return [0]
    if not isinstance(given, np.ndarray) or given.ndim != transfer.rank:
        found = f"shape {list(given.shape)}" if isinstance(given, np.ndarray) else "no shape"
        raise InputError(f"{subject} has {found}, but must have rank {transfer.rank}")
    if transfer.storage is None:
        return 0, *given.shape
    stored = objects[transfer.key] = np.asarray(given, transfer.storage, order="C")
    return address_of(stored), *given.shape


def fetch(transfer: Transfer, slots: Sequence[int], objects: Objects) -> Any:
    """A tensor in native memory is copied, since that memory is used again."""
    if transfer.storage is None:
        return objects[transfer.key]
    array = np.empty(slots[1:], transfer.storage)
    ctypes.memmove(address_of(array), slots[0], array.nbytes)
    return as_declared(transfer, array)


def among_weights(transfer: Transfer, slots: Sequence[int], pack: Array) -> Array:
    array = np.ndarray(slots[1:], transfer.storage, pack, slots[0] - address_of(pack))
    array.flags.writeable = False
    return as_declared(transfer, array)


def as_declared(transfer: Transfer, array: Array) -> Array:
    if transfer.dtype == transfer.storage:
        return array
    with np.errstate(over="ignore"):
        return array.astype(transfer.dtype)


def copied(result: Any) -> Any:
    if isinstance(result, list):
        return list(map(copied, result))
    return np.array(result, order="C") if isinstance(result, np.ndarray) else result
