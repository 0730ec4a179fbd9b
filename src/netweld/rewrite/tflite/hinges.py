"""PRelu, however it is spelled."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, option
from netweld.graph.query import Array, is_read_only_by, operands, use_count
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.tflite.activations import ACTIVATION
from netweld.rewrite.tflite.building import new_constant, new_op
from netweld.rewrite.tflite.matching import float_constant, is_float32, is_rewritable

_MOST_OPS = 8
_MOST_BROADCAST_RANK = 4
_RELU = 1
_COMPARISONS = {"GREATER": True, "GREATER_EQUAL": True, "LESS": False, "LESS_EQUAL": False}
"""Whether `x OP 0` holds for a positive x."""
_HINGE_OPS = {
    *((kind, 1) for kind in ("ABS", "NEG", "RELU")),
    *((kind, 2) for kind in ("ADD", "SUB", "MINIMUM", "MAXIMUM")),
}

Slopes = tuple[Array, Array]
"""Of a function that is a line through 0 on each side: for a positive x, and for a negative."""


@dataclass
class _Hinge:
    """Reads arithmetic on one tensor as such a function."""

    x: ir.Value
    ops: dict[ir.Node, Slopes | None] = field(default_factory=dict)

    def slopes(self, value: ir.Value) -> Slopes | None:
        node = value.producer()
        if value is self.x:
            return np.ones(()), np.ones(())
        if node not in self.ops and node is not None and len(self.ops) < _MOST_OPS:
            self.ops[node] = None
            found = (
                self._before_activation(node) if is_rewritable(node) and all(node.inputs) else None
            )
            activation = option(node, ACTIVATION)
            if found is not None and activation in (0, _RELU):
                self.ops[node] = _largest(found, (np.zeros(()),) * 2) if activation else found
        return self.ops.get(node) if node else None

    def _line(self, value: ir.Value) -> Slopes | None:
        constant = float_constant(value)
        if constant is None:
            return self.slopes(value)
        return None if constant.any() else (np.zeros(constant.shape),) * 2

    def _before_activation(self, node: ir.Node) -> Slopes | None:
        inputs, kind = operands(node), node.op_type
        if kind in ("MUL", "DIV") and len(inputs) == 2:
            return self._scaled(inputs, divides=kind == "DIV")
        if kind in ("SELECT", "SELECT_V2") and len(inputs) == 3:
            return self._selected(*inputs)
        if (kind, len(inputs)) not in _HINGE_OPS:
            return None
        a, b = self._line(inputs[0]), self._line(inputs[-1])
        if a is None or b is None:
            return None
        negated = -b[0], -b[1]
        if kind in ("ADD", "SUB"):
            b = negated if kind == "SUB" else b
            return a[0] + b[0], a[1] + b[1]
        if kind == "MINIMUM":
            return np.minimum(a[0], b[0]), np.maximum(a[1], b[1])
        other = {"ABS": negated, "RELU": (np.zeros(()),) * 2}.get(kind, b)
        return negated if kind == "NEG" else _largest(a, other)

    def _scaled(self, inputs: list[ir.Value], *, divides: bool) -> Slopes | None:
        for data, other in (inputs,) if divides else (inputs, inputs[::-1]):
            factor = float_constant(other)
            if factor is not None and (found := self.slopes(data)) is not None:
                factor = 1 / factor.astype(float) if divides else factor
                return found[0] * factor, found[1] * factor
        return None

    def _selected(self, condition: ir.Value, chosen: ir.Value, other: ir.Value) -> Slopes | None:
        test = condition.producer()
        if test is None or test.op_type not in _COMPARISONS or not is_rewritable(test):
            return None
        zero = float_constant(test.inputs[-1])
        if test.inputs[0] is not self.x or zero is None or zero.any() or zero.size > 1:
            return None
        a, b = self._line(chosen), self._line(other)
        if a is None or b is None:
            return None
        self.ops[test] = None
        return (a[0], b[1]) if _COMPARISONS[test.op_type] else (b[0], a[1])


def _largest(a: Slopes, b: Slopes) -> Slopes:
    return np.maximum(a[0], b[0]), np.minimum(a[1], b[1])


def _forks(node: ir.Node) -> list[ir.Value]:
    """The tensors shortly before the node that are read more than once, the nearest first."""
    values = operands(node)
    for value in values:
        source = value.producer()
        if source is not None and len(values) < 3 * _MOST_OPS and len(source.inputs) <= 2:
            values += operands(source)
    return [v for v in dict.fromkeys(values) if use_count(v) > 1 and float_constant(v) is None]


@rule("ADD", "SUB", "MAXIMUM", "MINIMUM", "SELECT", "SELECT_V2", domain=DOMAIN)
def fuse_tflite_prelu(node: ir.Node, context: Context) -> Outcome:
    """RELU(x) + (x - ABS(x)) * a / 2  ->  PRELU(x, a)

    Or any other few ops that give x where it is positive and a * x elsewhere, such as
    `MAXIMUM(x, a * x)`, `RELU(x) - a * RELU(-x)` or a SELECT. One slope for all makes LEAKY_RELU.
    """
    result = node.outputs[0] if is_rewritable(node) else None
    for x in filter(is_float32, _forks(node) if is_float32(result) else ()):
        assert result is not None
        hinge = _Hinge(x)
        try:
            with np.errstate(all="ignore"):
                slopes = hinge.slopes(result)
        except ValueError:  # constants that do not broadcast
            return None
        if slopes is None or len(hinge.ops) < 2 or not np.all(slopes[0] == 1):
            continue
        if not all(op is node or is_read_only_by(op.outputs[0], *hinge.ops) for op in hinge.ops):
            return Declined("an intermediate result is also read elsewhere")
        slope = slopes[1].astype(np.float32)
        if (
            not context.facts.same_shape(x, result)
            or not np.isfinite(slope).all()
            or not slope.size
        ):
            return Declined("the slope may widen the result, or is not finite")
        if slope.min() == slope.max():
            return Replacement.of(
                node, *new_op("LEAKY_RELU", [x], context, alpha=slope.min().item()).outputs
            )
        if (context.facts.rank(x) or 0) > _MOST_BROADCAST_RANK or slope.nbytes > context.fold_limit:
            return Declined("the slope has too many axes or elements")
        slopes_tensor = new_constant(slope, context, role="slope")
        return Replacement.of(node, *new_op("PRELU", [x, slopes_tensor], context).outputs)
    return None
