"""LSTM, GRU and RNN: one matrix product for all the inputs, then the steps.

Tensors are (direction, batch, step, channels), with the steps in the order in which they are taken.
The states have one step more, for the initial ones.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, attribute, input_at
from netweld.lower.context import Context, need
from netweld.lower.ops.elementwise import sigmoid
from netweld.lower.ops.matmul import as_left_operand, times_constant
from netweld.lower.registry import lowers
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.recurrence import schedule_recurrence
from netweld.program.expression import Expr, constant, load, result
from netweld.program.view import View

# From each gate's share of the input and of the hidden state, and the states before: those after.
Cell = Callable[[Sequence[Expr], Sequence[Expr], Sequence[Expr]], list[Expr]]


def _lstm(given: Sequence[Expr], recalled: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    admit, emit, keep, candidate = (x + h for x, h in zip(given, recalled, strict=True))
    memory = sigmoid(keep) * states[1] + sigmoid(admit) * candidate.apply("tanh")
    return [sigmoid(emit) * result(len(given)).apply("tanh"), memory]


def _gru(given: Sequence[Expr], recalled: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    update, reset = (sigmoid(given[n] + recalled[n]) for n in (0, 1))
    candidate = (given[2] + reset * recalled[2]).apply("tanh")
    return [(constant(1) - update) * candidate + update * states[0]]


def _rnn(given: Sequence[Expr], recalled: Sequence[Expr], states: Sequence[Expr]) -> list[Expr]:
    return [(given[0] + recalled[0]).apply("tanh")]


# The cell, its gates, its states and its default activations.
_KINDS: dict[str, tuple[Cell, int, int, list[str]]] = {
    "LSTM": (_lstm, 4, 2, ["sigmoid", "tanh", "tanh"]),
    "GRU": (_gru, 3, 1, ["sigmoid", "tanh"]),
    "RNN": (_rnn, 1, 1, ["tanh"]),
}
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


@lowers(
    *_KINDS,
    unless="with sequence lengths, peepholes, clipping, other activations, weights that are not "
    "constant, or a GRU without `linear_before_reset`",
)
def lower_recurrent(context: Context, node: ir.Node) -> None:
    cell, gates, state_count, activations = _KINDS[node.op_type]
    ways = _BACKWARD.get(attribute(node, "direction", "forward"), [])
    named = [name.lower() for name in attribute(node, "activations", ())]
    need(ways and named in ([], activations * len(ways)) and attribute(node, "clip") is None)
    need(not attribute(node, "input_forget") and not input_at(node, 7))
    need(node.op_type != "GRU" or attribute(node, "linear_before_reset"))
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
    need(set(context.sizes(4) or ()) <= {steps})
    biases = context.array(3) if input_at(node, 3) else np.zeros((len(ways), 2 * gates * size))
    need(biases.shape == (len(ways), 2 * gates * size))

    projected = _projected(context, source, weights, ways)
    shape, state_order = (len(ways), batch, steps, size), [1, 0, 2] if is_batch_first else [0, 1, 2]
    both = context.memory.allocate("float32", (state_count, len(ways), batch, steps + 1, size))
    states = [_at(both, 0, number) for number in range(state_count)]
    for index, state in enumerate(states, 5):
        first, initial = _at(state, 2, 0), constant(0)
        if input_at(node, index):
            need(len(context.shape(node.inputs[index])) == 3)
            initial = load(
                context.taken_as(context.floats(index).permuted(state_order), first.shape)
            )
        context.emit(first, initial)
    bias = context.memory.constant(biases.reshape(len(ways), 1, 1, -1), "float32")

    def part(view: View, number: int) -> Expr:
        return load(view.sliced(3, number * size, size).broadcast_to(shape))

    before, after = ([state.sliced(2, start, steps) for state in states] for start in (0, 1))
    formulas = cell(
        [part(projected, gate) + part(bias, gate) for gate in range(gates)],
        [result(gate) + part(bias, gates + gate) for gate in range(gates)],
        list(map(load, before)),
    )
    filters = Filters(recurrence, node.inputs[2])
    schedule = partial(schedule_recurrence, context.setting, filters, before[0], after, formulas)
    context.emit(after[0], result(), sources=[projected, bias, both], schedule=schedule)

    sequences = _sequences(context, after[0], ways)
    outputs = [sequences.permuted([1, 2, 0, 3] if is_batch_first else [2, 0, 1, 3])]
    outputs += [
        state.sliced(2, steps, 1).permuted([0, 1, 3]).permuted(state_order) for state in states
    ]
    for index, (value, view) in enumerate(zip(node.outputs, outputs, strict=False)):
        if value.uses() or value.is_graph_output():
            context.define(view, index)
