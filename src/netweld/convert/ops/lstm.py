"""LSTMs over a sequence: ONNX's own op where it has the same cell, and otherwise a Scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from netweld.convert.arithmetic import sum_encoding
from netweld.convert.emitter import Emitter
from netweld.convert.ops import recurrent
from netweld.convert.ops.elementwise import TANH, cell_activation
from netweld.convert.ops.recurrent import Direction, stacked
from netweld.convert.quantization import Encoding, dequantized, encoding_of
from netweld.convert.registry import converts
from netweld.convert.results import Result
from netweld.convert.scope import Scope, as_ints
from netweld.errors import ModelError
from netweld.formats.tflite.records import operator_record, option, tensor_record

_INPUT, _FORGET, _CELL, _OUTPUT, _HIDDEN = range(5)
"""The gates, and the op's intermediate tensors."""
_ONNX_GATES = (_INPUT, _OUTPUT, _FORGET, _CELL)
_NORM_EPSILON = 1e-8
_BEFORE_ACTIVATION = Encoding(np.array(2**-12, np.float32), np.array(0))
"""How a quantized LSTM holds a gate in an int16."""


@dataclass(frozen=True)
class _Gate:
    weights: ir.Value | None
    recurrent: ir.Value | None
    peephole: ir.Value | None
    bias: ir.Value | None
    norm: ir.Value | None


@converts("UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM")
def sequence_lstm(node: ir.Node, scope: Scope) -> list[Result]:
    t = [*node.inputs, *[None] * 48]
    directions = [Direction(t[:1], [t[1:5]], t[5:18] + t[20:24], t[18:20])]
    if node.op_type.startswith("BI"):
        forward = t[1:5], t[40:44], [*t[5:18], *[None] * 4], t[35:37]
        backward = t[18:22], t[44:48], [*t[22:35], *[None] * 4], t[37:39]
        directions = recurrent.both_directions(node, [forward, backward], t[39])
    layers = [_Layer(node, direction, scope) for direction in directions]
    outputs = [layer.as_one_op() if layer.is_plain() else layer.scanned() for layer in layers]
    return recurrent.as_results(node, outputs, scope.emit)


