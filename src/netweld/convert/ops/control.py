"""IF and WHILE, whose subgraphs become ONNX graph attributes."""

from collections.abc import Sequence

import onnx_ir as ir

from netweld.convert.emitter import Emitter
from netweld.convert.registry import converts
from netweld.convert.scope import Result, Scope
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph import edit


def _parameter(like: ir.Value, emit: Emitter, *, keeps_size: bool) -> ir.Value:
    fact = emit.fact(like)
    dims = [dim if keeps_size and isinstance(dim, int) else None for dim in fact.shape or ()]
    return ir.Value(
        name=emit.names.fresh(f"{like.name}/argument"),
        type=None if fact.dtype is None else ir.TensorType(fact.dtype),
        shape=None if fact.shape is None else ir.Shape(dims),
    )


def _scalar_parameter(name: str, dtype: ir.DataType, emit: Emitter) -> ir.Value:
    return ir.Value(name=emit.names.fresh(name), type=ir.TensorType(dtype), shape=ir.Shape([]))


def _nested(parameters: Sequence[ir.Value], emit: Emitter) -> Emitter:
    inner = Emitter(emit.names.fresh("body"), parameters, emit.names)
    inner.source = emit.source
    return inner


def _closed(inner: Emitter, results: Sequence[ir.Value]) -> ir.Graph:
    for result in results:
        output, dtype = inner.op("Identity", result), inner.fact(result).dtype
        output.type = None if dtype is None else ir.TensorType(dtype)
        inner.graph.outputs.append(output)
    return inner.graph


def _as_scalar(value: ir.Value, emit: Emitter) -> ir.Value:
    return value if emit.fact(value).shape == () else emit.op("Reshape", value, emit.vector([]))


@converts("IF")
def conditional(node: ir.Node, scope: Scope) -> list[Result]:
    emit = scope.emit
    condition, *arguments = map(scope.value, node.inputs)
    branches = {}
    for side in ("then", "else"):
        parameters = [_parameter(argument, emit, keeps_size=True) for argument in arguments]
        inner = _nested(parameters, emit)
        results = scope.call(option(node, f"{side}_subgraph_index"), inner, parameters)
        branches[f"{side}_branch"] = _closed(inner, results)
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
        _scalar_parameter("iteration", ir.DataType.INT64, emit),
        _scalar_parameter("continues", ir.DataType.BOOL, emit),
    ]
    inner = _nested([*counters, *carried], emit)
    results = scope.call(option(node, "body_subgraph_index"), inner, carried)
    for before, after in zip(carried, results, strict=True):
        shape = inner.fact(after).shape
        if before.shape is not None and shape is not None and len(shape) != len(before.shape):
            raise UnsupportedError("a tensor changes its rank from one iteration to the next")
    (continues,) = scope.call(test, inner, results)
    body = _closed(inner, [_as_scalar(continues, inner), *results])
    inputs = [None, _as_scalar(starts, emit), *initial]
    return list(emit.node("Loop", inputs, outputs=len(initial), body=body))
