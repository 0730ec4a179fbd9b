"""The cache's files: written atomically, bounded in size, and shared without locks.

A file is never changed in place, so a process that has mapped one keeps what it checked.
"""

import os
import re
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

from netweld.errors import InputError
from netweld.process import handles, signals

ENTRY, WEIGHTS, _NOTE, _DRAFT = ".entry", ".weights", ".note", ".draft"
_DEFAULT_MEGABYTES = 4096
_MAX_FILES = 2000
_ABANDONED_SECONDS = 3600
# The folder may be one that the user keeps other things in.
_OWN_NAME = re.compile(rf"[0-9a-f]{{64}}({ENTRY}|{WEIGHTS}|{_NOTE}|{_DRAFT})")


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
        if name.endswith(ENTRY):
            _trim()


def read_note(key: str) -> bytes | None:
    with suppress(OSError), open_file(key + _NOTE) as file:
        stored, content = file.read(4), file.read()
        if stored == _note_checksum(key, content):
            return content
    return None


def write_note(key: str, content: bytes) -> None:
    write_file(key + _NOTE, [_note_checksum(key, content), content])


def _note_checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(key.encode() + content).to_bytes(4)


def files() -> list[tuple[Path, os.stat_result]]:
    """The one used last comes first."""
    found = []
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(location()) as listing:
        for item in listing:
            with suppress(FileNotFoundError):
                if _OWN_NAME.fullmatch(item.name):
                    found.append((Path(item), item.stat()))
    return sorted(found, key=lambda file: -file[1].st_mtime_ns)


def clear() -> None:
    for path, _ in files():
        with suppress(FileNotFoundError):
            handles.delete(path)


def _trim() -> None:
    room, now = limit_bytes(), time.time()
    for number, (path, status) in enumerate(files()):
        if path.suffix == _DRAFT:
            keep = now - status.st_mtime < _ABANDONED_SECONDS
        else:
            keep = number < _MAX_FILES and status.st_size <= room
            room -= status.st_size if keep else 0
        if not keep:
            with suppress(OSError):
                handles.delete(path)
