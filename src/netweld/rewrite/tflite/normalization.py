"""Circle's own normalizations."""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from netweld.formats.tflite.records import DOMAIN, Dialect, option
from netweld.graph.query import Array, is_read_only_by, operands, sole_reader
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined, Outcome, Replacement, rule
from netweld.rewrite.patterns.linear import per_channel
from netweld.rewrite.tflite.activations import ACTIVATION, RANGES
from netweld.rewrite.tflite.building import file_of, new_constant, new_op
from netweld.rewrite.tflite.matching import float_constant, is_float32, is_rewritable, producer
from netweld.rewrite.tflite.reductions import reduced_axes

Terms = dict[str, Array]
"""Coefficients of products of x, its mean m, the variance v, and r = 1 / sqrt(v + e)."""

_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
_MOST_OPS = 20
_CENTRED_SQUARE = {"xx": 1, "mx": -2, "mm": 1}
_INSTANCE_AXES = {4: ([1, 2], 3), 3: ([2], 1)}
"""By rank, the axes that INSTANCE_NORM averages over, and that of the channels."""


def _product(left: Terms, right: Terms) -> Terms:
    result: Terms = {}
    for first, a in left.items():
        for second, b in right.items():
            key = "".join(sorted(first + second))
            result[key] = result.get(key, 0) + a * b
    return result


def _sum(left: Terms, right: Terms, sign: int = 1) -> Terms:
    return {key: np.asarray(left.get(key, 0) + sign * right.get(key, 0)) for key in left | right}


def _equals(terms: Terms, expected: dict[str, int]) -> bool:
    return terms.keys() == expected.keys() and all(
        np.all(terms[k] == n) for k, n in expected.items()
    )


class _Mismatch(Exception):
    pass


@dataclass
class _Reading:
    """Multiplies out the arithmetic between x and a result, however it is grouped."""

    x: ir.Value
    context: Context
    ops: dict[ir.Node, Terms] = field(default_factory=dict)
    axes: list[int] | None = None
    is_centred: bool | None = None
    epsilon: float | None = None

    def terms(self, value: ir.Value) -> Terms:
        if value is self.x:
            return {"x": np.ones(())}
        if (constant := float_constant(value)) is not None:
            return {"": constant.astype(float)}
        node = value.producer()
        if node is None or option(node, ACTIVATION):
            raise _Mismatch
        return self.of_op(node)

    def of_op(self, node: ir.Node) -> Terms:
        if node not in self.ops:
            if len(self.ops) > _MOST_OPS or not is_rewritable(node) or not all(node.inputs):
                raise _Mismatch
            self.ops[node] = {}
            self.ops[node] = self._computed(node, node.op_type, operands(node))
            if any(len(key) > 2 for key in self.ops[node]):
                raise _Mismatch
        return self.ops[node]

    def _computed(self, node: ir.Node, kind: str, inputs: list[ir.Value]) -> Terms:
        if kind == "MEAN":
            return self._mean(node)
        if (kind, len(inputs)) == ("RSQRT", 1):
            return self._inverse_root(inputs[0])
        if (kind, len(inputs)) == ("DIV", 2):
            return _product(self.terms(inputs[0]), self._reciprocal(inputs[1]))
        if (kind, len(inputs)) == ("POW", 2) and _is_number(inputs[1], -0.5):
            return self._inverse_root(inputs[0])
        if kind == "SQUARE" or (kind == "POW" and _is_number(inputs[-1], 2)):
            return _product(self.terms(inputs[0]), self.terms(inputs[0]))
        if kind not in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE") or len(inputs) != 2:
            raise _Mismatch
        left, right = map(self.terms, inputs)
        if kind == "MUL":
            return _product(left, right)
        total = _sum(left, right, 1 if kind == "ADD" else -1)
        return _product(total, total) if kind == "SQUARED_DIFFERENCE" else total

    def _mean(self, node: ir.Node) -> Terms:
        axes, terms = reduced_axes(node, self.context), self.terms(operands(node)[0])
        if not axes or self.axes not in (None, axes) or not option(node, "keep_dims"):
            raise _Mismatch
        self.axes = axes
        if _equals(terms, {"x": 1}):
            return {"m": np.ones(())}
        is_centred = _equals(terms, _CENTRED_SQUARE)
        if self.is_centred not in (None, is_centred) or not (
            is_centred or _equals(terms, {"xx": 1})
        ):
            raise _Mismatch
        self.is_centred = is_centred
        return {"v": np.ones(())}

    def _reciprocal(self, value: ir.Value) -> Terms:
        root = producer(value, "SQRT", "POW")
        if (
            root is None
            or not root.inputs
            or (root.op_type == "POW" and not _is_number(root.inputs[-1], 0.5))
        ):
            raise _Mismatch
        self.ops[root] = {"s": np.ones(())}  # a letter that no normalization has
        return self._inverse_root(operands(root)[0])

    def _inverse_root(self, value: ir.Value) -> Terms:
        terms = dict(self.terms(value))
        epsilon = terms.pop("", np.zeros(()))
        if (
            not _equals(terms, {"v": 1})
            or epsilon.size != 1
            or self.epsilon not in (None, epsilon.item())
        ):
            raise _Mismatch
        self.epsilon = epsilon.item()
        return {"r": np.ones(())}


