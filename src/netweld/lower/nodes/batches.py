"""Proves that a graph computes each sample of its batch alone, so that a run may take it in parts.

A large batch pushes every tensor out of the caches, where a few samples at a time would stay.
"""

from collections.abc import Callable
from dataclasses import replace

import onnx_ir as ir

from netweld.dims import (
    Dim,
    Size,
    ceil_div,
    maximum,
    minimum,
    substitute,
    symbol,
    symbol_name,
    symbols,
)
from netweld.evaluate import is_random
from netweld.graph.query import attribute, constant_array, input_at, is_standard, subgraphs
from netweld.lower.ops.elementwise import FORMULAS
from netweld.program.machine import Machine
from netweld.program.program import Assign, Assume, Loop, Program, Stage, Statement
from netweld.shapes import Shapes

# These cannot mix samples and still have the batch as their first axis, and only there.
_BY_SHAPE = {
    *("Conv", "ConvTranspose", "MatMul", "Gemm", "GridSample", "LRN", "Attention"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
    *("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ArgMax", "ArgMin"),
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Expand"),
    *("DepthToSpace", "SpaceToDepth", "InstanceNormalization", "GroupNormalization"),
    *("Where", "Cast", "Pow", "Identity", "Upsample"),
}
# Their other inputs only say how large the result is.
_SIZED = ("Reshape", "Expand", "Resize")


def _spares_axis_zero(node: ir.Node, rank: int) -> bool:
    return bool(attribute(node, "axis", -1) % rank)


def _spares_by_pads(node: ir.Node, rank: int) -> bool:
    pads = constant_array(input_at(node, 1))
    return pads is not None and not input_at(node, 3) and not pads.flat[0]


def _goes_forward(node: ir.Node, rank: int) -> bool:
    steps = constant_array(input_at(node, 4))
    return not input_at(node, 4) or (steps is not None and bool((steps > 0).all()))


_BY_ATTRIBUTES: dict[str, Callable[[ir.Node, int], bool]] = {
    "Softmax": _spares_axis_zero,
    "LogSoftmax": _spares_axis_zero,
    "LayerNormalization": _spares_axis_zero,
    "BatchNormalization": lambda node, rank: not attribute(node, "training_mode"),
    "Pad": _spares_by_pads,
    "Slice": _goes_forward,
    "Resize": lambda node, rank: (
        attribute(node, "coordinate_transformation_mode") != "tf_crop_and_resize"
    ),
}


class _Proof:
    def __init__(self, shapes: Shapes, batch: Size, name: str) -> None:
        self.shapes, self.batch, self.name = shapes, batch, name
        self.batched: set[ir.Value] = set()
        # Values that are not per sample, yet may change with the size of the batch.
        self.counting: set[ir.Value] = set()

    def leads_with_batch(self, value: ir.Value) -> bool:
        first, *rest = self.shapes.of(value).shape or (1,)
        return first == self.batch and not any(self.name in symbols(size) for size in rest)

    def may_count(self, value: ir.Value) -> bool:
        elements = self.shapes.of(value).values
        return elements is None or not all(
            isinstance(size, int | Dim) and self.name not in symbols(size) for size in elements
        )

    def keeps_samples_apart(self, node: ir.Node, read: list[ir.Value]) -> bool:
        if node.op_type == "Gather":
            data, indices = (value in self.batched for value in read)
            return not data or (not indices and attribute(node, "axis", 0) > 0)
        if node.op_type in _BY_ATTRIBUTES:
            rank = len(self.shapes.of(node.outputs[0]).shape or ())
            return len(node.outputs) == 1 and _BY_ATTRIBUTES[node.op_type](node, rank)
        return node.op_type in _BY_SHAPE or node.op_type in FORMULAS

    def admits(self, node: ir.Node) -> bool:
        read = list(filter(None, node.inputs))
        if not is_standard(node) or is_random(node) or any(subgraphs(node)):
            return False
        counts = any(value in self.counting for value in read)
        if node.op_type in ("Shape", "Size") or self.batched.isdisjoint(read):
            if counts or node.op_type in ("Shape", "Size"):
                self.counting.update(filter(self.may_count, node.outputs))
            return True
        self.batched.update(node.outputs)
        return (
            all(map(self.leads_with_batch, node.outputs))
            and (not counts or (node.op_type in _SIZED and read[0] in self.batched))
            and self.keeps_samples_apart(node, read)
        )


def _batch_symbol(graph: ir.Graph, shapes: Shapes) -> str | None:
    shape = shapes.of(graph.inputs[0]).shape if graph.inputs else None
    name = symbol_name(shape[0]) if shape else None
    if not shape or not name:
        return None
    if any(name in demand.symbols for demand in [*shapes.constraints, *shapes.assumptions]):
        return None
    proof = _Proof(shapes, shape[0], name)
    proof.batched.update(graph.inputs)
    holds = all(map(proof.leads_with_batch, graph.inputs)) and all(map(proof.admits, graph))
    return name if holds and proof.batched.issuperset(graph.outputs) else None


def split_batch(
    program: Program, graph: ir.Graph, shapes: Shapes, machine: Machine, weight_bytes: int
) -> None:
    """Makes the program's one stage a loop over even parts of the batch, where that is safe.

    A part is as large as stays cached, or as repays reading the weights once more.
    """
    name, stage, buffers = _batch_symbol(graph, shapes), program.body[-1], program.buffers
    others = [each for each in program.body[:-1] if not isinstance(each, Assign | Assume)]
    if name is None or not isinstance(stage, Stage):
        return
    if not all(isinstance(each, Stage) and not each.steps for each in others):
        return
    results = [buffers[port.buffer] for port in program.outputs]
    if not all((b.home, b.number) == ("holder", n) for n, b in enumerate(results)):
        return
    tensors = {buffer.number: buffer.size for buffer in buffers if buffer.home == "arena"}
    sample_bytes = maximum(sum(substitute(size, {name: 1}) for size in tensors.values()), 1)
    budget = max(machine.l3 + machine.threads * machine.l2, 2 * weight_bytes)
    most = maximum(budget // sample_bytes, max(machine.threads // 2, 1))
    size, total, first, part = map(symbol, (name, "#batch", "#first", "#part"))
    for number, buffer in enumerate(buffers):
        if buffer.home in ("brought", "holder"):
            skipped = first * substitute(buffer.size, {name: 1})
            buffers[number] = replace(buffer, start=buffer.start + skipped)
    body: list[Statement] = [
        Assign({name: minimum(part, total - first)}),
        replace(stage, reserves=[]),
        Assign({"#first": first + size}),
    ]
    program.body[-1:] = [
        replace(stage, steps=[]),
        Assign({"#batch": size, "#first": 0, "#part": ceil_div(size, ceil_div(size, most))}),
        Loop(total - first, body),
        Assign({name: total, "#first": 0}),
    ]
