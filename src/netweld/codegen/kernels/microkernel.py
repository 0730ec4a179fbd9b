"""The register tile that every matrix product shares: scalars of A times vectors of B."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from netweld.codegen.builder.values import Int, Value
from netweld.codegen.builder.vector import VectorCode
from netweld.codegen.dots import accumulate, load_weights, word_type
from netweld.program.arrays import LINE_BYTES
from netweld.program.dots import FMA, Dot
from netweld.program.view import ITEM_BYTES

# Rows with more pointers than this share an index instead.
_MOVING_ROWS = 2
# Steps per partial sum of a long product, and the most steps that need no partial sums.
_RUN, _SHORT = 2048, 8192


@dataclass(frozen=True)
class Panel:
    """Step `k` of block `j` is the vector at `start + k * step + j * block_step`.

    Meanwhile `lines` cache lines per unrolled step are fetched, from `ahead` on. That moves by
    `pace` bytes a step, or else by those lines. With a `fold`, the last block takes that many
    steps at once, in neighbouring lanes, from the first one's place.
    """

    start: Value
    step: Int
    block_step: Int
    ahead: Value | None = None
    lines: int = 0
    fold: int = 1
    dot: Dot = FMA
    pace: Int = 0

    def moved(self, f: VectorCode, elements: Int) -> Value:
        return f.advance(self.start, elements, self.dot.weight)


def per_line(dtype: str) -> int:
    return LINE_BYTES // ITEM_BYTES[dtype]


def odd_lines(count: int, dtype: str = "float32") -> int:
    """A stride for so many elements that keeps rows in different sets of the cache."""
    return (-(-count // per_line(dtype)) | 1) * per_line(dtype)


def vectors_per_line(f: VectorCode, dtype: str) -> int:
    return max(per_line(dtype) // f.lanes, 1)


def fetching_next(
    f: VectorCode, panel: Panel, steps: Int, lines: float, tallest: int, row: Int, height: int
) -> Panel:
    """A packed panel whose tiles share out the fetching of the next one, evenly over their time.

    A tile of the `tallest` height takes `lines`; this one has `height` rows from `row` on.
    """
    if not lines:
        return panel
    size, pace = (
        steps * panel.step * ITEM_BYTES[panel.dot.weight],
        math.ceil(lines * LINE_BYTES / panel.dot.unroll),
    )
    ahead = f.advance(panel.start, size + f.minimum(row * steps * pace // tallest, size), "uint8")
    lines = math.ceil(lines * height / tallest)
    return replace(panel, ahead=ahead, lines=lines, pace=-(-pace * height // tallest))


def unfolded(f: VectorCode, sums: Value, fold: int) -> Value:
    """Adds up each run of `fold` lanes."""
    for _ in range(fold.bit_length() - 1):
        evens, odds = ([(2 * n + odd) % f.lanes for n in range(f.lanes)] for odd in (0, 1))
        sums = f.add(f.shuffle(sums, sums, evens), f.shuffle(sums, sums, odds))
    return sums


def _with_pair(
    f: VectorCode, sums: list[Value], rows: Sequence[Value], weights: Value, panel: Panel
) -> list[Value]:
    """Two steps in one multiplication: see `program/pairs.py`."""
    totals, added = iter(sums), []
    columns = [
        [f.load(f.advance(weights, k * panel.step + j * panel.block_step)) for k in (0, 1)]
        for j in range(len(sums) // len(rows))
    ]
    for row in rows:
        a, b = (f.splat(f.load(f.advance(row, k), vector=False)) for k in (0, 1))
        for x, y in columns:
            factors = f.add(a, y), f.add(b, x)
            added.append(f.fma(*factors, next(totals)))
            # Or LLVM would put the sum in a factor's register, and then spill the tile.
            f.keep_alive(*factors)
    return added


def _unrolled(panel: Panel, count: Int) -> list[int]:
    """The steps of the loop's body, and of those that finish it."""
    unroll = panel.dot.unroll
    rest = count % unroll if isinstance(count, int) else count.remainder(unroll)
    if rest is None and panel.dot.is_paired:
        return [unroll, 2, 1]
    return list(filter(None, [unroll, panel.fold % unroll if rest is None else rest]))


