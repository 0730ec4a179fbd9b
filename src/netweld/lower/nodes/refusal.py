"""Names every op that cannot run, so that a user need not find them one by one."""

from collections.abc import Mapping

import onnx_ir as ir

from netweld.errors import UnsupportedError
from netweld.evaluate import Operator
from netweld.graph.query import is_standard, subgraphs
from netweld.lower.nodes.registry import LOWERINGS


def completed(
    first: UnsupportedError, graph: ir.Graph, opsets: Mapping[str, int]
) -> UnsupportedError:
    """The refusal, followed by a line for each other op that has no kernel and no NumPy form."""
    reasons: dict[tuple[str, str], str] = {}
    for node in graph.all_nodes():
        key = node.domain, node.op_type
        if key in reasons or any(subgraphs(node)) or (is_standard(node) and key[1] in LOWERINGS):
            continue
        try:
            Operator(ir.to_proto(node), opsets)
        except UnsupportedError as error:
            reasons[key] = str(error)
    lines = dict.fromkeys([str(first), *reasons.values()])
    return UnsupportedError("\n".join(lines))
