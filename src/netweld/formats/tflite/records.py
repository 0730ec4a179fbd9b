"""What a TFLite or Circle file holds beyond the graph's structure.

Each value, node, graph and model carries its record in `meta`. Where the file has an index, a
record holds the object itself, so that the writer can number everything afresh.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import onnx_ir as ir

from netweld.graph.query import Array

DOMAIN = "tflite"
CUSTOM_DOMAIN = "tflite.custom"
RECORD = "netweld.tflite"

Table = dict[str, Any]
"""A flatbuffer table by field name. An absent scalar holds its default, anything else None."""


class Dialect(Enum):
    """The two formats, by file identifier."""

    TFLITE = b"TFL3"
    CIRCLE = b"CIR0"

    def __str__(self) -> str:
        return "TFLite" if self is Dialect.TFLITE else "Circle"


@dataclass
class OpaqueTable:
    """A table of a newer schema, kept as bytes together with what it may point at."""

    vtable: bytes
    position: int
    body: bytes = b""


@dataclass(eq=False)
class Buffer:
    data: Array | None = None
    by_offset: bool = False
    """Stored after the flatbuffer, as in files above 2 GB."""
    tensor_count: int = 0
    """How many tensors of the file, as it was read, share the data."""


@dataclass(eq=False)
class TensorRecord:
    table: Table
    buffer: Buffer
    block_parameters: dict[str, "TensorRecord"] = field(default_factory=dict)
    """The tensors that hold the scales and zero points of blockwise quantization."""

    @property
    def is_quantized(self) -> bool:
        parameters = self.table["quantization"]
        if parameters is None:
            return False
        has_scale = parameters["scale"] is not None and len(parameters["scale"]) > 0
        return has_scale or parameters["details"] is not None


@dataclass(eq=False)
class OperatorRecord:
    table: Table
    code: Table
    intermediates: list[TensorRecord] | None = None
    large_options: Buffer | None = None

    @property
    def is_opaque(self) -> bool:
        """Whether the op has options that a newer schema defines."""
        fields = ("builtin_options", "builtin_options_2")
        return any(isinstance(self.table[name], OpaqueTable) for name in fields)


@dataclass(eq=False)
class SubgraphRecord:
    table: Table
    tensors: list[TensorRecord]
    operators: list[OperatorRecord]
    """In the file's order, as `tensors` is."""
    spare_tensors: set[TensorRecord]
    """Tensors that the file lists although nothing uses them."""
    file: "FileRecord" = field(init=False, repr=False)
    frozen_because: str | None = None
    """Why no rule may touch the subgraph."""


@dataclass(eq=False)
class Signature:
    table: Table
    tensors: dict[str, list[TensorRecord]]
    """The tensors behind the table's "inputs" and "outputs"."""


@dataclass(eq=False)
class FileRecord:
    dialect: Dialect
    content: bytes = field(repr=False)
    """The file as it was read."""
    table: Table
    graphs: list[ir.Graph]
    """Every subgraph. Ops name them by position, so the list never changes."""
    buffers: list[Buffer]
    spare_buffers: set[Buffer]
    metadata: list[tuple[bytes | None, Buffer]]
    unnamed_metadata: list[Buffer]
    signatures: list[Signature]
    trailer: bytes
    """What follows the model in the file, usually a zip of labels."""
    trailer_position: int
    operator_names: list[str]
    """The main subgraph's node names in the file's order, which origins refer to."""
    added_codes: list[Table] = field(default_factory=list)


def is_flatbuffer_graph(model: ir.Model) -> bool:
    return RECORD in model.meta


def file_record(model: ir.Model) -> FileRecord:
    record: FileRecord = model.meta[RECORD]
    return record


def subgraph_record(graph: ir.Graph) -> SubgraphRecord:
    record: SubgraphRecord = graph.meta[RECORD]
    return record


def operator_record(node: ir.Node) -> OperatorRecord:
    record: OperatorRecord = node.meta[RECORD]
    return record


def tensor_record(value: ir.Value) -> TensorRecord:
    record: TensorRecord = value.meta[RECORD]
    return record


def option(node: ir.Node, name: str, default: Any = 0) -> Any:
    """A field of the op's builtin options; `default` if it has no such table or field."""
    table = operator_record(node).table
    options = table["builtin_options"] or table["builtin_options_2"]
    found = options.get(name) if isinstance(options, dict) else None
    return default if found is None else found


def text(raw: bytes | None) -> str:
    """A name from the file; records keep its exact bytes."""
    return (raw or b"").decode(errors="replace")
