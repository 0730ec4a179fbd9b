"""Walks one graph, subgraph or function body, applying a rule to each node."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from netweld.errors import ModelError
from netweld.graph.query import describe, graphs_within, is_standard, subgraphs
from netweld.limits import MAX_NESTING
from netweld.shapes.facts import Fact
from netweld.shapes.fallback import infer_with_onnx
from netweld.shapes.knowledge import Knowledge
from netweld.shapes.registry import RULES
from netweld.shapes.signatures import signature
from netweld.shapes.site import Site, Unknown

_DEEPEST = 2 * MAX_NESTING  # subgraphs and function calls together
MAX_NESTED_VISITS = 500_000  # calls within calls multiply; past this, bodies are not entered


@dataclass
class Budget:
    visits: int = MAX_NESTED_VISITS


@dataclass
class Scope:
    """The facts of the values in sight, and the knowledge under which they hold."""

    knowledge: Knowledge
    opsets: Mapping[str, int]
    functions: Mapping[ir.OperatorIdentifier, ir.Function]
    for_compiler: bool
    may_assume: bool
    facts: dict[ir.Value, Fact] = field(default_factory=dict)
    subscopes: dict[ir.Graph, Scope] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)
    arguments: Mapping[str, ir.Attr] | None = None  # the attributes of a function's call
    left_out: frozenset[ir.Value] = frozenset()  # the inputs that the call does not pass
    may_not_run: bool = False
    depth: int = 0

    def fact(self, value: ir.Value) -> Fact:
        fact = self.facts.get(value)
        if fact is not None:
            return fact
        if value.producer() is not None or value.const_value is None or value.is_graph_input():
            return Fact()
        fact = self.facts[value] = Fact.of_constant(value.const_value)
        return fact

    def read(self, value: ir.Value) -> Fact:
        """The value's fact; for the compiler, with sizes known to be equal spelled alike."""
        fact = self.fact(value)
        if not self.for_compiler or fact.shape is None or fact.constant is not None:
            return fact
        resolve = self.knowledge.resolve
        shape = tuple(map(resolve, fact.shape))
        computed = fact.computed
        if fact.values is not None:
            computed = tuple(None if item is None else resolve(item) for item in fact.values)
        if (shape, computed) == (fact.shape, fact.computed):
            return fact
        return replace(fact, shape=shape, computed=computed)

    def attribute(self, node: ir.Node, name: str) -> ir.Attr | None:
        found = node.attributes.get(name)
        if found is None or found.ref_attr_name is None:
            return found
        if self.arguments is None:
            raise Unknown
        return self.arguments.get(found.ref_attr_name)

    def run(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            self.visit(node)

    def visit(self, node: ir.Node) -> None:
        try:
            results = self._results(node)
        except ModelError:
            if not self.may_not_run:
                raise
            self._forget_bodies(node)
            results = ()
        for index, value in enumerate(node.outputs):
            self.facts[value] = results[index] if index < len(results) else Fact()

    def enter(self, graph: ir.Graph, inputs: Sequence[Fact]) -> list[Fact]:
        """Infer a branch or a loop body, which may never run, and return its outputs."""
        self._spend(len(graph))
        inner = self.subscopes[graph] = self.branch()
        inner.facts.update(zip(graph.inputs, inputs, strict=True))
        inner.run(graph)
        return [inner.fact(value) for value in graph.outputs]

    def branch(self) -> Scope:
        knowledge = Knowledge(self.knowledge.symbols, self.knowledge)
        return replace(
            self, knowledge=knowledge, may_assume=False, may_not_run=True, depth=self.depth + 1
        )

    def _forget_bodies(self, node: ir.Node) -> None:
        """A loop that was given up halfway leaves facts that hold only on its first trip."""
        for graph in (inner for body in subgraphs(node) for inner in graphs_within(body)):
            self.subscopes.pop(graph, None)
            for value in (*graph.inputs, *(value for inner in graph for value in inner.outputs)):
                self.facts.pop(value, None)

    def _spend(self, visits: int) -> None:
        self.budget.visits -= visits + 1
        if self.depth >= _DEEPEST or self.budget.visits < 0:
            raise Unknown

    def _results(self, node: ir.Node) -> Sequence[Fact]:
        domain = "" if is_standard(node) else node.domain
        found = signature(domain, node.op_type, self.opsets.get(domain, 0))
        site = Site(node, self, found)
        function = self.functions.get(node.op_identifier()) if self.functions else None
        rule = RULES.get(node.op_type) if is_standard(node) else None
        try:
            if function is not None and found is None:
                return self._call(function, site)
            fault = found and found.fault(node)
            if fault:
                site.fail(fault)
            results = (rule or infer_with_onnx)(site)
        except Unknown as unknown:
            self._forget_bodies(node)
            if function is not None:
                return ()
            shape = None if unknown.rank is None else (None,) * unknown.rank
            return [site.tensor(shape, output=index) for index in range(len(node.outputs))]
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            # Operands too odd for any check in the rule, such as a constant with too few bytes.
            raise ModelError(f"{describe(node)} is malformed: {error}") from error
        return [results] if isinstance(results, Fact) else results

    def _call(self, function: ir.Function, site: Site) -> list[Fact]:
        self._spend(len(function))
        site.check(
            len(site.inputs) <= len(function.inputs),
            f"it has {len(site.inputs)} inputs, but its function takes {len(function.inputs)}",
        )
        arguments = {name: at for name, at in function.attributes.items() if at.value is not None}
        for name in site.node.attributes:
            if (given := self.attribute(site.node, name)) is not None:
                arguments[name] = given
        inner = replace(
            self,
            opsets={**self.opsets, **standard_opsets(function.opset_imports)},
            facts={v: fact for v, fact in zip(function.inputs, site.inputs, strict=False) if fact},
            subscopes={},
            arguments=arguments,
            depth=self.depth + 1,
        )
        inner.left_out = frozenset(function.inputs) - inner.facts.keys()
        try:
            inner.run(function)
        except ModelError as error:
            if self.arguments is not None:
                raise
            site.fail(f"in its function, {error}")
        return [inner.fact(value) for value in function.outputs]


def standard_opsets(imports: Mapping[str, int]) -> dict[str, int]:
    return {"" if domain == "ai.onnx" else domain: version for domain, version in imports.items()}
