"""If, Loop and Scan, as blocks of the program.

A value leaves a block through a **target**: a buffer of the graph outside, whose memory the
block's last writer fills directly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.dims import (
    Constraint,
    Dim,
    Size,
    maximum,
    minimum,
    product,
    symbol,
    symbol_name,
    symbols,
)
from netweld.graph.query import attribute, describe, input_at, is_op
from netweld.limits import MAX_LOOP_TRIPS
from netweld.lower.nodes.context import STORAGE, Context, Opaque, static
from netweld.lower.nodes.crossings import pass_in_python, settle
from netweld.lower.nodes.symbols import NoKernel, need
from netweld.lower.op import Item
from netweld.lower.passes.copies import without_needless_copies
from netweld.lower.passes.fusion import fuse, without_dead
from netweld.lower.tensors.layouts import is_dense
from netweld.lower.tensors.memory import Region
from netweld.program.expression import load
from netweld.program.program import Branch, Guard, Loop, Reserve, Swap
from netweld.program.view import ITEM_BYTES, Shape, View, replaced
from netweld.shapes.rules.control import row_of_stack

# Lowers a graph's nodes into a context.
Walk = Callable[[Context, ir.Graph], None]

# How many trips the Loops of this run have made.
TRIPS = symbol("#trips")


def finished(context: Context) -> list[Item]:
    items = without_dead(context.items, context.handed, context.memory)
    items = fuse(items, context.handed, context.memory)
    return without_needless_copies(items, context.handed, context.memory)


def _target(context: Context) -> int:
    return context.memory.add(Region(0, external=True))


def _bytes(view: View) -> Size:
    return product(view.shape) * ITEM_BYTES[view.dtype]


def _hand_over(context: Context, view: View, target: int, start: Size = 0) -> None:
    """Puts the tensor `start` bytes into the target, without a copy if this graph made it."""
    memory, view = context.memory, context.dense(view)
    root, offset = memory.root(view.buffer)
    region = memory.regions[root]
    is_whole = (offset, view.offset, region.size) == (0, 0, _bytes(view))
    if is_whole and root >= context.first_buffer and memory.is_movable(replace(view, buffer=root)):
        region.target, region.start = target, start
        context.handed.add(view.buffer)
    else:
        _copy_to(context, view, target, start)


def _copy_to(context: Context, view: View, target: int, start: Size = 0) -> None:
    copy = context.emit(context.memory.allocate(view.dtype, view.shape), load(view), None)
    region = context.memory.regions[copy.buffer]
    region.target, region.start = target, start
    context.handed.add(copy.buffer)


def _number(context: Context, value: ir.Value | None) -> Size:
    """The one element of a condition or a count."""
    known = context.shapes.of(value).single if value else None
    if isinstance(known, int | Dim) and context.knows([known]):
        return known
    view = context.view(value)
    need(view.dtype in ("bool", "int32", "int64"))
    context.require(
        product(view.shape) - 1, "its condition or count must have one element", exact=True
    )
    return context.measured(view)


def _form(context: Context, value: ir.Value) -> tuple[str, Shape]:
    """The stored type, and a shape that may have new symbols."""
    shape = context.shapes.of(value).shape
    if shape is None or not all(context.knows([size]) or symbol_name(size) for size in shape):
        raise NoKernel
    return context.dtype(value), shape


def _result(context: Context, value: ir.Value | None, dtype: str, rank: int) -> View:
    view = context.view(value)
    need((view.dtype, view.rank) == (dtype, rank))
    return view


def lower_if(context: Context, node: ir.Node, walk: Walk) -> None:
    condition = _number(context, node.inputs[0])
    forms = [
        _form(context, value) if fact.shape is not None and fact.dtype in STORAGE else None
        for value in node.outputs
        for fact in [context.shapes.of(value)]
    ]
    targets, branches = [_target(context) for _ in node.outputs], []
    for name in ("then_branch", "else_branch"):
        graph = attribute(node, name)
        walk(inner := context.nested(graph), graph)
        inner.node = node
        for given, value, form, target in zip(
            graph.outputs, node.outputs, forms, targets, strict=True
        ):
            if form is None:
                pass_in_python(inner, given, value, target)
            else:
                _hand_over(inner, _result(inner, given, form[0], len(form[1])), target)
        for given, form in zip(graph.outputs, forms, strict=True):
            if form is not None:
                settle(inner, form[1], inner.view(given).shape, f"a result of {describe(node)}")
        branches.append(inner)
    context.items.append(Branch(condition, *map(finished, branches)))
    shapes = (context.shapes.of(value).shape or () for value in node.outputs)
    context.learn(filter(None, (symbol_name(size) for shape in shapes for size in shape)))
    for value, form, target in zip(node.outputs, forms, targets, strict=True):
        view = form and context.memory.dense_view(target, *form)
        context.tensors[value] = view or Opaque(target)


@dataclass(frozen=True)
class _Carried:
    """`varying` has the axes whose size may change from trip to trip."""

    value: ir.Value
    view: View
    varying: list[int]


def _appended(carried: _Carried, result: ir.Value) -> tuple[ir.Value, int] | None:
    """The piece and the axis, where a trip only adds to the end of the value's memory."""
    node, view = result.producer(), carried.view
    if node is None or not is_op(node, "Concat") or len(node.inputs) != 2 or result.uses():
        return None
    axis, (first, piece) = attribute(node, "axis", 0) % max(view.rank, 1), node.inputs
    is_outermost = carried.varying == [axis] and product(view.shape[:axis]) == 1
    is_returned_once = node.graph is not None and list(node.graph.outputs).count(result) == 1
    return (
        (piece, axis)
        if piece and first is carried.value and is_outermost and is_returned_once
        else None
    )


