"""Writing files whole or not at all, and leaving no temporary one behind."""

import os
import secrets
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from netweld.errors import NetweldError
from netweld.process import handles, signals

Content = bytes | str | Callable[[BinaryIO], object]


def write_atomically(path: str | os.PathLike[str], content: Content) -> None:
    """Replaces the file by bytes, UTF-8 text, or what a function writes to the open file."""
    write_together({Path(path): content})


def write_together(files: Mapping[Path, Content]) -> None:
    """Writes every file aside, in order, and only then moves them all into place."""
    with signals.unwinding(), ExitStack() as cleanup:
        drafts: dict[Path, Path] = {}
        try:
            for path, content in files.items():
                if path.exists() and not path.is_file():
                    with path.open("wb") as device:  # a rename would destroy it
                        _fill(device, content)
                    continue
                drafts[path] = _scratch_beside(path, cleanup)
                _write_draft(drafts[path], content, path)
            with ExitStack() as undo:
                for position, (path, draft) in enumerate(drafts.items(), 1):
                    if position < len(drafts):
                        _set_aside(path, undo, cleanup)
                    handles.replace(draft, path)
                undo.pop_all()
        except OSError as error:
            raise NetweldError(f"cannot write {path}: {error.strerror or error}") from error


def _scratch_beside(path: Path, cleanup: ExitStack) -> Path:
    scratch = path.with_name(f".netweld-{secrets.token_hex(8)}.tmp")
    cleanup.callback(_discard, scratch)
    return scratch


def _discard(scratch: Path) -> None:
    with suppress(OSError):  # it was moved into place, or never made
        handles.delete(scratch)


def _write_draft(draft: Path, content: Content, destination: Path) -> None:
    with draft.open("xb") as file:
        _fill(file, content)
        file.flush()
        os.fsync(file.fileno())  # some file systems report a full disk only here
    if destination.exists():
        shutil.copymode(destination, draft)


def _fill(file: BinaryIO, content: Content) -> None:
    if callable(content):
        content(file)
    else:
        file.write(content.encode() if isinstance(content, str) else content)


def _set_aside(path: Path, undo: ExitStack, cleanup: ExitStack) -> None:
    """Arranges for the path to be as it is now, should a later file fail."""
    if path.exists():
        backup = _scratch_beside(path, cleanup)
        path.replace(backup)
        undo.callback(backup.replace, path)
    else:
        undo.callback(path.unlink, missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with signals.unwinding(), TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        yield Path(folder)
