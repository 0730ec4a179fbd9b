"""Walks one graph, subgraph or function body, applying a rule to each node."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import onnx_ir as ir

from netweld.errors import ModelError, UnsupportedError
from netweld.expand import Call, Expansion, Operand, Undetermined, expansion_of
from netweld.graph.opsets import opset_of
from netweld.graph.query import describe, graphs_within, is_standard, node_name, subgraphs
from netweld.shapes.facts import Fact
from netweld.shapes.nodes.fallback import infer_with_onnx
from netweld.shapes.nodes.registry import RULES
from netweld.shapes.nodes.scope import Scope, Unknown, standard_opsets
from netweld.shapes.nodes.signatures import signature
from netweld.shapes.nodes.site import Site


def run(scope: Scope, nodes: Iterable[ir.Node]) -> None:
    for node in nodes:
        visit(scope, node)


def visit(scope: Scope, node: ir.Node) -> None:
    try:
        results = _results(scope, node)
    except ModelError:
        if not scope.may_not_run:
            raise
        _forget_bodies(scope, node)
        results = ()
    for index, value in enumerate(node.outputs):
        scope.facts[value] = results[index] if index < len(results) else Fact()


def enter(scope: Scope, graph: ir.Graph, inputs: Sequence[Fact]) -> list[Fact]:
    """Infer a branch or a loop body, which may never run, and return its outputs."""
    scope.spend(len(graph))
    inner = scope.subscopes[graph] = scope.branch()
    inner.facts.update(zip(graph.inputs, inputs, strict=True))
    run(inner, graph)
    return [inner.fact(value) for value in graph.outputs]


def _forget_bodies(scope: Scope, node: ir.Node) -> None:
    """A loop that was given up halfway leaves facts that hold only on its first trip."""
    for graph in (inner for body in subgraphs(node) for inner in graphs_within(body)):
        scope.subscopes.pop(graph, None)
        for value in (*graph.inputs, *(value for inner in graph for value in inner.outputs)):
            scope.facts.pop(value, None)


def _results(scope: Scope, node: ir.Node) -> Sequence[Fact]:
    domain = "" if is_standard(node) else node.domain
    opset = opset_of(node, scope.opsets.get(domain, 0))
    found = signature(domain, node.op_type, opset)
    site = Site(node, scope, found)
    function = scope.functions.get(node.op_identifier()) if scope.functions else None
    rule = RULES.get(f"{domain}.{node.op_type}" if domain else node.op_type)
    try:
        if function is not None and found is None:
            return _call(scope, function, site)
        expansion = expansion_of(domain, node.op_type, opset)
        if expansion and (found is None or rule is None):
            return _expand(scope, expansion, site)
        fault = found and found.fault(node)
        if fault:
            site.fail(fault)
        results = (rule or infer_with_onnx)(site)
    except Unknown as unknown:
        _forget_bodies(scope, node)
        if function is not None:
            return ()
        shape = None if unknown.rank is None else (None,) * unknown.rank
        return [site.tensor(shape, output=index) for index in range(len(node.outputs))]
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Operands too odd for any check in the rule, such as a constant with too few bytes.
        raise ModelError(f"{describe(node)} is malformed: {error}") from error
    return [results] if isinstance(results, Fact) else results


def _expand(scope: Scope, expansion: Expansion, site: Site) -> list[Fact]:
    """Where the expansion does not fit, nothing is known: only the compiler has to refuse."""
    node = site.node
    operands = [_operand(fact) if fact else None for fact in site.inputs]
    given = ((name, site.attribute(name)) for name in node.attributes)
    attributes = {name: value for name, value in given if value is not None}
    wanted = [bool(value.name) for value in node.outputs]
    try:
        body = expansion(Call(node.op_type, node_name(node), operands, attributes, wanted))
        facts = {v: fact for v, fact in zip(body.inputs, site.inputs, strict=True) if v and fact}
        inner = replace(scope, facts=facts)
        run(inner, body.nodes)
    except (Undetermined, UnsupportedError, ModelError):
        return []
    return [inner.fact(value) if value else Fact() for value in body.outputs]


def _operand(fact: Fact) -> Operand:
    """Inference reads no weights."""
    return Operand(fact.dtype, fact.shape, fact.constant if fact.has_elements else None)


def _call(scope: Scope, function: ir.Function, site: Site) -> list[Fact]:
    scope.spend(len(function))
    site.check(
        len(site.inputs) <= len(function.inputs),
        f"it has {len(site.inputs)} inputs, but its function takes {len(function.inputs)}",
    )
    arguments = {name: at for name, at in function.attributes.items() if at.value is not None}
    for name in site.node.attributes:
        if (given := scope.attribute(site.node, name)) is not None:
            arguments[name] = given
    inner = replace(
        scope,
        opsets={**scope.opsets, **standard_opsets(function.opset_imports)},
        facts={v: fact for v, fact in zip(function.inputs, site.inputs, strict=False) if fact},
        subscopes={},
        arguments=arguments,
        depth=scope.depth + 1,
    )
    inner.left_out = frozenset(function.inputs) - inner.facts.keys()
    try:
        run(inner, function)
    except ModelError as error:
        if scope.arguments is not None:
            raise
        site.fail(f"in its function, {error}")
    return [inner.fact(value) for value in function.outputs]
