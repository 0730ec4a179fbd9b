"""A TFLite or Circle file to a model."""

import onnx_ir as ir

from netweld.errors import ModelError
from netweld.formats.tflite.decode import Decoder
from netweld.formats.tflite.records import (
    CUSTOM_DOMAIN,
    DOMAIN,
    RECORD,
    Buffer,
    Dialect,
    FileRecord,
    OperatorRecord,
    Signature,
    Table,
    subgraph_record,
    tensor_record,
    text,
)
from netweld.formats.tflite.subgraph_reader import SubgraphReader, indices, item_at
from netweld.formats.tflite.trailer import find_trailer

_IR_VERSION = 10
_COMPILED_FOR_NPU = "ethos-u"
_COMPRESSION_METADATA = b"COMPRESSION_METADATA"
"""TFLite Micro's index of compressed weights, which names tensors and buffers by position."""


def read_model(data: bytes) -> ir.Model:
    try:
        dialect = Dialect(data[4:8])
    except ValueError:
        raise ModelError(
            "not a TFLite or Circle file, or a truncated one: it has neither identifier"
        ) from None
    decoder = Decoder(data, dialect)
    table = decoder.model()
    if not table["subgraphs"]:
        raise ModelError(f"the {dialect} file has no subgraph")

    buffers = [
        _stored_by_offset(decoder, entry["offset"], entry["size"]) or Buffer(entry["data"])
        for entry in table["buffers"] or ()
    ]
    metadata = [
        (m["name"], item_at(buffers, m["buffer"], "buffer", f"metadata {text(m['name'])!r}"))
        for m in table["metadata"] or ()
    ]
    unnamed_metadata = [
        item_at(buffers, index, "buffer", "the list of metadata buffers")
        for index in indices(table["metadata_buffer"])
    ]
    is_compressed = any(name == _COMPRESSION_METADATA for name, _ in metadata)
    graphs = []
    for number, subgraph in enumerate(table["subgraphs"]):
        operators = [_operator(entry, table, decoder) for entry in subgraph["operators"] or ()]
        reader = SubgraphReader(subgraph, number, buffers, with_data=not is_compressed)
        graphs.append(graph := reader.graph(operators))
        graph.opset_imports.update({DOMAIN: 1, CUSTOM_DOMAIN: 1})
        if is_compressed:
            subgraph_record(graph).frozen_because = "its weights are compressed"
        if any(node.op_type == _COMPILED_FOR_NPU for node in graph):
            subgraph_record(graph).frozen_because = "its NPU code relies on its memory plan"

    used = {tensor.buffer for graph in graphs for tensor in subgraph_record(graph).tensors}
    used.update(unnamed_metadata, (buffer for _, buffer in metadata))
    trailer, trailer_position = find_trailer(data, decoder.end)
    model = ir.Model(graphs[0], ir_version=_IR_VERSION, doc_string=text(table["description"]))
    model.meta[RECORD] = FileRecord(
        dialect,
        data,
        table,
        graphs,
        buffers,
        spare_buffers=set(buffers) - used,
        metadata=metadata,
        unnamed_metadata=unnamed_metadata,
        signatures=[_signature(entry, graphs) for entry in table["signature_defs"] or ()],
        trailer=trailer,
        trailer_position=trailer_position,
        operator_names=_operator_names(graphs[0]),
    )
    for graph in graphs:
        subgraph_record(graph).file = model.meta[RECORD]
    return model


def _stored_by_offset(decoder: Decoder, offset: int, size: int) -> Buffer | None:
    # The converter leaves 1 as a placeholder where there is no data.
    if offset <= 1:
        return None
    return Buffer(decoder.array(offset, size, "uint8", "a buffer stored by offset"), by_offset=True)


def _operator(table: Table, model: Table, decoder: Decoder) -> OperatorRecord:
    code = item_at(model["operator_codes"] or (), table["opcode_index"], "operator code", "an op")
    for options in (table["builtin_options"], table["builtin_options_2"]):
        for field, index in options.items() if isinstance(options, dict) else ():
            if field.endswith(("subgraph_index", "subgraph")):
                item_at(model["subgraphs"], index, "subgraph", f"an op's {field}")
    large_options = _stored_by_offset(
        decoder, table["large_custom_options_offset"], table["large_custom_options_size"]
    )
    return OperatorRecord(table, code, large_options=large_options)


def _signature(table: Table, graphs: list[ir.Graph]) -> Signature:
    user = f"signature {text(table['signature_key'])!r}"
    graph = item_at(graphs, table["subgraph_index"], "subgraph", user)
    record = subgraph_record(graph)
    tensors = {
        side: [
            item_at(record.tensors, e["tensor_index"], "tensor", user) for e in table[side] or ()
        ]
        for side in ("inputs", "outputs")
    }
    interface = {tensor_record(value) for value in (*graph.inputs, *graph.outputs)}
    if not interface.issuperset(tensors["inputs"] + tensors["outputs"]):
        record.frozen_because = f"{user} exposes one of its inner tensors"
    return Signature(table, tensors)


def _operator_names(graph: ir.Graph) -> list[str]:
    names = {node.meta[RECORD]: node.name or "" for node in graph}
    return [names[operator] for operator in subgraph_record(graph).operators]
