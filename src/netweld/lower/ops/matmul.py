"""MatMul and Gemm, on the convolution's kernel."""

from dataclasses import replace

import onnx_ir as ir

from netweld.graph.query import attribute, input_at
from netweld.lower.nodes.context import Context, need
from netweld.lower.nodes.registry import lowers
from netweld.lower.operands.elementwise import operand, source
from netweld.lower.operands.layers import Layer, layer_of, leave_room
from netweld.lower.ops.matrices import as_rows, right_matrix, times_matrix
from netweld.lower.schedule.packing import Filters
from netweld.lower.schedule.products import MatrixProduct
from netweld.lower.tensors.layouts import suits
from netweld.program.dots import MAX_DEPTH
from netweld.program.expression import Expr, load, result
from netweld.program.view import Shape, View

# With more rows than this, copying the right operand into compact blocks pays for itself.
_ROWS_WORTH_PACKING = 32


def as_left_operand(context: Context, view: View) -> View:
    last = view.rank - 1
    return view if suits(view, last) and view.blocked in (None, last) else context.copied(view)


def times_constant(
    context: Context,
    left: View,
    filters: Filters,
    output: View,
    formula: Expr,
    zero: Expr | None = None,
) -> None:
    need(filters.array.size)
    left = context.taken_as(left, (*output.shape[:-1], filters.array.shape[2]))
    context.emit(
        output, formula, work=MatrixProduct(left, filters, zero), vector_axis=output.rank - 1
    )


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


def _times_weights(
    context: Context, layer: Layer, filters: Filters, output: View, formula: Expr
) -> None:
    if layer.zero is not None:
        if layer.is_fresh:
            layer = layer.as_type(context, layer.multiplied_type(context, filters.array[0]))
        left = layer.source
        is_in_steps = left.strides[-1] == 1 and left.shape[-1] % MAX_DEPTH == 0
        if left.blocked is None and not is_in_steps:
            rows = leave_room(context, context.memory.allocate(left.dtype, left.shape))
            layer = replace(layer, source=context.emit(rows, load(left), "Copy"))
    times_constant(context, layer.source, filters, output, formula, layer.zero)


def _output(context: Context, left: View, shape: Shape, dtype: str) -> View:
    """A channel-last tensor that came in blocks stays in blocks."""
    stays = len(shape) > 2 and left.blocked == left.rank - 1
    return context.memory.allocate(dtype, shape, blocked=len(shape) - 1 if stays else None)


@lowers("MatMulInteger", unless="by other than a constant matrix")
@lowers("MatMul")
def lower_matmul(context: Context, node: ir.Node) -> None:
    shape, right_rank = context.output_shape, len(context.shape(node.inputs[1]))
    matrix = right_matrix(context, node) if node.op_type == "MatMul" else None
    layer = (
        layer_of(context, node, 1) if right_rank == 2 and not matrix else Layer(context.floats())
    )
    left = layer.source
    need(left.rank and right_rank)
    whole = list(shape) if right_rank > 1 else [*shape, 1]
    added = [] if right_rank > 1 else [-1]
    if left.rank == 1:
        left, added = left.with_axis(0), [*added, -2]
        whole.insert(len(whole) - 1, 1)
    left = as_rows(context, left) if matrix else as_left_operand(context, left)
    output = _output(context, left, tuple(whole), layer.dtype)
    if matrix:
        times_matrix(context, left, matrix, output, result())
    elif layer.weights is not None:
        filters = Filters(layer.weights.T[None], (layer.key, "T"))
        formula = layer.formula(context, output, output.rank - 1)
        _times_weights(context, replace(layer, source=left), filters, output, formula)
    else:
        right = context.floats(1)
        times_tensor(
            context, left, right if right_rank > 1 else right.with_axis(1), output, result()
        )
    kept = [axis for axis in range(output.rank) if axis - output.rank not in added]
    context.define(output.permuted(kept))


@lowers("Gemm")
def lower_gemm(context: Context, node: ir.Node) -> None:
    shape, flipped = context.output_shape, bool(attribute(node, "transB"))
    need({len(context.shape(value)) for value in node.inputs[:2]} == {len(shape)} == {2})
    matrix = right_matrix(context, node)
    layer = Layer(context.floats()) if matrix else layer_of(context, node, 0 if flipped else 1)
    left = layer.source
    need(context.dtype(node.inputs[1]) == "float32")
    left = as_left_operand(context, left.permuted([1, 0]) if attribute(node, "transA") else left)
    output = context.memory.allocate("float32", shape)
    alpha, beta = (attribute(node, name, 1.0) for name in ("alpha", "beta"))
    formula = layer.formula(context, output, 1)
    formula = formula if alpha == 1 else formula * alpha
    if input_at(node, 2) and beta != 0:
        need(context.dtype(node.inputs[2]) == "float32")
        addend = operand(context, source(context, node.inputs[2]), output)
        formula += addend if beta == 1 else addend * beta
    if matrix:
        times_matrix(context, as_rows(context, left), matrix, output, formula)
    elif (array := layer.weights) is not None:
        filters = Filters((array if flipped else array.T)[None], (layer.key, flipped or "T"))
        formula = formula.unfused() if layer.zero else formula
        _times_weights(context, replace(layer, source=left), filters, output, formula)
    else:
        right = context.input(1)
        times_tensor(context, left, right.permuted([1, 0]) if flipped else right, output, formula)
    context.define(output)
