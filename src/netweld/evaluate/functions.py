"""A call of a model's local function, as a graph."""

from collections.abc import Mapping

import onnx

Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


def called_graph(function: onnx.FunctionProto, call: onnx.NodeProto) -> onnx.GraphProto:
    """The function's body, with the call's attributes in place of references to them."""
    graph = onnx.GraphProto(
        node=function.node,
        input=[{"name": name} for name in function.input],
        output=[{"name": name} for name in function.output],
    )
    _bind(graph, {given.name: given for given in (*function.attribute_proto, *call.attribute)})
    return graph


def _bind(graph: onnx.GraphProto, given: Mapping[str, onnx.AttributeProto]) -> None:
    for node in graph.node:
        for attribute in list(node.attribute):
            if attribute.ref_attr_name in given:
                name = attribute.name
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            elif attribute.ref_attr_name:
                node.attribute.remove(attribute)
            elif attribute.type == onnx.AttributeProto.GRAPH:
                _bind(attribute.g, given)
