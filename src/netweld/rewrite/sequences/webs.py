"""Finds the lists that Loops and Ifs only append to, and how to lay each out as one tensor."""

from collections import defaultdict
from dataclasses import dataclass

import onnx_ir as ir

from netweld.graph.query import (
    attribute,
    graphs_within,
    input_at,
    is_op,
    readers,
    subgraphs,
)
from netweld.rewrite.engine.facts import Facts
from netweld.shapes.facts import common_shape

SOURCES = ("SequenceEmpty", "SequenceConstruct")


@dataclass(frozen=True)
class Layout:
    """The tensors are joined along `axis`, moved to the front, or along a new one if it is None.

    `sizes` has the constant sizes of the result.
    """

    dtype: ir.DataType
    axis: int | None
    sizes: tuple[int | None, ...]
    is_uniform: bool


@dataclass(frozen=True)
class Web:
    """The values that are one list at different times."""

    values: dict[ir.Value, None]
    layout: Layout

    def simple_loop(self) -> ir.Node | None:
        """The Loop, if the list starts empty and each trip only adds a tensor of one shape."""
        nodes = {node.op_type: node for value in self.values if (node := value.producer())}
        if len(self.values) != 3 or set(nodes) != {"Loop", "SequenceInsert"}:
            return None
        loop, insert = nodes["Loop"], nodes["SequenceInsert"]
        body, slot = attribute(loop, "body"), [v in self.values for v in loop.outputs].index(True)
        initial, carried, grown = loop.inputs[2 + slot], body.inputs[2 + slot], insert.outputs[0]
        is_alone = list(readers(carried)) == [insert] and body.outputs[1 + slot] is grown
        is_alone = is_alone and not grown.uses()
        starts_empty = initial is not None and is_op(initial.producer(), "SequenceEmpty")
        return loop if is_alone and starts_empty and self.layout.is_uniform else None


def _origins(node: ir.Node) -> dict[ir.Value, list[ir.Value | None]]:
    """For each value that the node passes on or appends to, those that it may come from."""
    if is_op(node, "Identity") or (is_op(node, "SequenceInsert") and input_at(node, 2) is None):
        return {node.outputs[0]: [node.inputs[0]]}
    if is_op(node, "If"):
        branches = list(subgraphs(node))
        return {value: [b.outputs[n] for b in branches] for n, value in enumerate(node.outputs)}
    if not is_op(node, "Loop"):
        return {}
    body = attribute(node, "body")
    slots = zip(node.inputs[2:], body.inputs[2:], body.outputs[1:], node.outputs, strict=False)
    return {
        value: given
        for first, inner, last, outer in slots
        for value, given in ((inner, [first, last]), (outer, [inner]))
    }


def webs(root: ir.Graph, facts: Facts) -> list[Web]:
    """Those that can become tensors."""
    nodes = [node for graph in graphs_within(root) for node in graph]
    if not any(is_op(node, *SOURCES) for node in nodes):
        return []
    origins = {
        value: given
        for node in nodes
        for value, given in _origins(node).items()
        if facts.items(value).dtype
    }
    links = defaultdict(list)
    for value, given in origins.items():
        for origin in filter(None, given):
            if not is_op(origin.producer(), *SOURCES):  # one SequenceEmpty may start many lists
                links[value].append(origin)
                links[origin].append(value)
    found, seen = [], set()
    for start in origins:
        if start in seen or not is_op(start.producer(), "Loop", "If"):
            continue
        members = [start]
        seen.add(start)
        for value in members:
            members += (fresh := [v for v in dict.fromkeys(links[value]) if v not in seen])
            seen.update(fresh)
        if all(value in origins for value in members):
            joins = set() if set(members) & set(root.outputs) else _joins(members)
            if layout := _layout(members, joins, facts):
                found.append(Web(dict.fromkeys(members), layout))
    return found


def _layout(members: list[ir.Value], joins: set[int | None], facts: Facts) -> Layout | None:
    filled = [items for items in map(facts.items, members) if items.length != 0]
    shape = common_shape(items.shape for items in filled) if filled else None
    dtype = facts.items(members[0]).dtype
    if shape is None or dtype is None or dtype == ir.DataType.STRING:
        return None
    varying = [axis for axis, size in enumerate(shape) if size is None]
    if len(joins) == 1 and varying:  # the reader itself needs the other sizes to agree
        (axis,) = (None if axis is None else axis % len(shape) for axis in joins)
    elif len(varying) <= 1:
        axis = varying[0] if varying else None
    else:
        return None
    others = (size if isinstance(size, int) else None for n, size in enumerate(shape) if n != axis)
    return Layout(dtype, axis, (None, *others), not varying)


def _joins(members: list[ir.Value]) -> set[int | None]:
    """The axes that the list is concatenated along, or none if it is also read in another way."""
    axes: set[int | None] = set()
    own = set(members)
    for reader in (node for value in members for node in readers(value)):
        if is_op(reader, "ConcatFromSequence"):
            axes.add(None if attribute(reader, "new_axis", 0) else attribute(reader, "axis"))
        elif not is_op(reader, "SequenceLength") and own.isdisjoint(reader.outputs):
            return set()
    return axes
