"""Recurrent layers: their directions, the loop over time, and the plain cell."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial, reduce

import onnx_ir as ir

from netweld.convert.arithmetic import is_dynamic_range
from netweld.convert.emitter import Emitter
from netweld.convert.layout import Placed
from netweld.convert.ops.elementwise import cell_activation
from netweld.convert.ops.matrix import rows_on_own_range
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, as_ints
from netweld.errors import UnsupportedError
from netweld.formats.tflite.records import option
from netweld.graph.query import use_count

Step = Callable[[Emitter, ir.Value, Sequence[ir.Value]], list[ir.Value]]
"""From one time's input and the states to the next states, of which the first is the output."""


@dataclass(frozen=True)
class Direction:
    """The tensors of one pass over a sequence."""

    inputs: list[ir.Value | None]
    """The sequence, and an auxiliary one if there are weights for it."""
    weights: list[Sequence[ir.Value | None]]
    """For each of those, a matrix for each gate."""
    others: Sequence[ir.Value | None]
    states: Sequence[ir.Value | None]
    is_backward: bool = False

    @property
    def has_dynamic_range(self) -> bool:
        return is_dynamic_range(self.inputs[0], self.weights[0][-1])

    def product(self, node: ir.Node, x: ir.Value, matrix: ir.Value, emit: Emitter) -> ir.Value:
        x = rows_on_own_range(node, x, emit) if self.has_dynamic_range else x
        return emit.op("MatMul", x, matrix)

    def from_inputs(self, node: ir.Node, scope: Scope) -> ir.Value:
        """The inputs' share of every gate, for all times at once."""
        products = [
            self.product(
                node, scope.value(x, time_first(node)), stacked(weights, scope), scope.emit
            )
            for x, weights in zip(self.inputs, self.weights, strict=True)
        ]
        return reduce(partial(scope.emit.op, "Add"), products)


def both_directions(
    node: ir.Node,
    tensors: Iterable[tuple[Sequence[ir.Value | None], ...]],
    auxiliary: ir.Value | None,
) -> list[Direction]:
    """`tensors` has, for each direction, the weights of both inputs, the others and the states."""
    found = []
    for is_backward, (own, extra, others, states) in zip((False, True), tensors, strict=True):
        # An auxiliary input without weights of its own is what the backward pass reads.
        if any(extra):
            inputs, weights = [node.inputs[0], auxiliary], [own, extra]
        else:
            inputs, weights = [auxiliary if is_backward and auxiliary else node.inputs[0]], [own]
        found.append(Direction(inputs, weights, others, states, is_backward))
    return found


@converts("UNIDIRECTIONAL_SEQUENCE_RNN", "BIDIRECTIONAL_SEQUENCE_RNN")
def sequence_rnn(node: ir.Node, scope: Scope) -> list[Result]:
    t = [*node.inputs, *[None] * 12]
    directions = [Direction(t[:1], [t[1:2]], t[2:4], t[4:5])]
    if node.op_type.startswith("BI"):
        both = [(t[1:2], t[10:11], t[2:4], t[4:5]), (t[5:6], t[11:12], t[6:8], t[8:9])]
        directions = both_directions(node, both, t[9])
    return as_results(node, [_rnn(node, direction, scope) for direction in directions], scope.emit)


def _rnn(node: ir.Node, direction: Direction, scope: Scope) -> ir.Value:
    emit, (recurrent, bias) = scope.emit, direction.others
    inputs = emit.op("Add", direction.from_inputs(node, scope), scope.value(bias))
    matrix, (size,) = stacked([recurrent], scope), as_ints(scope.dims(bias), "size")

    def step(inner: Emitter, now: ir.Value, states: Sequence[ir.Value]) -> list[ir.Value]:
        total = inner.op("Add", now, direction.product(node, states[0], matrix, inner))
        return [cell_activation(node, total, inner)]

    first = first_state(direction.states[0], inputs, size, scope)
    return scanned(step, inputs, [first], direction.is_backward, emit)


def as_results(node: ir.Node, outputs: list[ir.Value], emit: Emitter) -> list[Result]:
    if option(node, "merge_outputs"):
        outputs = [emit.op("Concat", *outputs, axis=2)]
    return [Placed(y, time_first(node)) for y in outputs]


def time_first(node: ir.Node) -> tuple[int, ...]:
    return (0, 1, 2) if option(node, "time_major") else (1, 0, 2)


def stacked(tensors: Iterable[ir.Value | None], scope: Scope) -> ir.Value:
    """The matrices of all gates as one, with a column for each output."""
    parts = [scope.value(tensor, (1, 0)) for tensor in tensors if tensor is not None]
    return parts[0] if len(parts) == 1 else scope.emit.op("Concat", *parts, axis=1)


def is_given(state: ir.Value | None) -> bool:
    """A variable is zero at the start of each run, unless the caller or another op sets it."""
    if state is not None and use_count(state) > 1 and state.const_value is None:
        raise UnsupportedError(f"it shares its state {state.name!r}")
    return state is not None and bool(
        state.producer() or state.is_graph_input() or state.const_value
    )


def first_state(state: ir.Value | None, inputs: ir.Value, size: int, scope: Scope) -> ir.Value:
    emit, sizes = scope.emit, [scope.emit.sizes(inputs)[1], size]
    return (
        emit.with_sizes(scope.value(state), sizes)
        if is_given(state)
        else emit.filled(0, inputs, sizes)
    )


def scanned(
    step: Step,
    inputs: ir.Value,
    states: list[ir.Value],
    is_backward: bool,
    emit: Emitter,
) -> ir.Value:
    """The outputs of all times."""
    times, first = emit.dims(inputs)[0], emit.vector([0])
    if times == 1:
        return emit.op("Unsqueeze", step(emit, emit.op("Squeeze", inputs, first), states)[0], first)
    carried = [emit.parameter("state", ir.DataType.FLOAT, emit.dims(state)) for state in states]
    now = emit.parameter("input", ir.DataType.FLOAT, emit.dims(inputs)[1:])
    inner = emit.nested([*carried, now])
    after = step(inner, now, carried)
    *_, outputs = emit.node(
        "Scan",
        [*states, inputs],
        outputs=len(states) + 1,
        body=inner.closed([*after, after[0]]),
        num_scan_inputs=1,
        scan_input_directions=[int(is_backward)],
        scan_output_directions=[int(is_backward)],
    )
    return emit.with_sizes(outputs, [*emit.sizes(inputs)[:2], emit.sizes(states[0])[1]])
