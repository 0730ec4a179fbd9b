"""An embedding's rows, from the packing that a product with it uses."""

from netweld.codegen.builder.code import unravel
from netweld.codegen.builder.function import Function, Point
from netweld.codegen.formulas.formula import Epilogue, Formula
from netweld.codegen.kernels.matrices.rows import row_point
from netweld.codegen.kernels.matrices.weights import Weights
from netweld.dims import ceil_div, product
from netweld.program.expression import Expr, load
from netweld.program.matrices import Lookup


def emit_lookup(f: Function, kernel: Lookup) -> None:
    packing, output, epilogue = kernel.packing, kernel.output, Epilogue(kernel)
    weights, padded = Weights(f, kernel.weights, packing), packing.groups * packing.group
    checked = Expr("checked", "int64", (load(kernel.indices).cast("int64"),), number=kernel.count)
    picked, lanes = f.scratch(padded + f.lanes), f.stack(f.lanes)
    for (row,) in f.tasks([product(output.shape[:-1])]):
        place = Point(unravel(row, f.sizes(output.shape[:-1])), None)
        column = f.index(Formula(checked).at(f, place))
        block, lane = column % packing.columns // f.lanes, column % f.lanes
        for first, rows in weights.runs(column // packing.columns, [block], (0, packing.groups)):
            for step, (vector,) in enumerate(rows):
                f.store(lanes, vector)
                number = f.load(f.advance(lanes, lane), vector=False)
                f.store(f.advance(picked, first + step), number)
        for part, count in f.vectors(0, f.size(ceil_div(packing.depth, f.lanes)), packing.depth):
            value = f.load(f.advance(picked, part * f.lanes))
            epilogue.store(f, row_point(f, output, row, part, count), value)
