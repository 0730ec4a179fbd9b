"""LSTM, GRU and RNN: one matrix product for all the inputs, then the steps.

Tensors are (direction, batch, step, channels), with the steps in the order in which they are taken.
The states have one step more, for the initial ones.
"""

import numpy as np
import onnx_ir as ir

from netweld.dims import Size
from netweld.graph.query import Array, attribute, input_at
from netweld.lower.nodes.context import Context, along, need, static
from netweld.lower.nodes.registry import lowers
from netweld.lower.ops.cells import KINDS, Cell, activations_of
from netweld.lower.ops.matmul import as_left_operand, times_constant
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.recurrence import Recurring
from netweld.program.expression import Expr, checked, constant, load, result, where
from netweld.program.view import View

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def _at(view: View, axis: int, index: int) -> View:
    return view.sliced(axis, index, 1).permuted([a for a in range(view.rank) if a != axis])


def _in_order(sequences: View, backward: bool) -> View:
    steps = sequences.shape[1]
    return sequences.sliced(1, steps - 1, steps, -1) if backward else sequences


def _projected(context: Context, source: View, weights: Array, ways: list[bool]) -> View:
    output = context.memory.allocate("float32", (len(ways), *source.shape[:2], weights.shape[1]))
    for way, backward in enumerate(ways):
        filters = Filters(weights[way : way + 1], (context.node.inputs[1], way, "direction"))
        times_constant(context, _in_order(source, backward), filters, _at(output, 0, way), result())
    return output


def _sequences(context: Context, hidden: View, ways: list[bool]) -> View:
    if not any(ways):
        return hidden
    output = context.memory.allocate("float32", hidden.shape, order=[2, 1, 0, 3])
    for way, backward in enumerate(ways):
        context.emit(_at(output, 0, way), load(_in_order(_at(hidden, 0, way), backward)))
    return output


def _parameters(context: Context, index: int, ways: int, count: int, size: int) -> View:
    array = (
        context.array(index) if input_at(context.node, index) else np.zeros((ways, count * size))
    )
    need(array.shape == (ways, count * size))
    return context.memory.constant(array.reshape(ways, 1, 1, -1), "float32")


def _lengths(context: Context, batch: Size, steps: Size) -> View | None:
    """Of the sequences, unless each is known to be whole."""
    value = input_at(context.node, 4)
    if value is None or set(context.known_sizes(value) or ()) == {steps}:
        return None
    need(context.dtype(value) in ("int32", "int64"))
    return context.taken_as(context.plain(context.input(4)), (batch,))


def _running(context: Context, lengths: View, ways: list[bool], steps: Size) -> View:
    """Whether each step is within its sequence. A backward pass waits until it reaches the end."""
    shape = (len(ways), lengths.shape[0], steps)
    length, step = load(along(lengths, 1, shape)).cast("int64"), context.position(shape, 2)
    length = checked(where(length.compare("less", 0), length.like(steps + 1), length), steps + 1)
    is_backward = context.position(shape, 0).compare("greater_equal", ways.count(False))
    time = where(is_backward, -step + (steps - 1), step)
    return context.filled(shape, time.compare("less", length))


@lowers(*KINDS, unless="with weights that are not constant")
def lower_recurrent(context: Context, node: ir.Node) -> None:
    step, gates, state_count, spare, activations = KINDS[node.op_type]
    ways = _BACKWARD.get(attribute(node, "direction", "forward"), [])
    need(ways)
    source, weights, recurrence = (
        context.plain(context.floats()),
        context.array(1),
        context.array(2),
    )
    need(source.rank == weights.ndim == recurrence.ndim == 3 and recurrence.size)
    is_batch_first, size = attribute(node, "layout"), recurrence.shape[2]
    source = as_left_operand(context, source if is_batch_first else source.permuted([1, 0, 2]))
    batch, steps, _ = source.shape
    need(weights.shape[:2] == recurrence.shape[:2] == (len(ways), gates * size))
    lengths = _lengths(context, batch, steps)
    bias, peepholes = (
        _parameters(context, *given, size)
        for given in ((3, len(ways), 2 * gates), (7, len(ways), 3))
    )

    projected = _projected(context, source, weights, ways)
    shape, state_order = (len(ways), batch, steps, size), [1, 0, 2] if is_batch_first else [0, 1, 2]
    both = context.memory.allocate(
        "float32", (state_count + spare, len(ways), batch, steps + 1, size)
    )
    stored = [_at(both, 0, number) for number in range(state_count + spare)]
    states = stored[:state_count]
    for index, state in enumerate(states, 5):
        first, initial = _at(state, 2, 0), constant(0)
        if input_at(node, index):
            need(len(context.shape(node.inputs[index])) == 3)
            initial = load(
                context.taken_as(context.floats(index).permuted(state_order), first.shape)
            )
        context.emit(first, initial)

    def parts(view: View) -> list[Expr]:
        starts = range(0, static(view.shape[3:])[0], size)
        return [load(view.sliced(3, start, size).broadcast_to(shape)) for start in starts]

    before, after = ([state.sliced(2, start, steps) for state in stored] for start in (0, 1))
    running = None
    if lengths:
        running = load(_running(context, lengths, ways, steps).with_axis(3, size))
    cell = Cell(
        node,
        recurrence.reshape(len(ways), gates, size, size),
        [x + own for x, own in zip(parts(projected), parts(bias), strict=False)],
        parts(bias)[gates:],
        parts(peepholes) if input_at(node, 7) else [],
        before,
        after,
        activations_of(node, activations, len(ways)),
        context.position(shape, 0),
        running,
    )
    context.emit(after[0], result(), work=Recurring(tuple(step(cell))))

    hidden = after[0]
    finals = [state.sliced(2, steps, 1).permuted([0, 1, 3]) for state in states]
    if lengths and running:
        hidden = context.filled(shape, where(running, load(hidden), 0))
        has_run = load(along(lengths, 1, finals[0].shape)).compare("greater", 0)
        finals = [context.filled(last.shape, where(has_run, load(last), 0)) for last in finals]
    sequences = _sequences(context, hidden, ways)
    outputs = [sequences.permuted([1, 2, 0, 3] if is_batch_first else [2, 0, 1, 3])]
    outputs += [last.permuted(state_order) for last in finals]
    for index, (value, view) in enumerate(zip(node.outputs, outputs, strict=False)):
        if value.uses() or value.is_graph_output():
            context.define(view, index)
