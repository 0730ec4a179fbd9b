"""The uses of MatMul, Gemm and Gather that read a large constant matrix from its packed form."""

from collections.abc import Hashable

import onnx_ir as ir

from netweld.graph.marks import INTEGER_ACTIVATIONS
from netweld.graph.matrices import LARGE_MATRIX, quantized_matrix
from netweld.graph.quantized import gives_integer_weights
from netweld.graph.query import Array, attribute, constant_array, constant_tensor, is_op
from netweld.lower.nodes.context import Context, need
from netweld.lower.operands.matrices import Matrix, float_matrix, integer_matrix
from netweld.lower.schedule.matrices import FromMatrix, TimesMatrix
from netweld.program.expression import Expr, result
from netweld.program.view import View

# A narrower matrix would be mostly padding, and a deeper one needs its sums made in parts.
_FEWEST_COLUMNS, _DEEPEST = 32, 1 << 15


def _large_floats(value: ir.Value | None, depth_axis: int) -> Array | None:
    """As (columns, depth)."""
    tensor = constant_tensor(value)
    if tensor is None or len(tensor.shape) != 2 or tensor.size < LARGE_MATRIX:
        return None
    if tensor.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16):
        return None
    array = tensor.numpy() if depth_axis == 1 else tensor.numpy().T
    return array if len(array) >= _FEWEST_COLUMNS and array.shape[1] <= _DEEPEST else None


def _right_operand(node: ir.Node) -> tuple[ir.Value | None, int]:
    return node.inputs[1], int(bool(attribute(node, "transB")))


def right_matrix(context: Context, node: ir.Node) -> Matrix | None:
    """A product's right operand, if it is such a matrix and the left one is floats."""
    if found := quantized_matrix(*_right_operand(node)):
        return None if gives_integer_weights(found.node) else integer_matrix(context.setting, found)
    if context.floats().blocked is not None and context.floats().rank > 3:
        return None  # a picture's pixels, which stay in blocks for the convolutions around them
    floats = _large_floats(*_right_operand(node))
    return None if floats is None else float_matrix(context.setting, floats)


def as_rows(context: Context, view: View) -> View:
    is_plain = view.blocked is None and view.strides[-1] == 1
    is_even = view.merged_stride(range(view.rank - 1)) is not None
    return view if is_plain and is_even else context.copied(view)


def times_matrix(context: Context, rows: View, matrix: Matrix, output: View, formula: Expr) -> None:
    rows = context.taken_as(rows, (*output.shape[:-1], matrix.values.shape[1]))
    found = quantized_matrix(*_right_operand(context.node))
    rounded = found is not None and INTEGER_ACTIVATIONS in found.node.metadata_props
    work = TimesMatrix(rows, matrix, rounded)
    context.emit(output, formula, work=work, vector_axis=output.rank - 1)


def _beginning(floats: Array) -> Hashable:
    return floats.shape, floats[0].tobytes()


def _multiplied(context: Context, graph: ir.Graph) -> set[Hashable]:
    """The beginnings of the large matrices in the graph's products."""
    memo = context.setting.memo
    if graph not in memo:
        products = (node for node in graph if is_op(node, "MatMul", "Gemm"))
        found = (_large_floats(*_right_operand(node)) for node in products)
        memo[graph] = {_beginning(floats) for floats in found if floats is not None}
    beginnings: set[Hashable] = memo[graph]
    return beginnings


def _table(context: Context, node: ir.Node) -> Matrix | None:
    """Plain rows of float32 are faster to read, unless a product needs the table packed anyway."""
    if found := quantized_matrix(node.inputs[0], 1):
        return integer_matrix(context.setting, found)
    if (floats := _large_floats(node.inputs[0], 1)) is None:
        return None
    matrix = float_matrix(context.setting, floats)
    is_tied = node.graph is not None and _beginning(floats) in _multiplied(context, node.graph)
    return matrix if is_tied or matrix.floats.element != "float32" else None


def from_matrix(context: Context, node: ir.Node) -> bool:
    """Lowers a Gather along the first axis, if its data is such a matrix."""
    matrix = _table(context, node) if constant_array(node.inputs[1]) is None else None
    if matrix is None:
        return False
    indices = context.plain(context.input(1))
    need(indices.dtype in ("int32", "int64"))
    output = context.memory.allocate("float32", (*indices.shape, matrix.values.shape[1]))
    work = FromMatrix(indices, matrix)
    context.define(context.emit(output, result(), work=work, vector_axis=output.rank - 1))
    return True
