"""The input transform of one vector of channels, for each cell of a band."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from netweld.codegen.builder.values import Condition, Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.formulas.quantized import centred
from netweld.codegen.kernels.microkernel import per_line, vectors_per_line
from netweld.codegen.kernels.winograd.band import Corners
from netweld.codegen.kernels.winograd.transforms import transform_inputs
from netweld.program.winograd import Scheme

# Along an axis of a patch: each coordinate, and whether it is inside.
_Line = Sequence[tuple[Int, Condition]]


@dataclass(frozen=True)
class Axis:
    """Of the source. The first output's window begins at `origin`."""

    size: Int
    step: Int
    origin: Int
    stride: int
    dilation: int


@dataclass(frozen=True)
class Patches:
    """The source, from the start of each block in a vector. `axes` are depth, height and width."""

    blocks: Sequence[Value]
    dtype: str
    zero: Value | None
    image_step: Int
    axes: Sequence[Axis]
    schemes: tuple[Scheme, Scheme]


@dataclass(frozen=True)
class Transformed:
    """Where they go."""

    start: Value
    dtype: str
    row_step: Int
    phase_step: Int
    position_step: Int


def transform_cells(
    f: VectorCode, patches: Patches, corners: Corners, count: Int, to: Transformed
) -> None:
    down, across = patches.schemes
    for number, y, x in f.ranges([(0, count), (0, down.phases), (0, across.phases)]):
        image, *corner = corners.at(f, number)
        wanted = [
            [
                (at + n * axis.dilation) * axis.stride + phase * axis.dilation + axis.origin
                for n in range(points)
            ]
            for at, phase, axis, points in zip(
                corner, (0, y, x), patches.axes, (1, down.points, across.points), strict=True
            )
        ]
        lines = [(line, axis.size) for line, axis in zip(wanted, patches.axes, strict=True)]
        is_interior = f.every(f.within(line[n], size) for line, size in lines for n in (0, -1))
        place = number * to.row_step + (y * across.phases + x) * to.phase_step
        start = f.advance(to.start, place, to.dtype)
        with f.when(is_interior):
            _transform(f, patches, image, [[(n, True) for n in line] for line in wanted], to, start)
        with f.when(f.negated(is_interior)):
            clamped = [
                [(f.choose(f.within(n, size), n, 0), f.all_lanes_within(n, size)) for n in line]
                for line, size in lines
            ]
            _transform(f, patches, image, clamped, to, start)


def _transform(
    f: VectorCode,
    patches: Patches,
    image: Int,
    lines: Sequence[_Line],
    to: Transformed,
    place: Value,
) -> None:
    (down, across), (layers, heights, widths) = patches.schemes, patches.axes
    ((depth, depth_inside),), rows, columns = lines

    def read(starts: list[Value], column: Int) -> Value:
        vector, *others = (
            f.load(f.advance(at, column * widths.step, patches.dtype), patches.dtype)
            for at in starts
        )
        for other in others:
            vector = f.shuffle(vector, other, range(2 * f.lanes))
        return vector if patches.zero is None else centred(f, to.dtype, vector, patches.zero)

    def masked(inside: Condition, vector: Value) -> Value:
        if len(patches.blocks) == 1 or inside is True:
            return f.select(inside, vector, 0)
        return f.reinterpreted(f.select(inside, f.reinterpreted(vector, "int32"), 0), to.dtype)

    halfway = []
    for row, row_inside in rows:
        distance = image * patches.image_step + depth * layers.step + row * heights.step
        starts = [f.advance(block, distance, patches.dtype) for block in patches.blocks]
        vectors = [masked(inside, read(starts, column)) for column, inside in columns]
        if row_inside is True:  # what is new to the next cell
            for (column, _), start in product(
                columns[
                    -across.size :: max(vectors_per_line(f, patches.dtype) // widths.stride, 1)
                ],
                starts,
            ):
                ahead = column + across.size * widths.stride * widths.dilation
                f.prefetch(f.advance(start, ahead * widths.step, patches.dtype), 1)
        inside = f.every([depth_inside, row_inside])
        halfway.append([masked(inside, v) for v in transform_inputs(f, across, vectors)])
    _store(
        f,
        (transform_inputs(f, down, each) for each in zip(*halfway, strict=True)),
        across.points,
        to,
        place,
    )


def _store(
    f: VectorCode, columns: Iterable[list[Value]], width: int, to: Transformed, place: Value
) -> None:
    """Stores that miss the cache wait for each other, so the next cell's lines come meanwhile."""
    place = f.pinned(place)
    tops = [place, f.advance(place, to.row_step, to.dtype)]
    for column in columns:
        places = tops
        for vector in column:
            f.store(places[0], vector)
            if vector.lanes == per_line(to.dtype):
                f.prefetch(places[1], 1, write=True)
            places = [f.advance(at, width * to.position_step, to.dtype) for at in places]
        tops = [f.advance(at, to.position_step, to.dtype) for at in tops]