def _is_number(value: ir.Value | None, number: float) -> bool:
    constant = float_constant(value)
    return constant is not None and constant.size == 1 and constant.item() == number


def _averaged(node: ir.Node) -> list[ir.Value]:
    """The tensors shortly before the node that could be x, since they are averaged."""
    nodes, found = [node], []
    for current in nodes:
        if current.op_type == "MEAN" and current.inputs and (x := current.inputs[0]):
            square = producer(x, "SQUARE", "POW", "MUL")
            found += [x, *(operands(square)[:1] if square else ())]
        sources = (value.producer() for value in operands(current)[:2])
        nodes += [
            n for n in dict.fromkeys(sources) if n and n not in nodes and len(nodes) < _MOST_OPS
        ]
    return list(dict.fromkeys(found))


def _read(node: ir.Node, x: ir.Value, context: Context) -> tuple[_Reading, Terms] | None:
    reading = _Reading(x, context)
    try:
        terms = reading.of_op(node)
    except (_Mismatch, ValueError):  # the latter for constants that do not broadcast
        return None
    return (reading, terms) if "rx" in terms and is_float32(x) else None


@dataclass(frozen=True)
class _Fusion:
    last: ir.Node
    reading: _Reading
    vectors: list[Array]


def _fusion(node: ir.Node, x: ir.Value, context: Context, *, is_centred: bool) -> _Fusion | None:
    found, shape = _read(node, x, context), context.facts.shape(x)
    if found is None or not shape or found[0].is_centred is not is_centred:
        return None
    (reading, terms), rank = found, len(shape)
    axes, channel_axis = _INSTANCE_AXES.get(rank, ([], 0)) if is_centred else ([rank - 1], rank - 1)
    parts = [terms["rx"], terms.get("", np.zeros(()))] if is_centred else [terms["rx"]]
    if is_centred:
        fits = terms.keys() - {""} == {"rx", "mr"} and bool(np.all(terms["rx"] == -terms["mr"]))
        fits = fits and option(node, ACTIVATION) in RANGES
    else:
        fits = terms.keys() == {"rx"} and not option(node, ACTIVATION)
    channels = shape[channel_axis]
    if not fits or reading.axes != axes or not isinstance(channels, int):
        return None
    vectors = [
        v for part in parts if (v := per_channel(part, rank, channel_axis, channels)) is not None
    ]
    if len(vectors) < len(parts) or not context.facts.same_shape(x, node.outputs[0]):
        return None
    return _Fusion(
        node, reading, [np.broadcast_to(v, channels).astype(np.float32) for v in vectors]
    )


def _longest_fusion(
    node: ir.Node, context: Context, *, is_centred: bool
) -> _Fusion | Declined | None:
    """The scale and the shift that follow are part of it."""
    if file_of(context).dialect is not Dialect.CIRCLE or not is_rewritable(node):
        return None
    fusions = (_fusion(node, x, context, is_centred=is_centred) for x in _averaged(node))
    if (found := next(filter(None, fusions), None)) is None:
        return None
    while (reader := sole_reader(found.last.outputs[0])) and reader.op_type in _ARITHMETIC:
        if (longer := _fusion(reader, found.reading.x, context, is_centred=is_centred)) is None:
            break
        found = longer
    inner = found.reading.ops
    if not all(op is found.last or is_read_only_by(op.outputs[0], *inner) for op in inner):
        return Declined("an intermediate result is also read elsewhere")
    return found


@rule(*_ARITHMETIC, domain=DOMAIN)
def fuse_circle_instance_norm(node: ir.Node, context: Context) -> Outcome:
    """(x - MEAN(x)) * RSQRT(variance + e) * g + b  ->  INSTANCE_NORM(x, g, b), in Circle

    In any grouping, over the height and width of NHWC or the last axis of NCW.
    """
    if not isinstance(found := _longest_fusion(node, context, is_centred=True), _Fusion):
        return found
    x, shape = found.reading.x, (-1,) if found.reading.axes == [1, 2] else (1, -1, 1)
    pairs = zip(found.vectors, ("gamma", "beta"), strict=True)
    vectors = [new_constant(vector.reshape(shape), context, role=role) for vector, role in pairs]
    options = {"epsilon": found.reading.epsilon, ACTIVATION: option(found.last, ACTIVATION)}
    return Replacement.of(
        found.last, *new_op("INSTANCE_NORM", [x, *vectors], context, **options).outputs
    )


@rule(*_ARITHMETIC, domain=DOMAIN)
def fuse_circle_rms_norm(node: ir.Node, context: Context) -> Outcome:
    """x * RSQRT(MEAN(x * x) + e) * g  ->  RMS_NORM(x, g), in Circle, over the last axis"""
    if not isinstance(found := _longest_fusion(node, context, is_centred=False), _Fusion):
        return found
    if context.facts.rank(found.reading.x) not in (3, 4):
        return Declined("ONE's runtimes take only three or four axes")
    inputs = [found.reading.x, new_constant(found.vectors[0], context, role="gamma")]
    fused = new_op("RMS_NORM", inputs, context, epsilon=found.reading.epsilon)
    return Replacement.of(found.last, *fused.outputs)
