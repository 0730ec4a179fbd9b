"""ONNX's Conv, ConvTranspose, Gemm and MatMul, seen as linear layers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from netweld.graph.matrices import seems_narrow
from netweld.graph.opsets import opset_of
from netweld.graph.query import (
    Array,
    attribute,
    constant_array,
    constant_tensor,
    input_at,
    is_op,
    is_sparse,
    operands,
    use_count,
)
from netweld.rewrite.engine.context import Context
from netweld.rewrite.engine.registry import Declined
from netweld.rewrite.patterns.elementwise import FLOATS, affine_producer
from netweld.rewrite.patterns.last_bit import magnified_fold
from netweld.rewrite.patterns.linear import Linear, per_channel

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


@dataclass(frozen=True)
class Layer:
    """A node's geometry. Its weight is read only by a fold, once the cheap guards have passed."""

    node: ir.Node
    rank: int
    """Of the input and of the output."""
    channel_axis: int
    grouped_shape: tuple[int, ...]
    output_axes: tuple[int, ...]
    input_axes: tuple[int, ...]
    input_channel_axis: int
    bias: Array | None = None
    reset_attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def input(self) -> ir.Value:
        return operands(self.node)[0]

    @property
    def weight(self) -> ir.Value:
        return operands(self.node)[1]

    @property
    def output_channels(self) -> int:
        return int(np.prod([self.grouped_shape[axis] for axis in self.output_axes]))

    @property
    def input_channels(self) -> int:
        return int(np.prod([self.grouped_shape[axis] for axis in self.input_axes]))

    @property
    def input_geometry(self) -> tuple[int, int, int]:
        """The rank, the axis of channels, and their number."""
        return self.rank, self.input_channel_axis, self.input_channels

    @property
    def takes_bias(self) -> bool:
        """Whether a bias costs no further node."""
        return self.node.op_type != "MatMul" or self.rank == 2 or self.bias is not None

    def followed_by(
        self, scale: Array | None, shift: Array | None, context: Context
    ) -> ir.Value | Declined:
        return self._fold(Linear.followed_by, self.input, scale, shift, context)

    def preceded_by(
        self, data: ir.Value, scale: Array | None, shift: Array | None, context: Context
    ) -> ir.Value | Declined:
        if shift is not None:  # Gemm's alpha multiplies the product, not the bias
            shift = shift * attribute(self.node, "alpha", 1.0)
        return self._fold(Linear.preceded_by, data, scale, shift, context)

    def _fold(
        self,
        fold: Callable[..., Linear | Declined],
        data: ir.Value,
        scale: Array | None,
        shift: Array | None,
        context: Context,
    ) -> ir.Value | Declined:
        tensor = constant_tensor(self.weight)
        assert tensor is not None
        if declined := magnified_fold(self.node.outputs[0], scale, shift, context):
            return declined
        if scale is not None and context.for_compiler and seems_narrow(tensor):
            return Declined("the matrix would no longer fit in 16 bits")
        shared = scale is not None and use_count(self.weight) > 1 and not context.for_compiler
        if shared and tensor.nbytes > context.copy_allowance:
            return Declined(f"a copy of the shared weight would add {tensor.nbytes:,} bytes")
        if self.bias is not None and self.bias.shape[-1:] == (1,):  # Gemm's, with a value per row
            widened = (self.bias.size - 1) * self.output_channels * tensor.dtype.itemsize
            if widened > context.fold_limit:
                return Declined("the bias would grow to the size of the whole output")
        stored = tensor.numpy()
        linear = Linear(
            stored.reshape(self.grouped_shape), self.bias, self.output_axes, self.input_axes
        )
        folded = fold(linear, scale, shift, context.storage)
        if isinstance(folded, Declined):
            return folded
        if shared:
            context.copy_allowance -= tensor.nbytes
        weight, bias = self.weight, None
        if scale is not None:
            scaled = ir.Tensor(folded.weight.reshape(stored.shape), doc_string=tensor.doc_string)
            scaled.metadata_props.update(tensor.metadata_props)
            weight = context.constant(scaled, weight.name)
        if folded.bias is not None:
            old_bias = input_at(self.node, 2)
            hint = f"{self.weight.name}_bias" if old_bias is None else old_bias.name
            bias = context.constant(folded.bias, hint)
        if self.node.op_type != "MatMul" or bias is None:
            return context.like(self.node, data, weight, bias, **self.reset_attributes)
        if self.rank == 2:
            return context.op("Gemm", data, weight, bias)
        return context.op("Add", context.like(self.node, data, weight), bias)


