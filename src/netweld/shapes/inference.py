"""`infer`: the facts of every value in a model."""

from __future__ import annotations

import copy
from collections.abc import Callable

import onnx_ir as ir

import netweld.shapes.rules  # noqa: F401  (fills the registry)
from netweld.dims import Constraint, Size
from netweld.errors import ModelError
from netweld.graph.query import captured_values, graphs_within
from netweld.shapes.facts import Fact, Items
from netweld.shapes.nodes.scope import Budget, Scope, standard_opsets
from netweld.shapes.sizes.knowledge import Knowledge
from netweld.shapes.sizes.symbols import Symbols
from netweld.shapes.walk import visit

MayAssume = Callable[[Constraint], bool]


def infer(
    model: ir.Model, *, assume_equal: bool = False, may_assume: MayAssume = lambda _: True
) -> Shapes:
    """Infer from the inputs' shapes alone, without changing the model.

    With `assume_equal`, unlike dims that meet in a broadcast are taken as equal where `may_assume`
    agrees, and listed in `assumptions`; and sizes that runtimes dispute get a formula too.
    """
    shapes = Shapes(model, assume_equal, may_assume if assume_equal else lambda _: False)
    try:
        shapes.infer_all()
    except ModelError:
        if not shapes.assumptions:
            raise
        # The contradiction may be the assumptions' own.
        return infer(model, assume_equal=True, may_assume=lambda _: False)
    return shapes


class Shapes:
    """The facts of a model's values, and what the model demands of its inputs."""

    def __init__(self, model: ir.Model, for_compiler: bool, may_assume: MayAssume) -> None:
        self._model, self._graph = model, model.graph
        self._symbols = Symbols(model.graph)
        self._knowledge = Knowledge(self._symbols)
        opsets = standard_opsets(model.opset_imports)
        self._main = Scope(self._knowledge, opsets, model.functions, for_compiler, may_assume)
        self._inputs = {value: self._declared(value, value.type) for value in model.graph.inputs}
        self._main.facts.update(self._inputs)

    def infer_all(self) -> None:
        for node in self._model.graph:
            self._infer_missing(node)

    def within(self, graph: ir.Graph) -> Shapes | None:
        """What holds while a subgraph runs, if it has been inferred."""
        if graph not in self._main.subscopes:
            return None
        inner = copy.copy(self)
        inner._graph, inner._main = graph, self._main.subscopes[graph]
        inner._knowledge = inner._main.knowledge
        return inner

    def of(self, value: ir.Value) -> Fact:
        """The value's fact. A graph input keeps its own symbols, so that feeds can bind them."""
        if value in self._inputs:
            return self._inputs[value]
        producer = value.producer()
        if producer is not None and value not in self._main.facts:
            self._infer_missing(producer)
        return self._main.read(value)

    def update(self, node: ir.Node) -> None:
        """Infer a new or changed node again."""
        self._main.budget.visits = Budget().visits
        for value in (*node.inputs, *captured_values(node)):
            if value is not None:
                self.of(value)
        visit(self._scope_of(node.graph), node)

    def resolve(self, size: Size) -> Size:
        """The simplest size that the constraints and assumptions make equal to this one."""
        return self._knowledge.resolve(size)

    def at_least(self, left: Size, right: Size) -> bool:
        """Whether left >= right on every input that meets the constraints and assumptions."""
        return self._knowledge.at_least(left, right)

    @property
    def input_symbols(self) -> frozenset[str]:
        return frozenset(self._symbols.declared)

    @property
    def declared_names(self) -> dict[str, str | None]:
        """For each input symbol, its name in the model, which need not be an identifier."""
        return self._symbols.declared

    @property
    def constraints(self) -> list[Constraint]:
        """What the main graph demands of the input dims, given that the assumptions hold."""
        inputs = self.input_symbols
        return [line for line in self.demands if line.symbols <= inputs]

    @property
    def demands(self) -> list[Constraint]:
        """The constraints, and those on sizes that depend on the data."""
        return self._knowledge.demanded.constraints()

    @property
    def own_assumptions(self) -> list[Constraint]:
        return list(self._knowledge.assumed)

    @property
    def assumptions(self) -> list[Constraint]:
        """Those of subgraphs too."""
        scopes = [self._main, *map(self._main.subscopes.get, graphs_within(self._graph))]
        made = (line for scope in scopes if scope for line in scope.knowledge.assumed)
        return list(dict.fromkeys(made))

    def _declared(self, value: ir.Value, declared: ir.TypeProtocol | None) -> Fact:
        if isinstance(declared, ir.OptionalType):
            return Fact(content=self._declared(value, declared.elem_type))
        dtype = declared.dtype if declared and declared.dtype else None
        if isinstance(declared, ir.SequenceType):
            # A name on a sequence's dim does not make its tensors equally long.
            fixed = [
                dim if isinstance(dim, int) and dim >= 0 else None for dim in value.shape or ()
            ]
            return Fact(items=Items(dtype, None if value.shape is None else tuple(fixed)))
        if value.shape is None:
            return Fact(dtype)
        dims = enumerate(value.shape)
        return Fact(dtype, tuple(self._symbols.for_input(value, axis, dim) for axis, dim in dims))

    def _scope_of(self, graph: ir.Graph | ir.Function | None) -> Scope:
        if graph is self._graph:
            return self._main
        known = self._main.subscopes.get(graph) if isinstance(graph, ir.Graph) else None
        return known or self._main.branch()

    def _infer_missing(self, wanted: ir.Node) -> None:
        """Visit the node, after whichever of its producers have not been visited yet."""
        facts = self._main.facts
        pending, opened = [wanted], set()
        while pending:
            node = pending[-1]
            if node.outputs and all(value in facts for value in node.outputs):
                pending.pop()
            elif node in opened:
                visit(self._scope_of(pending.pop().graph), node)
            else:
                opened.add(node)
                read = (*node.inputs, *captured_values(node))
                producers = (v.producer() for v in read if v is not None and v not in facts)
                pending += [found for found in producers if found and found not in opened]
