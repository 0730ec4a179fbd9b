"""Takes a graph's nodes in order, and gives each to a kernel or to NumPy."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnx_ir as ir

import netweld.lower.ops  # noqa: F401  (fills the registry)
from netweld.dims import symbol_name
from netweld.evaluate import Operator as Evaluator
from netweld.graph.origins import origins
from netweld.graph.query import (
    attribute,
    captured_values,
    constant_tensor,
    describe,
    is_op,
    is_standard,
)
from netweld.lower.bodies import inserted_body
from netweld.lower.context import STORAGE, Context, NoKernel, Opaque
from netweld.lower.fusion import fuse, without_dead
from netweld.lower.memory import Region
from netweld.lower.op import Item
from netweld.lower.operands import is_read
from netweld.lower.registry import LOWERINGS
from netweld.program.program import Block, Branch, HostStep, Operator, Port


@dataclass
class Draft(Block):
    """A block whose fused items are yet to be cut into stages."""

    items: list[Item]


def _numpy_name(dtype: ir.DataType | None) -> str | None:
    return np.dtype(dtype.numpy()).name if dtype else None


class Walk:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.binding_steps: set[int] = set()
        self.body_results: set[ir.Value | None] = set()

    def arrival(self, value: ir.Value) -> Port:
        """The place for a value that Python brings. Its shape gives new symbols their values."""
        context, fact = self.context, self.context.shapes.of(value)
        context.known_symbols.update(filter(None, map(symbol_name, fact.shape or ())))
        shape = fact.shape if fact.shape is not None and context.knows(fact.shape) else None
        view = None
        if shape is not None and fact.dtype in STORAGE:
            resolved = (
                tuple(map(context.shapes.resolve, shape)) if value.is_graph_input() else shape
            )
            view = context.memory.allocate(STORAGE[fact.dtype], resolved, external=True)
        buffer = view.buffer if view else context.memory.add(Region(0, external=True))
        context.tensors[value] = view or Opaque(buffer)
        return Port(value.name or "", _numpy_name(fact.dtype), fact.shape, buffer, view)

    def departure(self, value: ir.Value, *, dense: bool = False, plain: bool = True) -> Port:
        """The place where Python finds a value."""
        context, fact = self.context, self.context.shapes.of(value)
        tensor = constant_tensor(value)
        if value not in context.tensors and tensor is not None and fact.dtype not in STORAGE:
            proto = onnx.helper.make_node("Constant", [], ["constant"], value=ir.to_proto(tensor))
            work = Operator(proto.SerializeToString(), {"": max(context.opset, 13)})
            step = HostStep("Constant", "a constant", (), work, [], [self.arrival(value)], True)
            context.items.append(step)
        name, dtype = value.name or "", _numpy_name(fact.dtype)
        if isinstance(held := context.tensors.get(value), Opaque):
            return Port(name, dtype, None, held.buffer, None)
        view = context.view(value)
        view = context.dense(view) if dense else context.plain(view) if plain else view
        return Port(name, dtype, view.shape, view.buffer, view)

    def is_known(self, value: ir.Value) -> bool:
        """Such a value needs no node: a reader that wants it in memory has it made."""
        return constant_tensor(value) is not None or self.context.known_sizes(value) is not None

    def visit(self, node: ir.Node) -> None:
        context = self.context
        context.node = node
        used = [value for value in node.outputs if is_read(value) or value in self.body_results]
        if all(map(self.is_known, used)):
            return
        read = [*filter(None, node.inputs), *captured_values(node)]
        if is_op(node, "If"):
            self.branch(node)
        elif not self.natively(node, used) and not self.through_body(node, used):
            self.on_host(node, self.operator(node), [self.departure(value) for value in read])

    def natively(self, node: ir.Node, used: list[ir.Value]) -> bool:
        context = self.context
        if not is_standard(node) or node.op_type not in LOWERINGS:
            return False
        try:
            for value in used:
                context.dtype(value)
                for size in context.shape(value):
                    if not context.shapes.at_least(size, 0):
                        context.require(size, "its input is too small")
            LOWERINGS[node.op_type].lower(context, node)
        except NoKernel:
            return False
        # If an output is missing, NumPy gives them all, and the kernel dies unused.
        return all(value in context.tensors for value in used)

    def through_body(self, node: ir.Node, used: list[ir.Value]) -> bool:
        context, body = self.context, inserted_body(self.context, node)
        if body is None:
            return False
        nodes, results = body
        self.body_results.update(results)
        for inner in nodes:
            self.visit(inner)
        context.node = node
        try:
            for index, (value, result) in enumerate(zip(node.outputs, results, strict=False)):
                if value in used:
                    context.define(context.tensor(result), index)
        except NoKernel:
            return False
        return True

    def operator(self, node: ir.Node) -> Operator:
        proto = ir.to_proto(node)
        Evaluator(proto, self.context.opsets)  # refuses now what could not run later
        return Operator(proto.SerializeToString(), self.context.opsets)

    def branch(self, node: ir.Node) -> None:
        context = self.context
        assert node.inputs[0] is not None
        ports = [self.departure(node.inputs[0])]
        captured = [value for value in captured_values(node) if constant_tensor(value) is None]
        ports += [self.departure(value, plain=False) for value in captured]
        for value, port in zip(captured, ports[1:], strict=True):
            context.tensors[value] = port.view or Opaque(port.buffer)
        graphs = (attribute(node, name) for name in ("then_branch", "else_branch"))
        self.on_host(
            node, Branch(*(Walk(context.nested()).block(graph) for graph in graphs)), ports
        )

    def on_host(
        self, node: ir.Node, work: Operator | Branch, inputs: list[Port], at_binding: bool = False
    ) -> None:
        known = len(self.context.known_symbols)
        outputs = [self.arrival(value) if value.name else None for value in node.outputs]
        step = HostStep(
            node.op_type, describe(node), origins(node), work, inputs, outputs, at_binding
        )
        self.context.items.append(step)
        if len(self.context.known_symbols) > known:
            self.binding_steps.add(id(step))

    def block(self, graph: ir.Graph) -> Draft:
        context = self.context
        for node in graph:
            self.visit(node)
        results = []
        for value in graph.outputs:
            context.node = value.producer() or ir.node("Identity", [], name=value.name)
            results.append(self.departure(value, dense=True))
        buffers = {port.buffer for port in results}
        items = without_dead(context.items, buffers, context.memory, self.binding_steps)
        return Draft([], results, fuse(items, buffers, context.memory))
