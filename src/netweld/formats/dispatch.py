"""Chooses the reader by a file's content and the writer by its suffix."""

import os
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from netweld.errors import InputError, ModelError, UnsupportedError
from netweld.files import write_atomically
from netweld.formats.impostors import refuse_impostor
from netweld.formats.onnx import read, write
from netweld.formats.onnx.external import DATA_FILES

ModelSource = str | os.PathLike[str] | bytes | onnx.ModelProto

_FORMAT = "netweld.source_format"
_IDENTIFIERS = {b"TFL3": ".tflite", b"CIR0": ".circle"}
_SUFFIXES = (".onnx", ".tflite", ".circle")
_NEUTRAL_SUFFIXES = ("", ".pb", ".bin")


def load(source: ModelSource) -> ir.Model:
    """A validated, topologically sorted model that shares nothing mutable with its source."""
    if isinstance(source, onnx.ModelProto):
        copy = onnx.ModelProto()
        copy.CopyFrom(source)
        return read.from_proto(copy, None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a model is a path, bytes or an onnx.ModelProto, not {type(source).__name__}"
        )
    path = Path(source)
    try:
        return _from_file(path)
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from error
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{path}: {error}") from error


def save(model: ir.Model, path: str | os.PathLike[str]) -> None:
    """Writes the model in the format that the suffix names, whole or not at all."""
    suffix = format_for(path, source_format(model))
    if suffix == ".onnx":
        write.save(model, Path(path))
        return
    from netweld.formats import tflite

    write_atomically(path, tflite.write(model, suffix))


def format_for(path: str | os.PathLike[str], default: str = ".onnx") -> str:
    """The format that a file of this name gets, as its usual suffix."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a model is saved to a path, not to {type(path).__name__}")
    suffix = Path(path).suffix.lower()
    if suffix in _NEUTRAL_SUFFIXES:
        return default
    if suffix not in _SUFFIXES:
        raise UnsupportedError(
            f"cannot write {path}: the suffix picks the format, and {suffix!r} "
            f"is none of {', '.join(_SUFFIXES)}"
        )
    return suffix


def source_format(model: ir.Model) -> str:
    """The format that the model was read from, as its usual suffix."""
    return str(model.meta.get(_FORMAT, ".onnx"))


def source_files(model: ir.Model) -> list[Path]:
    """The external data files that the model's weights are mapped from."""
    return list(model.meta.get(DATA_FILES, ()))


def _from_file(path: Path) -> ir.Model:
    if not path.is_file():
        path.stat()
        raise ModelError("this is a folder or a device, not a model file")
    with path.open("rb") as file:
        head = file.read(512)
    if head[4:8] in _IDENTIFIERS:
        return _from_flatbuffer(path.read_bytes())
    refuse_impostor(head)
    if path.suffix.lower() in _IDENTIFIERS.values() and not head.startswith(b"\x08"):
        raise ModelError("the file has no TFLite or Circle identifier: it is truncated or damaged")
    if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError("an ONNX file cannot exceed 2 GB: larger weights must be external data")
    # NumPy asks for huge pages, which spares most of the time to read a large file.
    return read.from_proto(read.parse(np.fromfile(path, np.uint8).data), path)


def _from_bytes(data: bytes) -> ir.Model:
    if data[4:8] in _IDENTIFIERS:
        return _from_flatbuffer(data)
    refuse_impostor(data[:512])
    return read.from_proto(read.parse(data), None)


def _from_flatbuffer(data: bytes) -> ir.Model:
    from netweld.formats import tflite

    model = tflite.read(data)
    model.meta[_FORMAT] = _IDENTIFIERS[data[4:8]]
    return model
