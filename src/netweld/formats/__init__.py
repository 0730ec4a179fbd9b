"""Files to and from the graph, losing nothing."""

from netweld.files import write_atomically
from netweld.formats.dispatch import (
    ModelSource,
    format_for,
    load,
    save,
    source_files,
    source_format,
)
from netweld.formats.onnx.write import to_proto

__all__ = [
    "ModelSource",
    "format_for",
    "load",
    "save",
    "source_files",
    "source_format",
    "to_proto",
    "write_atomically",
]
