"""Values that come from the caller or from NumPy, and that go to them."""

from dataclasses import replace

import numpy as np
import onnx
import onnx_ir as ir

from netweld.dims import Constraint, Size, symbol_name
from netweld.evaluate import Operator as Evaluator
from netweld.graph.origins import origins
from netweld.graph.query import captured_values, constant_tensor, describe
from netweld.lower.nodes.context import STORAGE, Context, Opaque
from netweld.lower.nodes.numpy_nodes import declare_types
from netweld.lower.tensors.memory import Region
from netweld.program.program import Assume, Guard, HostStep, Port
from netweld.program.script import Operator
from netweld.program.view import Shape

# The first in which Identity takes sequences and optionals.
_PLUMBING_OPSET = {"": 16}


def _numpy_name(dtype: ir.DataType | None) -> str | None:
    return np.dtype(dtype.numpy()).name if dtype else None


def _spelled(subject: str, shape: Shape, axis: int, wanted: Size) -> tuple[str | Size, ...]:
    sizes = [part for size in shape for part in (", ", size)][1:]
    return f"{subject} has shape [", *sizes, f"], but axis {axis} must be ", wanted


def settle(context: Context, inferred: Shape, actual: Shape, subject: str) -> Shape:
    """Symbols first seen in the inferred shape take their values, and its other sizes are checked.

    Gives the shape to go on with.
    """
    pairs = list(enumerate(zip(inferred, actual, strict=True)))
    new = {size: actual[axis] for axis, (size, _) in pairs[::-1] if not context.knows([size])}
    context.assign({size: value for size, value in new.items() if symbol_name(size)})
    for axis, (size, value) in pairs:
        if context.knows([size]) and value not in (size, new.get(size)):
            message = _spelled(subject, actual, axis, size)
            context.items.append(Guard(Constraint("equal", value, size), message))
    return tuple(size if context.knows([size]) else value for _, (size, value) in pairs)


def _arrival(context: Context, value: ir.Value, buffer: int | None = None) -> Port:
    """With a `buffer`, the value stays a Python object."""
    fact, view = context.shapes.of(value), None
    shape = None if fact.shape is None else tuple(context.new_symbol() for _ in fact.shape)
    if buffer is None and shape is not None and fact.dtype in STORAGE:
        view = context.memory.allocate(STORAGE[fact.dtype], shape, external=True)
    if buffer is None:
        buffer = view.buffer if view else context.memory.add(Region(0, external=True))
    return Port(value.name or "", _numpy_name(fact.dtype), shape, buffer, view)


def _define(context: Context, value: ir.Value, port: Port, shape: Shape) -> None:
    view = port.view and context.memory.dense_view(port.buffer, port.view.dtype, shape)
    context.tensors[value] = view or Opaque(port.buffer)


def _learn(context: Context, ports: list[Port]) -> None:
    context.learn(symbol_name(size) or "" for port in ports for size in port.shape or ())


def take_inputs(context: Context, values: list[ir.Value]) -> list[Port]:
    """That dims of one name are equal is an assumption, since no op may need it."""
    ports = [_arrival(context, value) for value in values]
    _learn(context, ports)
    firsts: dict[Size, Size] = {}
    repeats = []
    for value, port in zip(values, ports, strict=True):
        declared, actual = context.shapes.of(value).shape or (), port.shape or ()
        for axis, (size, given) in enumerate(zip(declared, actual, strict=True)):
            condition = Constraint("equal", given, size)
            if isinstance(size, int):
                message = _spelled(f"input {value.name!r}", actual, axis, size)
                context.items.append(Guard(condition, message))
            elif firsts.setdefault(size, given) != given:
                repeats.append(condition)
        _define(context, value, port, tuple(map(context.shapes.resolve, declared)))
    context.assign(firsts)
    context.items.append(Assume(repeats))
    return ports


def departure(context: Context, value: ir.Value) -> Port:
    fact, tensor = context.shapes.of(value), constant_tensor(value)
    if value not in context.tensors and tensor is not None and fact.dtype not in STORAGE:
        proto = onnx.helper.make_node("Constant", [], ["constant"], value=ir.to_proto(tensor))
        operator = Operator(proto.SerializeToString(), _PLUMBING_OPSET, "a constant", True)
        _run(context, "", operator, [], [value])
    name, dtype = value.name or "", _numpy_name(fact.dtype)
    if isinstance(held := context.tensors.get(value), Opaque):
        return Port(name, dtype, None, held.buffer, None)
    view = context.dense(context.view(value))
    return Port(name, dtype, view.shape, view.buffer, view)


def run_in_numpy(context: Context, node: ir.Node) -> None:
    declare_types(node, context.shapes)
    proto = ir.to_proto(node)
    evaluator = Evaluator(proto, context.opsets)  # refuses now what could not run later
    read = [*filter(None, node.inputs), *captured_values(node)]
    inputs = [departure(context, value) for value in read]
    if evaluator.takes_wide and _halves_are_stored(context, inputs, node):
        # Kernels hold float16 as float32, and rounding it on the way could overflow.
        inputs = [replace(p, dtype="float32") if p.dtype == "float16" else p for p in inputs]
    operator = Operator(proto.SerializeToString(), context.opsets, describe(node))
    _run(context, node.op_type, operator, inputs, list(node.outputs))


def _halves_are_stored(context: Context, inputs: list[Port], node: ir.Node) -> bool:
    """Whether each float16 of the node lies in a buffer, and none is a Python object."""
    results = (context.shapes.of(value) for value in node.outputs if value.name)
    return all(port.view for port in inputs if port.dtype == "float16") and all(
        fact.dtype and (fact.dtype != ir.DataType.FLOAT16 or fact.shape is not None)
        for fact in results
    )


def pass_in_python(context: Context, value: ir.Value, result: ir.Value, buffer: int) -> None:
    """Makes `result`, which no kernel can read, the same as `value`."""
    proto = onnx.helper.make_node("Identity", [value.name or ""], [f"{value.name} again"])
    operator = Operator(proto.SerializeToString(), _PLUMBING_OPSET, describe(context.node))
    _run(context, "", operator, [departure(context, value)], [result], buffer)


def _run(
    context: Context,
    op: str,
    operator: Operator,
    inputs: list[Port],
    values: list[ir.Value],
    buffer: int | None = None,
) -> None:
    ports = [_arrival(context, value, buffer) if value.name else None for value in values]
    context.items.append(HostStep(op, origins(context.node), operator, inputs, ports))
    _learn(context, list(filter(None, ports)))
    for value, port in zip(values, ports, strict=True):
        if port is not None:
            inferred, subject = context.shapes.of(value).shape, f"the result of {operator.label}"
            _define(
                context, value, port, settle(context, inferred or (), port.shape or (), subject)
            )
