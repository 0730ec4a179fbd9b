"""Metadata that names tensors or operators by position, and so must follow a rewrite."""

import struct
from collections.abc import Iterator

import numpy as np

from netweld.formats.tflite.records import (
    Buffer,
    Dialect,
    FileRecord,
    operator_record,
    subgraph_record,
    text,
)
from netweld.graph.origins import origins

SOURCE_TABLE, OP_TABLE = b"ONE_source_table", b"ONE_op_table"

_PLANS = (b"OfflineMemoryAllocation", b"ONE_execution_plan_table", b"model_control_dependencies")
"""Made for one list of ops and its tensors' lifetimes; renumbering would not make them true."""

Metadata = list[tuple[bytes | None, Buffer]]


def drop_stale_plans(file: FileRecord) -> list[str]:
    """Drops memory and execution plans after a rewrite, and returns their names."""
    stale = [text(name) for name, _ in file.metadata if name in _PLANS]
    file.metadata = [entry for entry in file.metadata if entry[0] not in _PLANS]
    return stale


def require_runtime(file: FileRecord, version: tuple[int, ...]) -> None:
    """Raises the oldest LiteRT release that the file claims to run on, if it names one."""
    for index, (name, buffer) in enumerate(file.metadata):
        if name != b"min_runtime_version" or buffer.data is None:
            continue
        parts = buffer.data.tobytes().rstrip(b"\0").split(b".")
        if all(part.isdigit() for part in parts) and tuple(map(int, parts)) < version:
            raised = ".".join(map(str, version)).encode().ljust(len(buffer.data), b"\0")
            file.metadata[index] = (name, _buffer(raised))


def with_origins(file: FileRecord, target: Dialect) -> Metadata:
    """The file's metadata, with Circle's two origin tables describing the main subgraph."""
    graph = file.graphs[0]
    stored = {name: buffer for name, buffer in file.metadata if name in (SOURCE_TABLE, OP_TABLE)}
    now, before = [operator_record(node) for node in graph], subgraph_record(graph).operators
    has_news = now != before if stored else target is Dialect.CIRCLE and set(now) != set(before)
    if not has_news:
        return file.metadata

    sources = dict(_entries(stored.get(SOURCE_TABLE), item_size=1))
    earlier = dict(_entries(stored.get(OP_TABLE), item_size=4))
    ids: dict[str, list[int]] = {}
    next_id = max(sources, default=-1) + 1
    for position, name in enumerate(file.operator_names):
        known = np.frombuffer(earlier.get(position, b""), "<u4").tolist()
        ids[name] = [source for source in known if source in sources]
        if not ids[name]:
            sources[next_id] = name.encode() + b"\0"
            ids[name] = [next_id]
            next_id += 1

    operators = {}
    for position, node in enumerate(graph):
        merged = sorted({source for name in origins(node) for source in ids.get(name, ())})
        operators[position] = np.array(merged, "<u4").tobytes()
    return [
        *(entry for entry in file.metadata if entry[0] not in stored),
        (SOURCE_TABLE, _table(sources, item_size=1)),
        (OP_TABLE, _table(operators, item_size=4)),
    ]


def _entries(buffer: Buffer | None, item_size: int) -> Iterator[tuple[int, bytes]]:
    """An origin table is a count, then for each entry an id, a length and that many items."""
    data = b"" if buffer is None or buffer.data is None else buffer.data.tobytes()
    position = 4
    while position + 8 <= len(data):
        key, length = struct.unpack_from("<II", data, position)
        start, position = position + 8, position + 8 + length * item_size
        if position <= len(data):
            yield key, data[start:position]


def _table(entries: dict[int, bytes], item_size: int) -> Buffer:
    rows = [
        struct.pack("<II", key, len(items) // item_size) + items for key, items in entries.items()
    ]
    return _buffer(struct.pack("<I", len(rows)) + b"".join(rows))


def _buffer(data: bytes) -> Buffer:
    return Buffer(np.frombuffer(data, np.uint8))
