"""One step of an LSTM, a GRU or a plain RNN, as formulas of its gates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir

from netweld.graph.query import Array, attribute
from netweld.lower.nodes.context import need
from netweld.lower.ops.elementwise import elu, hard_sigmoid, leaky_relu, sigmoid, softplus
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.recurrence import Recalling
from netweld.program.expression import Expr, constant, load, result, where
from netweld.program.view import View

Activation = Callable[[Expr], Expr]

# Each with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Expr], dict[str, float]]] = {
    "relu": (lambda x: x.apply("at_least", 0), {}),
    "tanh": (lambda x: x.apply("tanh"), {}),
    "sigmoid": (sigmoid, {}),
    "softsign": (lambda x: x / (x.apply("abs") + 1), {}),
    "softplus": (softplus, {}),
    "affine": (lambda x, alpha, beta: x * alpha + beta, {"alpha": 1.0, "beta": 0.0}),
    "leakyrelu": (leaky_relu, {"alpha": 0.01}),
    "thresholdedrelu": (lambda x, alpha: where(x.compare("greater", alpha), x, 0), {"alpha": 1.0}),
    "scaledtanh": (
        lambda x, alpha, beta: (x * beta).apply("tanh") * alpha,
        {"alpha": 1.0, "beta": 1.0},
    ),
    "hardsigmoid": (hard_sigmoid, {"alpha": 0.2, "beta": 0.5}),
    "elu": (elu, {"alpha": 1.0}),
}


def activations_of(node: ir.Node, defaults: list[str], ways: int) -> list[Activation]:
    """For one direction after the other. Each takes the next alpha and beta, if it has a use."""
    names = [name.lower() for name in attribute(node, "activations") or defaults * ways]
    need(len(names) >= len(defaults) * ways and set(names) <= _ACTIVATIONS.keys())
    supply = {name: iter(attribute(node, f"activation_{name}", ())) for name in ("alpha", "beta")}
    return [
        partial(function, **{name: next(supply[name], value) for name, value in taken.items()})
        for function, taken in map(_ACTIVATIONS.__getitem__, names[: len(defaults) * ways])
    ]


@dataclass(frozen=True)
class Cell:
    """`given` is each gate's share of the input. States are `before` and `after` a step.

    Where a sequence is not `running`, its states stay as they were.
    """

    node: ir.Node
    recurrence: Array
    given: list[Expr]
    biases: list[Expr]
    peepholes: list[Expr]
    before: list[View]
    after: list[View]
    activations: list[Activation]
    direction: Expr
    running: Expr | None

    def recalled(self, gate: int, first: int = 0) -> Expr:
        return result(gate - first) + self.biases[gate]

    def total(self, gate: int, first: int = 0) -> Expr:
        return self.given[gate] + self.recalled(gate, first)

    def activated(self, number: int, x: Expr) -> Expr:
        each = len(self.activations) // len(self.recurrence)
        first, last = (self.activations[n](x) for n in (number, number - each))
        if first.form() == last.form():
            return first
        return where(self.direction.compare("equal", 0), first, last)

    def gate(self, number: int, x: Expr) -> Expr:
        if (limit := attribute(self.node, "clip")) is not None:
            x = x.apply("at_least", -limit).apply("at_most", limit)
        return self.activated(number, x)

    def state(self, number: int, new: Expr) -> tuple[int, Expr]:
        return number, where(self.running, new, load(self.before[number])) if self.running else new

    def recalling(
        self, source: View, first: int, last: int, *stores: tuple[int, Expr]
    ) -> Recalling:
        filters = Filters(
            self.recurrence[:, first:last], (self.node.inputs[2], "gates", first, last)
        )
        return Recalling(source, filters, tuple((self.after[n], value) for n, value in stores))


def _lstm(cell: Cell) -> list[Recalling]:
    old, new = load(cell.before[1]), result(4)
    admit, emit, keep = (
        cell.gate(0, cell.total(n) + cell.peepholes[n] * seen if cell.peepholes else cell.total(n))
        for n, seen in enumerate((old, new, old))
    )
    if attribute(cell.node, "input_forget"):
        keep = constant(1) - admit
    memory = cell.state(1, keep * old + admit * cell.gate(1, cell.total(3)))
    hidden = cell.state(0, emit * cell.activated(2, new))
    return [cell.recalling(cell.before[0], 0, 4, memory, hidden)]


def _gru(cell: Cell) -> list[Recalling]:
    old, (update, reset) = load(cell.before[0]), (cell.gate(0, cell.total(n)) for n in range(2))

    def mixed(share: Expr, candidate: Expr) -> tuple[int, Expr]:
        return cell.state(0, (constant(1) - share) * cell.gate(1, candidate) + share * old)

    if attribute(cell.node, "linear_before_reset"):
        hidden = mixed(update, cell.given[2] + reset * cell.recalled(2))
        return [cell.recalling(cell.before[0], 0, 3, hidden)]
    return [
        cell.recalling(cell.before[0], 0, 2, (1, update), (2, reset * old)),
        cell.recalling(cell.after[2], 2, 3, mixed(load(cell.after[1]), cell.total(2, first=2))),
    ]


def _rnn(cell: Cell) -> list[Recalling]:
    return [cell.recalling(cell.before[0], 0, 1, cell.state(0, cell.gate(0, cell.total(0))))]


# The step, its gates, its states, what more it stores, and its default activations.
KINDS: dict[str, tuple[Callable[[Cell], list[Recalling]], int, int, int, list[str]]] = {
    "LSTM": (_lstm, 4, 2, 0, ["sigmoid", "tanh", "tanh"]),
    "GRU": (_gru, 3, 1, 2, ["sigmoid", "tanh"]),
    "RNN": (_rnn, 1, 1, 0, ["tanh"]),
}
