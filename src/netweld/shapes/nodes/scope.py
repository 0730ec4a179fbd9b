"""What is known inside one graph, subgraph or function body."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import onnx_ir as ir

from netweld.dims import Constraint
from netweld.limits import MAX_NESTING
from netweld.shapes.facts import Fact
from netweld.shapes.sizes.knowledge import Knowledge

_DEEPEST = 2 * MAX_NESTING  # subgraphs and function calls together
MAX_NESTED_VISITS = 500_000  # calls within calls multiply; past this, bodies are not entered


class Unknown(Exception):
    """A rule lacks what it needs. Its outputs get this rank, if any, and fresh dims."""

    def __init__(self, rank: int | None = None) -> None:
        self.rank = rank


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
    may_assume: Callable[[Constraint], bool]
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

    def branch(self) -> Scope:
        knowledge = Knowledge(self.knowledge.symbols, self.knowledge)
        return replace(self, knowledge=knowledge, may_not_run=True, depth=self.depth + 1)

    def spend(self, visits: int) -> None:
        self.budget.visits -= visits + 1
        if self.depth >= _DEEPEST or self.budget.visits < 0:
            raise Unknown


def standard_opsets(imports: Mapping[str, int]) -> dict[str, int]:
    return {"" if domain == "ai.onnx" else domain: version for domain, version in imports.items()}
