"""The one scatter kernel: assignments and sums by index, unpooling, and overlap-add."""

from collections.abc import Iterator

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.formulas.formula import OPERATIONS, Formula
from netweld.program.sampling import Scatter


def _points(f: Function, kernel: Scatter) -> Iterator[Point]:
    if kernel.by_vectors:
        yield from f.points(kernel.output.shape, kernel.nest)
        return
    for bounds in f.chunks(kernel.output.shape, kernel.nest):
        for position in f.ranges(bounds):
            yield Point(position, None)


def emit_scatter(f: Function, kernel: Scatter) -> None:
    offset, update = Formula(kernel.offset), Formula(kernel.formula)
    f.will_write(kernel.output)
    for point in _points(f, kernel):
        shift, value = offset.at(f, point), update.at(f, point)
        if kernel.op:
            value = OPERATIONS[kernel.op](f, f.read(kernel.output, point, shift), value)
        f.write(kernel.output, point, value, shift)
