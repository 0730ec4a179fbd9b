"""Sequences that pass through Loops and Ifs, as tensors.

Such a sequence becomes its elements laid end to end, and a table of its tensors' shapes. Appending
is a Concat to each. A reader gets a SplitToSequence of the two, which other rules take apart.
No `Replacement` can change what a subgraph takes and gives, so this edits the graph itself.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from netweld.graph import edit
from netweld.graph.origins import lineage, set_lineage
from netweld.graph.query import attribute, graphs_within, is_op, operands, subgraphs
from netweld.rewrite.building.sizing import moved_axis, reshaped, sizes_at, unsqueezed
from netweld.rewrite.engine.context import Context, Draft
from netweld.rewrite.sequences.webs import SOURCES, Web, webs

Packed = tuple[ir.Value, ir.Value]  # the elements and the shapes


def dissolve(context: Context) -> bool:
    """Returns whether the graph has changed."""
    nodes = [node for graph in graphs_within(context.root) for node in graph]
    maps = [node for node in nodes if is_op(node, "SequenceMap") and _is_made_here(node, context)]
    found = [] if maps else webs(context.root, context.facts)
    for node in maps:
        _map_to_loop(node, context)
    for web in found:
        _Packing(context, web).run()
    if maps or found:
        context.facts.infer_afresh()
        context.start_sweep()
    return bool(maps or found)


def _place(context: Context, insert: Callable[[list[ir.Node]], None]) -> None:
    """Moves the draft into the graph."""
    for value in context.draft.constants:
        context.root.register_initializer(value)
    for node in context.draft.nodes:
        set_lineage(node, lineage(context.node))
    insert(list(context.draft.nodes))
    context.draft = Draft()


def _new(context: Context, like: ir.Value) -> ir.Value:
    return ir.Value(name=context.names.fresh(like.name or "sequence"))


def _rebuilt(
    node: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], outputs: Sequence[ir.Value]
) -> ir.Node:
    """The node with its subgraphs, but with other inputs and outputs."""
    new = ir.Node("", op_type, inputs, node.attributes.values(), num_outputs=len(outputs))
    new.name = node.name
    set_lineage(new, lineage(node))
    node.prepend(new)
    for wanted, made in zip(outputs, new.outputs, strict=True):
        if wanted.producer() is None:
            ir.Node("", "Identity", [], outputs=[wanted])  # something to swap with
        edit.swap_producers(wanted, made)
    node.attributes.clear()
    edit.erase(node)
    return new


def _is_made_here(node: ir.Node, context: Context) -> bool:
    """Whether a SequenceMap could do without its sequences."""
    given = [value for value in operands(node) if context.facts.dtype(value) is None]
    known = all(context.facts.items(value).dtype for value in (*given, *node.outputs))
    return known and bool(given) and all(value.producer() for value in given)


def _map_to_loop(node: ir.Node, context: Context) -> None:
    context.node, body = node, attribute(node, "body")
    lists = [value for value in operands(node) if context.facts.dtype(value) is None]
    count = context.op("SequenceLength", lists[0])
    empties = [
        context.op("SequenceEmpty", dtype=context.facts.items(v).dtype) for v in node.outputs
    ]
    _place(context, node.prepend)
    number, running, *carried = (_new(context, v) for v in (count, count, *node.outputs))
    results = list(body.outputs)
    for given, inner in zip(operands(node), body.inputs, strict=True):
        item = context.op("SequenceAt", given, number) if given in lists else given
        edit.redirect_readers(inner, item)
        results = [item if result is inner else result for result in results]
    _place(context, body[0].prepend if len(body) else body.extend)
    body.inputs[:] = [number, running, *carried]
    grown = [context.op("SequenceInsert", *pair) for pair in zip(carried, results, strict=True)]
    again = context.op("Identity", running)
    _place(context, body.extend)
    body.outputs[:] = [again, *grown]
    _rebuilt(node, "Loop", [count, None, *empties], node.outputs)


class _Packing:
    """Takes one web apart. Each of its values is left as a SplitToSequence, read or not."""

    def __init__(self, context: Context, web: Web) -> None:
        self.context, self.web = context, web
        self._packed: dict[ir.Value, Packed] = {}

    def run(self) -> None:
        if (loop := self.web.simple_loop()) is not None:
            self._as_scan_output(loop)
            return
        for value in self.web.values:
            self._packed[value] = _new(self.context, value), _new(self.context, value)
        owners = dict.fromkeys(filter(None, (value.producer() for value in self.web.values)))
        for node in owners:
            self.context.node = node
            if is_op(node, "Loop"):
                self._through_loop(node)
            elif is_op(node, "If"):
                self._through_if(node)
            else:
                self._through_step(node)

    def _as_scan_output(self, loop: ir.Node) -> None:
        context, body = self.context, attribute(loop, "body")
        context.node = loop
        (slot,) = self._slots(loop)
        insert = body.outputs[1 + slot].producer()
        row = context.op("Identity", insert.inputs[1])
        _place(context, body.extend)
        del body.inputs[2 + slot], body.outputs[1 + slot]
        body.outputs.append(row)
        edit.erase(insert)
        inputs, outputs = list(loop.inputs), list(loop.outputs)
        del inputs[2 + slot]
        sequence = outputs.pop(slot)
        loop = _rebuilt(loop, "Loop", inputs, [*outputs, stack := _new(context, sequence)])
        self._stand_in(sequence, context.op("SplitToSequence", stack, keepdims=0), loop)

    def _slots(self, node: ir.Node) -> list[int]:
        """From the last to the first, so that inserting moves none that is still to come."""
        return [n for n, value in enumerate(node.outputs) if value in self.web.values][::-1]

    def _through_loop(self, node: ir.Node) -> None:
        body, slots = attribute(node, "body"), self._slots(node)
        inputs, outputs, entering = list(node.inputs), list(node.outputs), list(body.inputs)
        for slot in slots:
            inputs[2 + slot : 3 + slot] = self._pack(node.inputs[2 + slot])
            _place(self.context, node.prepend)
            outputs[slot : slot + 1] = self._packed[node.outputs[slot]]
            self._give(body, 1 + slot)
            carried = entering[2 + slot]
            entering[2 + slot : 3 + slot] = self._packed[carried]
            edit.redirect_readers(carried, unpacked := self._unpack(carried))
            self._packed[unpacked] = self._packed[carried]
            _place(self.context, body[0].prepend)
        body.inputs[:] = entering
        self._finish(node, inputs, outputs)

    def _through_if(self, node: ir.Node) -> None:
        outputs = list(node.outputs)
        for slot in self._slots(node):
            outputs[slot : slot + 1] = self._packed[node.outputs[slot]]
            for branch in subgraphs(node):
                self._give(branch, slot)
        self._finish(node, node.inputs, outputs)

    def _through_step(self, node: ir.Node) -> None:
        """A SequenceInsert, or an Identity."""
        sequence, *items = operands(node)
        made = self._appended(self._pack(sequence), items)
        _place(self.context, node.prepend)
        for wanted, result in zip(self._packed[node.outputs[0]], made, strict=True):
            node.prepend(last := ir.Node("", "Identity", [result], outputs=[wanted]))
        self._stand_in(node.outputs[0], self._unpack(node.outputs[0]), last)
        edit.erase(node)

    def _give(self, graph: ir.Graph, slot: int) -> None:
        results = [self.context.op("Identity", part) for part in self._pack(graph.outputs[slot])]
        _place(self.context, graph.extend)
        graph.outputs[:] = [*graph.outputs[:slot], *results, *graph.outputs[slot + 1 :]]

    def _finish(
        self, node: ir.Node, inputs: Sequence[ir.Value | None], outputs: list[ir.Value]
    ) -> None:
        sequences = [value for value in node.outputs if value in self.web.values]
        new = _rebuilt(node, node.op_type, inputs, outputs)
        for value in sequences:
            self._stand_in(value, self._unpack(value), new)

    def _stand_in(self, old: ir.Value, new: ir.Value, after: ir.Node) -> None:
        """Places the draft, whose result `new` gives way to `old`."""
        _place(self.context, after.append)
        edit.swap_producers(old, new)

    def _pack(self, sequence: ir.Value | None) -> Packed:
        if sequence in self._packed:
            return self._packed[sequence]
        source, layout = self.context.producer(sequence, *SOURCES), self.web.layout
        assert source is not None
        nothing = np.empty(0, layout.dtype.numpy()), np.empty((0, len(layout.sizes)), np.int64)
        elements, shapes = map(self.context.constant, nothing)
        return self._appended((elements, shapes), operands(source))

    def _appended(self, packed: Packed, items: Sequence[ir.Value]) -> Packed:
        context, layout = self.context, self.web.layout
        rows = [
            unsqueezed(context, item)
            if layout.axis is None
            else moved_axis(context, item, len(layout.sizes), layout.axis, 0)
            for item in items
        ]
        flat = [context.op("Reshape", row, context.int64([-1])) for row in rows]
        shapes = [unsqueezed(context, context.op("Shape", row)) for row in rows]
        return (
            context.op("Concat", packed[0], *flat, axis=0),
            context.op("Concat", packed[1], *shapes, axis=0),
        )

    def _unpack(self, sequence: ir.Value) -> ir.Value:
        context, layout = self.context, self.web.layout
        elements, shapes = self._packed[sequence]
        # With a first row of zeros, the shapes of no tensors have a largest and a sum.
        blank = context.constant(np.zeros((1, len(layout.sizes)), np.int64))
        table = context.op("Concat", blank, shapes, axis=0)

        def over_tensors(op_type: str, axis: int) -> ir.Value:
            column = context.op("Gather", table, context.int64(axis), axis=1)
            return context.op(op_type, column)

        count = sizes_at(context, shapes, [0]) if layout.axis is None else None
        sizes = [
            over_tensors("ReduceMax", axis) if size is None else context.int64([size])
            for axis, size in enumerate(layout.sizes[1:], 1)
        ]
        rows = reshaped(context, elements, [count or over_tensors("ReduceSum", 0), *sizes])
        if layout.axis is None:
            return context.op("SplitToSequence", rows, keepdims=0)
        joined = moved_axis(context, rows, len(layout.sizes), 0, layout.axis)
        lengths = context.op("Gather", shapes, context.int64(0), axis=1)
        return context.op("SplitToSequence", joined, lengths, axis=layout.axis)
