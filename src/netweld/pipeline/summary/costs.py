"""What a model costs: its parameters, and the arithmetic of one run."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import onnx_ir as ir

from netweld import dims, shapes
from netweld.errors import NetweldError
from netweld.graph.edit import copy_of
from netweld.graph.query import (
    all_graphs,
    attribute,
    constant_tensor,
    is_op,
    subgraphs,
)
from netweld.pipeline.shapes import inference_of
from netweld.rewrite.engine.prepare import inline_functions

Shape = tuple[int, ...]
Operand = Callable[[int], Shape]

# What an open dim counts as: in a batch, in a picture, and elsewhere.
_BATCH, _SIDE, _LENGTH = 1, 224, 128
_NO_ARITHMETIC = {
    *("Identity", "Constant", "ConstantOfShape", "Shape", "Size", "Range", "Cast", "CastLike"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Pad"),
    *("Concat", "Split", "Slice", "Gather", "GatherElements", "GatherND", "ScatterND", "Dropout"),
    *("DepthToSpace", "SpaceToDepth"),
}


@dataclass(frozen=True)
class Costs:
    """`flops` is for inputs of `shapes`, and is None where shapes cannot be inferred.

    It is a lower bound unless `is_complete`, since some size or count depends on the data.
    """

    parameters: int
    flops: int | None = None
    is_complete: bool = False
    shapes: dict[str, list[int]] | None = None


def costs_of(model: ir.Model) -> Costs:
    parameters = _parameters(model)
    with suppress(NetweldError):
        if model.functions:
            model = copy_of(model)
            inline_functions(model)
        inference = inference_of(model)
        counter = _Counter(inference.model.graph, inference.shapes)
        flops = counter.graph(inference.model.graph)
        return Costs(parameters, flops, counter.is_complete, counter.inputs)
    return Costs(parameters)


def _parameters(model: ir.Model) -> int:
    """Sizes and axes, which are int64, do not count."""
    graphs = all_graphs(model)
    tensors = [value.const_value for graph in graphs for value in graph.initializers.values()]
    nodes = (node for graph in graphs for node in graph if is_op(node, "Constant"))
    tensors += [constant_tensor(node.outputs[0]) for node in nodes]
    return sum(t.size for t in tensors if t is not None and t.dtype != ir.DataType.INT64)


class _Counter:
    """A product's multiply-add counts as two operations, and any other op as one an element."""

    def __init__(self, graph: ir.Graph, inferred: shapes.Shapes) -> None:
        self._inferred, self.is_complete = inferred, True
        self._sizes: dict[str, int] = {}
        fed = [value for value in graph.inputs if not value.is_initializer()]
        for shape in filter(None, (inferred.of(value).shape for value in fed)):
            is_picture = len(shape) > 3 and len(fed) < 3
            for axis, size in enumerate(shape):
                if size is not None and (name := dims.symbol_name(size)):
                    usual = _SIDE if is_picture else _LENGTH
                    self._sizes.setdefault(name, usual if axis or len(shape) == 1 else _BATCH)
        self._evaluate = dims.Evaluator(self._sizes)
        self.inputs: dict[str, list[int]] = {}
        for value in fed:
            with suppress(LookupError):
                self.inputs[str(value.name)] = list(self._shape(value))

    def graph(self, graph: ir.Graph) -> int:
        total = 0
        for node in graph:
            try:
                total += self._node(node)
            except (LookupError, TypeError):
                self.is_complete = False
        return total

    def _node(self, node: ir.Node) -> int:
        if bodies := list(subgraphs(node)):
            self.is_complete &= is_op(node, "If")
            return max(map(self.graph, bodies))
        result = next((value for value in node.outputs if value.name), None)
        if node.op_type in _NO_ARITHMETIC or result is None:
            return 0
        if self._inferred.of(result).dtype == ir.DataType.INT64 and not node.op_type.startswith(
            "Arg"
        ):
            return 0
        products = _products(node, lambda n: self._shape(node.inputs[n]), self._shape(result))
        if products is not None:
            return 2 * products
        return max(math.prod(self._shape(value)) for value in (result, *node.inputs[:1]))

    def _shape(self, value: ir.Value | None) -> Shape:
        shape = None if value is None else self._inferred.of(value).shape
        if shape is None or any(s is None or dims.symbols(s) - self._sizes.keys() for s in shape):
            raise LookupError
        return tuple(max(self._evaluate(size), 0) for size in shape if size is not None)


def _products(node: ir.Node, operand: Operand, result: Shape) -> int | None:
    """The multiply-adds of a layer."""
    op, outputs = node.op_type, math.prod(result)
    if op in ("Conv", "ConvInteger", "FusedConv", "DeformConv", "QLinearConv"):
        return outputs * math.prod(operand(3 if op == "QLinearConv" else 1)[1:])
    if op == "ConvTranspose":
        return math.prod(operand(0)) * math.prod(operand(1)[1:])
    if "MatMul" in op or "Gemm" in op:
        return outputs * operand(0)[-2 if attribute(node, "transA", 0) else -1]
    if op in ("LSTM", "GRU", "RNN"):
        return math.prod(operand(0)[:2]) * (math.prod(operand(1)) + math.prod(operand(2)))
    if op in ("Attention", "QAttention") and node.domain == "com.microsoft":
        rows = math.prod(operand(0)[:2])
        return rows * math.prod(operand(1)) + 2 * outputs * operand(0)[1]
    if op.endswith("Attention"):
        has_presents = len(node.outputs) > 1 and node.outputs[1].name
        keys = operand(1 if len(node.inputs) > 1 and node.inputs[1] else 0)[-2]
        past = 4 if op == "Attention" else 3 if op == "GroupQueryAttention" else 6
        has_past = has_presents and len(node.inputs) > past and node.inputs[past]
        return 2 * outputs * (keys + (operand(past)[-2] if has_past else 0))
    if op == "Einsum":
        terms = attribute(node, "equation").replace(" ", "").partition("->")[0].split(",")
        sizes: dict[object, int] = {}
        for number, term in enumerate(terms):
            head, _, tail = term.partition("...")
            shape = operand(number)
            labels = [*head, *range(len(head) + len(tail) - len(shape), 0), *tail]
            for label, size in zip(labels, shape, strict=False):
                sizes[label] = max(size, sizes.get(label, 0))
        return math.prod(sizes.values())
    return None
