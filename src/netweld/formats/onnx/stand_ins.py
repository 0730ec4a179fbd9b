"""Carries through onnx-ir what it would copy, drop or refuse.

On the way in, each tensor is read by netweld and leaves a numbered stub in the message; the stubs
are swapped for the tensors once onnx-ir has built the graph. On the way out, sparse and external
tensors do the reverse. A map type travels as an opaque type that spells it.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import onnx
import onnx_ir as ir
from onnx import AttributeProto, TensorProto

from netweld.errors import UnsupportedError
from netweld.formats.onnx.external import DataFiles
from netweld.formats.onnx.tensors import read_sparse_tensor, read_tensor
from netweld.formats.onnx.walk import Body, describe, value_infos
from netweld.graph.query import SPARSE, all_graphs

Swap = Callable[[ir.TensorProtocol], ir.TensorProtocol]

_MAP_DOMAIN = "netweld.map"


def take_tensors(bodies: list[Body], files: DataFiles) -> list[ir.TensorProtocol]:
    """Reads every tensor, and leaves in its place a stub that holds its number."""
    tensors: list[ir.TensorProtocol] = []

    def stub(tensor: ir.TensorProtocol) -> TensorProto:
        tensors.append(tensor)
        number = [len(tensors) - 1]
        return TensorProto(name=tensor.name, data_type=TensorProto.INT64, int64_data=number)

    def take(proto: TensorProto) -> None:
        proto.CopyFrom(stub(read_tensor(proto, files)))

    for body in bodies:
        if isinstance(body, onnx.GraphProto):
            for proto in body.initializer:
                take(proto)
            for sparse in body.sparse_initializer:
                body.initializer.append(stub(read_sparse_tensor(sparse, files)))
        for node, attribute in _attributes(body):
            if attribute.type == AttributeProto.TENSOR:
                take(attribute.t)
            elif attribute.type == AttributeProto.TENSORS:
                for proto in attribute.tensors:
                    take(proto)
            elif attribute.type == AttributeProto.SPARSE_TENSOR:
                attribute.t.CopyFrom(stub(read_sparse_tensor(attribute.sparse_tensor, files)))
                attribute.type = AttributeProto.TENSOR
                if _is_constant(node):
                    attribute.name = "value"
            elif attribute.type == AttributeProto.SPARSE_TENSORS:
                raise UnsupportedError(f"{describe(node)} has a list of sparse tensors")
    return tensors


def put_tensors(model: ir.Model, tensors: list[ir.TensorProtocol]) -> None:
    _swap_tensors(model, lambda stub: tensors[int(stub.numpy())], ExitStack())


@contextmanager
def swapped_tensors(model: ir.Model, swap: Swap) -> Iterator[None]:
    with ExitStack() as undo:
        _swap_tensors(model, swap, undo)
        yield


def all_tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    found: list[ir.TensorProtocol] = []

    def collect(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        found.append(tensor)
        return tensor

    _swap_tensors(model, collect, ExitStack())
    return found


def sparse_stub(
    tensor: ir.TensorProtocol, stored: list[onnx.SparseTensorProto]
) -> ir.TensorProtocol:
    stored.append(tensor.meta[SPARSE])
    return ir.ExternalTensor(
        SPARSE, len(stored) - 1, None, tensor.dtype, shape=ir.Shape([]), name=tensor.name or ""
    )


def restore_sparse(body: Body, stored: list[onnx.SparseTensorProto]) -> None:
    def original(stub: TensorProto) -> onnx.SparseTensorProto | None:
        entries = {entry.key: entry.value for entry in stub.external_data}
        return stored[int(entries["offset"])] if entries.get("location") == SPARSE else None

    if isinstance(body, onnx.GraphProto):
        for index in reversed(range(len(body.initializer))):
            if (sparse := original(body.initializer[index])) is not None:
                body.sparse_initializer.insert(0, sparse)
                body.sparse_initializer[0].values.name = body.initializer[index].name
                del body.initializer[index]
    for node, attribute in _attributes(body):
        if (sparse := original(attribute.t)) is not None:
            attribute.ClearField("t")
            attribute.sparse_tensor.CopyFrom(sparse)
            attribute.type = AttributeProto.SPARSE_TENSOR
            if _is_constant(node):
                attribute.name = "sparse_value"


def hide_map_types(body: Body) -> None:
    for info in value_infos(body):
        inner = _element_type(info.type)
        if inner.HasField("map_type"):
            spelled = inner.map_type.SerializeToString().hex()
            inner.opaque_type.CopyFrom(onnx.TypeProto.Opaque(domain=_MAP_DOMAIN, name=spelled))


def restore_map_types(body: Body) -> None:
    for info in value_infos(body):
        inner = _element_type(info.type)
        if inner.opaque_type.domain == _MAP_DOMAIN:
            spelled = bytes.fromhex(inner.opaque_type.name)
            inner.map_type.CopyFrom(onnx.TypeProto.Map.FromString(spelled))


def map_types(declared: ir.TypeProtocol | None) -> tuple[ir.DataType, ir.DataType] | None:
    """Those of the keys and of the values, if the type stands in for a map."""
    hidden = declared and ir.serde.serialize_type(declared).opaque_type
    if not hidden or hidden.domain != _MAP_DOMAIN:
        return None
    spelled = onnx.TypeProto.Map.FromString(bytes.fromhex(hidden.name))
    return ir.DataType(spelled.key_type), ir.DataType(spelled.value_type.tensor_type.elem_type)


def _element_type(outer: onnx.TypeProto) -> onnx.TypeProto:
    while (kind := outer.WhichOneof("value")) in ("sequence_type", "optional_type"):
        outer = getattr(outer, str(kind)).elem_type
    return outer


def _is_constant(node: onnx.NodeProto) -> bool:
    return node.op_type == "Constant" and not node.domain


def _attributes(body: Body) -> Iterator[tuple[onnx.NodeProto, AttributeProto]]:
    """Every attribute that holds a value, a function's defaults included."""
    nodes = ((node, node.attribute) for node in body.node)
    for node, attributes in nodes:
        yield from ((node, found) for found in attributes if not found.ref_attr_name)
    if isinstance(body, onnx.FunctionProto):
        yield from ((onnx.NodeProto(op_type=body.name), found) for found in body.attribute_proto)


def _swap_tensors(model: ir.Model, swap: Swap, undo: ExitStack) -> None:
    holders = [function.attributes for function in model.functions.values()]
    for graph in all_graphs(model):
        holders.extend(node.attributes for node in graph if node.attributes)
        for value in graph.initializers.values():
            if value.const_value is not None:
                undo.callback(setattr, value, "const_value", value.const_value)
                value.const_value = swap(value.const_value)
    for holder in holders:
        for name, found in list(holder.items()):
            if found.type == ir.AttributeType.TENSOR and found.value is not None:
                swapped: object = swap(found.value)
            elif found.type == ir.AttributeType.TENSORS and found.value is not None:
                swapped = [swap(tensor) for tensor in found.value]
            else:
                continue
            undo.callback(holder.__setitem__, name, found)
            holder[name] = ir.Attr(name, found.type, swapped, doc_string=found.doc_string)
