"""The steps of a recurrent layer. A task takes a few sequences from their start to their end."""

from netweld.codegen.formula import Formula
from netweld.codegen.function import Function, Point
from netweld.codegen.kernels.microkernel import Panel, multiply
from netweld.dims import ceil_div
from netweld.program.kernels import Recurrence

_HIDDEN = 3


def emit_recurrence(f: Function, kernel: Recurrence) -> None:
    directions, batch, steps, hidden = kernel.output.shape
    (gates,), depth = kernel.tile.blocks, f.size(hidden)
    states = [(kernel.output, Formula(kernel.formula))]
    if kernel.memory and kernel.memory_formula:
        states.append((kernel.memory, Formula(kernel.memory_formula)))
    for direction, part in f.tasks([directions, ceil_div(batch, kernel.tile.rows[0])]):
        weights = f.address(kernel.weights, Point([direction], None))
        for first, height in f.pieces(*f.chunk(part, kernel.tile.rows[0], batch), kernel.tile.rows):
            for step, block in f.ranges(
                [(0, f.size(steps)), (0, f.size(ceil_div(hidden, f.lanes)))]
            ):
                places = [[direction, first + i, step] for i in range(height)]
                rows = [f.address(kernel.source, Point(place, None)) for place in places]
                start = f.advance(weights, block * depth * (gates * f.lanes))
                sums = [f.filled(0.0)] * (height * gates)
                multiply(f, sums, rows, 1, Panel(start, gates * f.lanes, f.lanes), 0, depth)
                for i, place in enumerate(places):
                    point = Point([*place, block], _HIDDEN, f.lanes_left(hidden, block))
                    own = sums[i * gates : (i + 1) * gates]
                    for view, formula in reversed(states):
                        own = [*own, formula.at(f, point, own)]
                        f.write(view, point, own[-1])
