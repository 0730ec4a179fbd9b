"""A model to a TFLite or Circle file.

Tensors, buffers and operator codes keep their order; those that a rewrite left unused go, and
new ones come last. An untouched model therefore keeps every index.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import onnx_ir as ir

from netweld.errors import UnsupportedError
from netweld.formats.tflite import dialects, schema
from netweld.formats.tflite.encode import encode
from netweld.formats.tflite.metadata import with_origins
from netweld.formats.tflite.records import (
    Buffer,
    Dialect,
    FileRecord,
    Signature,
    Table,
    TensorRecord,
    file_record,
    is_flatbuffer_graph,
    operator_record,
    subgraph_record,
    tensor_record,
)
from netweld.formats.tflite.trailer import move_trailer

Item = TypeVar("Item")

_MAX_INLINE_BYTES = 2**31 - 2**26
"""A flatbuffer ends at 2 GB, and its tables need room too."""

_Outlier = tuple[Buffer, Table, str]
"""Data to store after the flatbuffer, and the table and field prefix that locate it."""


def write_model(model: ir.Model, target: Dialect) -> bytes:
    if not is_flatbuffer_graph(model):
        raise UnsupportedError(f"an ONNX model cannot be saved as {target}; save it as .onnx")
    file = file_record(model)
    tables = _FileTables(file, target)
    if target is not file.dialect:
        dialects.translate(tables.model, file.dialect, target)
    data = _with_outliers(tables.model, tables.outliers, target)
    return bytes(data + move_trailer(file.trailer, file.trailer_position, len(data)))


def _numbered(original: Sequence[Item], live: Iterable[Item]) -> dict[Item, int]:
    """Positions for the live items: the original ones in their order, then the new ones."""
    wanted = dict.fromkeys(live)
    ordered = dict.fromkeys([*(item for item in original if item in wanted), *wanted])
    return {item: position for position, item in enumerate(ordered)}


def _updated(table: Table, **vectors: list[Any]) -> Table:
    """A copy with new vectors; one that was absent and is empty stays absent."""
    return table | {k: v for k, v in vectors.items() if v or table[k] is not None}


def _live_tensors(graph: ir.Graph, signatures: list[Signature]) -> dict[TensorRecord, int]:
    record = subgraph_record(graph)
    values = [*graph.inputs, *graph.outputs]
    values += [value for node in graph for value in (*node.inputs, *node.outputs) if value]
    live = [*map(tensor_record, values), *record.spare_tensors]
    live += [tensor for node in graph for tensor in operator_record(node).intermediates or ()]
    live += [tensor for s in signatures for side in s.tensors.values() for tensor in side]
    live += [parameter for tensor in live for parameter in tensor.block_parameters.values()]
    return _numbered(record.tensors, live)


class _FileTables:
    def __init__(self, file: FileRecord, target: Dialect) -> None:
        self.outliers: list[_Outlier] = []
        self._tensors = [
            _live_tensors(graph, [s for s in file.signatures if s.table["subgraph_index"] == index])
            for index, graph in enumerate(file.graphs)
        ]
        metadata = with_origins(file, target)
        live = [*file.buffers[:1], *file.spare_buffers, *file.unnamed_metadata]
        live += [tensor.buffer for tensors in self._tensors for tensor in tensors]
        live += [buffer for _, buffer in metadata]
        # Buffer 0 stands for "no data", so a file that had no buffers gets an empty one first.
        reserved = file.buffers[:1] or [Buffer()]
        filled = [buffer for buffer in live if file.buffers or buffer.data is not None]
        self._buffers = _numbered(reserved + file.buffers, reserved + filled if filled else [])
        self._codes = self._live_codes(file)
        self._code_numbers = {id(code): number for number, code in enumerate(self._codes)}

        inline_bytes = sum(
            len(b.data) for b in self._buffers if b.data is not None and not b.by_offset
        )
        self.model = _updated(
            file.table,
            operator_codes=self._codes,
            subgraphs=list(map(self._subgraph, file.graphs, self._tensors)),
            buffers=[self._buffer(b, inline_bytes > _MAX_INLINE_BYTES) for b in self._buffers],
            metadata=[{"name": name, "buffer": self._buffers[b]} for name, b in metadata],
            metadata_buffer=[self._buffers[buffer] for buffer in file.unnamed_metadata],
            signature_defs=[self._signature(signature) for signature in file.signatures],
        )

    @staticmethod
    def _live_codes(file: FileRecord) -> list[Table]:
        used = [operator_record(node).code for graph in file.graphs for node in graph]
        once_used = {id(op.code) for g in file.graphs for op in subgraph_record(g).operators}
        original = file.table["operator_codes"] or []
        live = {id(code): code for code in used + [c for c in original if id(c) not in once_used]}
        return [live[key] for key in _numbered([id(code) for code in original], live)]

    def _buffer(self, buffer: Buffer, is_too_large: bool) -> Table:
        if buffer.data is None or not (buffer.by_offset or is_too_large):
            return {"data": buffer.data}
        table: Table = {"data": None}
        self.outliers.append((buffer, table, ""))
        return table

    def _subgraph(self, graph: ir.Graph, tensors: dict[TensorRecord, int]) -> Table:
        return _updated(
            subgraph_record(graph).table,
            tensors=[self._tensor(record, tensors) for record in tensors],
            inputs=[tensors[tensor_record(value)] for value in graph.inputs],
            outputs=[tensors[tensor_record(value)] for value in graph.outputs],
            operators=[self._operator(node, tensors) for node in graph],
        )

    def _tensor(self, record: TensorRecord, tensors: dict[TensorRecord, int]) -> Table:
        table: Table = record.table | {"buffer": self._buffers.get(record.buffer, 0)}
        if record.block_parameters:
            numbers = {field: tensors[tensor] for field, tensor in record.block_parameters.items()}
            parameters = table["quantization"]
            table["quantization"] = parameters | {"details": parameters["details"] | numbers}
        return table

    def _operator(self, node: ir.Node, tensors: dict[TensorRecord, int]) -> Table:
        record = operator_record(node)
        table = _updated(
            record.table,
            inputs=[
                -1 if value is None else tensors[tensor_record(value)] for value in node.inputs
            ],
            outputs=[tensors[tensor_record(value)] for value in node.outputs],
            intermediates=[tensors[tensor] for tensor in record.intermediates or ()],
        )
        table["opcode_index"] = self._code_numbers[id(record.code)]
        if record.large_options is not None:
            self.outliers.append((record.large_options, table, "large_custom_options_"))
        return table

    def _signature(self, signature: Signature) -> Table:
        tensors = self._tensors[signature.table["subgraph_index"]]
        sides = {
            side: [
                entry | {"tensor_index": tensors[record]}
                for entry, record in zip(signature.table[side] or (), records, strict=True)
            ]
            for side, records in signature.tensors.items()
        }
        return _updated(signature.table, **sides)


def _with_outliers(model: Table, outliers: list[_Outlier], target: Dialect) -> bytearray:
    """The flatbuffer, followed by the data that it locates by file offset."""
    contents = [b"" if buffer.data is None else buffer.data.data for buffer, _, _ in outliers]
    # Offsets are fixed-width, so a first encoding with placeholders has the final length.
    for (_, table, prefix), content in zip(outliers, contents, strict=True):
        table.update({f"{prefix}offset": 1, f"{prefix}size": len(content)})
    data = encode(model, target)
    if not outliers:
        return data
    flatbuffer_size = len(data)
    for (_, table, prefix), content in zip(outliers, contents, strict=True):
        data += bytes(-len(data) % schema.BUFFER_ALIGNMENT)
        table[f"{prefix}offset"] = len(data)
        data += content
    data[:flatbuffer_size] = encode(model, target)
    return data
