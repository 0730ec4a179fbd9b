"""A model as it was when `compile` was called, whatever its owner does to it afterwards.

A session goes back to its model to compile a variant and to be pickled.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import weakref
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from netweld.errors import InputError, ModelError, UnsupportedError
from netweld.pipeline.cache import folder, keys
from netweld.process.handles import open_shared

if TYPE_CHECKING:
    import onnx_ir as ir

    from netweld.formats import ModelSource

# A smaller file is kept in memory. A larger one is kept open, which outlasts its name.
_COPIED_BYTES = 16 << 20
# A larger model pickles as its path.
_PICKLED_BYTES = 1 << 30


@dataclass(frozen=True)
class MemorySource:
    """`data` holds the external data files, by their location.

    Pickles from version 0.1 call this class, and `snapshot`, by name.
    """

    content: bytes
    data: dict[str, bytes]
    digest: str

    def load(self) -> ir.Model:
        from netweld import files, formats

        if not self.data:
            return formats.load(self.content)
        # The data files are mapped, so the model outlives the folder.
        with files.scratch_folder() as scratch:
            name = f"{self.digest}.onnx"
            for location, content in {**self.data, name: self.content}.items():
                Path(scratch, location).parent.mkdir(parents=True, exist_ok=True)
                formats.write_atomically(Path(scratch, location), content)
            return formats.load(Path(scratch, name))

    def data_is_unchanged(self) -> bool:
        return True

    def portable(self) -> MemorySource:
        return self


class _File:
    """A file's identity at one moment."""

    def __init__(self, path: Path, *, keep: bool) -> None:
        self.path = path
        self._copy: bytes | None = None
        self._descriptor: int | None = None
        with open_shared(path) as file:
            status = os.fstat(file.fileno())
            self.size, self._stamp = status.st_size, keys.stamp(status)
            if keep and self.size <= _COPIED_BYTES:
                self._copy = file.read()
                self.digest = hashlib.sha256(self._copy).hexdigest()
                return
            self.digest = keys.file_digest(file)
            if keep:
                self._descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self._descriptor)

    def is_in_place(self) -> bool:
        with suppress(OSError):
            same_stamp = keys.stamp(self.path.stat()) == self._stamp
            if self._copy is not None:
                return same_stamp and self.path.read_bytes() == self._copy
            with self.path.open("rb") as file:
                return same_stamp or keys.file_digest(file) == self.digest
        return False

    def read(self) -> bytes:
        if self._copy is not None:
            return self._copy
        with suppress(OSError, ValueError):
            if self._descriptor is None:
                content = self.path.read_bytes()
            else:  # a mapping has no position that threads would share
                content = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)[:]
            if hashlib.sha256(content).hexdigest() == self.digest:
                return content
        raise ModelError(f"{self.path} has changed since it was compiled: compile it again")


class FileSource:
    """Only the model names its data files, so the cache keeps a note of them."""

    def __init__(self, path: Path) -> None:
        self._given, self._model = path, _File(path.absolute(), keep=True)
        self._homes = self._model.path.parent, path.resolve().parent
        self._note = keys.digest_of("data files", self._model.digest)
        self._data: dict[str, _File] = {}
        with suppress(OSError):
            self._find_data(json.loads(folder.read_note(self._note) or "[]"))

    @property
    def digest(self) -> str:
        if not self._data:
            return self._model.digest
        return keys.digest_of(self._model.digest, [(n, f.digest) for n, f in self._data.items()])

    def _find_data(self, locations: list[str]) -> None:
        """Where the reader would refuse a file, none is taken, and the cache misses."""
        found = {}
        for location in locations:
            beside, beside_target = (home / location for home in self._homes)
            path = beside if os.path.lexists(beside) else beside_target
            if not path.is_file() or not any(
                path.resolve().is_relative_to(home.resolve()) for home in self._homes
            ):
                raise FileNotFoundError(path)
            found[location] = _File(path, keep=False)
        self._data = found

    def load(self) -> ir.Model:
        from netweld import formats

        if self._model.is_in_place() and self.data_is_unchanged():
            # Messages name the file as the caller did, unless the working folder has changed.
            same = self._given.absolute() == self._model.path
            model = formats.load(self._given if same else self._model.path)
            if self._model.is_in_place():
                self._note_data(formats.source_files(model))
                return model
        return self._in_memory().load()

    def _note_data(self, paths: list[Path]) -> None:
        if paths and not self._data:
            for path in paths:
                home = next(home for home in self._homes if path.is_relative_to(home))
                self._data[str(path.relative_to(home))] = _File(path, keep=False)
            folder.write_note(self._note, json.dumps(list(self._data)).encode())

    def data_is_unchanged(self) -> bool:
        return all(file.is_in_place() for file in self._data.values())

    def _in_memory(self) -> MemorySource:
        data = {location: file.read() for location, file in self._data.items()}
        return MemorySource(self._model.read(), data, self.digest)

    def portable(self) -> MemorySource | Path:
        """What to send to another process."""
        size = sum(file.size for file in (self._model, *self._data.values()))
        return self._model.path if size > _PICKLED_BYTES else self._in_memory()


Source = MemorySource | FileSource


def snapshot(model: ModelSource | Source) -> Source:
    if isinstance(model, Source):
        return model
    if isinstance(model, str | os.PathLike):
        return _file_source(Path(model))
    is_bytes = isinstance(model, bytes | bytearray | memoryview)
    content = bytes(model) if is_bytes else _serialized(model)
    return MemorySource(content, {}, hashlib.sha256(content).hexdigest())


def _file_source(path: Path) -> FileSource:
    with suppress(OSError):
        if path.is_file():
            return FileSource(path)
    from netweld import formats

    formats.load(path)  # says what is wrong with it
    raise ModelError(f"cannot read {path}")


def _serialized(model: object) -> bytes:
    import onnx
    from google.protobuf.message import EncodeError

    if not isinstance(model, onnx.ModelProto):
        raise InputError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(model).__name__}"
        )
    try:
        return bytes(model.SerializeToString(deterministic=True))
    except (EncodeError, ValueError) as error:
        raise UnsupportedError(
            "the ModelProto is above 2 GB or nested too deeply to be copied: "
            "save it with external data, and pass its path"
        ) from error
