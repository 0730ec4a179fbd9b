"""Ops that call other subgraphs."""

import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph import edit


def _parameter(like: ir.Value, emit: Emitter, *, keeps_size: bool) -> ir.Value:
    fact = emit.fact(like)
    dims = fact.shape if keeps_size or fact.shape is None else [None] * len(fact.shape)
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
        parameters = [_parameter(argument, emit, keeps_size=True) for argument in arguments]
        inner = emit.nested(parameters)
        results = scope.call(option(node, f"{side}_subgraph_index"), inner, parameters)
        branches[f"{side}_branch"] = inner.closed(results)
        # An ONNX branch takes no inputs; it reads the outer values themselves.
        for parameter, argument in zip(parameters, arguments, strict=True):
            edit.redirect_readers(parameter, argument)
        inner.graph.inputs.clear()
    return list(emit.node("If", [condition], outputs=len(node.outputs), domain="", **branches))


@converts("WHILE")
def loop(node: ir.Node, scope: Scope) -> list[Result]:
    emit, test = scope.emit, option(node, "cond_subgraph_index")
    initial = list(map(scope.value, node.inputs))
    (starts,) = scope.call(test, emit, initial)

    carried = [_parameter(value, emit, keeps_size=False) for value in initial]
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
