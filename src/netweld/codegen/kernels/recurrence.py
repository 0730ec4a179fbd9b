"""The steps of a recurrent layer. A task takes a few sequences from their start to their end."""

from netweld.codegen.builder.function import Function, Point
from netweld.codegen.builder.values import Int
from netweld.codegen.formulas.formula import Formula
from netweld.codegen.kernels.microkernel import Panel, multiply
from netweld.dims import ceil_div
from netweld.program.kernels import Gates, Recurrence

_HIDDEN = 3


def _emit_gates(f: Function, gates: Gates, places: list[list[Int]]) -> None:
    hidden, step = gates.source.shape[_HIDDEN], gates.count * f.lanes
    stores = [(view, Formula(formula)) for view, formula in gates.stores]
    rows = [f.address(gates.source, Point(place, None)) for place in places]
    weights = f.address(gates.weights, Point(places[0][:1], None))
    for block in f.range(0, f.size(ceil_div(hidden, f.lanes))):
        panel = Panel(f.advance(weights, block * f.size(hidden) * step), step, f.lanes)
        sums = [f.filled(0.0)] * (len(places) * gates.count)
        multiply(f, sums, rows, 1, panel, 0, f.size(hidden))
        for i, place in enumerate(places):
            point = Point([*place, block], _HIDDEN, f.lanes_left(hidden, block))
            results = sums[i * gates.count : (i + 1) * gates.count]
            for view, formula in stores:
                results.append(formula.at(f, point, results))
                f.write(view, point, results[-1])


def emit_recurrence(f: Function, kernel: Recurrence) -> None:
    directions, batch, steps, _ = kernel.output.shape
    for direction, part in f.tasks([directions, ceil_div(batch, kernel.rows[0])]):
        for first, height in f.pieces(*f.chunk(part, kernel.rows[0], batch), kernel.rows):
            for step in f.range(0, f.size(steps)):
                for gates in kernel.gates:
                    _emit_gates(f, gates, [[direction, first + i, step] for i in range(height)])
