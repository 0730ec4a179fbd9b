"""What a model must satisfy to mean anything. Less strict than ONNX's checker, as runtimes are."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import SupportsInt, cast

import onnx
from onnx import AttributeProto

from netweld import limits
from netweld.errors import ModelError, UnsupportedError
from netweld.formats.onnx.walk import Body, describe, subgraphs

_POSITIVE = {"strides", "dilations", "kernel_shape", "group", "blocksize", "hidden_size"}
_POSITIVE |= {"num_groups", "num_outputs", "size", "pooled_shape", "output_shape"}
_AUTO_PADS = {b"", b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"}
_ALLOWS_ANY_ATTRIBUTE = {"LayerNormalization"}
_REQUIRED = onnx.defs.OpSchema.FormalParameterOption.Single
_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True)
class _Signature:
    """The parts of a schema that validation reads, which are slow to fetch from it."""

    since: int
    inputs: range
    outputs: range
    optional_inputs: frozenset[int]
    required_outputs: frozenset[int]
    attribute_types: dict[str, int]
    required_attributes: frozenset[str]


def check_versions(model: onnx.ModelProto) -> None:
    if not model.HasField("graph"):
        raise ModelError("the model has no graph: the file is truncated, or not an ONNX model")
    if not model.opset_import and model.ir_version >= limits.OLDEST_IR_VERSION:
        raise ModelError("the model imports no opset: the file may be truncated")
    if model.ir_version < limits.OLDEST_IR_VERSION:
        raise UnsupportedError(
            f"IR version {model.ir_version} is older than {limits.OLDEST_IR_VERSION}, "
            "the oldest that netweld reads"
        )


def check_nodes(body: Body, opsets: Mapping[str, int]) -> None:
    newest = onnx.defs.onnx_opset_version()
    if not 0 < opsets.get("", 1) <= newest:
        raise UnsupportedError(
            f"opset {opsets['']} is unknown to the installed onnx, whose newest is {newest}"
        )
    for node in body.node:
        _check_node(node, opsets)
        for graph in subgraphs(node):
            check_nodes(graph, opsets)


def _check_node(node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    if not node.op_type or not any(node.output):
        raise ModelError(f"{describe(node)} has no op type or no output")
    if len(node.output) > limits.MAX_NODE_OUTPUTS:
        raise UnsupportedError(
            f"{describe(node)} has more outputs than the limit of {limits.MAX_NODE_OUTPUTS:,}"
        )
    if node.domain:
        return
    if "" not in opsets:
        raise ModelError(f"{describe(node)} is a standard op, but no standard opset is imported")
    opset = opsets[""]
    signature = _signature(node.op_type, opset)
    if signature is None:
        return  # runtimes put ops of their own into the standard domain
    if opset < limits.OLDEST_OPSET:
        supported = _signature(node.op_type, limits.OLDEST_OPSET)
        if supported is None or supported.since != signature.since:
            raise UnsupportedError(
                f"{describe(node)} has the form of opset {opset}, and netweld reads opset "
                f"{limits.OLDEST_OPSET} and later: upgrade the model with onnx.version_converter"
            )
    fault = _arity_fault(node, signature) or _attribute_fault(node, signature)
    if fault:
        raise ModelError(f"{describe(node)} {fault}")


@functools.lru_cache(maxsize=4096)
def _signature(op_type: str, opset: int) -> _Signature | None:
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    attributes = schema.attributes
    return _Signature(
        schema.since_version,
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
        frozenset(i for i, formal in enumerate(schema.inputs) if formal.option == _OPTIONAL),
        frozenset(i for i, formal in enumerate(schema.outputs) if formal.option == _REQUIRED),
        {name: int(cast(SupportsInt, formal.type)) for name, formal in attributes.items()},
        frozenset(name for name, formal in attributes.items() if formal.required),
    )


def _arity_fault(node: onnx.NodeProto, signature: _Signature) -> str | None:
    if len(node.input) not in signature.inputs:
        return f"cannot have {len(node.input)} inputs"
    if len(node.output) not in signature.outputs:
        return f"cannot have {len(node.output)} outputs"
    for index, name in enumerate(node.input):
        if not name and index not in signature.optional_inputs:
            return f"leaves out input {index}, which it needs"
    for index in signature.required_outputs:
        if not node.output[index]:
            return f"leaves out output {index}, which it needs"
    return None


def _attribute_fault(node: onnx.NodeProto, signature: _Signature) -> str | None:
    seen = set()
    for attribute in node.attribute:
        name = attribute.name
        if name in seen:
            return f"has the attribute {name!r} twice"
        seen.add(name)
        expected = signature.attribute_types.get(name)
        if expected is None:
            if name.startswith("__") or node.op_type in _ALLOWS_ANY_ATTRIBUTE:
                continue
            return f"has an attribute {name!r}, which the op lacks at the model's opset"
        if attribute.type != expected:
            return f"needs {name!r} to be of type {AttributeProto.AttributeType.Name(expected)}"
        if not attribute.ref_attr_name and (fault := _value_fault(node, attribute)):
            return fault
    if node.op_type == "Constant" and len(seen) != 1:
        return "needs exactly one value"
    for name in sorted(signature.required_attributes - seen):
        return f"lacks the attribute {name!r}"
    return None


def _value_fault(node: onnx.NodeProto, attribute: AttributeProto) -> str | None:
    name = attribute.name
    if name == "auto_pad" and attribute.s not in _AUTO_PADS:
        return f"has an unknown auto_pad, {attribute.s.decode(errors='replace')!r}"
    if node.op_type != "Constant" and attribute.s.decode(errors="ignore").encode() != attribute.s:
        return f"has {name} {attribute.s[:40]!r}, which is not UTF-8 text"
    if name in ("to", "dtype") and attribute.i not in onnx.TensorProto.DataType.values():
        return f"names an unknown element type, {attribute.i}"
    if name in _POSITIVE:
        lowest = 1
    elif name in ("pads", "output_padding") and node.op_type != "Pad":
        lowest = 0
    else:
        return None
    numbers = [attribute.i] if attribute.type == AttributeProto.INT else list(attribute.ints)
    if any(number < lowest for number in numbers):
        return f"has {name} {numbers}: {'zero or ' * lowest}negative values are not allowed"
    if any(number > limits.MAX_WINDOW for number in numbers):
        return f"has {name} {numbers}, above the limit of {limits.MAX_WINDOW:,}"
    return None
