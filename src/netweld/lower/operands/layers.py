"""The operands of a convolution or a product with weights: floats, or else integer codes."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from netweld.graph.quantized import LAYERS, dequantizer
from netweld.graph.query import Array, attribute, constant_array, input_at, is_op, readers
from netweld.lower.nodes.context import Context, NoKernel, need
from netweld.lower.operands.elementwise import Source, operand
from netweld.lower.quantized.parameters import (
    along_axis,
    centred_array,
    centred_like,
    parameter,
    parameters,
)
from netweld.lower.schedule.integers import dot_for, largest_sum, recoded
from netweld.program.dots import MAX_DEPTH
from netweld.program.expression import Expr, load, result
from netweld.program.quantized import NO_ZERO, known
from netweld.program.view import ITEM_BYTES, View

INTEGER_LAYERS = ("ConvInteger", "MatMulInteger")


@dataclass(frozen=True)
class Layer:
    """`weights` are as the node has them, or None unless constant. Equal keys mean equal weights.

    With a scalar `zero` point, the source is codes of `bits` bits and the weights are integers.
    Their sums are the result, or are multiplied by the output channel's `scales` and by `factor`.
    A source that `is_fresh` is made for layers alone, so its producer can write it in any type.
    """

    source: View
    weights: Array | None = None
    key: Hashable = None
    zero: Expr | None = None
    scales: Array | None = None
    factor: View | None = None
    bits: int = 8
    is_fresh: bool = False

    @property
    def dtype(self) -> str:
        """That of the result."""
        return "int32" if self.zero is not None and self.scales is None else "float32"

    def formula(self, context: Context, output: View, axis: int) -> Expr:
        """The result, whose channels lie along `axis`."""
        if self.scales is None:
            return result(0, self.dtype)
        view = context.memory.constant(self.scales, "float32")
        for _ in range(axis + 1, output.rank):
            view = view.with_axis(1)
        scale = operand(context, view, output)
        if self.factor is not None:
            scale = scale.apply("rounded_mul", operand(context, self.factor, output))
        return result(0, "int32").cast("float32").apply("rounded_mul", scale)

    def as_type(self, context: Context, dtype: str) -> "Layer":
        source = self.source
        if self.zero is None or source.dtype == dtype:
            return self
        formula, zero = recoded(load(source), self.zero, dtype)
        copy = context.once(
            formula.form(),
            lambda: context.emit(context.like(source, source.shape, dtype), formula, None),
        )
        return replace(self, source=copy, zero=zero)

    def without_zero(self, context: Context) -> "Layer":
        """With a zero point of 0, in the narrowest type that allows."""
        if self.zero is None or (zero := known(self.zero)) == 0:
            return self
        narrow = {("int8", -128): "uint8", ("uint8", 128): "int8"}
        return self.as_type(context, narrow.get((self.source.dtype, int(zero or 0)), "int16"))

    def multiplied_type(self, context: Context, filters: Array | None) -> str:
        """What the direct kernel takes, with these (outputs, inputs, *taps)."""
        isa, zero = context.setting.machine.isa, self.zero or NO_ZERO
        return dot_for(isa, self.source.dtype, zero, filters).source


def leave_room(context: Context, view: View) -> View:
    """Lengthens a new buffer, because the last step of a row of integers may pass its end."""
    context.memory.regions[view.buffer].size += MAX_DEPTH
    return view


def _is_fresh(codes: ir.Value | None) -> bool:
    if codes is None or codes.is_graph_output():
        return False
    direct = [node for node in readers(codes) if not is_op(node, "DequantizeLinear")]
    values = [node.outputs[0] for node in readers(codes) if node not in direct]
    layers = [*direct, *(node for value in values for node in readers(value))]
    is_made = is_op(codes.producer(), "QuantizeLinear", "MaxPool")
    return is_made and all(is_op(node, *LAYERS, *INTEGER_LAYERS) for node in layers)


def _with_codes(context: Context, layer: Layer, zero: Source, codes: ir.Value | None) -> Layer:
    """A zero point for each row is taken off beforehand."""
    source = layer.source
    if layer.weights is not None:
        context.memory.widening.narrow[layer.key] = layer.weights.size
    if isinstance(zero, Expr) or zero.rank == 0:
        scalar = zero if isinstance(zero, Expr) else load(zero).cast("int32")
        return replace(layer, zero=scalar, is_fresh=_is_fresh(codes))
    output = context.like(source, source.shape, "int16")
    context.emit(output, centred_like(context, load(source), zero, output, "int16"), None)
    return replace(layer, source=output, zero=NO_ZERO)


def _integer_layer(context: Context, node: ir.Node, axis: int) -> Layer:
    source, is_product = context.input(), node.op_type == "MatMulInteger"
    weights = centred_array(context.array(1), input_at(node, 3), axis)
    need(weights is not None and source.dtype in ("int8", "uint8"))
    zero = parameter(context, input_at(node, 2), -2, source.rank)
    need(is_product or isinstance(zero, Expr) or zero.rank == 0)
    layer = Layer(source, weights, (node.inputs[1], input_at(node, 3), "centred"))
    return _with_codes(context, layer, zero, node.inputs[0])


def _stays_outside_sums(node: ir.Node, given: Source, rank: int) -> bool:
    """Whether a parameter of the source is the same for all the terms of each sum."""
    if isinstance(given, Expr) or given.rank == 0:
        return True
    if node.op_type == "MatMul":
        return given.rank > 1
    return given.rank == rank and not attribute(node, "transA")


def _quantized_layer(
    context: Context, node: ir.Node, weights: Array, scales: Array, key: Hashable, axis: int
) -> Layer:
    inputs = dequantizer(node.inputs[0])
    if inputs is None or scales.size != scales.shape[axis] or not weights.size:
        raise NoKernel
    source = context.view(inputs.inputs[0])
    scale, zero = parameters(context, inputs, source.rank)
    need(all(_stays_outside_sums(node, given, source.rank) for given in (scale, zero)))
    bits = 8 * ITEM_BYTES[source.dtype]
    is_plain = isinstance(zero, Expr) and known(zero) == 0 and attribute(node, "group", 1) == 1
    need(source.dtype in ("int8", "uint8") or (source.dtype == "int16" and is_plain))
    # Unlike floats, the sums could overflow.
    terms = weights.size // weights.shape[axis]
    need(terms * 255 << bits < 2**31 or largest_sum(np.moveaxis(weights, axis, 0)) << bits < 2**31)
    scales = np.broadcast_to(scales.reshape(-1), weights.shape[axis])
    if isinstance(scale, Expr):
        with np.errstate(all="ignore"):
            scales = scales * np.float32(known(scale))
    factor = scale if isinstance(scale, View) else None
    layer = Layer(source, weights, key, None, scales, factor, bits)
    return _with_codes(context, layer, zero, inputs.inputs[0])


def layer_of(context: Context, node: ir.Node, axis: int) -> Layer:
    """`axis` is that of the output channels in the weights."""
    if node.op_type in INTEGER_LAYERS:
        return _integer_layer(context, node, axis)
    stored = dequantizer(node.inputs[1])
    codes, scales = (
        None if stored is None else constant_array(stored.inputs[index]) for index in (0, 1)
    )
    if stored is not None and codes is not None and scales is not None and codes.ndim > 1:
        along = attribute(stored, "axis", 1)
        if (weights := centred_array(codes, input_at(stored, 2), along)) is not None:
            scales = along_axis(scales, along, codes)
            key = (stored.inputs[0], input_at(stored, 2), "centred")
            try:
                return _quantized_layer(context, node, weights, scales, key, axis)
            except NoKernel:
                return Layer(context.floats(), weights.astype(np.float32) * scales, node.inputs[1])
    return Layer(context.floats(), constant_array(node.inputs[1]), node.inputs[1])
