"""Takes a graph's nodes in order, and gives each to a kernel or to NumPy."""

import onnx_ir as ir

import netweld.lower.ops  # noqa: F401  (fills the registry)
from netweld.graph.matrices import stays_packed
from netweld.graph.query import constant_tensor, is_standard, subgraphs
from netweld.lower.nodes.bodies import inserted_body
from netweld.lower.nodes.context import Context, NoKernel, need
from netweld.lower.nodes.control import BLOCKS
from netweld.lower.nodes.crossings import run_in_numpy
from netweld.lower.nodes.doubles import ON_DOUBLES, has_doubles
from netweld.lower.nodes.measures import measure_outputs
from netweld.lower.nodes.registry import LOWERINGS
from netweld.lower.operands.elementwise import is_read
from netweld.program.program import Assume


def walk(context: Context, graph: ir.Graph) -> None:
    """What the graph assumes and needs of the sizes known so far is checked before it runs."""
    start, known, visitor = len(context.items), set(context.known_symbols), _Walk(context)
    for node in graph:
        visitor.visit(node)
    demands = [guard for guard in context.demands() if guard.condition.symbols <= known]
    context.items[start:start] = [Assume(context.shapes.own_assumptions), *demands]


class _Walk:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.body_results: set[ir.Value | None] = set()

    def is_known(self, value: ir.Value) -> bool:
        """Such a value needs no node: a reader that wants it in memory has it made."""
        is_constant = constant_tensor(value) is not None or stays_packed(value)
        is_made = is_constant or value in self.context.tensors
        return is_made or self.context.known_sizes(value) is not None

    def visit(self, node: ir.Node) -> None:
        context = self.context
        context.node = node
        used = [value for value in node.outputs if is_read(value) or value in self.body_results]
        context.foldable.consider(node, context.shapes)
        if used and any(subgraphs(node)):
            self.as_block(node)
        elif not all(map(self.is_known, used)) and not (
            self.natively(node, used)
            or self.through_body(node, used)
            or context.foldable.fold(node)
        ):
            run_in_numpy(context, node)

    def as_block(self, node: ir.Node) -> None:
        context = self.context
        try:
            need(is_standard(node) and node.op_type in BLOCKS)
            BLOCKS[node.op_type](context, node, walk)
        except NoKernel:
            context.node = node
            # The shapes of its results rest on these.
            for inner in filter(None, map(context.shapes.within, subgraphs(node))):
                context.items.append(Assume(inner.assumptions))
            run_in_numpy(context, node)

    def natively(self, node: ir.Node, used: list[ir.Value]) -> bool:
        context = self.context
        if not is_standard(node) or node.op_type not in LOWERINGS:
            return False
        lowering = LOWERINGS[node.op_type]
        try:
            need(node.op_type in ON_DOUBLES or not has_doubles(node, context.shapes))
            measure_outputs(context, node)
            for value in used:
                context.dtype(value)
                for size in () if lowering.counts else context.shape(value):
                    if not context.shapes.at_least(size, 0):
                        context.require(size, "its input is too small")
            lowering.lower(context, node)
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
