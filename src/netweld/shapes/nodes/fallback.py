"""ONNX's own inference, for an op that has a schema but no rule here."""

import onnx
import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import subgraphs
from netweld.shapes.facts import Fact
from netweld.shapes.nodes.site import Site, Unknown


def infer_with_onnx(site: Site) -> list[Fact]:
    if site.signature is None or any(subgraphs(site.node)):
        return []
    names = [f"in{index}" if fact else "" for index, fact in enumerate(site.inputs)]
    outputs = [f"out{index}" for index in range(len(site.node.outputs))]
    schema = site.signature.schema
    proto = onnx.helper.make_node(schema.name, names, outputs, domain=schema.domain)
    for name in site.node.attributes:
        if (found := site.scope.attribute(site.node, name)) is not None:
            proto.attribute.append(ir.serde.serialize_attribute(found))
            proto.attribute[-1].name = name
    given = {name: fact for name, fact in zip(names, site.inputs, strict=True) if fact}
    tokens: dict[str, Size] = {}
    types = {name: _type_of(fact, tokens) for name, fact in given.items()}
    data = {
        name: ir.serde.serialize_tensor(ir.Tensor(fact.constant.numpy()))
        for name, fact in given.items()
        if fact.constant is not None and fact.has_elements
    }
    opsets = [
        onnx.helper.make_opsetid(*entry) for entry in {**site.scope.opsets, "": site.opset}.items()
    ]
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, proto, types, data, opset_imports=opsets
        )
    except onnx.checker.ValidationError:
        raise Unknown from None  # the checker is stricter than runtimes are
    except onnx.shape_inference.InferenceError as error:
        if tokens:
            raise Unknown from None  # some of ONNX's rules refuse any size they cannot read
        site.fail(str(error))
    return [
        _fact_of(site, index, inferred.get(name, onnx.TypeProto()), tokens)
        for index, name in enumerate(outputs)
    ]


def _type_of(fact: Fact, tokens: dict[str, Size]) -> onnx.TypeProto:
    """The fact as a type, with a formula's text standing in for it."""
    if fact.dtype is None or fact.shape is None:
        raise Unknown
    tokens.update((str(size), size) for size in fact.shape if not isinstance(size, int))
    shape = [size if isinstance(size, int) else str(size) for size in fact.shape]
    return onnx.helper.make_tensor_type_proto(fact.dtype, shape)


def _fact_of(site: Site, output: int, inferred: onnx.TypeProto, tokens: dict[str, Size]) -> Fact:
    tensor = inferred.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") else tokens.get(dim.dim_param)
        for dim in tensor.shape.dim
    ]
    dtype = ir.DataType(tensor.elem_type) if tensor.elem_type else None
    return site.tensor(shape if tensor.HasField("shape") else None, dtype=dtype, output=output)
