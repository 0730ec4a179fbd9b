"""Traversals of ONNX's protobuf messages."""

from collections.abc import Iterator

import onnx
from onnx import AttributeProto

Body = onnx.GraphProto | onnx.FunctionProto


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def bodies(model: onnx.ModelProto) -> list[Body]:
    """The main graph, the functions and every graph nested in them."""
    found: list[Body] = [model.graph, *model.functions]
    for body in found:
        found.extend(graph for node in body.node for graph in subgraphs(node))
    return found


def value_infos(body: Body) -> list[onnx.ValueInfoProto]:
    if isinstance(body, onnx.FunctionProto):
        return list(body.value_info)
    return [*body.input, *body.output, *body.value_info]


def describe(node: onnx.NodeProto) -> str:
    """The node as an error message names it."""
    return f"{node.op_type} node {node.name or next(filter(None, node.output), '')!r}"
