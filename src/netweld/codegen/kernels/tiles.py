"""A tile's sums as a subroutine, from rows in memory to vectors in memory."""

from dataclasses import dataclass, replace

from netweld.codegen.builder.subroutines import call, variable
from netweld.codegen.builder.values import Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.kernels.microkernel import Panel, multiply, unfolded, vectors_per_line
from netweld.codegen.kernels.pairs import Terms


@dataclass(frozen=True)
class Sources:
    """Rows of so many `steps`, `stride` elements apart.

    With a `block_step`, a row lies in blocks of channels, and the next tile's are fetched.
    `layers` has the count and the distance of each loop round all that.
    """

    start: Value
    stride: int
    steps: Int
    block_step: Int | None = None
    layers: tuple[tuple[Int, Int], ...] = ()


@dataclass(frozen=True)
class Sums:
    """Where a tile's rows of vectors go."""

    start: Value
    stride: int


def sum_tile(
    f: VectorCode,
    shape: tuple[int, int],
    sources: Sources,
    panel: Panel,
    sums: Sums,
    terms: Terms | None = None,
) -> None:
    """`shape` is rows by blocks. Paired sums are corrected by their `terms`."""
    assert isinstance(sources.steps, int)
    runs, rest = divmod(sources.steps, _run(f, sources, panel))
    sources = replace(
        sources,
        steps=rest,
        block_step=sources.block_step and variable(f, sources.block_step),
        layers=tuple((variable(f, n), variable(f, step)) for n, step in sources.layers if n != 1),
    )
    panel = replace(panel, pace=panel.pace and variable(f, panel.pace))
    call(f, _sum_tile, shape, runs and variable(f, runs), sources, panel, sums, terms)


def _run(f: VectorCode, sources: Sources, panel: Panel) -> int:
    return panel.dot.unroll if sources.block_step is None else f.lanes // panel.dot.depth


def _sum_tile(
    f: VectorCode,
    shape: tuple[int, int],
    runs: Int,
    sources: Sources,
    panel: Panel,
    place: Sums,
    terms: Terms | None,
) -> None:
    """Whole `runs` have been taken out of the sources' steps, so that their number may vary."""
    (height, width), dot, run = shape, panel.dot, _run(f, sources, panel)
    sums, steps = [f.filled(0, dot.total)] * (height * width), runs * run + sources.steps

    def rows(distance: Int) -> list[Value]:
        start = f.advance(sources.start, distance, dot.source)
        return [f.advance(start, n * sources.stride, dot.source) for n in range(height)]

    if terms:
        terms.fetch(f, width)
    for layer in f.ranges([(0, count) for count, _ in sources.layers], sums):
        first: Int = 0
        at: Int = 0
        for counter, (count, distance) in zip(layer, sources.layers, strict=True):
            first, at = first * count + counter * steps, at + counter * distance
        if sources.block_step is None:
            multiply(f, sums, rows(at), dot.depth, panel, first, steps)
            continue
        for block in f.range(0, runs, carry=sums):
            start = at + block * sources.block_step
            # A stream per block is more than the hardware follows.
            for row in rows(start + height * sources.stride)[:: vectors_per_line(f, dot.source)]:
                f.prefetch(row)
            multiply(f, sums, rows(start), dot.depth, panel, first + block * run, run)
        last = rows(at + runs * sources.block_step)
        multiply(f, sums, last, dot.depth, panel, first + runs * run, sources.steps)
    sums[width - 1 :: width] = (unfolded(f, last, panel.fold) for last in sums[width - 1 :: width])
    for n, total in enumerate(terms.products(f, sums, width) if terms else sums):
        f.store(f.advance(place.start, n // width * place.stride + n % width * f.lanes), total)
