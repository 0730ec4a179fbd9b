"""Flatbuffer bytes to tables, with every offset checked.

The generated readers trust the file: they return short strings from a truncated one and skip
fields that they do not know. This one refuses the first and keeps or refuses the second.
"""

import struct
from bisect import bisect_right
from functools import cache
from typing import Any

import numpy as np

from netweld.errors import ModelError, UnsupportedError
from netweld.formats.tflite import schema
from netweld.formats.tflite.records import Dialect, OpaqueTable, Table
from netweld.graph.query import Array
from netweld.limits import check_node_count

_UOFFSET, _SOFFSET, _VTABLE_HEAD = struct.Struct("<I"), struct.Struct("<i"), struct.Struct("<HH")


@cache
def _scalar_format(dtype: str) -> struct.Struct:
    return struct.Struct("<" + {"int64": "q", "uint64": "Q"}.get(dtype, np.dtype(dtype).char))


class Decoder:
    def __init__(self, data: bytes, dialect: Dialect) -> None:
        self._data = data
        self._dialect = dialect
        self._extents: dict[int, int] = {}
        self._opaque: list[OpaqueTable] = []
        self._operators = 0
        self._strings: dict[int, bytes] = {}
        # Tables may be shared, so a small file can describe a huge tree. A real one spends
        # at least a 4-byte offset on each visit.
        self._visits_left = len(data) // 2

    @property
    def end(self) -> int:
        """Where the last byte that the model refers to ends."""
        return max(self._extents.values())

    def model(self) -> Table:
        model = self._table(self._follow(0, "the model"), "Model")
        starts = sorted(self._extents) if self._opaque else []
        for table in self._opaque:
            table.body = self._data[table.position : self._reach(table, starts)]
        return model

    def array(self, start: int, count: int, dtype: str, what: str) -> Array:
        self._claim(start, count * np.dtype(dtype).itemsize, what)
        return np.frombuffer(self._data, dtype, count, start)

    def _require(self, start: int, size: int, what: str) -> None:
        if start < 0 or start + size > len(self._data):
            raise ModelError(
                f"the {self._dialect} file is truncated or corrupt: {what} needs bytes "
                f"{start} to {start + size}, and the file has {len(self._data)}"
            )

    def _claim(self, start: int, size: int, what: str) -> None:
        self._require(start, size, what)
        self._extents[start] = max(start + size, self._extents.get(start, 0))

    def _unpack(self, layout: struct.Struct, position: int, what: str) -> tuple[Any, ...]:
        self._require(position, layout.size, what)
        return layout.unpack_from(self._data, position)

    def _follow(self, position: int, what: str) -> int:
        return position + int(self._unpack(_UOFFSET, position, what)[0])

    def _vtable(self, position: int, what: str) -> tuple[int, tuple[int, ...]]:
        """Where a table's vtable is, and the offset of each slot's field (0: absent)."""
        start = position - self._unpack(_SOFFSET, position, what)[0]
        size, table_size = self._unpack(_VTABLE_HEAD, start, what)
        self._visits_left -= 1 + size // 64
        if size < _VTABLE_HEAD.size or self._visits_left < 0:
            raise ModelError(f"the {self._dialect} file is corrupt: {what} is not a table")
        self._claim(start, size, what)
        self._claim(position, table_size, what)
        return start, struct.unpack_from(f"<{size // 2 - 2}H", self._data, start + 4)

    def _table(self, position: int, name: str) -> Table:
        layout = schema.layout(name, self._dialect)
        _, offsets = self._vtable(position, f"a {name} table")
        if any(offsets[len(layout) :]):
            raise UnsupportedError(
                f"a {name} table has more than the {len(layout)} fields that netweld knows: "
                f"the {self._dialect} file is corrupt, or its schema is newer"
            )
        table = schema.new_table(name, self._dialect)
        for (field, kind), offset in zip(layout.items(), offsets, strict=False):
            if offset:
                tag = table.get(f"{field}_type", 0)
                table[field] = self._field(position + offset, kind, tag, f"{name}.{field}")
        return table

    def _field(self, position: int, kind: schema.Kind, union_tag: int, what: str) -> Any:
        if isinstance(kind, schema.Scalar):
            return self._unpack(_scalar_format(kind.dtype), position, what)[0]
        target = self._follow(position, what)
        match kind:
            case schema.Vector():
                return self._vector(target, kind.dtype, what)
            case schema.String():
                return self._string(target, what)
            case schema.Child():
                return self._table(target, kind.table)
            case schema.Children():
                offsets = self._vector(target, "uint32", what).tolist()
                if kind.table == "Operator":
                    self._operators += len(offsets)
                    check_node_count(self._operators)
                return [
                    self._table(target + 4 * (index + 1) + offset, kind.table)
                    for index, offset in enumerate(offsets)
                ]
            case schema.Union():
                return self._member(target, kind.tables.get(union_tag), what) if union_tag else None

    def _vector(self, position: int, dtype: str, what: str) -> Array:
        (count,) = self._unpack(_UOFFSET, position, what)
        self._visits_left -= count // 4 if dtype == "int32" else 0
        self._claim(position, 4 + count * np.dtype(dtype).itemsize, what)
        return np.frombuffer(self._data, dtype, count, position + 4)

    def _string(self, position: int, what: str) -> bytes:
        if position not in self._strings:
            content = self._vector(position, "uint8", what).tobytes()
            self._claim(position, 4 + len(content) + 1, what)
            self._strings[position] = content
        return self._strings[position]

    def _member(self, position: int, name: str | None, what: str) -> Table | OpaqueTable:
        start, offsets = self._vtable(position, what)
        if name and not any(offsets[len(schema.layout(name, self._dialect)) :]):
            return self._table(position, name)
        table = OpaqueTable(self._data[start : start + 4 + 2 * len(offsets)], position)
        self._opaque.append(table)
        return table

    def _reach(self, table: OpaqueTable, starts: list[int]) -> int:
        """The end of the bytes that an unknown table may refer to.

        Offsets point forward, so a copy that runs to the end of everything that any of its
        words could point at stays valid wherever it is put.
        """
        end = self._extents[table.position]
        for position in range(table.position + 4, end - 3, 4):
            target = self._follow(position, "an options table")
            if target % 4 or target >= len(self._data):
                continue
            following = bisect_right(starts, target)
            before = starts[following - 1]
            if before == target:
                end = max(end, self._extents[before])
            elif self._extents[before] <= target:
                end = max(end, starts[following] if following < len(starts) else len(self._data))
        return end
