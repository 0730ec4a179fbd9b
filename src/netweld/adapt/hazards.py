"""The tensors that float16 cannot hold, as far as the graph tells whatever the input is."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from netweld.adapt.floats import is_single
from netweld.graph.memory import release_pages
from netweld.graph.query import (
    Array,
    attribute,
    captured_values,
    constant_array,
    constant_tensor,
    graphs_within,
    is_op,
    operands,
)
from netweld.shapes import Shapes

LARGEST = float(np.finfo(np.float16).max)
# A tensor whose largest value is below this has lost digits in most of its values.
SMALLEST = 2.0**-12
_WEIGHT_ELEMENTS = 1024

_LAYERS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "LSTM", "GRU", "RNN")
# However large their input, the result is of an ordinary size again.
_BOUNDED = (
    *("Softmax", "Sigmoid", "Tanh", "Erf", "HardSigmoid", "Sin", "Cos", "Sign", "Log"),
    *("LayerNormalization", "InstanceNormalization", "RMSNormalization", "Attention"),
)
_GROWING = (
    *("Pow", "Exp", "Reciprocal", "CumSum"),
    *("ReduceSum", "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceProd"),
)
# These turn an input's last digits into their answer. The number is the first such input.
_EXACTING = {
    **dict.fromkeys(("Floor", "Ceil", "Round", "Mod", "Sin", "Cos", "Tan", "Range"), 0),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear", "Resize", "Upsample"), 1),
    **dict.fromkeys(("GridSample", "RoiAlign"), 1),
    "NonMaxSuppression": 0,
}
_FLOATS = (ir.DataType.FLOAT, ir.DataType.FLOAT16, ir.DataType.DOUBLE, ir.DataType.BFLOAT16)
_WIDE_INTEGERS = (ir.DataType.INT16, ir.DataType.UINT16, ir.DataType.INT32, ir.DataType.INT64)


def hazards(graph: ir.Graph, shapes: Shapes) -> set[str]:
    constants = [v for g in graphs_within(graph) for v in g.initializers.values()]
    huge, tiny = set(), set()
    for value in constants:
        if is_single(value, shapes) and (array := constant_array(value)) is not None:
            peak = _peak(array)
            if peak > LARGEST or _loses_whole_numbers(array):
                huge.add(value)
            elif 0 < peak < SMALLEST:
                tiny.add(value)
    found = _out_of_range(graph, huge, tiny) | set(_exact(graph, shapes))
    return {str(value.name) for value in found if is_single(value, shapes)}


def _peak(array: Array) -> float:
    """Of the finite values: float16 has infinities too."""
    peak = float(max(array.max(initial=0), -array.min(initial=0)))
    if not np.isfinite(peak):
        peak = float(np.abs(array[np.isfinite(array)]).max(initial=0))
    release_pages(array)
    return peak


def _loses_whole_numbers(array: Array) -> bool:
    """Sizes, offsets and labels."""
    if array.size > _WEIGHT_ELEMENTS or not np.array_equal(array, np.round(array)):
        return False
    return not np.array_equal(array, array.astype(np.float16))


def _out_of_range(graph: ir.Graph, huge: set[ir.Value], tiny: set[ir.Value]) -> set[ir.Value]:
    """Two things spread from node to node, until an op bounds its result.

    A huge constant, such as a mask's, passes through anything. A square, a sum or an epsilon is
    only unscaled, until it has been divided or multiplied into the data, as a norm does.
    """
    huge, unscaled = set(huge), set(tiny)
    for node in graph:
        reads = [*operands(node), *captured_values(node)]
        is_data = [constant_tensor(value) is None for value in reads]
        is_square = is_op(node, "Mul") and reads[0] is reads[1]
        if is_op(node, *_BOUNDED):
            continue
        if is_op(node, *_LAYERS):  # its sums are measured, but its bias may be a mask
            reads = reads[2:3] if is_op(node, "Gemm") else []
        if not huge.isdisjoint(reads[:1] if is_op(node, "Clip") else reads) or _is_huge(node):
            huge.update(node.outputs)
        elif is_op(node, *_GROWING) or is_square:
            unscaled.update(node.outputs)
        elif is_op(node, "Mul", "Div") and all(is_data):
            continue
        elif not unscaled.isdisjoint(reads):
            unscaled.update(node.outputs)
    return huge | unscaled


def _is_huge(node: ir.Node) -> bool:
    tensor = attribute(node, "value") if is_op(node, "Constant", "ConstantOfShape") else None
    return tensor is not None and tensor.dtype in _FLOATS and _peak(tensor.numpy()) > LARGEST


def _exact(graph: ir.Graph, shapes: Shapes) -> Iterator[ir.Value]:
    """What becomes an index, a size, an angle or a scale, back to the layer that it comes from."""
    exact: set[ir.Value] = set()
    for node in reversed(list(graph)):
        floats = [value for value in operands(node) if is_single(value, shapes)]
        if is_op(node, *_EXACTING):
            exact.update(filter(None, node.inputs[_EXACTING[node.op_type] :]))
        elif is_op(node, "Cast") and attribute(node, "to") not in (*_FLOATS, ir.DataType.BOOL):
            exact.update(floats)
        if not exact.isdisjoint(node.outputs) and not _is_trained(node):
            exact.update(floats)
        if is_op(node, "Cast") and shapes.of(operands(node)[0]).dtype in _WIDE_INTEGERS:
            yield node.outputs[0]
    yield from exact


def _is_trained(node: ir.Node) -> bool:
    weights = filter(None, map(constant_tensor, node.inputs))
    return is_op(node, *_LAYERS, "Gather") and any(w.size > _WEIGHT_ELEMENTS for w in weights)
