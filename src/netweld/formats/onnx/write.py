"""From a graph to an ONNX message or file."""

import itertools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from netweld.errors import ModelError, root_cause
from netweld.files import write_atomically, write_together
from netweld.formats.onnx import stand_ins, walk, wire
from netweld.formats.onnx.external import DATA_FILES, MODEL_FILE
from netweld.formats.onnx.read import TRAINING_INFO
from netweld.graph.memory import release_pages
from netweld.graph.query import SPARSE

WANTS_DATA_FILE = "netweld.wants_data_file"

_LARGEST_EMBEDDED = 2**31 - (128 << 20)  # protobuf's 2 GB, less room for the graph
_SMALLEST_EXTERNAL = 1024  # shape inference needs small tensors in the file itself
_ALIGNMENT = 64
_CHUNK = 16 << 20


def to_proto(model: ir.Model) -> onnx.ModelProto:
    """A message that holds all of its weights."""
    return _serialize(model, lambda tensor: tensor)


def needs_data_file(model: ir.Model) -> bool:
    """Whether the model came with external data, asks for it, or is too large for one file."""
    if model.meta.get(DATA_FILES) or model.meta.get(WANTS_DATA_FILE):
        return True
    return sum(tensor.nbytes for tensor in _large_tensors(model)) > _LARGEST_EMBEDDED


def save(model: ir.Model, path: Path) -> None:
    if needs_data_file(model) and _large_tensors(model):
        save_with_data_file(model, path)
    else:
        _save_as_one_file(model, path)


def _save_as_one_file(model: ir.Model, path: Path) -> None:
    """Streams the main graph's weights, of which protobuf would make several copies."""
    weights: dict[str | None, ir.TensorProtocol] = {}
    with ExitStack() as undo:
        for value in model.graph.initializers.values():
            if (tensor := value.const_value) is not None and _is_large(tensor):
                weights[value.name] = tensor
                undo.callback(setattr, value, "const_value", tensor)
                value.const_value = _reference(tensor, path.name, 0)
        proto = to_proto(model)

    initializers: list[wire.Piece] = []
    for stub in proto.graph.initializer:
        encoded: list[wire.Piece] = [stub.SerializeToString()]
        if stub.name in weights:
            stub.ClearField("external_data")
            stub.ClearField("data_location")
            data = wire.field(stub.RAW_DATA_FIELD_NUMBER, [weights[stub.name]])
            encoded = wire.spliced(stub, "raw_data", data)
        initializers += wire.field(proto.graph.INITIALIZER_FIELD_NUMBER, encoded)
    graph = wire.spliced(proto.graph, "initializer", initializers)
    pieces = wire.spliced(proto, "graph", wire.field(proto.GRAPH_FIELD_NUMBER, graph))
    if wire.size(pieces) > onnx.checker.MAXIMUM_PROTOBUF:
        raise ModelError(f"cannot write {path}: an ONNX file cannot exceed 2 GB")

    def write_pieces(file: BinaryIO) -> None:
        for piece in pieces:
            if isinstance(piece, bytes):
                file.write(piece)
            else:
                _stream(piece, file)

    write_atomically(path, write_pieces)


def save_with_data_file(model: ir.Model, path: Path) -> None:
    data_path = _data_path(model, path)
    placed: dict[int, tuple[ir.TensorProtocol, int]] = {}
    end = 0

    def place(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        nonlocal end
        if not _is_large(tensor):
            return tensor
        if id(tensor) not in placed:
            start = end + -end % _ALIGNMENT
            placed[id(tensor)], end = (tensor, start), start + tensor.nbytes
        return _reference(tensor, data_path.name, placed[id(tensor)][1])

    def write_data(file: BinaryIO) -> None:
        for tensor, start in placed.values():
            file.write(bytes(start - file.tell()))
            _stream(tensor, file)

    proto = _serialize(model, place)
    write_together({data_path: write_data, path: proto.SerializeToString()})


def _reference(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.TensorProtocol:
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )


def _is_large(tensor: ir.TensorProtocol) -> bool:
    if tensor.dtype == ir.DataType.STRING or SPARSE in tensor.meta:
        return False
    return tensor.nbytes >= _SMALLEST_EXTERNAL


def _large_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    return [tensor for tensor in stand_ins.all_tensors(model) if _is_large(tensor)]


def _data_path(model: ir.Model, path: Path) -> Path:
    """The output's own data file, which is never one that a surviving input still needs."""

    def entry(file: Path) -> Path:
        return file.absolute().parent.resolve() / file.name

    source: Path | None = model.meta.get(MODEL_FILE)
    in_place = source is not None and entry(source) == entry(path)
    read = () if in_place else model.meta.get(DATA_FILES, ())
    needed = {*map(entry, read), *(file.resolve() for file in read)}
    tags = itertools.chain([""], (f".{number}" for number in itertools.count(1)))
    names = (path.with_name(f"{path.name}{tag}.data") for tag in tags)
    return next(name for name in names if entry(name) not in needed)


def _stream(tensor: ir.TensorProtocol, file: BinaryIO) -> None:
    """Writes the tensor without a private copy of it, where it is stored as it is written."""
    if tensor.dtype.bitwidth < 8 and not isinstance(tensor, ir.PackedTensor):
        file.write(tensor.tobytes())
        return
    array = tensor.raw if isinstance(tensor, ir.PackedTensor) else tensor.numpy()
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    for start in range(0, data.size, _CHUNK):
        file.write(data[start : start + _CHUNK].data)
        release_pages(data)


def _serialize(
    model: ir.Model, store: Callable[[ir.TensorProtocol], ir.TensorProtocol]
) -> onnx.ModelProto:
    sparse: list[onnx.SparseTensorProto] = []

    def swap(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return stand_ins.sparse_stub(tensor, sparse) if SPARSE in tensor.meta else store(tensor)

    with stand_ins.swapped_tensors(model, swap):
        try:
            proto = ir.serde.serialize_model(model)
        except ir.serde.SerdeError as error:
            raise ModelError(f"the model cannot be written: {root_cause(error)}") from error
    for body in walk.bodies(proto):
        stand_ins.restore_map_types(body)
        if sparse:
            stand_ins.restore_sparse(body, sparse)
        if isinstance(body, onnx.GraphProto):
            _drop_notes_on_weights(body)
            if proto.ir_version < 4 and body is proto.graph:
                _list_weights_as_inputs(body)
            elif proto.ir_version < 4:
                _make_weights_nodes(body)
    for info in model.meta.get(TRAINING_INFO, ()):
        proto.training_info.add().ParseFromString(info)
    return proto


def _drop_notes_on_weights(graph: onnx.GraphProto) -> None:
    """onnx-ir repeats each weight's type and shape, which only makes the file larger."""
    weights = {tensor.name for tensor in graph.initializer}
    weights.update(tensor.values.name for tensor in graph.sparse_initializer)
    kept = [
        info
        for info in graph.value_info
        if info.name not in weights or info.doc_string or info.metadata_props
    ]
    graph.ClearField("value_info")
    graph.value_info.extend(kept)


def _list_weights_as_inputs(graph: onnx.GraphProto) -> None:
    """IR 3 demands it."""
    listed = {info.name for info in graph.input}
    graph.input.extend(
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in graph.initializer
        if tensor.name not in listed
    )


def _make_weights_nodes(graph: onnx.GraphProto) -> None:
    """In IR 3 a subgraph can have no initializers, as its inputs are fixed by its op."""
    for tensor in graph.initializer:
        graph.node.insert(0, onnx.helper.make_node("Constant", [], [tensor.name], value=tensor))
    graph.ClearField("initializer")
