"""Files that stay open or mapped while their names change, which Windows forbids by default."""

import os
import sys
from io import BufferedReader
from pathlib import Path

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _SHARE_READ_WRITE_DELETE = 7

    def open_shared(path: Path) -> BufferedReader:
        """For reading. The file can still be renamed and deleted, even once it is mapped."""
        options = _SHARE_READ_WRITE_DELETE, 0, _winapi.OPEN_EXISTING, 0, 0
        handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, *options)
        return os.fdopen(msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT), "rb")

    def delete(path: Path) -> None:
        """A file that is mapped goes once nothing maps it."""
        try:
            path.unlink()
        except PermissionError:
            os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))

    def replace(source: Path, target: Path) -> None:
        """A target that is open cannot be replaced, but it can be moved out of the way."""
        try:
            source.replace(target)
        except PermissionError:
            aside = target.replace(source.with_stem(os.urandom(32).hex()))
            try:
                source.replace(target)
            except OSError:
                aside.replace(target)
                raise
            delete(aside)

    def is_trusted(path: Path) -> bool:
        return True  # a user's folders are closed to other users

else:
    delete, replace = Path.unlink, Path.replace

    def open_shared(path: Path) -> BufferedReader:
        return path.open("rb")

    def is_trusted(path: Path) -> bool:
        """Whether the file is this user's or root's."""
        return path.stat().st_uid in (os.geteuid(), 0)
