"""LSTM, GRU and RNN: one matrix product for all the inputs, then the steps.

Tensors are (direction, batch, step, channels), with the steps in the order in which they are taken.
The states have one step more, for the initial ones.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.graph.query import Array, attribute, input_at
from netweld.lower.context import Context, need, static
from netweld.lower.ops.elementwise import sigmoid
from netweld.lower.ops.matmul import as_left_operand, times_constant
from netweld.lower.registry import lowers
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.recurrence import Recalling, Recurring
from netweld.program.expression import Expr, constant, load, result
from netweld.program.view import View


@dataclass(frozen=True)
class _Cell:
    """`given` is each gate's share of the input. States are `before` and `after` a step."""

    node: ir.Node
    recurrence: Array
    given: list[Expr]
    biases: list[Expr]
    peepholes: list[Expr]
    before: list[View]
    after: list[View]

    def recalled(self, gate: int, first: int = 0) -> Expr:
        return result(gate - first) + self.biases[gate]

    def total(self, gate: int, first: int = 0) -> Expr:
        return self.given[gate] + self.recalled(gate, first)

    def recalling(
        self, source: View, first: int, last: int, *stores: tuple[int, Expr]
    ) -> Recalling:
        filters = Filters(
            self.recurrence[:, first:last], (self.node.inputs[2], "gates", first, last)
        )
        return Recalling(source, filters, tuple((self.after[n], value) for n, value in stores))


def _lstm(cell: _Cell) -> list[Recalling]:
    old, new = load(cell.before[1]), result(4)
    admit, emit, keep = (
        sigmoid(cell.total(n) + cell.peepholes[n] * seen if cell.peepholes else cell.total(n))
        for n, seen in enumerate((old, new, old))
    )
    memory = keep * old + admit * cell.total(3).apply("tanh")
    return [cell.recalling(cell.before[0], 0, 4, (1, memory), (0, emit * new.apply("tanh")))]


def _gru(cell: _Cell) -> list[Recalling]:
    old, update, reset = load(cell.before[0]), sigmoid(cell.total(0)), sigmoid(cell.total(1))

    def mixed(share: Expr, candidate: Expr) -> Expr:
        return (constant(1) - share) * candidate.apply("tanh") + share * old

    if attribute(cell.node, "linear_before_reset"):
        hidden = mixed(update, cell.given[2] + reset * cell.recalled(2))
        return [cell.recalling(cell.before[0], 0, 3, (0, hidden))]
    return [
        cell.recalling(cell.before[0], 0, 2, (1, update), (2, reset * old)),
        cell.recalling(
            cell.after[2], 2, 3, (0, mixed(load(cell.after[1]), cell.total(2, first=2)))
        ),
    ]


def _rnn(cell: _Cell) -> list[Recalling]:
    return [cell.recalling(cell.before[0], 0, 1, (0, cell.total(0).apply("tanh")))]


# The step, its gates, its states, what more it stores, and its default activations.
_KINDS: dict[str, tuple[Callable[[_Cell], list[Recalling]], int, int, int, list[str]]] = {
    "LSTM": (_lstm, 4, 2, 0, ["sigmoid", "tanh", "tanh"]),
    "GRU": (_gru, 3, 1, 2, ["sigmoid", "tanh"]),
    "RNN": (_rnn, 1, 1, 0, ["tanh"]),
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


def _parameters(context: Context, index: int, ways: int, count: int, size: int) -> View:
    array = (
        context.array(index) if input_at(context.node, index) else np.zeros((ways, count * size))
    )
    need(array.shape == (ways, count * size))
    return context.memory.constant(array.reshape(ways, 1, 1, -1), "float32")


@lowers(
    *_KINDS,
    unless="with sequences of unequal length, clipping, coupled gates, other activations, or "
    "weights that are not constant",
)
def lower_recurrent(context: Context, node: ir.Node) -> None:
    step, gates, state_count, spare, activations = _KINDS[node.op_type]
    ways = _BACKWARD.get(attribute(node, "direction", "forward"), [])
    named = [name.lower() for name in attribute(node, "activations", ())]
    need(ways and named in ([], activations * len(ways)) and attribute(node, "clip") is None)
    need(not attribute(node, "input_forget"))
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
    cell = _Cell(
        node,
        recurrence.reshape(len(ways), gates, size, size),
        [x + own for x, own in zip(parts(projected), parts(bias), strict=False)],
        parts(bias)[gates:],
        parts(peepholes) if input_at(node, 7) else [],
        before,
        after,
    )
    context.emit(after[0], result(), work=Recurring(tuple(step(cell))))

    sequences = _sequences(context, after[0], ways)
    outputs = [sequences.permuted([1, 2, 0, 3] if is_batch_first else [2, 0, 1, 3])]
    outputs += [
        state.sliced(2, steps, 1).permuted([0, 1, 3]).permuted(state_order) for state in states
    ]
    for index, (value, view) in enumerate(zip(node.outputs, outputs, strict=False)):
        if value.uses() or value.is_graph_output():
            context.define(view, index)
