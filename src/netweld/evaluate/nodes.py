"""Evaluating one node of a graph that is being rewritten."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from netweld.errors import UnsupportedError
from netweld.evaluate.corrections.control import trip_limit
from netweld.evaluate.halves import is_out_of_range, rounded
from netweld.evaluate.interpreter import Operator
from netweld.graph import query
from netweld.graph.query import Array
from netweld.limits import MAX_FOLDED_LOOP_TRIPS

RANDOM_OPS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)


def run_node(node: ir.Node, inputs: Sequence[Array | None], opsets: Mapping[str, int]) -> list[Any]:
    """One result per output. Outer values that its subgraphs read must be constants."""
    if any(found.is_ref() for found in node.attributes.values()):
        raise UnsupportedError(f"{query.describe(node)} depends on its function's attributes")
    feeds = {}
    for value in query.captured_values(node):
        array = query.constant_array(value)
        if array is None:
            raise UnsupportedError(f"{query.describe(node)} reads {value.name!r} from outside")
        feeds[str(value.name)] = _decoded(array)
    proto = onnx.NodeProto(name=node.name, op_type=node.op_type, domain=node.domain)
    proto.attribute.extend(map(ir.serde.serialize_attribute, node.attributes.values()))
    # New values may have no names yet, and a node may read two values of one name.
    for index, array in enumerate(inputs):
        proto.input.append("" if array is None else f"\0input {index}")
        feeds[proto.input[-1]] = _decoded(array)
    proto.output.extend(
        "" if value.name == "" else value.name or f"output {index}"
        for index, value in enumerate(node.outputs)
    )
    with trip_limit(MAX_FOLDED_LOOP_TRIPS):
        own = {node.domain: node.version} if node.version else {}
        results = Operator(proto, {**opsets, **own}).unrounded(feeds)
    if any(map(is_out_of_range, results)):
        raise UnsupportedError("its result is out of float16's range, and runtimes keep it wider")
    return list(map(rounded, results))


def is_random(node: ir.Node) -> bool:
    """Whether two runs of the node, or of one in its subgraphs, may give different results."""
    if query.is_op(node, *RANDOM_OPS):
        return True
    if query.is_op(node, "Dropout") and (training := query.input_at(node, 2)) is not None:
        mode = query.constant_array(training)
        return mode is None or bool(mode.any())
    return any(is_random(inner) for graph in query.subgraphs(node) for inner in graph)


def _decoded(array: Any) -> Any:
    """onnx-ir holds strings as bytes, and onnx.reference as text."""
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "OS":
        return array
    texts = [s.decode(errors="surrogateescape") if isinstance(s, bytes) else s for s in array.flat]
    return np.array(texts, object).reshape(array.shape)