def multiply(
    f: VectorCode,
    sums: list[Value],
    rows: Sequence[Value],
    row_step: Int,
    panel: Panel,
    first: Int,
    count: Int,
) -> None:
    """Add `count` steps, from the panel's step `first` on, to `sums`, which is row-major."""
    blocks, dot = len(sums) // len(rows), panel.dot
    plain = blocks - (panel.fold > 1)
    share, word = panel.pace or panel.lines * LINE_BYTES // dot.unroll, word_type(dot)
    # Pointers that move with the loop spare it all other address arithmetic.
    bases = list(dict.fromkeys(f.base_of(row)[0] for row in rows))
    moving = bases if len(bases) <= _MOVING_ROWS else []
    weights = panel.moved(f, first * panel.step)
    ahead = [f.advance(panel.ahead, first * share, "uint8")] if panel.ahead else []
    carry = [*sums, weights, *ahead, *moving]
    row_bytes = row_step * ITEM_BYTES[dot.source]
    strides = [
        panel.step * ITEM_BYTES[dot.weight],
        *[share] * len(ahead),
        *[row_bytes] * len(moving),
    ]
    for start, steps in f.pieces(0, count, _unrolled(panel, count), carry):
        weights, *others = pointers = carry[len(sums) :]
        for line in range(panel.lines if ahead else 0):
            f.prefetch(f.advance(others[0], line * LINE_BYTES, "uint8"))
        moved = dict(zip(moving, others[len(ahead) :], strict=True))
        at = [
            f.advance(moved[base], distance, "uint8")
            if moved
            else f.advance(row, start * row_bytes, "uint8")
            for row, (base, distance) in zip(rows, map(f.base_of, rows), strict=True)
        ]
        whole = f.isa.by_lane and row_step == dot.depth and steps == f.lanes
        scalars = [f.load(row, word) for row in at] if whole else []
        if is_paired := dot.is_paired and steps > 1:
            carry[: len(sums)] = _with_pair(f, carry[: len(sums)], at, weights, panel)
        for k in range(2 * is_paired, steps):
            vectors = [
                load_weights(
                    f, dot, f.advance(weights, k * panel.step + j * panel.block_step, dot.weight)
                )
                for j in range(blocks)
            ]
            for i, row in enumerate(at):
                factors: list[Value] = []
                if whole:
                    factors = [f.shuffle(scalars[i], scalars[i], [k] * f.lanes)] * plain
                elif plain:
                    place = f.advance(row, k * row_bytes, "uint8")
                    factors = [f.splat(f.load(place, word, vector=False))] * plain
                if panel.fold > 1 and k % panel.fold == 0:
                    factors.append(f.load_repeated(f.advance(row, k), panel.fold))
                for n, (factor, vector) in enumerate(
                    zip(factors, vectors, strict=False), i * blocks
                ):
                    carry[n] = accumulate(f, dot, carry[n], factor, vector)
        carry[len(sums) :] = (
            f.advance(pointer, steps * stride, "uint8")
            for pointer, stride in zip(pointers, strides, strict=True)
        )
    sums[:] = carry[: len(sums)]


def multiply_in_runs(
    f: VectorCode,
    sums: list[Value],
    rows: Sequence[Value],
    row_step: Int,
    panel: Panel,
    first: Int,
    count: Int,
) -> None:
    """As `multiply`, for any length: one running sum over a picture's pixels would lose digits."""
    if panel.dot.total != "float32" or (isinstance(count, int) and count <= _SHORT):
        multiply(f, sums, rows, row_step, panel, first, count)
        return
    for start in f.range(0, count, _RUN, sums):
        run = [f.filled(0.0)] * len(sums)
        moved = [f.advance(row, start * row_step) for row in rows]
        multiply(f, run, moved, row_step, panel, first + start, f.minimum(count - start, _RUN))
        sums[:] = map(f.add, sums, run)
