"""MatMul and Gemm, on the convolution's kernel."""

import onnx_ir as ir

from netweld.graph.query import attribute, constant_array, input_at
from netweld.lower.context import Context, need
from netweld.lower.layouts import suits
from netweld.lower.operands import operand, source
from netweld.lower.registry import lowers
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.products import MatrixProduct
from netweld.program.expression import Expr, result
from netweld.program.view import Shape, View

# With more rows than this, copying the right operand into compact blocks pays for itself.
_ROWS_WORTH_PACKING = 32


def as_left_operand(context: Context, view: View) -> View:
    last = view.rank - 1
    return view if suits(view, last) and view.blocked in (None, last) else context.copied(view)


def times_constant(
    context: Context, left: View, filters: Filters, output: View, formula: Expr
) -> None:
    need(filters.array.size)
    left = context.taken_as(left, (*output.shape[:-1], filters.array.shape[2]))
    context.emit(output, formula, work=MatrixProduct(left, filters), vector_axis=output.rank - 1)


def times_tensor(context: Context, left: View, right: View, output: View, formula: Expr) -> None:
    *batch, rows, columns = output.shape
    depth, last = left.shape[-1], output.rank - 1
    compact = context.setting.typical(rows) > _ROWS_WORTH_PACKING
    right = context.blocked(right, right.rank - 1, compact=compact)
    left = context.taken_as(left, (*left.shape[:-2], rows, depth))
    right = context.taken_as(right, (*right.shape[:-2], depth, columns))
    left = context.broadcast(left, (*batch, rows, depth))
    right = context.broadcast(right, (*batch, depth, columns))
    context.emit(output, formula, work=MatrixProduct(left, right), vector_axis=last)


def _output(context: Context, left: View, shape: Shape) -> View:
    """A channel-last tensor that came in blocks stays in blocks."""
    stays = len(shape) > 2 and left.blocked == left.rank - 1
    return context.memory.allocate("float32", shape, blocked=len(shape) - 1 if stays else None)


@lowers("MatMul")
def lower_matmul(context: Context, node: ir.Node) -> None:
    left, shape = context.floats(), context.output_shape
    right_rank = len(context.shape(node.inputs[1]))
    need(left.rank and right_rank and context.dtype(node.inputs[1]) == "float32")
    whole = list(shape) if right_rank > 1 else [*shape, 1]
    added = [] if right_rank > 1 else [-1]
    if left.rank == 1:
        left, added = left.with_axis(0), [*added, -2]
        whole.insert(len(whole) - 1, 1)
    left = as_left_operand(context, left)
    output, array = _output(context, left, tuple(whole)), constant_array(node.inputs[1])
    if array is not None and right_rank == 2:
        times_constant(
            context, left, Filters(array.T[None], (node.inputs[1], "T")), output, result()
        )
    else:
        right = context.input(1)
        times_tensor(
            context, left, right if right_rank > 1 else right.with_axis(1), output, result()
        )
    kept = [axis for axis in range(output.rank) if axis - output.rank not in added]
    context.define(output.permuted(kept))


@lowers("Gemm")
def lower_gemm(context: Context, node: ir.Node) -> None:
    left, shape = context.floats(), context.output_shape
    need(left.rank == len(shape) == len(context.shape(node.inputs[1])) == 2)
    need(context.dtype(node.inputs[1]) == "float32")
    left = as_left_operand(context, left.permuted([1, 0]) if attribute(node, "transA") else left)
    output = context.memory.allocate("float32", shape)
    alpha, beta = (attribute(node, name, 1.0) for name in ("alpha", "beta"))
    formula = result() if alpha == 1 else result() * alpha
    if input_at(node, 2) and beta != 0:
        need(context.dtype(node.inputs[2]) == "float32")
        addend = operand(context, source(context, node.inputs[2]), output)
        formula += addend if beta == 1 else addend * beta
    array, flipped = constant_array(node.inputs[1]), bool(attribute(node, "transB"))
    if array is not None:
        filters = Filters((array if flipped else array.T)[None], (node.inputs[1], flipped or "T"))
        times_constant(context, left, filters, output, formula)
    else:
        right = context.input(1)
        times_tensor(context, left, right.permuted([1, 0]) if flipped else right, output, formula)
    context.define(output)
