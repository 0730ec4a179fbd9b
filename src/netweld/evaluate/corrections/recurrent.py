"""RNN, GRU and LSTM with every direction, activation, clip and sequence length."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from netweld.evaluate.registry import Op, replaces, require
from netweld.graph.query import Array

Activation = Callable[[Array], Array]
States = list[Array]

# name -> (function of x and its parameters, their defaults)
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), ()),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
    "affine": (lambda alpha, beta, x: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda alpha, x: np.where(x < 0, alpha * x, x), (0.01,)),
    "thresholdedrelu": (lambda alpha, x: np.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda alpha, beta, x: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda alpha, beta, x: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda alpha, x: np.where(x < 0, alpha * np.expm1(x), x), (1.0,)),
}


@dataclass(frozen=True)
class _Cell:
    """One direction's parameters."""

    op: Op
    recurrence: Array  # [hidden, gates * hidden]
    bias: Array
    peepholes: Array | None
    activations: list[Activation]

    def gate(self, activation: int, x: Array) -> Array:
        limit = self.op.get("clip")
        return self.activations[activation](x if limit is None else np.clip(x, -limit, limit))


def _rnn_step(cell: _Cell, x: Array, hidden: Array) -> States:
    return [cell.gate(0, x + hidden @ cell.recurrence + cell.bias)]


def _gru_step(cell: _Cell, x: Array, hidden: Array) -> States:
    size = hidden.shape[1]
    both, last = slice(2 * size), slice(2 * size, None)
    gates = cell.gate(0, x[:, both] + hidden @ cell.recurrence[:, both] + cell.bias[both])
    update, reset = gates[:, :size], gates[:, size:]
    if cell.op["linear_before_reset"]:
        recalled = reset * (hidden @ cell.recurrence[:, last] + cell.bias[last])
    else:
        recalled = (reset * hidden) @ cell.recurrence[:, last] + cell.bias[last]
    return [(1 - update) * cell.gate(1, x[:, last] + recalled) + update * hidden]


def _lstm_step(cell: _Cell, x: Array, hidden: Array, memory: Array) -> States:
    sums = (x + hidden @ cell.recurrence + cell.bias).reshape(len(x), 4, hidden.shape[1])
    admit, emit, keep, candidate = sums.swapaxes(0, 1)
    if cell.peepholes is not None:
        admit, keep = admit + cell.peepholes[0] * memory, keep + cell.peepholes[2] * memory
    admit = cell.gate(0, admit)
    keep = 1 - admit if cell.op["input_forget"] else cell.gate(0, keep)
    memory = keep * memory + admit * cell.gate(1, candidate)
    if cell.peepholes is not None:
        emit = emit + cell.peepholes[1] * memory
    return [cell.gate(0, emit) * cell.activations[2](memory), memory]


# op -> (step, gates, states, default activations)
_KINDS: dict[str, tuple[Callable[..., States], int, int, list[str]]] = {
    "RNN": (_rnn_step, 1, 1, ["tanh"]),
    "GRU": (_gru_step, 3, 1, ["sigmoid", "tanh"]),
    "LSTM": (_lstm_step, 4, 2, ["sigmoid", "tanh", "tanh"]),
}


@replaces(*_KINDS, widens=True)
def recurrent(op: Op, x: Array, w: Array, r: Array, *optional: Any) -> tuple[Array, ...]:
    step, gates, state_count, default_names = _KINDS[op.op_type]
    bias, lengths, *initial, peepholes = (*optional, *[None] * 5)[:5]
    backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[
        op["direction"]
    ]
    size = r.shape[-1]
    if op.get("layout"):
        x, initial = x.swapaxes(0, 1), [s if s is None else s.swapaxes(0, 1) for s in initial]
    steps, batch, width = x.shape
    state_shape = (len(backward), batch, size)
    require(w.shape == (len(backward), gates * size, width), f"W of shape {w.shape} does not fit")
    require(r.shape == (len(backward), gates * size, size), f"R of shape {r.shape} does not fit")
    require(all(s is None or s.shape == state_shape for s in initial), "a state does not fit")
    lengths = np.full(batch, steps) if lengths is None else lengths
    require(lengths.shape == (batch,), "it needs one length per sequence")
    require(((lengths >= 0) & (lengths <= steps)).all(), "a sequence length is out of range")
    biases = np.zeros((len(w), 2 * gates * size), x.dtype) if bias is None else bias
    activations = _activations(op, default_names * len(backward))

    y = np.zeros((steps, *state_shape), x.dtype)
    finals = np.zeros((state_count, *state_shape), x.dtype)
    for way, reverse in enumerate(backward):
        input_bias, recurrent_bias = biases[way].reshape(2, gates * size)
        own = activations[way * len(default_names) :]
        cell = _Cell(op, r[way].T, recurrent_bias, _rows(peepholes, way), own)
        projected = x.reshape(steps * batch, width) @ w[way].T + input_bias
        projected = projected.reshape(steps, batch, gates * size)
        states = [finals[0, way] if s is None else s[way] for s in initial[:state_count]]
        for time in reversed(range(steps)) if reverse else range(steps):
            running = (time < lengths)[:, None]
            stepped = step(cell, projected[time], *states)
            states = [np.where(running, new, old) for new, old in zip(stepped, states, strict=True)]
            y[time, way] = np.where(running, states[0], 0)
        finals[:, way] = np.where((lengths > 0)[:, None], states, 0)
    if op.get("layout"):
        return (y.transpose(2, 0, 1, 3), *finals.swapaxes(1, 2))
    return (y, *finals)


def _rows(peepholes: Array | None, way: int) -> Array | None:
    return None if peepholes is None else peepholes[way].reshape(3, -1)


def _activations(op: Op, default_names: list[str]) -> list[Activation]:
    """Each function takes the next alpha and beta, if it has any use for them."""
    supplies = [iter(op.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    activations: list[Activation] = []
    for name in op.get("activations") or default_names:
        require(name.lower() in _ACTIVATIONS, f"{name!r} is no activation")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [
            next(supply, default) for supply, default in zip(supplies, defaults, strict=False)
        ]
        activations.append(functools.partial(function, *parameters))
    return activations
