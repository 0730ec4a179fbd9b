"""Packs of weights as files, named by their content: the data, its index, and the data's size.

A note lists the packs made from one model for one ISA, its **family**, for the next to share.
"""

import json
import mmap
import struct
import sys
from collections.abc import Iterable
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from netweld.pipeline.cache import folder
from netweld.program.weights import Pack

_SIZE = struct.Struct("<Q")
_PACKS_PER_FAMILY = 16
_mapped: WeakKeyDictionary[Pack, mmap.mmap] = WeakKeyDictionary()


def load(digest: str) -> Pack | None:
    """Its data is unchecked: whoever reads a part checks that."""
    with suppress(OSError, ValueError, struct.error):
        with folder.open_file(digest + folder.WEIGHTS) as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        (size,) = _SIZE.unpack(content[-_SIZE.size :])
        starts = json.loads(content[size : -_SIZE.size])
        pack = Pack(np.frombuffer(content, np.uint8, size), starts)
        if pack.digest == digest:
            _mapped[pack] = content
            return pack
    return None


def write(pack: Pack) -> None:
    parts = pack.data, json.dumps(pack.starts).encode(), _SIZE.pack(pack.data.nbytes)
    folder.write_file(pack.digest + folder.WEIGHTS, parts)


def is_mapped(pack: Pack) -> bool:
    return pack in _mapped


def page_out(pack: Pack) -> None:
    """A mapped pack stops counting as this process's memory, until it is read again."""
    if sys.platform != "win32" and pack in _mapped:
        _mapped[pack].madvise(mmap.MADV_DONTNEED)


def _digests(family: str) -> list[str]:
    return list(json.loads(folder.read_note(family) or "[]"))


def of_family(family: str) -> list[Pack]:
    return list(filter(None, map(load, _digests(family))))


def save(packs: Iterable[Pack], family: str) -> None:
    digests = _digests(family)
    for pack in packs:
        if pack not in _mapped or not load(pack.digest):
            write(pack)
        digests.append(pack.digest)
    latest = list(dict.fromkeys(digests))[-_PACKS_PER_FAMILY:]
    folder.write_note(family, json.dumps(latest).encode())