def layer_of(node: ir.Node, context: Context) -> Layer | Declined:
    weight = constant_tensor(input_at(node, 1))
    if weight is None:
        return Declined(f"the weight of the {node.op_type} {_why_not_constant(node.inputs[1])}")
    if weight.dtype not in FLOATS or weight.size == 0:
        return Declined(f"the weight of the {node.op_type} holds no floating-point numbers")
    if not context.for_compiler and any(map(is_sparse, node.inputs)):
        return Declined("sparse weights stay sparse")
    bias = constant_array(input_at(node, 2))
    if bias is None and input_at(node, 2) is not None:
        return Declined(f"the bias of the {node.op_type} {_why_not_constant(node.inputs[2])}")
    layer = _GEOMETRY[node.op_type](node, tuple(weight.shape.numpy()), context)
    if layer is None or (bias is not None and not _bias_fits(bias, layer)):
        return Declined(f"the shapes around the {node.op_type} are unknown or not a layer's")
    if bias is not None:
        bias = bias.astype(np.float64) * attribute(node, "beta", 1.0)
    return replace(layer, bias=bias)


def layer_producing(value: ir.Value, context: Context) -> Layer | Declined | None:
    """The layer that computes `value`, taking a MatMul and the Add of its bias as one."""
    if (node := context.producer(value, *LAYER_OPS)) is not None:
        if node.op_type == "MatMul" and not _has_weight(node):
            return None
        return layer_of(node, context)
    if (add := context.producer(value, "Add")) is None:
        return None
    for product in operands(add):
        matmul = context.producer(product, "MatMul")
        if matmul is None or use_count(product) != 1 or not _has_weight(matmul):
            continue
        layer, affine = layer_of(matmul, context), affine_producer(value, context)
        if isinstance(layer, Layer) and affine is not None and affine.shift is not None:
            bias = per_channel(affine.shift, layer.rank, -1, layer.output_channels)
            return None if bias is None else replace(layer, bias=bias)
    return None


def _has_weight(matmul: ir.Node) -> bool:
    weight = operands(matmul)[1]
    return weight.is_initializer() or constant_tensor(weight) is not None


def _why_not_constant(value: ir.Value | None) -> str:
    if value is not None and value.is_initializer():
        return "is also a graph input, which a caller may override"
    if value is not None and is_op(value.producer(), "DequantizeLinear"):
        return "is quantized, and stays as runtimes expect it"
    return "is not a constant"


def _bias_fits(bias: Array, layer: Layer) -> bool:
    if layer.node.op_type == "Gemm":
        return bias.ndim <= 2 and bias.shape[-1:] in ((), (1,), (layer.output_channels,))
    return bias.shape == (layer.output_channels,)


def _convolution(node: ir.Node, shape: tuple[int, ...], context: Context) -> Layer | None:
    groups = attribute(node, "group", 1)
    if len(shape) < 3 or groups < 1 or shape[0] % groups:
        return None
    grouped = (groups, shape[0] // groups, shape[1], int(np.prod(shape[2:])))
    outputs, inputs = ((0, 1), (0, 2)) if node.op_type == "Conv" else ((0, 2), (0, 1))
    return Layer(node, len(shape), 1, grouped, outputs, inputs, 1)


def _gemm(node: ir.Node, shape: tuple[int, ...], context: Context) -> Layer | None:
    rank = context.facts.rank(node.inputs[0]) if opset_of(node, context.opset) >= 29 else 2
    if len(shape) != 2 or not rank:
        return None
    outputs, inputs = ((0,), (1,)) if attribute(node, "transB", 0) else ((1,), (0,))
    input_axis = -2 if attribute(node, "transA", 0) and rank > 1 else -1
    return Layer(
        node, rank, -1, shape, outputs, inputs, input_axis, reset_attributes={"beta": None}
    )


def _matmul(node: ir.Node, shape: tuple[int, ...], context: Context) -> Layer | None:
    rank = context.facts.rank(node.inputs[0])
    if len(shape) < 2 or not rank or (len(shape) > 2 and rank < len(shape)):
        return None
    return Layer(node, rank, -1, shape, (len(shape) - 1,), (len(shape) - 2,), -1)


_GEOMETRY = {
    "Conv": _convolution,
    "ConvTranspose": _convolution,
    "Gemm": _gemm,
    "MatMul": _matmul,
}
