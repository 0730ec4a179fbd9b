"""Tables to flatbuffer bytes."""

import struct
from typing import Any

import flatbuffers
import numpy as np

from netweld.formats.tflite import schema
from netweld.formats.tflite.records import Dialect, OpaqueTable, Table


def encode(model: Table, dialect: Dialect) -> bytearray:
    data_size = sum(len(b["data"]) for b in model["buffers"] or () if b["data"] is not None)
    encoder = _Encoder(dialect, data_size)
    encoder.builder.Finish(encoder.table(model, "Model"), dialect.value)
    return bytearray(encoder.builder.Output())


class _Encoder:
    def __init__(self, dialect: Dialect, size_hint: int) -> None:
        self.builder = flatbuffers.Builder(size_hint + 1024)
        self._dialect = dialect

    def table(self, table: Table, name: str) -> int:
        layout = schema.layout(name, self._dialect)
        fields: list[tuple[int, str, Any, float]] = []
        for slot, (field, kind) in enumerate(layout.items()):
            content = table.get(field)
            if content is None:
                continue
            if isinstance(kind, schema.Scalar):
                fields.append((slot, kind.dtype, content, kind.default))
            else:
                fields.append(
                    (slot, "", self._object(content, kind, table.get(f"{field}_type")), 0)
                )
        # Widest first, so that the table needs no padding.
        fields.sort(key=lambda field: -np.dtype(field[1] or "uint32").itemsize)
        self.builder.StartObject(len(layout))
        for slot, dtype, content, default in fields:
            method = f"Prepend{dtype.capitalize() or 'UOffsetTRelative'}Slot"
            getattr(self.builder, method)(slot, content, default)
        return int(self.builder.EndObject())

    def _object(self, content: Any, kind: schema.Kind, union_tag: Any) -> int:
        match kind:
            case schema.Vector():
                array = np.ascontiguousarray(content, kind.dtype)
                self.builder.Prep(kind.alignment, array.nbytes)
                return int(self.builder.CreateNumpyVector(array))
            case schema.Child():
                return self.table(content, kind.table)
            case schema.Children():
                children = [self.table(child, kind.table) for child in content]
                self.builder.StartVector(4, len(children), 4)
                for child in reversed(children):
                    self.builder.PrependUOffsetTRelative(child)
                return int(self.builder.EndVector())
            case schema.Union() if isinstance(content, OpaqueTable):
                return self._opaque(content)
            case schema.Union():
                return self.table(content, kind.tables[union_tag])
            case _:
                return int(self.builder.CreateSharedString(content))

    def _opaque(self, table: OpaqueTable) -> int:
        """Embeds the vtable and the table in a byte vector, aligned as they were."""
        padding = (table.position - len(table.vtable)) % schema.BUFFER_ALIGNMENT
        head = bytes(padding) + table.vtable
        blob = head + struct.pack("<i", len(table.vtable)) + table.body[4:]
        self.builder.Prep(schema.BUFFER_ALIGNMENT, len(blob))
        # The builder counts from the file's end, and a vector starts with its length.
        return int(self.builder.CreateByteVector(blob)) - 4 - len(head)
