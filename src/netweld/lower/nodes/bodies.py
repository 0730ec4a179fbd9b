"""Ops that ONNX defines through other ops are lowered as those."""

from typing import Any

import onnx
import onnx_ir as ir

from netweld.evaluate.functions import called_graph
from netweld.graph.opsets import pin_opset
from netweld.graph.origins import record_origins
from netweld.graph.query import is_standard
from netweld.lower.nodes.context import Context

# Each with the uses that still run in NumPy. Other bodies hold ops that have no kernel.
EXPANDED = {
    "Attention": "with a softmax in float64",
    "CenterCropPad": "to a shape that depends on data",
    "Gemm": "",
    "GeGLU": "",
    "MeanVarianceNormalization": "",
    "SwiGLU": "",
}


def _function(context: Context, node: ir.Node, call: onnx.NodeProto) -> onnx.FunctionProto | None:
    if not onnx.defs.has(node.op_type, context.opset):
        return None
    schema: Any = onnx.defs.get_schema(node.op_type, context.opset)
    types = []
    for value in node.inputs:
        fact = value and context.shapes.of(value)
        if fact is None:
            types.append(b"")
            continue
        if fact.dtype is None or fact.shape is None:
            return None
        dims = [size if isinstance(size, int) else None for size in fact.shape]
        types.append(onnx.helper.make_tensor_type_proto(fact.dtype, dims).SerializeToString())
    fixed = [n for n in schema.function_opset_versions if n <= context.opset]
    typed = [n for n in schema.context_dependent_function_opset_versions if n <= context.opset]
    if typed:
        build = schema.get_context_dependent_function_with_opset_version
        text = build(max(typed), call.SerializeToString(), types)
    else:
        text = schema.get_function_with_opset_version(max(fixed)) if fixed else b""
    function = onnx.FunctionProto.FromString(text)
    function.attribute_proto.extend(
        found.default_value for found in schema.attributes.values() if found.default_value.name
    )
    return function if function.node else None


def inserted_body(
    context: Context, node: ir.Node
) -> tuple[list[ir.Node], list[ir.Value | None]] | None:
    """Put the body's nodes before the node; give them, and what stands for each of its outputs."""
    if not is_standard(node) or node.op_type not in EXPANDED or node.graph is None:
        return None
    call = ir.to_proto(node)
    function = _function(context, node, call)
    if function is None:
        return None
    values: dict[str, ir.Value | None] = dict(zip(function.input, node.inputs, strict=False))
    nodes = []
    for proto in called_graph(function, call).node:
        attributes = [ir.serde.deserialize_attribute(each) for each in proto.attribute]
        if any(each.type == ir.AttributeType.GRAPH for each in attributes):
            return None
        inputs = [values.get(name) for name in proto.input]
        inner = ir.Node(
            proto.domain,
            proto.op_type,
            inputs,
            attributes,
            num_outputs=len(proto.output),
            name=node.name,
        )
        record_origins(inner, [node])
        pin_opset(inner, context.opset)
        for name, value in zip(proto.output, inner.outputs, strict=True):
            value.name, values[name] = f"{call.output[0]}/{node.op_type}/{name}", value
        nodes.append(inner)
    node.graph.insert_before(node, nodes)
    results = [values.get(name) for name in function.output]
    context.rounding.expand(node, nodes, results)
    return nodes, results