class _Repetition:
    """What Loop and Scan share: a counter, carried values, and results stacked trip by trip."""

    def __init__(self, context: Context, node: ir.Node, counter: Size) -> None:
        self.context, self.node, self.counter = context, node, counter
        self.body: ir.Graph = attribute(node, "body")
        self.subject = f"a value carried by {describe(node)}"
        self.carried: list[_Carried] = []
        self.stacks: list[View] = []
        self.fixed = set(context.known_symbols)
        self.next_sizes: dict[Size, Size] = {counter: counter + 1}

    def begin(self, initial: Sequence[ir.Value | None], values: Sequence[ir.Value]) -> Context:
        """Gives the body's context."""
        context, results = self.context, self.body.outputs[self.node.op_type == "Loop" :]
        forms = [_form(context, value) for value in values]
        for first, value, (dtype, shape) in zip(initial, values, forms, strict=True):
            view, target = _result(context, first, dtype, len(shape)), _target(context)
            context.items.append(Reserve(target, 0))
            _copy_to(context, view, target)
            varying = [axis for axis, size in enumerate(shape) if not context.knows([size])]
            settle(context, shape, view.shape, self.subject)
            carrier = context.memory.dense_view(target, dtype, shape)
            self.carried.append(_Carried(value, carrier, varying))
        context.assign({self.counter: 0})
        inner = context.nested(self.body)
        inner.tensors.update({carried.value: carried.view for carried in self.carried})
        for carried, result in zip(self.carried, results, strict=False):
            if _appended(carried, result):
                # So that the walk passes over its Concat.
                inner.tensors[result] = carried.view
        return inner

    def end(self, inner: Context, results: Sequence[ir.Value], condition: Size) -> None:
        inner.node = self.node
        swaps = []
        for carried, result in zip(self.carried, results, strict=False):
            if piece := _appended(carried, result):
                self._append(inner, carried, *piece)
            elif result is not carried.value:
                swaps.append(self._carry(inner, carried, result))
        self.stacks = [self._stack(inner, result) for result in results[len(self.carried) :]]
        inner.items += swaps
        inner.assign(self.next_sizes)
        self.context.items.append(Loop(condition, finished(inner)))
        self.context.learn([])

    def _carry(self, inner: Context, carried: _Carried, result: ir.Value) -> Swap:
        view = _result(inner, result, carried.view.dtype, carried.view.rank)
        for axis, (size, following) in enumerate(zip(carried.view.shape, view.shape, strict=True)):
            if axis in carried.varying:
                self.next_sizes[size] = following
            else:
                inner.require_equal(following, size)
        _hand_over(inner, view, following_trip := _target(inner))
        return Swap(carried.view.buffer, following_trip)

    def _append(self, inner: Context, carried: _Carried, piece: ir.Value, axis: int) -> None:
        whole = carried.view
        view = _result(inner, piece, whole.dtype, whole.rank)
        view = inner.taken_as(view, replaced(whole.shape, axis, view.shape[axis]))
        self.next_sizes[whole.shape[axis]] = whole.shape[axis] + view.shape[axis]
        _hand_over(inner, view, whole.buffer, _bytes(whole))

    def _stack(self, inner: Context, result: ir.Value) -> View:
        context, row, sizes = self.context, inner.view(result), []
        ran = minimum(self.counter, 1)
        for size in row.shape:
            if symbols(size) <= self.fixed:
                sizes.append(size)
                continue
            sizes.append(before := context.new_symbol())
            context.assign({before: 0})
            inner.learn(before.symbols)
            inner.require(ran * (size - before), "its trips' results differ in shape", exact=True)
            self.next_sizes[before] = size
        context.items.append(Reserve(target := _target(context), 0))
        _hand_over(inner, row, target, self.counter * _bytes(row))
        return context.memory.dense_view(target, row.dtype, (self.counter, *sizes))

    def define(self, stacks: Sequence[View]) -> None:
        context, views = self.context, [*(carried.view for carried in self.carried), *stacks]
        context.node = self.node
        for value, view in zip(self.node.outputs, views, strict=False):
            inferred = context.shapes.of(value).shape
            if inferred is not None and len(inferred) == view.rank:
                shape = settle(context, inferred, view.shape, f"a result of {describe(self.node)}")
                dense = context.memory.dense_view(view.buffer, view.dtype, shape)
                view = dense if is_dense(view) and view.offset == 0 else replace(view, shape=shape)
            context.tensors[value] = view


