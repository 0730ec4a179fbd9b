"""Dead code."""

import onnx_ir as ir

from netweld.graph.query import is_sparse, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import (
    ANY_OP,
    CALLS_PURE_FUNCTION,
    Outcome,
    Replacement,
    is_pure,
    rule,
)


@rule(ANY_OP)
def remove_dead_nodes(node: ir.Node, context: Context) -> Outcome:
    """op(x), read by nothing  ->  nothing

    A custom op may have side effects, so it stays. So does every graph input.
    """
    return None if any(map(use_count, node.outputs)) or not is_pure(node) else Replacement()


@rule(scope="graph")
def remove_dead_calls(node: ir.Node, context: Context) -> Outcome:
    """a call of a local function, read by nothing  ->  nothing

    The function holds no custom op. Its definition stays.
    """
    assert node.graph is not None
    calls = (call for call in node.graph if call.domain and not any(map(use_count, call.outputs)))
    dead = [call.outputs[0] for call in calls if CALLS_PURE_FUNCTION in call.meta and call.outputs]
    return Replacement({value: value for value in dead}) if dead else None


@rule(scope="graph")
def remove_dead_initializers(node: ir.Node, context: Context) -> Outcome:
    """an initializer read by nothing  ->  nothing

    One that is also a graph input stays, and so does a sparse one.
    """
    assert node.graph is not None
    initializers = node.graph.initializers.values()
    dead = [v for v in initializers if not (use_count(v) or v.is_graph_input() or is_sparse(v))]
    return Replacement({value: value for value in dead}) if dead else None
