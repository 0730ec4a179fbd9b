"""Refuses a model past the limits on nodes and nesting, before anything expands it."""

import onnx

from netweld.errors import ModelError, UnsupportedError
from netweld.formats.onnx.walk import Body, subgraphs
from netweld.limits import MAX_NESTING, check_node_count

_FunctionKey = tuple[str, str, str]


def check_extent(model: onnx.ModelProto) -> None:
    """Counts as if every function call were inlined, without inlining any."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    measured: dict[_FunctionKey, tuple[int, int] | None] = {}

    def measure_function(key: _FunctionKey, level: int) -> tuple[int, int]:
        if key not in measured:
            measured[key] = None
            measured[key] = measure(functions[key], level)
        extent = measured[key]
        if extent is None:
            raise ModelError(f"function {key[1]!r} calls itself, which is a cycle")
        return extent

    def measure(body: Body, level: int) -> tuple[int, int]:
        """The nodes in the body, and the levels of nesting below it."""
        count, depth = len(body.node), 0
        _refuse_past_limits(count, level)
        for node in body.node:
            inner = [measure(graph, level + 1) for graph in subgraphs(node)]
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                inner.append(measure_function(key, level + 1))
            for inner_count, inner_depth in inner:
                count, depth = count + inner_count, max(depth, inner_depth + 1)
                _refuse_past_limits(count, level + depth)
        return count, depth

    measure(model.graph, 0)
    for key in functions:
        measure_function(key, 1)


def _refuse_past_limits(nodes: int, nesting: int) -> None:
    check_node_count(nodes)
    if nesting > MAX_NESTING:
        raise UnsupportedError(
            f"the nesting of subgraphs and functions is deeper than the limit of {MAX_NESTING}"
        )