def _count_trips(context: Context, more: Size) -> Guard:
    message = f"{describe(context.node)} makes more trips than the limit of {MAX_LOOP_TRIPS:,}"
    return Guard(Constraint("at_least", MAX_LOOP_TRIPS - TRIPS, more), (message,))


def lower_loop(context: Context, node: ir.Node, walk: Walk) -> None:
    body: ir.Graph = attribute(node, "body")
    number, running, *carried = body.inputs
    counter = context.shapes.of(number).single
    if not isinstance(counter, Dim):
        raise NoKernel
    limit, condition = input_at(node, 0), input_at(node, 1)
    count = None if limit is None else maximum(_number(context, limit), 0)
    starts = 1 if condition is None else _number(context, condition)
    if context.shapes.of(body.outputs[0]).single == 1:
        too_many = MAX_LOOP_TRIPS + 1
        certain = too_many if count is None else minimum(count, too_many)
        context.items.append(_count_trips(context, starts * certain))
    context.assign({(goes_on := context.new_symbol()): starts})
    loop = _Repetition(context, node, counter)
    inner = loop.begin(node.inputs[2:], carried)
    inner.items.append(_count_trips(inner, 1))
    inner.assign({TRIPS: TRIPS + 1})
    inner.tensors[running] = context.memory.constant(
        np.ones(static(inner.shape(running)), bool), "bool"
    )
    walk(inner, body)
    inner.node = node
    # Like ONNX Runtime, obey the body's condition even when the node is given none.
    loop.next_sizes |= {goes_on: _number(inner, body.outputs[0])}
    loop.end(
        inner, body.outputs[1:], goes_on if count is None else minimum(goes_on, count - counter)
    )
    trips = counter if count is None else minimum(counter, count)
    stacks = []
    for stack, row in zip(loop.stacks, body.outputs[1 + len(carried) :], strict=True):
        shape = trips, *row_of_stack(stack.shape[1:], row, minimum(trips, 1))
        stacks.append(context.memory.dense_view(stack.buffer, stack.dtype, shape))
    loop.define(stacks)


def _along_trips(node: ir.Node, kind: str, index: int, rank: int) -> tuple[int, bool]:
    """The axis of a scanned input or output, and whether it runs backward."""
    axes, directions = (attribute(node, f"scan_{kind}_{name}") for name in ("axes", "directions"))
    return axes[index] % rank if axes else 0, bool(directions and directions[index])


def lower_scan(context: Context, node: ir.Node, walk: Walk) -> None:
    need(context.opset >= 9)
    body: ir.Graph = attribute(node, "body")
    states, counter = len(node.inputs) - attribute(node, "num_scan_inputs"), context.new_symbol()
    lengths, rows = [], []
    for index, value in enumerate(node.inputs[states:]):
        view = context.plain(context.view(value))
        axis, backward = _along_trips(node, "input", index, view.rank)
        lengths.append(view.shape[axis])
        context.require_equal(lengths[-1], lengths[0])
        row = view.sliced(axis, lengths[0] - 1 - counter if backward else counter, 1)
        rows.append(row.permuted([other for other in range(view.rank) if other != axis]))
    scan = _Repetition(context, node, counter)
    inner = scan.begin(node.inputs[:states], body.inputs[:states])
    inner.tensors.update(zip(body.inputs[states:], rows, strict=True))
    walk(inner, body)
    scan.end(inner, body.outputs, lengths[0] - counter)
    stacks = []
    for index, stack in enumerate(scan.stacks):
        axis, backward = _along_trips(node, "output", index, stack.rank)
        stack = (
            stack.sliced(0, lengths[0] - 1, lengths[0], -1)
            if backward
            else stack.sliced(0, 0, lengths[0])
        )
        stacks.append(stack.permuted([*range(1, axis + 1), 0, *range(axis + 1, stack.rank)]))
    scan.define(stacks)


BLOCKS = {"If": lower_if, "Loop": lower_loop, "Scan": lower_scan}
