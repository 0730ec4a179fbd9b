"""Cutting a part out of a model, by giving it other inputs and outputs."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from netweld import shapes
from netweld.errors import InputError
from netweld.graph import edit
from netweld.graph.names import Names, defined_values, value_names
from netweld.graph.query import captured_values, operands
from netweld.shapes.notes import written

_TYPES = {
    "fp16": ir.DataType.FLOAT16,
    "fp32": ir.DataType.FLOAT,
    "int32": ir.DataType.INT32,
    "int64": ir.DataType.INT64,
    "bool": ir.DataType.BOOL,
}


def cut(model: ir.Model, inputs: Sequence[str], outputs: Sequence[str]) -> None:
    """Each is a tensor's name, and may end in a type, as in "t:fp16", which adds a Cast.

    An old input stays if it is still needed, and so do the old outputs if none is given.
    """
    graph, names = model.graph, value_names(model.graph)
    values = {value.name: value for value in defined_values(graph)}
    starts, ends = _found(inputs, values, "input"), _found(outputs, values, "output")
    inferred = shapes.infer(model)
    for value in (*starts, *ends):
        if not value.is_graph_input() and not value.is_graph_output():
            _declare(value, inferred)
    graph.outputs[:] = list(ends or graph.outputs)
    new = [_as_input(value, dtype, graph, names) for value, dtype in starts.items()]
    graph.inputs[:] = [*new, *(v for v in graph.inputs if v not in starts)]
    for index, dtype in enumerate(ends.values()):
        if dtype not in (None, graph.outputs[index].dtype):
            _cast_output(graph, index, dtype, names)
    _remove_unneeded(graph)


def drop_outputs(graph: ir.Graph, unused: Sequence[str]) -> None:
    """The inputs all stay."""
    names = [value.name for value in graph.outputs]
    for name in unused:
        if name not in names:
            raise InputError(f"the model has no output {name!r}; it has {names}")
    if set(names) <= set(unused):
        raise InputError("no output would be left")
    graph.outputs[:] = [value for value in graph.outputs if value.name not in unused]


def _found(
    entries: Sequence[str], values: Mapping[str | None, ir.Value], role: str
) -> dict[ir.Value, ir.DataType | None]:
    found: dict[ir.Value, ir.DataType | None] = {}
    for entry in entries:
        name, _, kind = entry.rpartition(":")
        if entry and entry in values:
            found[values[entry]] = None
        elif name and name in values and kind in _TYPES:
            found[values[name]] = _TYPES[kind]
        else:
            raise InputError(f"the model has no tensor {entry!r} to make an {role} of")
    return found


def _declare(value: ir.Value, inferred: shapes.Shapes) -> None:
    fact = inferred.of(value)
    if fact.dtype is not None:
        value.type = ir.TensorType(fact.dtype)
    if fact.shape is not None:
        edit.set_dims(value, [written(size, inferred) for size in fact.shape])


def _as_input(
    value: ir.Value, dtype: ir.DataType | None, graph: ir.Graph, names: Names
) -> ir.Value:
    """A new value takes over the name and the readers."""
    name, own = str(value.name), value.dtype or dtype
    if own is None:
        raise InputError(f"the type of {name!r} is not known: give it, as in {name}:fp32")
    if value.is_initializer():
        edit.remove_initializer(value)
    value.name = names.fresh(name)
    source = read = ir.Value(
        name=name, type=ir.TensorType(dtype) if dtype else value.type, shape=value.shape
    )
    if dtype not in (None, own):
        cast = ir.node("Cast", [source], {"to": int(own)})
        read = cast.outputs[0]
        read.name, read.type, read.shape = names.fresh(name), value.type, value.shape
        edit.prepend(graph, cast)
    edit.redirect_readers(value, read)
    graph.outputs[:] = [source if each is value else each for each in graph.outputs]
    return source


def _cast_output(graph: ir.Graph, index: int, dtype: ir.DataType | None, names: Names) -> None:
    value = graph.outputs[index]
    if value.is_graph_input():
        raise InputError(f"{value.name!r} is an input too, so it cannot have another type")
    assert dtype is not None
    name, value.name = value.name, names.fresh(str(value.name))
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    graph.append(ir.node("Cast", [value], {"to": int(dtype)}, outputs=[result]))
    graph.outputs[index] = result


def _remove_unneeded(graph: ir.Graph) -> None:
    needed = set(graph.outputs)
    for node in reversed(list(graph)):
        if needed.isdisjoint(node.outputs):
            edit.erase(node)
        else:
            needed.update(operands(node), captured_values(node))
    graph.inputs[:] = [value for value in graph.inputs if value in needed]
    for value in list(graph.initializers.values()):
        if value not in needed:
            edit.remove_initializer(value)
