"""Checks that every name is defined once, and puts nodes after those they read."""

import heapq
from collections import defaultdict

import onnx

from netweld.errors import ModelError
from netweld.formats.onnx.walk import Body, describe, subgraphs

_GIVEN = -1  # stands for the producer of an input or an initializer


def sort_nodes(body: Body) -> None:
    """Sorts the main graph or a function, and the graphs inside it."""
    for name, reader in _sort(body).items():
        raise ModelError(f"{describe(reader)} reads {name!r}, which nothing defines")


def _sort(body: Body) -> dict[str, onnx.NodeProto]:
    """Returns the names that must come from an outer graph, each with a node that reads it."""
    nodes = list(body.node)
    producers = _producers(body, nodes)
    outer: dict[str, onnx.NodeProto] = {}
    needs: list[set[int]] = []
    for node in nodes:
        reads = dict.fromkeys(filter(None, node.input), node)
        for graph in subgraphs(node):
            _copy_outer_outputs(graph)
            reads.update(_sort(graph))
        outer.update((name, reader) for name, reader in reads.items() if name not in producers)
        needs.append({producers.get(name, _GIVEN) for name in reads} - {_GIVEN})
    for output in body.output:
        name = output.name if isinstance(output, onnx.ValueInfoProto) else output
        if name not in producers:
            raise ModelError(f"nothing computes the output {name!r}")
    if any(needed and max(needed) >= index for index, needed in enumerate(needs)):
        rank = {id(nodes[index]): place for place, index in enumerate(_stable_order(nodes, needs))}
        body.node.sort(key=lambda node: rank[id(node)])
    return outer


def _given_names(body: Body) -> list[str]:
    if isinstance(body, onnx.FunctionProto):
        inputs, weights = list(body.input), []
    else:
        inputs = [value.name for value in body.input]
        weights = [tensor.name for tensor in body.initializer]
    seen: set[str] = set()
    for name in inputs:
        if name in seen or not name:
            raise ModelError(f"the input name {name!r} is empty or used twice")
        seen.add(name)
    return inputs + weights


def _producers(body: Body, nodes: list[onnx.NodeProto]) -> dict[str, int]:
    producers = dict.fromkeys(_given_names(body), _GIVEN)
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise ModelError(f"{describe(node)} writes {name!r}, which is already defined")
            producers[name] = index
    return producers


def _copy_outer_outputs(graph: onnx.GraphProto) -> None:
    """Gives an Identity to a branch that returns an outer value as it is."""
    local = {*_given_names(graph), *(name for node in graph.node for name in node.output)}
    for output in graph.output:
        if output.name and output.name not in local:
            copy = f"{output.name}/returned"
            while copy in local:
                copy += "_"
            local.add(copy)
            graph.node.add(op_type="Identity", input=[output.name], output=[copy])
            output.name = copy


def _stable_order(nodes: list[onnx.NodeProto], needs: list[set[int]]) -> list[int]:
    readers = defaultdict(list)
    for index, needed in enumerate(needs):
        for producer in needed:
            readers[producer].append(index)
    ready = [index for index, needed in enumerate(needs) if not needed]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            needs[reader].remove(order[-1])
            if not needs[reader]:
                heapq.heappush(ready, reader)
    if len(order) < len(nodes):
        raise ModelError(f"the graph has a cycle through {describe(nodes[_on_cycle(needs)])}")
    return order


def _on_cycle(unmet: list[set[int]]) -> int:
    index = next(index for index, needed in enumerate(unmet) if needed)
    visited = set()
    while index not in visited:
        visited.add(index)
        index = min(unmet[index])
    return index
