"""Copies of a model that are fit for comparing: repeatable, or with rounding exaggerated."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from netweld import shapes
from netweld.check.feeds import KEEPS_VALUES
from netweld.evaluate import is_random
from netweld.formats.onnx.stand_ins import all_graphs
from netweld.graph.names import value_names
from netweld.graph.query import Array, captured_values, graphs_within, is_op, operands, subgraphs
from netweld.rounding import Rounding

_SEED = "netweld.seed"
# The ops whose result a rewrite may round differently.
_ROUNDING_OPS = (
    *("Add", "Sub", "Mul", "Div", "Sum", "Pow", "Sqrt", "Erf", "Tanh", "ReduceMean"),
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "AveragePool", "BatchNormalization"),
)
_SPREADS = {
    ir.DataType.FLOAT16: float(np.finfo(np.float16).eps),
    ir.DataType.FLOAT: float(np.finfo(np.float32).eps),
    ir.DataType.DOUBLE: float(np.finfo(np.float64).eps),
}
_SATURATING_OPS = ("Sigmoid", "Softmax", "Tanh", "ArgMax")
_HALF_ULPS = 2  # a 16-bit float has too few digits to exaggerate


def random_nodes(model: ir.Model) -> list[ir.Node]:
    roots = [model.graph, *(function.graph for function in model.functions.values())]
    nodes = (node for root in roots for node in root.all_nodes())
    return [node for node in nodes if not any(subgraphs(node)) and is_random(node)]


def tag_random_nodes(model: ir.Model) -> None:
    """Numbers the random nodes before any rewrite, so that each draws alike afterwards."""
    for number, node in enumerate(random_nodes(model), 1):
        node.meta[_SEED] = number


def repeatable(model: ir.Model) -> ir.Model:
    """A copy with seeded random ops, and without stored shapes, which may be stale."""
    copy = _copy(model)
    pairs = zip(random_nodes(model), random_nodes(copy), strict=True)
    for number, (original, node) in enumerate(pairs, 1):
        seed = original.meta.get(_SEED, number)
        is_dropout = node.op_type == "Dropout"
        node.attributes.add(
            ir.AttrInt64("seed", seed) if is_dropout else ir.AttrFloat32("seed", seed)
        )
    for graph in all_graphs(copy):
        for value in (value for node in graph for value in node.outputs):
            if graph is copy.graph or not value.is_graph_output():
                value.shape = None
    return copy


def saturating_reads(model: ir.Model) -> list[tuple[str, str]]:
    """(op, name of its input) for each op that ends the model and may flatten any difference.

    On made-up data a detector's final Sigmoid gives 0 everywhere, whatever was done to the model.
    """
    reads = []
    for value in model.graph.outputs:
        node = value.producer()
        while node is not None and is_op(node, *KEEPS_VALUES):
            node = operands(node)[0].producer()
        if node is not None and is_op(node, *_SATURATING_OPS):
            read = operands(node)[0]
            if read.producer() is not None and not read.is_graph_output():
                reads.append((node.op_type, str(read.name)))
    return list(dict.fromkeys(reads))


def expose(model: ir.Model, reads: Sequence[tuple[str, str]]) -> None:
    """Adds those values to the outputs."""
    values = {value.name: value for node in model.graph for value in node.outputs}
    model.graph.outputs.extend(values[name] for name in dict.fromkeys(name for _, name in reads))


def with_rounding_noise(model: ir.Model, ulps: int, seed: int, spares_exact: bool) -> ir.Model:
    """A copy in which each arithmetic result is off by up to `ulps` units in its last place."""
    copy = _copy(model)
    InlinePass()(copy)
    inferred = shapes.infer(copy)
    names = value_names(copy.graph)
    nodes, rounding = nodes_on_data(copy.graph), Rounding(copy)
    nodes = [node for node in nodes if not (spares_exact and rounding.is_exact(node.outputs[0]))]
    for number, node in enumerate(nodes):
        dtype = inferred.of(node.outputs[0]).dtype
        if not is_op(node, *_ROUNDING_OPS) or dtype is None or dtype not in _SPREADS:
            continue
        spread = _SPREADS[dtype] * (_HALF_ULPS if dtype == ir.DataType.FLOAT16 else ulps)
        result = node.outputs[0]
        uses = list(result.uses())
        draw = _draw(result, spread, seed + 64 * number, copy.opset_imports[""])
        offset = ir.node("Cast", draw[-1].outputs, {"to": int(dtype)})
        one = constant_node(np.ones((), dtype.numpy()))
        factor = ir.node("Add", [*one.outputs, *offset.outputs])
        scaled = ir.node("Mul", [result, *factor.outputs])
        noise = [*draw, offset, one, factor, scaled]
        for added in noise:
            for value in added.outputs:
                added.name = value.name = names.fresh("rounding")
        node.append(noise)
        for reader, index in uses:
            reader.replace_input_with(index, scaled.outputs[0])
    return copy


def _draw(like: ir.Value, spread: float, seed: int, opset: int) -> list[ir.Node]:
    """Nodes, of which the last gives a random float32 within the spread for each element."""
    if opset < 22:
        settings = {"low": -spread, "high": spread, "seed": float(seed)}
        return [ir.node("RandomUniformLike", [like], {**settings, "dtype": int(ir.DataType.FLOAT)})]
    # ONNX Runtime has no random ops from opset 22 on, but Dropout still tosses coins.
    data = ir.node("Cast", [like], {"to": int(ir.DataType.FLOAT)})
    numbers = np.array([0.5, spread / 2, -spread / 2], np.float32)
    ratio, up, down, training = (constant_node(np.array(each)) for each in (*numbers, True))
    inputs = [node.outputs[0] for node in (data, ratio, training)]
    toss = ir.node("Dropout", inputs, {"seed": seed}, num_outputs=2)
    choice = ir.node("Where", [toss.outputs[1], *up.outputs, *down.outputs])
    return [data, ratio, up, down, training, toss, choice]


def constant_node(array: Array) -> ir.Node:
    return ir.node("Constant", [], {"value": ir.tensor(array)})


def nodes_on_data(graph: ir.Graph) -> list[ir.Node]:
    """The nodes that depend on the inputs' values, as sizes computed in float must be exact."""
    data = {value for inner in graphs_within(graph) for value in inner.inputs}
    found = []
    for node in graph.all_nodes():
        reads = (*node.inputs, *captured_values(node))
        if not is_op(node, "Shape", "Size") and not data.isdisjoint(reads):
            data.update(node.outputs)
            found.append(node)
    return found


def _copy(model: ir.Model) -> ir.Model:
    copy = model.clone()
    copy.meta.update(model.meta)
    return copy
