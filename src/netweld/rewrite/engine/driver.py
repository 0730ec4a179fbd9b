"""Runs the rules over one worklist until none applies."""

import difflib
import heapq
import itertools
from collections.abc import Callable, Collection, Iterable

import onnx_ir as ir

from netweld.errors import InputError
from netweld.formats.tflite.records import is_flatbuffer_graph
from netweld.graph.names import separate_node_names
from netweld.graph.origins import lineage
from netweld.graph.query import describe, graphs_within, has_reference_attribute
from netweld.rewrite.engine import prepare
from netweld.rewrite.engine.apply import apply, discard_draft, is_futile
from netweld.rewrite.engine.context import DEFAULT_FOLD_LIMIT, Context
from netweld.rewrite.engine.log import Applied, Log, NearMiss
from netweld.rewrite.engine.registry import (
    ANY_DOMAIN,
    ANY_OP,
    Declined,
    Rule,
    all_rules,
    load_rules,
)

Progress = Callable[[int, int], None]

# The worklist revisits a change's neighbours; a further sweep finds what it enabled further off.
_MAX_SWEEPS = 32
_NODES_PER_REPORT = 256


def rewrite(
    model: ir.Model,
    *,
    skip: Iterable[str] = (),
    requested: Collection[str] = (),
    fold_limit: int = DEFAULT_FOLD_LIMIT,
    for_compiler: bool = False,
    max_rewrites: int | None = None,
    progress: Progress | None = None,
) -> Log:
    """Rewrite the model in place.

    The order of rewrites depends on the model and the options alone, so `max_rewrites=n` gives the
    valid model that a full run has after n of them. `progress` gets the nodes visited and the
    number known so far. With `for_compiler` the result need not fit in a file or in its opset.
    """
    if for_compiler and model.functions:
        prepare.inline_functions(model)
    rules = _select_rules(model, set(skip), for_compiler)
    rules = [rule for rule in rules if not rule.on_request or rule.name in requested]
    driver = _Driver(rules, max_rewrites, progress)
    log = driver.log
    for context in prepare.contexts(model, fold_limit, for_compiler):
        driver.run(context)
        for graph in graphs_within(context.root):
            separate_node_names(graph)
        log.facts = context.facts
    if is_flatbuffer_graph(model):
        from netweld.rewrite import tflite

        log.notes += tflite.finish(model, log)
    return log


def _select_rules(model: ir.Model, skip: set[str], for_compiler: bool) -> list[Rule]:
    rules = load_rules(tflite=is_flatbuffer_graph(model))
    if not skip <= {rule.name for rule in rules}:
        known = [rule.name for rule in all_rules()]
        for name in sorted(skip.difference(known)):
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {close[0]!r}?" if close else "`--list-rules` shows them all"
            raise InputError(f"there is no rule named {name!r}; {hint}")
    fitting = (r for r in rules if not (r.files_only if for_compiler else r.compiler_only))
    return [rule for rule in fitting if rule.name not in skip]


class _Worklist:
    """Hands out nodes in running order, so that a rule sees its inputs already rewritten."""

    def __init__(self, positions: dict[ir.Node, int]) -> None:
        self._positions = positions
        self._heap: list[tuple[int, int, ir.Node]] = []
        self._waiting: set[ir.Node] = set()
        self._serial = itertools.count()

    def __len__(self) -> int:
        return len(self._heap)

    def extend(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if node.graph is not None and node not in self._waiting:
                self._waiting.add(node)
                heapq.heappush(self._heap, (self._positions[node], next(self._serial), node))

    def pop(self) -> ir.Node:
        node = heapq.heappop(self._heap)[2]
        self._waiting.remove(node)
        return node


class _Driver:
    def __init__(self, rules: list[Rule], budget: int | None, progress: Progress | None) -> None:
        self.log = Log()
        self._node_rules = [rule for rule in rules if rule.scope == "node"]
        self._graph_rules = [rule for rule in rules if rule.scope == "graph"]
        self._by_op: dict[tuple[str, str], list[Rule]] = {}
        self._budget = budget
        self._progress = progress
        self._visited = 0
        self._declined: dict[tuple[ir.Node, str], str] = {}

    @property
    def _exhausted(self) -> bool:
        return self._budget is not None and len(self.log.applied) >= self._budget

    def run(self, context: Context) -> None:
        for _ in range(_MAX_SWEEPS):
            applied = len(self.log.applied)
            self._sweep(context)
            if len(self.log.applied) == applied:
                self._run_graph_rules(context)
            if len(self.log.applied) == applied:
                break
        self.log.declined += [
            NearMiss(rule, describe(node), reason)
            for (node, rule), reason in self._declined.items()
            if node.graph is not None
        ]

    def _sweep(self, context: Context) -> None:
        self._declined = {}
        context.facts.forget_if_outdated()
        if not context.in_function:  # or each function would read the whole model again
            context.rounding.forget()
        context.start_sweep()
        worklist = _Worklist(context.positions)
        worklist.extend(context.positions)
        while worklist and not self._exhausted:
            node = worklist.pop()
            if node.graph is None or (context.in_function and has_reference_attribute(node)):
                continue
            for rule in self._rules_for(node):
                if (touched := self._try(rule, node, context)) is not None:
                    worklist.extend(touched)
                    break
            self._visited += 1
            if self._progress is not None and self._visited % _NODES_PER_REPORT == 0:
                self._progress(self._visited, self._visited + len(worklist))

    def _run_graph_rules(self, context: Context) -> None:
        for rule, graph in itertools.product(self._graph_rules, graphs_within(context.root)):
            if len(graph) and rule.domain in context.opsets and not self._exhausted:
                self._try(rule, graph[-1], context)

    def _rules_for(self, node: ir.Node) -> list[Rule]:
        key = node.domain, node.op_type
        if key not in self._by_op:
            self._by_op[key] = [
                rule
                for rule in self._node_rules
                if rule.domain in (node.domain, ANY_DOMAIN)
                and (node.op_type in rule.ops or ANY_OP in rule.ops)
            ]
        return self._by_op[key]

    def _try(self, rule: Rule, node: ir.Node, context: Context) -> list[ir.Node] | None:
        """Apply the rule if it matches, and return the nodes worth another look."""
        context.node = node
        outcome = rule.function(node, context)
        if isinstance(outcome, Declined):
            self._declined[node, rule.name] = outcome.reason
        if outcome is None or isinstance(outcome, Declined) or is_futile(outcome, context):
            discard_draft(context)
            return None
        subject = describe(node) if rule.scope == "node" else f"graph {context.root.name!r}"
        change = apply(outcome, context)
        context.rounding.update(change.added + change.touched)
        removed, added = (
            tuple(changed.op_type for changed in nodes if changed.op_type != "Constant")
            for nodes in (change.removed, change.added)
        )
        sources = change.lineage or (lineage(node) if rule.scope == "node" else ())
        self.log.applied.append(Applied(rule.name, subject, removed, added, sources))
        return change.added + change.touched
