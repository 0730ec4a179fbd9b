"""Names that clash with nothing in a graph or its subgraphs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from netweld.graph.query import graphs_within, operands

_COUNTER_SUFFIX = re.compile(r"__\d+$")


class Names:
    def __init__(self, taken: Iterable[str | None]) -> None:
        self._taken = set(taken)
        self._counters: Counter[str] = Counter()

    def fresh(self, hint: str) -> str:
        name, stem = hint, _COUNTER_SUFFIX.sub("", hint)
        while name in self._taken:
            self._counters[stem] += 1
            name = f"{stem}__{self._counters[stem]}"
        self._taken.add(name)
        return name


def defined_values(graph: ir.Graph) -> Iterator[ir.Value]:
    yield from graph.inputs
    yield from (value for value in graph.initializers.values() if not value.is_graph_input())
    yield from (value for node in graph for value in node.outputs)


def value_names(root: ir.Graph) -> Names:
    """The names in use, including those read but defined elsewhere (sparse initializers)."""
    graphs = graphs_within(root)
    defined = [value.name for graph in graphs for value in defined_values(graph)]
    read = [value.name for graph in graphs for node in graph for value in operands(node)]
    return Names(defined + read)


def separate_scopes(root: ir.Graph, names: Names) -> None:
    """Rename values in subgraphs until no two share a name, so that any of them can move."""
    seen = {value.name for value in defined_values(root)}
    for graph in graphs_within(root)[1:]:
        for value in list(defined_values(graph)):
            if value.name and value.name in seen:
                value.name = names.fresh(value.name)
            seen.add(value.name)


def separate_node_names(graph: ir.Graph) -> None:
    """ONNX Runtime refuses a graph in which two nodes share a name."""
    names = Names(node.name for node in graph)
    seen = set()
    for node in graph:
        if node.name and node.name in seen:
            node.name = names.fresh(node.name)
        seen.add(node.name)
