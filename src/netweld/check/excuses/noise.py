"""A copy of a model whose rounding is exaggerated."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from netweld import shapes
from netweld.check.variants import constant_node, nodes_on_data
from netweld.graph.edit import copy_of
from netweld.graph.names import value_names
from netweld.graph.query import is_op
from netweld.rounding import Rounding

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
_HALF_ULPS = 2  # a 16-bit float has too few digits to exaggerate


def with_rounding_noise(model: ir.Model, ulps: int, seed: int, spares_exact: bool) -> ir.Model:
    """A copy in which each arithmetic result is off by up to `ulps` units in its last place."""
    copy = copy_of(model)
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
