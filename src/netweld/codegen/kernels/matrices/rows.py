"""Tensors as rows, numbered straight through all axes but the last."""

from collections.abc import Sequence

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.formulas.formula import Epilogue
from netweld.dims import ceil_div
from netweld.program.kernels import Kernel
from netweld.program.view import View


def row_point(f: Function, view: View, row: Int, vector: Int, count: Int | None = None) -> Point:
    axis = view.rank - 1
    return Point([*unravel(row, f.sizes(view.shape[:-1])), vector], axis, count, (range(axis), row))


def padded_vector(f: Function, view: View, row: Int, vector: Int, *, is_inside: bool) -> Value:
    """Zeros lie beyond the end of the row."""
    count = None if is_inside else f.size(view.shape[-1]) - vector * f.lanes
    value = f.splat(f.read(view, row_point(f, view, row, vector, count)))
    return value if count is None else f.select(f.first_lanes(count), value, 0.0)


def store_tile(
    f: Function,
    kernel: Kernel,
    sums: Sequence[Value],
    row: Int,
    height: int,
    block: Int,
    left: Int | None = None,
) -> None:
    """A tile of one panel, row by row. It ends with the output, or with the rows `left`."""
    output, epilogue, width = kernel.output, Epilogue(kernel), len(sums) // height
    blocks = f.size(ceil_div(output.shape[-1], f.lanes))

    def store(i: Int, j: Int, value: Value) -> None:
        count = f.lanes_left(output.shape[-1], block + j)
        is_inside = blocks % width == 0 or j == 0 or f.less(block + j, blocks)
        with f.when(f.every([is_inside, left is None or f.less(i, left)])):
            epilogue.store(f, row_point(f, output, row + i, block + j, count), value)

    if not epilogue.is_long:
        for n, value in enumerate(sums):
            store(n // width, n % width, value)
        return
    spilled = f.stack(len(sums) * f.lanes)
    for n, value in enumerate(sums):
        f.store(f.advance(spilled, n * f.lanes), value)
    for i in f.range(0, height):
        for j in range(width):
            store(i, j, f.load(f.advance(spilled, (i * width + j) * f.lanes)))
