"""Ops that call other subgraphs."""

import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option


def _carried(like: ir.Value, emit: Emitter) -> ir.Value:
    """Its sizes may change from one iteration to the next."""
    fact = emit.fact(like)
    dims = None if fact.shape is None else [None] * len(fact.shape)
    return emit.parameter(f"{like.name}/argument", fact.dtype, dims)


@converts("STABLEHLO_COMPOSITE")
def composite(node: ir.Node, scope: Scope) -> list[Result]:
    """A named pattern, which comes with a subgraph that spells it out."""
    index = option(node, "decomposition_subgraph_index")
    return list(scope.call(index, scope.emit, list(map(scope.value, node.inputs))))


@converts("IF")
def conditional(node: ir.Node, scope: Scope) -> list[Result]:
    emit = scope.emit
    condition, *arguments = map(scope.value, node.inputs)
    branches = {}
    for side in ("then", "else"):
        inner = emit.nested([])
        index = option(node, f"{side}_subgraph_index")
        results = scope.call(index, inner, list(map(inner.local, arguments)))
        branches[f"{side}_branch"] = inner.closed(results)
    return list(emit.node("If", [condition], outputs=len(node.outputs), domain="", **branches))


@converts("WHILE")
def loop(node: ir.Node, scope: Scope) -> list[Result]:
    emit, test = scope.emit, option(node, "cond_subgraph_index")
    initial = list(map(scope.value, node.inputs))
    (starts,) = scope.call(test, emit, initial)

    carried = [_carried(value, emit) for value in initial]
    counters = [
        emit.parameter("iteration", ir.DataType.INT64, ()),
        emit.parameter("continues", ir.DataType.BOOL, ()),
    ]
    inner = emit.nested([*counters, *carried])
    results = scope.call(option(node, "body_subgraph_index"), inner, carried)
    for before, after in zip(carried, results, strict=True):
        shape = inner.fact(after).shape
        if before.shape is not None and shape is not None and len(shape) != len(before.shape):
            raise UnsupportedError("a tensor changes its rank from one iteration to the next")
    (continues,) = scope.call(test, inner, results)
    body = inner.closed([inner.as_scalar(continues), *results])
    inputs = [None, emit.as_scalar(starts), *initial]
    return list(emit.node("Loop", inputs, outputs=len(initial), body=body))
