"""Text that is not UTF-8, which protobuf hands over as bytes."""

from collections.abc import Iterator

import onnx
from google.protobuf.message import Message

from netweld.errors import ModelError
from netweld.formats.onnx.walk import Body, value_infos


def check_text(model: onnx.ModelProto, bodies: list[Body]) -> None:
    """Refuses such text in a name, and replaces its stray bytes in a description."""
    _mend(model, "doc_string", "producer_name", "producer_version", "domain")
    for entry in model.metadata_props:
        _mend(entry, "key", "value")
    for body in bodies:
        _mend(body, "doc_string")
        for name in _names(body):
            if not isinstance(name, str):
                raise ModelError(f"the name {name!r} is not UTF-8 text: the file is damaged")
    for opset in model.opset_import:
        if not isinstance(opset.domain, str):
            raise ModelError(f"the domain {opset.domain!r} is not UTF-8 text: the file is damaged")


def _mend(message: Message, *fields: str) -> None:
    for field in fields:
        text = getattr(message, field)
        if isinstance(text, bytes):
            setattr(message, field, text.decode(errors="replace"))


def _names(body: Body) -> Iterator[str | bytes]:
    yield body.name
    for node in body.node:
        _mend(node, "name", "doc_string")
        yield from (node.op_type, node.domain, node.overload, *node.input, *node.output)
        yield from (attribute.name for attribute in node.attribute)
    for info in value_infos(body):
        _mend(info, "doc_string")
        yield info.name
        yield from (dim.dim_param for dim in info.type.tensor_type.shape.dim)
    if isinstance(body, onnx.GraphProto):
        for tensor in body.initializer:
            yield tensor.name
            yield from (entry.value for entry in tensor.external_data)
    else:
        yield from (body.domain, body.overload, *body.input, *body.output, *body.attribute)
