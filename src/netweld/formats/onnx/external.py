"""Weights that live in files beside the model."""

import mmap
import os
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx

from netweld.errors import ModelError
from netweld.graph.query import Array
from netweld.process.handles import open_shared

MODEL_FILE = "netweld.model_file"
DATA_FILES = "netweld.data_files"

# A mapping holds a file descriptor, and a model may keep each of its tensors in a file of its own.
_SMALLEST_MAPPED, _MOST_MAPPED = 1 << 20, 200


class DataFiles:
    """Maps each of a model's data files once, and hands out views of them."""

    def __init__(self, model_path: Path | None) -> None:
        self._model_path = model_path
        self._contents: dict[str, Array] = {}
        self._mapped = 0
        self.paths: list[Path] = []

    def view(self, tensor: onnx.TensorProto, size: int) -> Array:
        """The tensor's `size` bytes, read-only, and not yet paged in if its file is large."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        subject = f"external data {location!r} of tensor {tensor.name!r}"
        try:
            offset, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
        except ValueError:
            raise ModelError(f"{subject} has an offset or length that is no number") from None
        if location not in self._contents:
            self._contents[location] = self._map(self._resolve(location, subject), subject)
        content = self._contents[location]
        if length < size or offset < 0 or offset + size > content.size:
            held = max(0, min(length, content.size - offset))
            raise ModelError(
                f"{subject} is shorter than its shape: {held:,} bytes at offset {offset:,}, "
                f"where {size:,} are needed"
            )
        return content[offset : offset + size]

    def _resolve(self, location: str, subject: str) -> Path:
        text = PureWindowsPath(location)  # reads both kinds of separator
        if text.anchor or ".." in text.parts:
            raise ModelError(f"{subject} is outside the model's folder")
        if not text.parts or "\0" in location:
            raise ModelError(f"{subject} has no valid file name")
        if self._model_path is None:
            raise ModelError(f"{subject} cannot be found from a model in memory: pass its path")
        folder = self._model_path.absolute().parent
        path = folder.joinpath(*text.parts)
        target = Path(os.path.realpath(path))
        # The Hugging Face cache links both the model and its data into one folder of blobs.
        homes = (folder.resolve(), self._model_path.resolve().parent)
        if not os.path.lexists(path):
            path = homes[1].joinpath(*text.parts)
            target = Path(os.path.realpath(path))
        if not any(target.is_relative_to(home) for home in homes):
            raise ModelError(f"{subject} is a link that leads outside the model's folder")
        if not target.is_file():
            raise ModelError(f"{subject} is missing: expected the file {folder / location}")
        return path

    def _map(self, path: Path, subject: str) -> Array:
        self.paths.append(path)
        try:
            with open_shared(path) as file:
                head = file.read(64)
                if head.startswith(b"version https://git-lfs"):
                    raise ModelError(f"{subject} is a Git LFS pointer: run `git lfs pull`")
                content: bytes | mmap.mmap
                if path.stat().st_size < _SMALLEST_MAPPED or self._mapped == _MOST_MAPPED:
                    content = head + file.read()
                else:
                    content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                    self._mapped += 1
        except OSError as error:
            raise ModelError(f"cannot read {subject}: {error.strerror}") from error
        return np.frombuffer(content, np.uint8)
