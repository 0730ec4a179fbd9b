"""Brings a Loop's ways of appending into the one form that runs in place: `Concat(carried, tail)`.

The pieces may be several, or be added inside an If or an inner Loop. The same nodes then make the
tail: they start from none of the carried value, rather than from all of it.
"""

from collections import Counter
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.names import Names, value_names
from netweld.graph.opsets import pin_opset
from netweld.graph.origins import record_origins
from netweld.graph.query import attribute, graphs_within, is_op, subgraphs


def _all_reads(value: ir.Value) -> int:
    results = value.graph.outputs if value.graph and value.is_graph_output() else ()
    return len(value.uses()) + sum(result is value for result in results)


def _fits(node: ir.Node) -> bool:
    """Inference lets a malformed node pass where it may never run."""
    is_loop = is_op(node, "Loop")
    wanted = len(node.inputs) * is_loop, len(node.outputs) + is_loop
    found = {(len(graph.inputs), len(graph.outputs)) for graph in subgraphs(node)}
    return found == {wanted} and len(node.outputs) >= len(node.inputs) - 2


class _Growth:
    """The way back from what a trip gives for a carried value. `reads` counts those on the way."""

    def __init__(self, loop: ir.Node, slot: int) -> None:
        body = next(subgraphs(loop))
        self.carried, self.result = body.inputs[2 + slot], body.outputs[1 + slot]
        self.reads: Counter[ir.Value] = Counter()
        self.starts: list[tuple[ir.Node, int]] = []
        self.axes: set[int] = set()
        self.is_append = self._leads_to(self.result) and all(
            _all_reads(value) == count for value, count in self.reads.items()
        )

    def _leads_to(self, value: ir.Value | None, read: tuple[ir.Node, int] | None = None) -> bool:
        if value is self.carried and read:
            self.starts.append(read)
            return True
        if value is None or (node := value.producer()) is None:
            return False
        self.reads[value] += 1
        slot = value.index() or 0
        if self.reads[value] > 1:
            return True
        if is_op(node, "If") and _fits(node):
            return all(self._leads_to(branch.outputs[slot]) for branch in subgraphs(node))
        if is_op(node, "Loop") and _fits(node) and 2 + slot < len(node.inputs):
            inner = _Growth(node, slot)
            self.axes |= inner.axes
            is_blind = inner.is_append and _all_reads(inner.carried) == len(inner.starts)
            return is_blind and self._leads_to(node.inputs[2 + slot], (node, 2 + slot))
        if is_op(node, "Concat"):
            self.axes.add(attribute(node, "axis", 0))
        return is_op(node, "Concat", "Identity") and self._leads_to(node.inputs[0], (node, 0))


def _isolate(loop: ir.Node, slot: int, names: Names) -> None:
    body, growth = next(subgraphs(loop)), _Growth(loop, slot)
    carried, result = growth.carried, growth.result
    last = result.producer()
    is_plain = last is not None and is_op(last, "Concat") and last.inputs[:-1] == (carried,)
    if is_plain or not growth.is_append or len(growth.axes) != 1:
        return

    def made(op_type: str, *inputs: ir.Value, **attributes: Any) -> ir.Node:
        node = ir.node(op_type, inputs, attributes)
        node.outputs[0].name = names.fresh(carried.name or "carried")
        record_origins(node, [loop])
        return node

    (axis,) = growth.axes
    zero, axes = (made("Constant", value=ir.Tensor(np.array([n], np.int64))) for n in (0, axis))
    none = made("Slice", carried, *zero.outputs, *zero.outputs, *axes.outputs)
    pin_opset(none, 13)
    body.insert_before(body[0], [zero, axes, none])
    for reader, index in growth.starts:
        edit.set_input(reader, index, none.outputs[0])
    body.append(whole := made("Concat", carried, result, axis=axis))
    body.outputs[1 + slot] = whole.outputs[0]


def isolate_appends(root: ir.Graph) -> None:
    loops = [node for graph in graphs_within(root) for node in graph if is_op(node, "Loop")]
    names = value_names(root) if loops else Names(())
    for loop in filter(_fits, loops):
        for slot in range(len(loop.inputs) - 2):
            _isolate(loop, slot, names)
