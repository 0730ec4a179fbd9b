"""What a rule is, what it may answer, and where rules are looked up."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

import onnx_ir as ir

from netweld.graph.query import subgraphs

if TYPE_CHECKING:
    from netweld.rewrite.engine.context import Context

ANY_OP = ANY_DOMAIN = "*"
CALLS_PURE_FUNCTION = "netweld.calls_pure_function"  # in a node's meta

# On one node, the rules of an earlier family are tried first.
_STANDARD_FAMILIES = (
    "dead_code",
    "constants",
    "expansions",
    "no_ops",
    "duplicates",
    "quantizers",
    "control_flow",
    "sequences",
    "activations",
    "normalization",
    "attention",
    "rotary",
    "affine",
    "affine_chains",
    "padding",
    "transposes",
    "reshapes",
    "casts",
    "slices",
    "shape_arithmetic",
    "pointwise",
)
_STANDARD_MODULES = tuple(f"netweld.rewrite.families.{name}" for name in _STANDARD_FAMILIES)
# Imported only for a model that has such ops.
_TFLITE_MODULE = "netweld.rewrite.tflite"


@dataclass(frozen=True)
class Declined:
    """The pattern nearly matched; `reason` tells the user why the graph stays as it is."""

    reason: str


@dataclass(frozen=True)
class Replacement:
    """What to read instead of what. Nodes that nothing reads afterwards are erased."""

    values: Mapping[ir.Value, ir.Value] = field(default_factory=dict)
    inputs: Mapping[tuple[ir.Node, int], ir.Value] = field(default_factory=dict)
    """Single inputs to change, while other readers keep the old value."""
    inlined: ir.Graph | None = None
    """A subgraph of the matched node, whose nodes move out in front of it."""

    @staticmethod
    def of(node: ir.Node, *outputs: ir.Value) -> Replacement:
        """Replace the node's leading outputs; any others must be unused."""
        return Replacement(dict(zip(node.outputs, outputs, strict=False)))


Outcome: TypeAlias = Replacement | Declined | None
RuleFunction: TypeAlias = Callable[[ir.Node, "Context"], Outcome]
Scope: TypeAlias = Literal["node", "graph"]


@dataclass(frozen=True)
class Rule:
    function: RuleFunction
    ops: tuple[str, ...]
    domain: str
    scope: Scope
    files_only: bool
    compiler_only: bool
    on_request: bool

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def summary(self) -> str:
        """The docstring's first line: a sketch of before and after."""
        return self.doc.partition("\n")[0]

    @property
    def module(self) -> str:
        return self.function.__module__


RULES: list[Rule] = []
_PURITY: dict[str, Callable[[ir.Node], bool]] = {}


def rule(
    *ops: str,
    domain: str = "",
    scope: Scope = "node",
    files_only: bool = False,
    compiler_only: bool = False,
    on_request: bool = False,
) -> Callable[[RuleFunction], RuleFunction]:
    """Register a rule for these ops of a domain, or for all of them with `ANY_OP`.

    A rule returns None where its pattern is absent. With `scope="graph"` it runs once per graph,
    on the graph's last node, after the other rules have come to rest. `files_only` rules make a
    saved file smaller and gain the compiler nothing; `compiler_only` rules save arithmetic.
    A rule `on_request` runs only when it is asked for by name.
    """

    def register(function: RuleFunction) -> RuleFunction:
        RULES.append(Rule(function, ops, domain, scope, files_only, compiler_only, on_request))
        return function

    return register


def pure_ops(domain: str, is_pure: Callable[[ir.Node], bool]) -> None:
    """Say which ops of another domain have no side effect, and so may go once unread."""
    _PURITY[domain] = is_pure


def is_pure(node: ir.Node) -> bool:
    if node.domain in _PURITY:
        return _PURITY[node.domain](node)
    if node.domain not in ("", "ai.onnx.ml"):
        return CALLS_PURE_FUNCTION in node.meta
    return all(is_pure(inner) for graph in subgraphs(node) for inner in graph)


def load_rules(*, tflite: bool) -> list[Rule]:
    """The rules in the order in which they are tried."""
    modules: Iterable[str] = (*_STANDARD_MODULES, _TFLITE_MODULE) if tflite else _STANDARD_MODULES
    for module in modules:
        importlib.import_module(module)
    order = {module: index for index, module in enumerate(_STANDARD_MODULES)}
    return sorted(RULES, key=lambda found: order.get(found.module, len(order)))


def all_rules() -> list[Rule]:
    return load_rules(tflite=True)
