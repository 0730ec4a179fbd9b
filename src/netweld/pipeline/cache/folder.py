"""The cache's files: written atomically, bounded in size, and shared without locks.

A file is never changed in place, so a process that has mapped one keeps what it checked.
"""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

from netweld.errors import InputError
from netweld.process import handles, signals

ENTRY, WEIGHTS, KERNEL, _NOTE, _DRAFT = ".entry", ".weights", ".kernel", ".note", ".draft"
_DEFAULT_MEGABYTES = 4096
# Of kernels, and of other files, so that the many kernels do not push those out.
_MAX_FILES = 2000
_ABANDONED_SECONDS = 3600
# The folder may be one that the user keeps other things in.
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}({ENTRY}|{WEIGHTS}|{KERNEL}|{_NOTE}|{_DRAFT})")


def location() -> Path:
    if chosen := os.environ.get("NETWELD_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))  # noqa: PTH111 (pathlib raises without a home)
    import platformdirs

    return platformdirs.user_cache_path("netweld")


def limit_bytes() -> int:
    text = os.environ.get("NETWELD_CACHE_MB", "").strip() or str(_DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise InputError(f"NETWELD_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) * 10**6


def open_file(name: str) -> BufferedReader:
    """Marks the file as used. Entries hold code, so another user's are not trusted."""
    if not limit_bytes():
        raise FileNotFoundError("the cache is turned off")
    path = location() / name
    if not handles.is_trusted(path):
        raise PermissionError(f"{path} belongs to another user")
    with suppress(OSError):
        os.utime(path)
    return handles.open_shared(path)


def write_file(name: str, parts: Iterable[Any]) -> None:
    """There is no fsync: readers check what they read, so a crash loses only this file."""
    views = [memoryview(part) for part in parts]
    size, folder = sum(view.nbytes for view in views), location()
    if size > limit_bytes():
        return
    draft = folder / (os.urandom(32).hex() + _DRAFT)
    with signals.unwinding(), suppress(OSError):
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            with draft.open("xb") as file:
                file.writelines(views)
            handles.replace(draft, folder / name)
        finally:
            draft.unlink(missing_ok=True)


def read_checked(name: str) -> bytes | None:
    with suppress(OSError), open_file(name) as file:
        stored, content = file.read(4), file.read()
        if stored == _checksum(name, content):
            return content
    return None


def write_checked(name: str, content: bytes) -> None:
    write_file(name, [_checksum(name, content), content])


def _checksum(name: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(4)


def read_note(key: str) -> bytes | None:
    return read_checked(key + _NOTE)


def write_note(key: str, content: bytes) -> None:
    write_checked(key + _NOTE, content)


def files() -> list[tuple[os.DirEntry[str], os.stat_result]]:
    """The one used last comes first."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(location()) as listing:
        for item in listing:
            with suppress(FileNotFoundError):
                if _OWN_NAME.fullmatch(item.name):
                    found.append((item, item.stat()))
    return sorted(found, key=lambda file: -file[1].st_mtime_ns)


def clear() -> None:
    for file, _ in files():
        with suppress(FileNotFoundError):
            handles.delete(Path(file))


def trim() -> None:
    """Deletes what was used longest ago, until the rest is within the limits."""
    room, now, counts = limit_bytes(), time.time(), Counter[bool]()
    with suppress(OSError):
        for file, status in files() if room else ():
            if file.name.endswith(_DRAFT):
                keep = now - status.st_mtime < _ABANDONED_SECONDS
            else:
                counts[is_kernel := file.name.endswith(KERNEL)] += 1
                keep = counts[is_kernel] <= _MAX_FILES and status.st_size <= room
                room -= status.st_size if keep else 0
            if not keep:
                with suppress(OSError):
                    handles.delete(Path(file))
