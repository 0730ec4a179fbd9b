"""From an ONNX message to a graph."""

from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from netweld.errors import ModelError, UnsupportedError, root_cause
from netweld.formats.onnx import stand_ins, validate, walk
from netweld.formats.onnx.extent import check_extent
from netweld.formats.onnx.external import DATA_FILES, MODEL_FILE, DataFiles
from netweld.formats.onnx.order import sort_nodes
from netweld.formats.onnx.text import check_text
from netweld.graph.query import all_graphs
from netweld.limits import MAX_NESTING, MAX_RANK

TRAINING_INFO = "netweld.training_info"


def parse(data: bytes | memoryview) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise UnsupportedError(
                f"the nesting of subgraphs is deeper than the limit of {MAX_NESTING}"
            ) from error
        raise ModelError(
            "the file is truncated or damaged, or is not an ONNX, TFLite or Circle model"
        ) from error
    return proto


def from_proto(proto: onnx.ModelProto, path: Path | None) -> ir.Model:
    """Consumes the message. `path` is its file, beside which external data lies."""
    validate.check_versions(proto)
    check_extent(proto)
    bodies = walk.bodies(proto)
    check_text(proto, bodies)
    _normalize_domains(proto, bodies)
    opsets = {opset.domain: opset.version for opset in proto.opset_import}
    validate.check_nodes(proto.graph, opsets)
    for function in proto.functions:
        own = {opset.domain: opset.version for opset in function.opset_import}
        validate.check_nodes(function, opsets | own)
    files = DataFiles(path)
    tensors = stand_ins.take_tensors(bodies, files)
    for body in (proto.graph, *proto.functions):
        sort_nodes(body)
    for body in bodies:
        stand_ins.hide_map_types(body)
        if isinstance(body, onnx.GraphProto):
            _tidy_interface(body, proto.ir_version)
    _check_inputs(proto.graph)

    model = _deserialize(proto)
    stand_ins.put_tensors(model, tensors)
    for graph in all_graphs(model):
        _type_initializers(graph)
    model.meta[MODEL_FILE] = path and path.absolute()
    model.meta[DATA_FILES] = files.paths
    model.meta[TRAINING_INFO] = [info.SerializeToString() for info in proto.training_info]
    return model


def _normalize_domains(proto: onnx.ModelProto, bodies: list[walk.Body]) -> None:
    imports = [opset for owner in (proto, *proto.functions) for opset in owner.opset_import]
    for named in (*imports, *(node for body in bodies for node in body.node)):
        if named.domain == "ai.onnx":
            named.domain = ""


def _tidy_interface(graph: onnx.GraphProto, ir_version: int) -> None:
    for index in reversed(range(len(graph.initializer))):
        if not graph.initializer[index].name:
            del graph.initializer[index]
    if ir_version < 4:  # it lists every weight as an input, though none can be overridden
        weights = {tensor.name for tensor in graph.initializer}
        for index in reversed(range(len(graph.input))):
            if graph.input[index].name in weights:
                del graph.input[index]
    # onnx-ir lets an output's note, which may be stale, overwrite the input of the same name.
    inputs = {info.name: info for info in graph.input}
    for output in graph.output:
        if output.name in inputs:
            output.type.CopyFrom(inputs[output.name].type)
            output.doc_string = inputs[output.name].doc_string or output.doc_string


def _check_inputs(graph: onnx.GraphProto) -> None:
    if not graph.output:
        raise ModelError("the graph has no outputs")
    weights = {tensor.name for tensor in graph.initializer}
    for info in graph.input:
        kind, tensor = info.type.WhichOneof("value"), info.type.tensor_type
        if kind in (None, "tensor_type") and not tensor.elem_type and info.name not in weights:
            raise ModelError(f"the input {info.name!r} has no type")
        if len(tensor.shape.dim) > MAX_RANK:
            raise UnsupportedError(
                f"the input {info.name!r} has rank {len(tensor.shape.dim)}, "
                f"above the limit of {MAX_RANK}"
            )


def _deserialize(proto: onnx.ModelProto) -> ir.Model:
    try:
        return ir.serde.deserialize_model(proto)
    except (ir.serde.SerdeError, ValueError) as error:
        raise ModelError(f"the model is malformed: {root_cause(error)}") from error


def _type_initializers(graph: ir.Graph) -> None:
    """A weight is what its data says; an overridable one is what the input declares."""
    for value in graph.initializers.values():
        tensor = value.const_value
        assert tensor is not None
        if not value.is_graph_input() or value.type is None:
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
        elif value.dtype != tensor.dtype:
            raise ModelError(
                f"the input {value.name!r} is {value.dtype}, but its default is {tensor.dtype}"
            )