class _Layer:
    def __init__(self, node: ir.Node, direction: Direction, scope: Scope) -> None:
        self._node, self._direction, self._scope = node, direction, scope
        t = direction.others
        gates = map(_Gate, direction.weights[0], t[:4], [t[4], t[5], None, t[6]], t[7:11], t[13:])
        self._gates = {kind: gate for kind, gate in enumerate(gates) if gate.weights is not None}
        """Without weights of its own, the input gate is 1 minus the forget gate."""
        if not self._gates.keys() >= {_FORGET, _CELL, _OUTPUT}:
            raise ModelError("it lacks the weights of a gate")
        self._projection, self._projection_bias = t[11:13]
        (self._cells,) = as_ints(scope.dims(self._gates[_OUTPUT].bias), "size")
        self._is_diagonal = len(scope.dims(self._gates[_OUTPUT].recurrent)) == 1
        self._has_norms = self._gates[_OUTPUT].norm is not None
        self._input_encoding = scope.encoding(direction.inputs[0])

    def is_plain(self) -> bool:
        node, direction = self._node, self._direction
        times = self._scope.dims(direction.inputs[0])[recurrent.time_first(node)[0]]
        clip = option(node, "cell_clip")
        # A cell changes by at most 1 in each step.
        may_clip = clip > 0 and not (isinstance(times, int) and times <= clip)
        extras = [self._gates[_OUTPUT].peephole, self._projection, *direction.inputs[1:]]
        return (
            len(self._gates) == len(_ONNX_GATES)
            and option(node, "fused_activation_function") == TANH
            and not (may_clip or any(extras) or self._is_diagonal or self._has_norms)
            and not (self._input_encoding or direction.has_dynamic_range)
            and not any(map(recurrent.is_given, direction.states))
        )

    def as_one_op(self) -> ir.Value:
        scope, emit, direction = self._scope, self._scope.emit, self._direction

        def joined(field: str) -> ir.Value:
            parts = (scope.value(getattr(self._gates[kind], field)) for kind in _ONNX_GATES)
            return emit.op("Unsqueeze", emit.op("Concat", *parts, axis=0), emit.vector([0]))

        x = scope.value(direction.inputs[0], recurrent.time_first(self._node))
        bias = emit.op("Pad", joined("bias"), emit.vector([0, 0, 0, 4 * self._cells]))
        way = "reverse" if direction.is_backward else "forward"
        operands = x, joined("weights"), joined("recurrent"), bias
        y = emit.op("LSTM", *operands, hidden_size=self._cells, direction=way)
        return emit.op("Squeeze", y, emit.vector([1]))

    def scanned(self) -> ir.Value:
        scope, emit, direction = self._scope, self._scope.emit, self._direction
        inputs, gates = direction.from_inputs(self._node, scope), self._gates.values()
        if not self._has_norms:
            biases = (self._bias(gate.bias, self._input_encoding, gate.weights) for gate in gates)
            inputs = emit.op("Add", inputs, emit.op("Concat", *biases, axis=0))
        outputs = scope.dims(self._projection)[:1] if self._projection else [self._cells]
        pairs = zip(direction.states, as_ints([*outputs, self._cells], "size"), strict=True)
        states = [recurrent.first_state(state, inputs, size, scope) for state, size in pairs]
        return recurrent.scanned(self._step, inputs, states, direction.is_backward, emit)

    def _step(self, emit: Emitter, now: ir.Value, states: Sequence[ir.Value]) -> list[ir.Value]:
        node, scope, (output, cell) = self._node, self._scope, states
        kinds, cell_encoding = list(self._gates), scope.encoding(self._direction.states[1])
        from_inputs, from_output = self._by_gate(now, emit), self._from_output(output, emit)

        def total(kind: int, cell: ir.Value) -> ir.Value:
            shares = from_inputs[kinds.index(kind)], from_output[kinds.index(kind)]
            return self._gate_total(kind, shares, cell, emit)

        forget = emit.op("Sigmoid", total(_FORGET, cell))
        if _INPUT in kinds:
            admit = emit.op("Sigmoid", total(_INPUT, cell))
        else:
            admit = emit.op("Sub", emit.scalar(1, cell), forget)
        pairs = (forget, cell), (admit, cell_activation(node, total(_CELL, cell), emit))
        cell = _sum([emit.op("Mul", *pair) for pair in pairs], cell_encoding, emit)
        cell = _clipped(cell, option(node, "cell_clip"), emit)
        reveal = emit.op("Sigmoid", total(_OUTPUT, cell))
        return [self._output(emit.op("Mul", reveal, cell_activation(node, cell, emit)), emit), cell]

    def _by_gate(self, x: ir.Value, emit: Emitter) -> Sequence[ir.Value]:
        count = len(self._gates)
        return emit.node("Split", [x], outputs=count, axis=1, num_outputs=count)

    def _from_output(self, output: ir.Value, emit: Emitter) -> Sequence[ir.Value]:
        scope, weights = self._scope, [gate.recurrent for gate in self._gates.values()]
        if self._is_diagonal:
            return [emit.op("Mul", output, scope.value(diagonal)) for diagonal in weights]
        product = self._direction.product(self._node, output, stacked(weights, scope), emit)
        return self._by_gate(product, emit)

    def _gate_total(
        self, kind: int, shares: Sequence[ir.Value], cell: ir.Value, emit: Emitter
    ) -> ir.Value:
        scope, gate = self._scope, self._gates[kind]
        encoding = self._input_encoding and _BEFORE_ACTIVATION
        if gate.peephole is not None:
            shares = [*shares, emit.op("Mul", cell, scope.value(gate.peephole))]
        if not self._has_norms:
            return _sum(shares, encoding, emit)
        total, bias = _sum(shares, self._intermediate(kind), emit), self._bias(gate.bias)
        y = emit.op(
            "LayerNormalization", total, scope.value(gate.norm), bias, epsilon=_NORM_EPSILON
        )
        return _held(y, encoding, emit)

    def _output(self, hidden: ir.Value, emit: Emitter) -> ir.Value:
        node, scope, state = self._node, self._scope, self._direction.states[0]
        dtype = (state.dtype if state else None) or ir.DataType.INT8
        if self._projection is not None:
            encoding, matrix = self._intermediate(_HIDDEN), stacked([self._projection], scope)
            hidden = self._direction.product(
                node, _held(hidden, encoding, emit, dtype), matrix, emit
            )
            if self._projection_bias is not None:
                bias = self._bias(self._projection_bias, encoding, self._projection)
                hidden = emit.op("Add", hidden, bias)
            hidden = _clipped(hidden, option(node, "proj_clip"), emit)
        return _held(hidden, scope.encoding(state), emit, dtype)

    def _intermediate(self, index: int) -> Encoding | None:
        records = operator_record(self._node).intermediates or []
        return encoding_of(records[index]) if self._input_encoding else None

    def _bias(
        self, bias: ir.Value | None, x: Encoding | None = None, weights: ir.Value | None = None
    ) -> ir.Value:
        scope, encoding = self._scope, None
        if x is not None and (of_weights := scope.encoding(weights)) is not None:
            encoding = sum_encoding(x, of_weights)
        elif bias is not None and self._input_encoding is not None:
            encoding = encoding_of(tensor_record(bias))
        return (
            dequantized(scope.emit, scope.stored(bias), encoding) if encoding else scope.value(bias)
        )


def _clipped(x: ir.Value, bound: float, emit: Emitter) -> ir.Value:
    return emit.op("Clip", x, emit.scalar(-bound, x), emit.scalar(bound, x)) if bound > 0 else x


def _sum(terms: Sequence[ir.Value], encoding: Encoding | None, emit: Emitter) -> ir.Value:
    """In integers, each partial sum is rounded and saturates."""
    total = _held(terms[0], encoding, emit)
    for term in terms[1:]:
        total = _held(emit.op("Add", total, term), encoding, emit)
    return total


def _held(
    x: ir.Value, encoding: Encoding | None, emit: Emitter, dtype: ir.DataType = ir.DataType.INT16
) -> ir.Value:
    """The nearest number that an integer tensor can hold."""
    if encoding is None:
        return x
    step, limits = emit.scalar(encoding.scale, x), np.iinfo(dtype.numpy())
    ends = (emit.scalar(end - encoding.zero, x) for end in (limits.min, limits.max))
    return emit.op("Mul", emit.op("Clip", emit.op("Round", emit.op("Div", x, step)), *ends), step)
